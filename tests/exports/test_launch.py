"""What we write, read back, is the same job."""

import pytest

from estimator import InputError, estimate
from estimator.cli import main
from estimator.exports.launch import launch_of, write_into
from tests.samples import LAUNCHED


@pytest.mark.parametrize("job", LAUNCHED, ids=lambda job: "-".join(map(str, job.values())))
def test_the_round_trip(job, tmp_path):
    size = {"gpu": "h100-sxm", "gpus": job["gpus"]} | ({} if job.get("stage") == "grpo" else {"tokens": 1e9})
    before = estimate(**job | size)
    write_into(tmp_path, launch_of(before), overwrite=False)
    lengths = {"prompt_len": before.setup.rollouts.prompt_len, "response_len": before.setup.rollouts.response_len}
    after = estimate(job=str(tmp_path), **size, **lengths)
    assert (after.layout, after.step_seconds) == (before.layout, pytest.approx(before.step_seconds, rel=0.01))


@pytest.mark.parametrize(
    ("job", "reason"),
    [
        ({}, "name one of them"),
        ({"stage": "sft", "framework": "trl", "gpus": 8, "pp": 2}, "no pipeline parallelism"),
        ({"stage": "sft", "framework": "trl", "model": "llama-3.1-70b", "gpus": 1}, "does not fit"),
    ],
)
def test_what_would_not_launch_is_refused(job, reason):
    with pytest.raises(InputError, match=reason):
        launch_of(estimate(**job))


def test_no_file_is_overwritten_unasked(tmp_path, capsys):
    words = ["launch", str(tmp_path), "stage=sft", "model=qwen3-8b", "framework=axolotl"]
    assert main(words) == 0
    assert "axolotl.cli.train axolotl.yaml" in capsys.readouterr().out
    (path := next(tmp_path.iterdir())).write_text("mine")
    assert (main(words), path.read_text()) == (2, "mine")
    assert (main([*words, "--force"]), path.read_text() == "mine") == (0, False)
