"""Unsloth cannot be imported without a GPU. The script runs with its loader replaced by one that takes only the
parameters in Unsloth's own source, and with TRL's real configs and trainers."""

import ast
import runpy
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock, patch

import trl
from checkers.common import batch_of, on_its_gpus
from checkers.for_trl import TRAINERS, build

SPEC = find_spec("unsloth")
MODELS = Path(SPEC.origin).parent / "models"


def parameters(file, owner, method):
    kind = next(one for one in ast.parse((MODELS / file).read_text()).body if getattr(one, "name", "") == owner)
    return {one.arg for one in next(one for one in kind.body if getattr(one, "name", "") == method).args.args}


def taking(known, result):
    def call(*_, **given):
        assert given.keys() <= known, given.keys() - known
        return result

    return call


LOADER = SimpleNamespace(
    from_pretrained=taking(  # the first passes the rest on to the second
        parameters("loader.py", "FastLanguageModel", "from_pretrained")
        | parameters("llama.py", "FastLlamaModel", "from_pretrained"),
        (None, None),
    ),
    get_peft_model=taking(parameters("llama.py", "FastLlamaModel", "get_peft_model"), None),
)


def check(job):
    sys.modules["unsloth"] = SimpleNamespace(FastLanguageModel=LOADER, __spec__=SPEC)
    trainers = {f"{name}Trainer": MagicMock() for name in TRAINERS.values()}
    with (
        patch.multiple(trl, **trainers),
        patch("datasets.load_dataset"),
        on_its_gpus(job),
    ):
        runpy.run_path("train.py")
    (method,) = [method for method, name in TRAINERS.items() if trainers[f"{name}Trainer"].called]
    arguments = trainers[f"{TRAINERS[method]}Trainer"].call_args.kwargs["args"]
    build(method, arguments, None, job)
    return batch_of(arguments, job.gpus)
