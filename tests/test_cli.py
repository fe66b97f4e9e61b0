import json
import os
import pty
import resource
import subprocess
import sys
import zlib
from base64 import urlsafe_b64encode

import pytest

from estimator import catalog
from estimator.cli import main
from tests.samples import LLAMA_CONFIG, LLAMA_PARAMS, WORDS, WORKED, WORKED_GPU_HOURS, WORKED_LINK
from tests.server import ROOT

COMMAND = [sys.executable, "-m", "estimator"]


@pytest.fixture
def run(capsys):
    return lambda *words: (main([str(word) for word in words]), *capsys.readouterr())


@pytest.fixture
def batch(run, tmp_path):
    def results(data):
        (tmp_path / "batch").write_bytes(data)
        return [json.loads(line) for line in run("batch", tmp_path / "batch")[1].splitlines()]

    return results


@pytest.mark.parametrize("words", [["--json", *WORDS], [*WORDS[:2], "--json", *WORDS[2:]], [WORKED_LINK, "--json"]])
def test_estimate(run, words):
    status, out, _ = run("estimate", *words)
    assert (status, json.loads(out)["gpu_hours"]) == (0, pytest.approx(WORKED_GPU_HOURS))


def test_estimate_in_words(run):
    assert "Expect 15.2 days and $374K" in run("estimate", *WORDS)[1]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["gpus=0"], "gpus: must be"),
        (["gpus"], "not key=value"),
        (["gpus=8", "gpus=16"], "given twice"),
        (["deadline_days=3"], "belongs to the plan command"),
        (["/plan?v=1&budget_usd=x"], "budget_usd"),
        (["absent.json"], "cannot read"),
        (["--export", "out.pdf"], "must end in"),
    ],
)
def test_bad_input_exits_2_with_a_message(run, words, message):
    status, out, err = run("estimate", *words)
    assert (status, out, message in err) == (2, "", True)


def test_exports_are_written_and_open_again_with_edits(run, tmp_path):
    paths = [tmp_path / f"out.{kind}" for kind in ("json", "csv", "xlsx", "html")]
    run("estimate", *WORDS, *(f"--export={path}" for path in paths))
    assert [path.read_bytes()[:2] for path in paths] == [b"{\n", b"\xef\xbb", b"PK", b"<!"]
    for path in paths[:2]:
        assert json.loads(run("estimate", path, "price=4", "--json")[1])["cost_usd"] == pytest.approx(
            4 * WORKED_GPU_HOURS
        )


def test_a_batch_goes_on_past_bad_lines(batch):
    lines = [
        json.dumps(WORKED),
        '{"gpus": 0}',
        "not json",
        "",
        "[1]",
        '{"gpus": 1, "gpus": 2}',
        json.dumps({"link": WORKED_LINK}),
    ]
    results = batch("\r\n".join(lines).encode("utf-8-sig"))
    assert [result.get("error", "")[:9] for result in results] == [
        "",
        "gpus: mus",
        "this is n",
        "a scenari",
        "gpus: is ",
        "",
    ]
    assert results[0] == results[-1]


def test_a_batch_in_csv_as_excel_saves_it(batch):
    results = batch(b"Params;Tokens;GPU;GPUs;mfu_pct;price\r\n7B;2,00E+12;a100-80gb;512;40%;2,5\r\n7B;x;;;;\r\n")
    assert (results[0]["cost_usd"], results[1]["error"][:7]) == (pytest.approx(2.5 * WORKED_GPU_HOURS), "tokens:")


@pytest.mark.parametrize("first", ["# runs for March", "[1]"])
def test_a_bad_first_line_loses_no_other(batch, first):
    assert ["error" in result for result in batch(f"{first}\n{json.dumps(WORKED)}\n".encode())] == [True, False]


def test_remarks_are_passed_over_and_a_row_of_totals_is_no_scenario(batch):
    first, totals = batch(b"name,gpus,notes\nSmall,8,ask finance\nTotal,8,\n")
    assert (first["gpus"], totals) == (8, {"error": "this is a row of totals; remove it"})


def test_an_empty_batch_file_is_an_error(run, tmp_path):
    (tmp_path / "empty.csv").write_text("model,gpus\n")
    assert run("batch", tmp_path / "empty.csv") == (2, "", "error: the file holds no scenario\n")


def test_a_batch_shows_progress_on_a_terminal():
    ours, theirs = pty.openpty()
    done = subprocess.run(
        [*COMMAND, "batch", "-"], input=b"{}\n" * 30, stdout=subprocess.PIPE, stderr=theirs, cwd=ROOT, check=True
    )
    assert (done.stdout.count(b"\n"), b"25 of 30" in os.read(ours, 1000)) == (30, True)


def test_plan(run):
    assert {one["gpu"] for one in json.loads(run("plan", "--json", "deadline_days=30", "only=b200")[1])} == {"b200"}
    assert "Best loss for the budget" in run("plan", "question=size", "budget_usd=200K")[1]
    assert "Committed bill" in run("plan", "reserved_gpus=8", "reserved_days=9", "reserved_price=2")[1]
    status, out, err = run("plan", "--json", "budget_usd=5")
    assert (status, out, "nearest miss" in err) == (0, "[]\n", True)


def test_validate(run):
    assert all(
        part in run("validate")[1] for part in ("6ND at 40%", "as typical", "TPUs", "Hybrid", "GRPO", "Under P90")
    )


def test_a_model_entry_loads_as_a_catalog(run, team, tmp_path_factory):
    (config := tmp_path_factory.mktemp("model") / "config.json").write_text(json.dumps(LLAMA_CONFIG))
    team(models_json=f"[{run('model-entry', config, 'ours', 'Ours', 'our repository')[1]}]")
    assert catalog.model("ours").architecture.total_params == LLAMA_PARAMS


def capped():
    resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
    resource.setrlimit(resource.RLIMIT_CPU, (15, 15))


@pytest.mark.parametrize(
    ("words", "content", "message"),
    [
        (["estimate", "config={}"], 10**10, "limit of 1 MB"),
        (["batch", "{}"], 10**10, "limit of 20 MB"),
        (["batch", "{}"], '{"a": "' + "x" * 10**6, "limit of 100,000 characters"),
        (["estimate", "config={}"], json.dumps(LLAMA_CONFIG | {"num_hidden_layers": 10**9}), "past the limit of"),
        (["estimate", "config={}"], "[" * 500_000, "not JSON"),
        (["estimate", "/pretraining?v=1&x=" + "y" * 100_000], "", "limit of 8,000 characters"),
        (["estimate", "arch=" + urlsafe_b64encode(zlib.compress(b" " * 2_000_000, 9)).decode()], "", "too large"),
        (["estimate", "gpus=1e12"], "", "gpus: must be"),
        (["estimate", "layers=1e9"], "", "layers: must be"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_limits_are_refused_under_a_cap_on_memory_and_time(tmp_path, words, content, message):
    with open(path := tmp_path / "input", "w") as file:
        file.truncate(content) if isinstance(content, int) else file.write(content)
    command, env = [*COMMAND, *(word.format(path) for word in words)], os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, env=env, preexec_fn=capped)
    assert message in done.stderr + done.stdout
    assert "Traceback" not in done.stderr
