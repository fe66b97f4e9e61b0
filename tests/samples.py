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
