"""`llm-estimator` and `python -m estimator`: a thin shell over the package."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from typing import Any

from estimator.base.errors import InputError
from estimator.cli import answers, batch, upkeep
from estimator.launcher import launch

BAD_INPUT = 2
WORDS = "key=value fields, after an optional link or exported .json or .csv file"
_EXPORTS = {
    "estimate": ".json, .csv, .xlsx, .html or .memo.html",
    "plan": ".json or .csv",
    "programme": ".json, .csv, .xlsx or .html (the memo)",
}


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="llm-estimator",
        description="How many GPUs, how long and how much it takes to train a language model.",
        epilog="With no command it opens the app, and passes options such as --server.port=8600 to Streamlit.",
    )
    commands = top.add_subparsers(required=True, metavar="command")

    def command(name: str, run: Any, does: str, /, **positional: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=does, description=does)
        added.set_defaults(run=run)
        for argument, meaning in positional.items():
            more: dict[str, Any] = {"nargs": "*", "metavar": "key=value"} if argument == "words" else {}
            added.add_argument(argument, help=meaning, **more)
        if kinds := _EXPORTS.get(name):
            added.add_argument("--json", action="store_true", help="print JSON")
            added.add_argument(
                "--export", action="append", default=[], metavar="FILE", help=f"write {kinds}; may be repeated"
            )
            added.add_argument("--name", default="", type=_title, help="a title for the exports")
        return added

    one = command("estimate", answers.estimate_job, "Estimate one scenario.", words=WORDS)
    one.add_argument("--require-fit", action="store_true", help="exit 1 unless it fits in memory")
    one.add_argument("--max-cost-usd", metavar="N", help="exit 1 if it costs more at P90")
    one.add_argument("--max-hours", metavar="N", help="exit 1 if it takes longer at P90")
    plan = command("plan", answers.plan, "List the options that meet a deadline and a budget at P90.", words=WORDS)
    plan.add_argument("--all", action="store_true", help="print every option, not each accelerator's best")
    command(
        "programme",
        answers.programme,
        "Total a programme, and compare its quotes.",
        file="a saved programme, or a Compare link",
    )
    read = command(
        "read", answers.read, "Print what a training config, dataset or log gives, as JSON.", file="its path"
    )
    read.add_argument("--tokenizer", help="for a dataset: a tokenizer.json, or a Hugging Face id")
    settings = command(
        "launch",
        answers.launch,
        "Write a scenario's launch settings, and print their command.",
        folder="where to write them",
        words=WORDS,
    )
    settings.add_argument("--force", action="store_true", help="overwrite files in the folder")
    many = command(
        "batch",
        batch.run,
        "Estimate each line of JSON Lines or CSV, and print one result a line.",
        file="- reads JSON Lines from standard input",
    )
    many.add_argument("--brief", action="store_true", help="leave out the trail, and pass each row's name through")
    many.add_argument("--csv", action="store_true", help="print the brief form as CSV")
    command(
        "model-entry",
        upkeep.model_entry,
        "Print a config.json as an entry for a catalog's models.json.",
        config="its path",
        id="for links",
        name="for pages",
        source="where it is from",
    )
    command("calibrate", upkeep.calibrate, "Refit the constants, and predict every run out of sample.")
    command("validate", upkeep.validate, "Print the out-of-sample accuracy.")
    return top


def _title(word: str) -> str:
    return os.fsencode(word).decode(errors="replace")


def main(words: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if words is None else words)
    if not words or (words[0].startswith("--") and "." in words[0].partition("=")[0]):
        return launch(words)
    arguments, rest = parser().parse_known_args(words)
    if rest and ("words" not in arguments or any(word.startswith("-") for word in rest)):
        parser().error(f"unrecognized arguments: {' '.join(rest)}")
    arguments.words = [*getattr(arguments, "words", []), *rest]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a console may lack a name's letters
    try:
        status = arguments.run(arguments)
        sys.stdout.flush()
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return BAD_INPUT
    except BrokenPipeError:  # the reader, such as `head`, has all it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        return 130
    return status or 0
