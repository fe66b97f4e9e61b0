"""Each stack's own parser accepts what we write, and TRL trains from it. `.ci/frameworks` installs them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import tokenizers
import transformers as hf
import yaml

from estimator import estimate
from estimator.exports.launch import launch_of, write_into
from estimator.readers.files import read_path
from tests.samples import LAUNCHED

# Each runs in the settings' folder, and prints the micro-batch that it understood.
PARSERS = {
    "trl": """
import glob, importlib, json, yaml
from accelerate.commands.config.config_args import load_config_from_file
load_config_from_file("accelerate.yaml")
(path,) = set(glob.glob("*.yaml")) - {"accelerate.yaml"}
parser = importlib.import_module(f"trl.scripts.{path[:-5]}").make_parser()
print(parser.parse_args_and_config(["--config", path, "--use_cpu"])[1].per_device_train_batch_size)
""",
    "axolotl": """
import yaml
from axolotl.utils.schemas.config import AxolotlInputConfig as Config
given = yaml.safe_load(open("axolotl.yaml"))
assert not [name for name in given if name not in Config.model_fields and not name.startswith(("liger", "plugins"))]
print(Config(**given).micro_batch_size)
""",
    "llama-factory": """
import yaml
from llamafactory.hparams.parser import _parse_train_args as parse
given = yaml.safe_load(open("llamafactory.yaml")) | {"use_cpu": True, "deepspeed": None}
print(parse(given)[2].per_device_train_batch_size)
""",
    "megatron": """
import shlex, sys, typing, typing_extensions
typing.override = typing_extensions.override
from megatron.training.arguments import parse_args
sys.argv[1:] = shlex.split(open("megatron.sh").read().partition("pretrain_gpt.py")[2].replace("\\\\\\n", ""))
print(parse_args().micro_batch_size)
""",
    "torchtitan": """
from torchtitan.config import ConfigManager
config = ConfigManager().parse_args(["--job.config_file", "torchtitan.toml"])
split, piped = config.parallelism, config.parallelism.pipeline_parallel_degree > 1
print(split.pipeline_parallel_microbatch_size if piped else config.training.local_batch_size)
""",
}


def python(folder, framework, *words):
    own = {"PYTHONPATH": str(Path(sys.prefix, "stacks", framework)), "HF_HUB_OFFLINE": "1"}
    done = subprocess.run(
        [sys.executable, *words],
        cwd=folder,
        env=os.environ | own,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-2000:]
    return done.stdout


@pytest.mark.parametrize("job", LAUNCHED, ids=lambda job: "-".join(map(str, job.values())))
def test_its_own_parser_accepts_our_settings(job, tmp_path):
    result = estimate(**job)
    write_into(tmp_path, launch_of(result), overwrite=False)
    printed = python(tmp_path, job["framework"], "-c", PARSERS[job["framework"]])
    assert str(result.layout["micro_batch"] // result.setup.stage.sides) in printed.splitlines()


def test_trl_trains_a_tiny_model_from_our_settings_and_we_read_its_log(tmp_path):
    shape = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    hf.LlamaForCausalLM(hf.LlamaConfig(**shape, vocab_size=64, eos_token_id=1)).save_pretrained(tmp_path / "tiny")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"word": 0, "end": 1, "?": 2}, unk_token="?"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    hf.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="end", pad_token="?").save_pretrained(
        tmp_path / "tiny"
    )
    (tmp_path / "data").mkdir()
    (tmp_path / "data/train.jsonl").write_text((json.dumps({"text": "word " * 20}) + "\n") * 64)
    job = {
        "stage": "sft",
        "tuning": "lora",
        "framework": "trl",
        "gpus": 1,
        "seq_len": 32,
        "steps": 8,
        "global_batch": 4,
    }
    result = estimate(
        **job, config=str(tmp_path / "tiny/config.json"), packing=False, example_len=21, attention="eager"
    )
    write_into(folder := tmp_path / "job", launch_of(result), overwrite=False)
    filled = {"model_name_or_path": str(tmp_path / "tiny"), "dataset_name": str(tmp_path / "data")}
    on_a_cpu = {"use_cpu": True, "logging_steps": 1, "save_steps": 8, "report_to": "none"}
    (folder / "sft.yaml").write_text(
        yaml.safe_dump(yaml.safe_load((folder / "sft.yaml").read_text()) | filled | on_a_cpu)
    )

    (tmp_path / "console.log").write_text(python(folder, "trl", "-m", "trl.scripts.sft", "--config", "sft.yaml"))
    for log in (tmp_path / "console.log", folder / "output/checkpoint-8/trainer_state.json"):
        assert read_path(log).keys["done_steps"] == 8
    assert any(name.startswith("pilot") for name in read_path(tmp_path / "console.log").keys)
