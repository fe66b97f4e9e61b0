"""Training configs, datasets and logs, written for these tests."""

import csv
import io
import json

import pyarrow
import pyarrow.parquet
import pytest

from estimator import InputError, estimate
from estimator.readers import datasets
from estimator.readers.files import counting_from
from estimator.readers.formats import read_file
from tests.samples import AXOLOTL, DATASET

LLAMA_FACTORY = """\
model_name_or_path: /models/Qwen3-8B
stage: dpo
do_train: true
finetuning_type: lora
per_device_train_batch_size: 1
gradient_accumulation_steps: 8
deepspeed: ds.json
"""
TRL = "model_name_or_path: meta-llama/Llama-3.3-70B-Instruct\nuse_peft: true\nmax_length: 4096\nmax_steps: 100\n"
TORCHTUNE = (
    "model:\n  _component_: torchtune.models.llama3_1.lora_llama3_1_8b\n  lora_rank: 8\nbatch_size: 2\nepochs: 1\n"
    "optimizer:\n  _component_: torch.optim.AdamW\n"
)
TORCHTITAN = '[model]\nname = "llama3"\nflavor = "70B"\n[training]\nseq_len = 8192\nlocal_batch_size = 2\nsteps = 50\n'
TORCHTITAN += "[parallelism]\ntensor_parallel_degree = 8\n"
MEGATRON = """\
TP=2
torchrun --nproc_per_node 8 pretrain_gpt.py --num-layers 24 --hidden-size 2048 --num-attention-heads 16 \\
  --seq-length 4096 --micro-batch-size 2 --global-batch-size 256 --train-iters 1000 --vocab-size 32000 \\
  --tensor-model-parallel-size $TP --use-distributed-optimizer --bf16
"""
DEEPSPEED = json.dumps(
    {"zero_optimization": {"stage": 3, "offload_optimizer": {"device": "cpu"}}, "train_batch_size": "auto"}
)
MEGATRON_LOG = "".join(
    f" [2026-01-01 00:00:00] iteration {step:8}/    1000 | consumed samples: {256 * step} | elapsed time per "
    f"iteration (ms): {ms} | global batch size:   256 |\n"
    for step, ms in enumerate((90000.0, 2000.0, 2000.0, 2000.0), 1)
)
TOKENIZER = {
    "version": "1.0",
    "added_tokens": [],
    "pre_tokenizer": {"type": "Whitespace"},
    "model": {"type": "WordLevel", "vocab": {"word": 0, "?": 1}, "unk_token": "?"},
}


def read(text, counting=None):
    return read_file("file", io.BytesIO(text if isinstance(text, bytes) else text.encode()), counting)


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        (
            AXOLOTL,
            {
                "framework": "axolotl",
                "model": "llama-3.1-8b",
                "tuning": "qlora",
                "lora_rank": 32,
                "accumulation_steps": 4,
            },
        ),
        (LLAMA_FACTORY, {"model": "qwen3-8b", "stage": "dpo", "micro_batch": 2, "lora_rank": 8, "seq_len": 2048}),
        (TRL, {"framework": "trl", "model": "llama-3.1-70b", "tuning": "lora", "steps": 100, "seq_len": 4096}),
        (TORCHTUNE, {"framework": "torchtune", "model": "llama-3.1-8b", "tuning": "lora", "lora_rank": 8}),
        (TORCHTITAN, {"framework": "torchtitan", "tp": 8, "seq_len": 8192, "steps": 50}),
        (MEGATRON, {"framework": "megatron", "layers": 24, "tp": 2, "global_batch": 256, "sharding": "zero1"}),
        (DEEPSPEED, {"sharding": "fsdp", "offload": "optimizer"}),
        (MEGATRON_LOG, {"pilot_step_seconds": 2, "done_steps": 4}),
    ],
    ids=["axolotl", "llama-factory", "trl", "torchtune", "torchtitan", "megatron", "deepspeed", "log"],
)
def test_a_file_gives_its_keys_however_it_was_saved(text, keys):
    clean = read(text).keys
    assert {name: clean.get(name) for name in keys} == keys
    assert read(text.replace("\n", "\r\n").encode("utf-8-sig")).keys == read(text.encode("utf-16")).keys == clean


def job(tmp_path, **files):
    for name, text in files.items():
        (tmp_path / f"{name}.yaml").write_text(text)
    return str(tmp_path)


