"""Inputs that several tests share."""

WORKED = {"params": "7B", "tokens": "2T", "gpu": "a100-80gb", "gpus": 512, "mfu_pct": 40, "price": 2}
WORDS = [f"{key}={value}" for key, value in WORKED.items()]
WORKED_LINK = "/pretraining?v=1&params=7B&tokens=2T&gpu=a100-80gb&gpus=512&mfu_pct=40&price=2"
WORKED_GPU_HOURS = 6 * 7e9 * 2e12 / (312e12 * 0.4) / 3600

# The keys that decide Llama 3.1 8B's shape.
LLAMA_CONFIG = {
    "model_type": "llama",
    "num_hidden_layers": 32,
    "hidden_size": 4096,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "intermediate_size": 14336,
    "vocab_size": 128256,
    "tie_word_embeddings": False,
}
LLAMA_PARAMS = 2 * 128256 * 4096 + 32 * (2 * 4096 * 4096 + 2 * 4096 * 1024 + 3 * 4096 * 14336 + 2 * 4096) + 4096
PLAIN = {"tp": 1, "pp": 1, "vp": 1, "cp": 1, "ep": 1, "micro_batch": 1, "recompute": "none", "loss": "plain"}
HOSTILE_NAME = '=HYPERLINK("x") <img src=x onerror=alert(1)> **$5$**'
AXOLOTL = """\
base_model: unsloth/Meta-Llama-3.1-8B-Instruct-bnb-4bit
adapter: qlora
load_in_4bit: true
lora_r: 32
lora_target_linear: true
sequence_len: 2048
sample_packing: false
micro_batch_size: 2
gradient_accumulation_steps: 4
num_epochs: 3
gradient_checkpointing: true
flash_attention: true
hf_token: hf_secret
"""
# 200 examples of 4,000 bytes.
DATASET = "".join(f'{{"text": "{"word " * 800}"}}\n' for _ in range(200))
_TUNED = [
    {"stage": "sft", "tuning": "qlora", "model": "qwen3-8b", "gpus": 1},
    {"stage": "sft", "model": "llama-3.1-8b", "gpus": 16, "sharding": "zero3", "offload": "optimizer"},
    {"stage": "dpo", "model": "llama-3.1-8b", "gpus": 8, "seq_len": 2048},
    {"stage": "reward", "tuning": "lora", "model": "qwen3-8b", "gpus": 2, "seq_len": 2048},
]
LAUNCHED = [job | {"framework": name} for name in ("trl", "axolotl", "llama-factory", "ms-swift") for job in _TUNED]
LAUNCHED += [{"framework": name, "model": "llama-3.1-70b", "gpus": 256} for name in ("megatron", "torchtitan")]
LAUNCHED += [{"framework": "megatron", "model": "qwen3-30b-a3b", "gpus": 64}]
LAUNCHED += [
    {"framework": "trl", "stage": "grpo", "tuning": "lora", "model": "qwen3-8b", "gpus": 8, "response_len": 512}
]
LAUNCHED += [
    _TUNED[0] | {"framework": "unsloth"},
    {"framework": "verl", "stage": "grpo", "model": "qwen2.5-7b", "gpus": 8},
]

SCRIPT = """
import torch
from datasets import load_dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM, BitsAndBytesConfig
from trl import SFTConfig, SFTTrainer

NAME, BATCH = "Qwen/Qwen3-8B", 16
model = AutoModelForCausalLM.from_pretrained(
    NAME, quantization_config=BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_compute_dtype=torch.bfloat16)
)
settings = SFTConfig(
    "out", per_device_train_batch_size=2, gradient_accumulation_steps=BATCH // 2, max_steps=100, max_length=2 * 1024
)
adapters = LoraConfig(r=32, target_modules="all-linear")
SFTTrainer(model, args=settings, train_dataset=load_dataset("ours/chats"), peft_config=adapters).train()
"""
