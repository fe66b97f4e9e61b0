"""The configs, scripts and commands of one job, read as a whole."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from estimator import stacks
from estimator.base.errors import InputError
from estimator.readers import carriers
from estimator.stacks.base.launch import NOTED, NOTED_KEYS
from estimator.stacks.base.logs import shows_no_memory_left
from estimator.stacks.base.options import Options
from estimator.stacks.base.reading import Reading


class Program(NamedTuple):
    options: Options
    reading: Reading

    @property
    def trains(self) -> bool:
        return "framework" in self.reading.keys

    @property
    def runs_a_script(self) -> bool:
        return self.options.carrier == "command" and self.options.program[0].endswith(".py")


class JobFile(NamedTuple):
    programs: list[Program]  # in the file's order
    noted: dict[str, str]  # the keys in the comment of a file that we wrote

    @property
    def trainers(self) -> list[Program]:
        return [program for program in self.programs if program.trains]

    @property
    def format(self) -> str:
        return (self.trainers or self.programs)[-1].reading.format


def _program(options: Options) -> Program | None:
    if reading := stacks.read(options):
        log = stacks.read_log(options.log) if options.log else None
        return Program(options, _with_its_log(reading, log, options.log))
    own = Program(
        options, Reading("Command", needed={"framework": "the command runs a script of your own: give that too"})
    )
    return own if own.runs_a_script else None


def _with_its_log(job: Reading, log: Reading | None, output: str) -> Reading:
    job = replace(job, ran_out_of_memory=job.ran_out_of_memory or shows_no_memory_left(output))
    if not log or "framework" not in job.keys:
        return job
    joined = replace(log, needed={}).over(job)
    if "steps" in log.keys:
        joined.keys.pop("epochs", None)
        joined.needed.pop("epochs", None)
    return replace(joined, format=job.format)


def job_file(name: str, text: str) -> JobFile | None:
    """Parse a text, and have each program in it read by its stack. None means that no stack knows any."""
    programs, refusals = list[Program](), list[InputError]()
    for options in carriers.options_in(text):
        try:
            programs += filter(None, [_program(options._replace(file_name=name))])
        except InputError as error:  # such as a command that evaluates, after the one that trains
            refusals.append(error)
    if refusals and not any(program.trains for program in programs):
        raise refusals[-1]
    comment = re.search(rf"^{re.escape(NOTED)}(.{{0,3000}})", text, re.M)
    noted = dict(re.findall(r"(\w+)=(\S+)", comment[1])) if comment else {}
    return JobFile(programs, {key: value for key, value in noted.items() if key in NOTED_KEYS}) if programs else None


def describe(trainer: Program) -> str:
    keys = trainer.reading.keys
    return " ".join(str(keys[name]) for name in ("tuning", "stage", "model") if name in keys)


def _chosen(file: JobFile, number: int | None) -> list[Program]:
    """Keep one of a file's trainers, by default the last, with the launchers that come before it."""
    if len(trainers := file.trainers) < 2:
        return file.programs
    if number and number > len(trainers):
        raise InputError(f"the file has only {len(trainers)} trainers", "trainer")
    trainer = trainers[(number or len(trainers)) - 1]
    place = next(place for place, program in enumerate(file.programs) if program is trainer)
    if not number:
        listed = "; ".join(f"{place}: {describe(one)}" for place, one in enumerate(trainers[:8], 1))
        asked = {
            "trainer": (
                f"the file has {len(trainers)} trainers, and this is for the last. Pick one by its number ({listed})"
            )
        }
        trainer = trainer._replace(reading=replace(trainer.reading, needed=trainer.reading.needed | asked))
    return [*(program for program in file.programs[:place] if not program.trains), trainer]


def _started_by(trainer: Program, command: Program, number: int | None) -> Program:
    """Read a script or a config again, with the options of the command that starts it."""
    if again := trainer.options.again:
        found = [one for one in map(_program, again(command.options.values)) if one and one.trains] or [trainer]
        script = found[min(number or len(found), len(found)) - 1]
        return script._replace(
            reading=replace(
                script.reading,
                needed=script.reading.needed
                | {name: why for name, why in trainer.reading.needed.items() if name == "trainer"},
            )
        )
    return _program(trainer.options._replace(values={**trainer.options.values, **command.reading.overrides})) or trainer


def reading_of(files: Sequence[JobFile], number: int | None = None) -> Reading:
    """A trainer's own settings win over its launchers', and a launcher's over those of the one that starts it."""
    programs = [program for file in files for program in _chosen(file, number)]
    script = next((one for one in programs if one.trains and one.options.carrier == "script"), None)
    commands = [one for one in programs if one.reading.overrides or (script and one.runs_a_script)]
    trainers = [one for one in programs if one.trains and not any(one is command for command in commands)]
    if len(trainers) > 1:
        raise InputError(
            f"give one training config at a time, not both a {trainers[0].reading.format} and a "
            f"{trainers[1].reading.format}"
        )
    if trainers and commands:
        trainers = [_started_by(trainers[0], commands[-1], number)]
    # A file that a launcher names counts for less than that launcher's own flags.
    launchers = sorted((one for one in programs if not one.trains), key=lambda one: one.options.carrier == "command")
    reading = reduce(Reading.over, [one.reading for one in (*trainers, *reversed(launchers))])
    if any(one.options.program[:1] and one.options.program[0] in stacks.launchers() for one in launchers):
        reading = replace(reading, is_one_process=False, spreads_layers=False)
    noted = {key: value for file in files for key, value in file.noted.items()}
    keys = reading.keys | reading.insisted | noted
    return replace(
        reading, keys=keys, assumed=[name for name in reading.assumed if name not in reading.insisted | noted]
    )