def test_what_was_typed_wins_and_the_link_holds_no_path_or_secret(tmp_path):
    (data := tmp_path / "data.jsonl").write_text(DATASET)
    result = estimate(job=job(tmp_path, train=AXOLOTL), dataset=str(data), gpus=2, lora_rank=4)
    assert (result.scenario.lora_rank, result.scenario.examples, result.layout["global_batch"]) == (4, 200, 16)
    assert ("secret" in result.link + " ".join(result.warnings), tmp_path.name in result.link) == (False, False)
    assert estimate(result.link).figures() == result.figures()


def test_what_a_config_only_names_is_asked_for(tmp_path):
    assert "DeepSpeed" in " ".join(estimate(job=job(tmp_path, train=LLAMA_FACTORY), gpus=8).warnings)
    assert estimate(job=job(tmp_path, ds=DEEPSPEED), gpus=8).layout["sharding"] == "fsdp"
    with pytest.raises(InputError, match=r"model: .*'Unheard-9B'"):
        estimate(job=job(tmp_path, train=TRL.replace("Llama-3.3-70B-Instruct", "Unheard-9B")))


def test_a_setting_that_is_not_modelled_is_named():
    assert "lisa_n_layers" in read(AXOLOTL + "lisa_n_layers: 4\n").ignored


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--num-experts 8 --expert-model-parallel-size 4", True),  # left to its default, the TP size
        ("--num-experts 8 --expert-model-parallel-size 4 --expert-tensor-parallel-size 1", False),
        ("--num-experts 8", False),
        ("--expert-tensor-parallel-size 1", False),
    ],
)
def test_experts_split_otherwise_than_we_model_are_named(flags, named):
    ignored = read(MEGATRON.replace("--bf16", f"--bf16 {flags}")).ignored
    assert ignored == ["an expert tensor parallel size of 2, which is taken as 1"] * named


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "a: &a [x, x]\n"
            + "".join(
                f"{'abcdefghij'[n + 1]}: &{'abcdefghij'[n + 1]} [{', '.join(['*' + 'abcdefghij'[n]] * 9)}]\n"
                for n in range(9)
            ),
            "aliases",
        ),
        ("base_model: !!python/object/apply:os.getcwd []\n", "as YAML"),
        (LLAMA_FACTORY.replace("do_train: true", "do_predict: true"), "train"),
        (AXOLOTL.replace("2048", "long"), "sequence_len"),
        (DEEPSPEED.replace("3", "NaN"), "stage"),
        ("", "empty"),
    ],
    ids=["aliases", "code", "no training", "a bad value", "nan", "empty"],
)
def test_refusals(text, message):
    with pytest.raises(InputError, match=message):
        read(text)


ROWS = [{"text": "word " * words} for words in (100, 100, 400)]


def as_csv():
    csv.writer(text := io.StringIO()).writerows([["text"], *([row["text"]] for row in ROWS)])
    return text.getvalue()


def as_parquet():
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), data := io.BytesIO())
    return data.getvalue()


@pytest.mark.parametrize(
    "data",
    ["\n".join(map(json.dumps, ROWS)), json.dumps(ROWS, indent=1), as_csv(), as_parquet()],
    ids=["jsonl", "json", "csv", "parquet"],
)
def test_a_dataset_is_counted_with_its_tokenizer(data):
    assert read(data, counting_from(json.dumps(TOKENIZER).encode())).keys == {"examples": 3, "lengths": "100x2-400x1"}
    assert "rough" in " ".join(read(data).notes)


@pytest.mark.parametrize(
    ("row", "sides"),
    [
        ({"instruction": "word " * 50, "input": "", "output": "word " * 950}, 1),
        ({"conversations": [{"from": "human", "value": "word " * 50}, {"from": "gpt", "value": "word " * 950}]}, 1),
        ({"messages": [{"role": "user", "content": [{"type": "text", "text": "word " * 1000}]}]}, 1),
        ({"prompt": "word " * 50, "chosen": "word " * 950, "rejected": "word " * 950}, 2),
    ],
    ids=["alpaca", "sharegpt", "openai", "pairs"],
)
def test_each_form_of_example(row, sides):
    length, count = (
        read(json.dumps(row) + "\n", counting_from(json.dumps(TOKENIZER).encode())).keys["lengths"].split("x")
    )
    assert (int(length), int(count)) == (pytest.approx(1000, abs=15), sides)


def test_a_large_dataset_is_sampled(monkeypatch):
    monkeypatch.setattr(datasets, "WHOLE_UP_TO_BYTES", 2**20)
    reading = read(DATASET * 20)
    assert reading.keys["examples"] == pytest.approx(4000, rel=0.02)
