"""python -m tests.benchmarks.calculation

Medians, with the caches of layouts and candidates emptied before each run.
"""

import json
import os
import subprocess
import sys
import time
from statistics import median

from estimator import estimate, plan
from estimator.answer.sweeps import against_gpus
from estimator.calculation import prepare
from estimator.charts.sensitivity import gpus_chart
from estimator.evidence.benchmarks import current_fit
from estimator.evidence.measured import setup_of
from estimator.layout import search
from estimator.layout.candidates import candidates
from tests.benchmarks.report import missed, report

JOBS = {
    "Llama 3.1 405B on 16,384 H100s": {"model": "llama-3.1-405b", "gpus": 16384, "tokens": "15.6T", "seq_len": 8192},
    "DeepSeek-V3 on 2,048 H100s": {"model": "deepseek-v3", "gpus": 2048, "tokens": "14.8T"},
}
PINNED = {"model": "llama-3.1-70b", "gpus": 512, "tokens": "2T", "tp": 8, "pp": 4, "vp": 1, "cp": 1, "ep": 1}
PINNED |= {"micro_batch": 1, "sharding": "zero1", "recompute": "none", "loss": "plain"}


def milliseconds(run, repeats):
    run()
    times = []
    for _ in range(repeats):
        search.forget()
        start = time.perf_counter()
        run()
        times.append(1000 * (time.perf_counter() - start))
    return median(times)


def in_child(words, text=""):
    """Seconds and peak MB of one command."""
    start = time.perf_counter()
    child = subprocess.Popen(
        [sys.executable, "-m", "estimator", *words], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL
    )
    child.stdin.write(text.encode())
    child.stdin.close()
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def searches(name, fields):
    stage = prepare(setup_of(fields), current_fit()).stage
    job, result = stage.job(fields["gpus"], stage.pins), estimate(**fields)
    took, rows = milliseconds(lambda: search.search([job]), 15), len(candidates(job))
    report(f"Search, {name}", took, "ms", 30, f"{rows:,} candidates, {rows / took * 1000:,.0f} a second")
    report(f"GPU-count chart, {name}", milliseconds(lambda: gpus_chart(result, against_gpus(result)), 9), "ms", 80)


def main():
    words = ["plan", "model=llama-3.1-70b", "tokens=2T", "deadline_days=30"]
    report("Peak memory of that plan, as a command", in_child(words)[1], "MB", 500)
    for lines in (1000, 10_000):
        batch = "".join(json.dumps({"params": 1e9 + 1e6 * n, "gpus": 8 << n % 6}) + "\n" for n in range(lines))
        seconds, peak = in_child(["batch", "-"], batch)
        report(f"A batch of {lines:,} different scenarios", seconds, "s", note=f"peak {peak:.0f} MB")
    for name, fields in JOBS.items():
        searches(name, fields)
    report(
        "One estimate on a pinned layout, with its trail", milliseconds(lambda: estimate(**PINNED).trail, 500), "ms", 1
    )
    took = milliseconds(lambda: plan(model="llama-3.1-70b", tokens="2T", deadline_days=30), 5)
    report("Plan over the catalog: Llama 3.1 70B on 2T tokens in 30 days", took, "ms", 1000)


if __name__ == "__main__":
    main()
    sys.exit(bool(missed))
