import pytest

from estimator import InputError, estimate
from estimator.readers.length_tables import read_lengths

CLEAN = "id,length\na,100\nb,100\nc,1500\nd,9000\n"


def counted(**fields):
    return estimate(stage=fields.pop("stage", "sft"), tuning="lora", model="qwen3-8b", **fields).calculation.work.tokens


def test_examples_become_tokens_and_an_attended_length():
    tokens = counted(examples="50,000", example_len=600)
    assert (tokens.per_epoch, tokens.attended_len) == (30e6, 600)
    assert counted(stage="dpo", examples=1000, example_len=600).per_epoch == 1.2e6


def test_without_packing_padding_is_paid_for():
    job = {"examples": 1000, "example_len": 600, "seq_len": 2048, "packing": False, "epochs": 1}
    assert counted(**job, padding="fixed").trained == pytest.approx(2_048_000)
    assert counted(**job).trained == pytest.approx(600_000)


def test_a_file_gives_truncation_and_attended_length():
    tokens = counted(lengths=str(read_lengths(CLEAN.encode())), seq_len=4096)
    assert tokens.per_epoch == 100 + 100 + 1500 + 4096
    assert tokens.attended_len == pytest.approx((2 * 100**2 + 1500**2 + 4096**2) / 5796)


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        ("sep=;\n" + CLEAN.replace(",", ";").replace("a;", "é;")).encode("cp1252"),
        CLEAN.replace("1500", '"1,500"').replace("length", " Num Tokens ").encode(),
        b"100\n100\n\n1500\n9000",
    ],
)
def test_files_as_people_save_them(data):
    assert read_lengths(data) == read_lengths(CLEAN.encode())


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (b"length\n", "no lengths"),
        (b"text\nhello\n", "no header row names a column such as length"),
        (b"length\n5\nabc\n", "row 3: 'abc'"),
        (b"length\n-5\n", "row 2"),
        (b"length,tokens\n1,2\n", "both length and tokens"),
        (b"id;length\na;1.500\n", "ambiguous"),
        (b"id,length\na,5\nTotal,5\n", "totals"),
        (b"PK\x03\x04\x00\x00\x00\x08\xff", "not text"),
    ],
)
def test_the_cause_is_named(data, message):
    with pytest.raises(InputError, match=f"lengths: .*{message}"):
        read_lengths(data)


def test_any_dataset_summarises_into_a_short_link():
    lengths = read_lengths("\n".join(str(n * n) for n in range(1, 4000)).encode())
    assert (lengths.examples, len(str(lengths)) < 2000) == (3999, True)
