"""An estimate's layout as the settings that launch it. What is written here, read back, gives the same estimate."""

import os
from collections.abc import Callable
from pathlib import Path

from estimator.answer.result import Estimate
from estimator.answer.stack_cautions import missing
from estimator.base.errors import InputError, quoted
from estimator.exports.launch import megatron, torchtitan, trainers
from estimator.exports.launch.common import Launch, ToLaunch

WRITERS: dict[str, Callable[[ToLaunch], Launch]] = {
    "trl": trainers.trl,
    "axolotl": trainers.axolotl,
    "llama-factory": trainers.llama_factory,
    "megatron": megatron.write,
    "torchtitan": torchtitan.write,
}


def launch_of(result: Estimate) -> Launch:
    """Raises InputError, with the reason, for a job that its stack cannot run."""
    framework = result.setup.stack.behaviours
    if framework.id not in WRITERS:
        raise InputError(f"launch settings are written for {', '.join(WRITERS)}; name one of them", "framework")
    if not result.working.placement:
        raise InputError("launch settings need an accelerator, not a peak alone", "gpu")
    if absent := missing(result.working):
        raise InputError(f"{framework.name} has no {' and no '.join(absent)}", "framework")
    if not result.fits:
        raise InputError("this job does not fit in memory, so its settings would not launch", "gpus")
    return WRITERS[framework.id](ToLaunch(result))


def write_into(folder: Path, launch: Launch, overwrite: bool) -> None:
    if not overwrite and (there := [name for name in launch.files if os.path.lexists(folder / name)]):
        raise InputError(f"{quoted(str(folder))} already holds {', '.join(there)}; pass --force to overwrite")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in launch.files.items():
            (folder / name).write_text(text, encoding="utf-8", newline="\n")
    except (OSError, ValueError) as error:
        raise InputError(f"cannot write in {quoted(str(folder))}: {getattr(error, 'strerror', error)}") from None
