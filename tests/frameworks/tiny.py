"""A tiny model, with its tokenizer and data of each form, to stand in for those that launch settings name."""

import json

import tokenizers
import transformers as hf

_ASKED = [{"role": "user", "content": "word word"}]
_ANSWER, _WORSE = ([{"role": "assistant", "content": text}] for text in ("word " * 8, "? " * 8))
ROWS = {
    "sft": {"text": "word " * 20},
    "dpo": {"prompt": _ASKED, "chosen": _ANSWER, "rejected": _WORSE},
    "reward": {"chosen": _ASKED + _ANSWER, "rejected": _ASKED + _WORSE},
    "kto": {"prompt": _ASKED, "completion": _ANSWER, "label": True},
    "grpo": {"prompt": _ASKED},
}


def save_into(folder):
    shape = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    hf.LlamaForCausalLM(hf.LlamaConfig(**shape, vocab_size=64, eos_token_id=1)).save_pretrained(folder / "model")
    words = {"word": 0, "end": 1, "?": 2} | {f"w{number}": number for number in range(3, 64)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, unk_token="?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    hf.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        eos_token="end",
        pad_token="?",
        chat_template="{% for turn in messages %}{{ turn.content }} end {% endfor %}",
    ).save_pretrained(folder / "model")
    for method, row in ROWS.items():
        (folder / method).mkdir()
        (folder / method / "train.jsonl").write_text((json.dumps(row) + "\n") * 64)
    return folder
