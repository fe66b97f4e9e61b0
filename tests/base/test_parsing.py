import pytest

from estimator import InputError, Scenario
from estimator.base.figures import count, duration, exact, percent, rate, usd
from estimator.base.parsing import day, number


@pytest.mark.parametrize(
    ("text", "value"), [("7e9", 7e9), (" 7b ", 7e9), ("2T", 2e12), ("400M", 4e8), ("512.0", 512), ("1,000,000", 1e6)]
)
def test_counts_as_people_type_them(text, value):
    assert number(text) == value


@pytest.mark.parametrize("text", ["nan", "inf", "1e999", "1,5", "7BB", "", "٣", True])
def test_what_is_not_plainly_a_number_is_refused(text):
    with pytest.raises(ValueError, match="not a finite number"):
        number(text)


def test_a_length_is_binary_and_a_count_decimal():
    scenario = Scenario.parse({"seq_len": "32K", "examples": "32K"})
    assert (scenario.seq_len, scenario.examples) == (32768, 32000)


def test_dates_as_spreadsheets_rewrite_them():
    assert day("28.11.2026") == day("11/28/2026") == "2026-11-28"
    with pytest.raises(ValueError, match="ambiguous"):
        day("01/12/2026")


def test_a_misspelt_field_is_named_with_a_suggestion():
    with pytest.raises(InputError, match=r"tokns.*Did you mean tokens"):
        Scenario.parse({"tokns": 1})


def test_figures_have_three_digits_at_most():
    assert [count(186_966), count(999_999), count(8.4e22), count(0.27123)] == ["187K", "1M", "8.4e22", "0.271"]
    assert [usd(1.789), usd(81.68), usd(373_932), rate(12.29)] == ["$1.79", "$82", "$374K", "$12.29"]
    assert [duration(0.271), duration(1), duration(365.17)] == ["16 minutes", "1 hour", "15.2 days"]
    assert [percent(0.084), percent(0.4), percent(-0.2, signed=True)] == ["8.4%", "40%", "-20%"]


@pytest.mark.parametrize("value", [2e12, 15.6e12, 160_605_224_960, 4.545, 0.1 + 0.2, 1e17, 1_000_001])
def test_a_links_number_reads_back_exactly(value):
    assert number(exact(value)) == value
