"""An estimate's layout as the settings that launch it. What is written here, read back, gives the same estimate."""

import os
from pathlib import Path
from typing import NamedTuple

from estimator import stacks
from estimator.answer.result import Estimate
from estimator.answer.stack_cautions import missing
from estimator.base.errors import InputError, quoted
from estimator.exports.launch.carriers import command_text, file_text
from estimator.stacks.base.launch import JobToLaunch


class LaunchFiles(NamedTuple):
    files: dict[str, str]  # by name
    command: str  # to be run in their folder


def launch_of(result: Estimate) -> LaunchFiles:
    """Write a job's settings. A job that its stack cannot run raises InputError, with the reason."""
    framework, calculation, writers = result.setup.stack.behaviours, result.calculation, stacks.writers()
    if framework.id not in writers:
        raise InputError(f"launch settings are written for {', '.join(writers)}; name one of them", "framework")
    if not (calculation.placement and calculation.step):
        raise InputError("launch settings need an accelerator, not a peak alone", "gpu")
    if absent := missing(calculation):
        raise InputError(f"{framework.name} has no {' and no '.join(absent)}", "framework")
    if not result.fits:
        raise InputError("this job does not fit in memory, so its settings would not launch", "gpus")
    hardware, steps = calculation.placement.job.hardware, round(calculation.trained_tokens / calculation.step.tokens)
    job = JobToLaunch(result.setup, result.layout or {}, int(hardware.gpus), int(hardware.node_gpus), max(1, steps))
    launch = writers[framework.id](job)
    files = {name: file_text(name, content) for name, content in launch.files.items()}
    return LaunchFiles(files, "\n".join(map(command_text, launch.commands)))


def write_into(folder: Path, launch: LaunchFiles, overwrite: bool) -> None:
    if not overwrite and (there := [name for name in launch.files if os.path.lexists(folder / name)]):
        raise InputError(f"{quoted(str(folder))} already holds {', '.join(there)}; pass --force to overwrite")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in launch.files.items():
            (folder / name).write_text(text, encoding="utf-8", newline="\n")
    except (OSError, ValueError) as error:
        raise InputError(f"cannot write in {quoted(str(folder))}: {getattr(error, 'strerror', error)}") from None
