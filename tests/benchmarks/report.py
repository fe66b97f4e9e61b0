"""Benchmarks print a figure beside its target. They are not tests: a busy machine would fail them at random."""

missed = []


def report(what, figure, unit, target=None, note=""):
    verdict = "" if target is None else f"(target {target:g}: {'met' if figure <= target else 'MISSED'})"
    print(f"{what:<68}{figure:>9.4g} {unit:<3} {verdict} {note}".rstrip(), flush=True)
    if target is not None and figure > target:
        missed.append(what)
