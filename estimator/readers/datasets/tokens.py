"""Text into a count of tokens, with a tokenizer or without one."""

import math
from collections.abc import Callable, Sequence

from estimator.base import tables
from estimator.base.errors import InputError
from estimator.readers.datasets.examples import Content

MAX_TOKENIZER_BYTES = 50 * tables.MB
TOKENIZED_BYTES = 3 * tables.MB  # the rest of a sample goes by the bytes to a token found in these
LONGEST_TOKENIZED = 200_000  # characters of one text
BYTES_PER_TOKEN = 4  # assumed, without a tokenizer
TOKENS_PER_MESSAGE = 4  # assumed, for a chat template's own

Counting = Callable[[list[str]], list[int]]


def counting_from(tokenizer_json: bytes) -> Counting:
    from tokenizers import Tokenizer

    try:
        tokenizer = Tokenizer.from_str(tables.text_of(tokenizer_json, MAX_TOKENIZER_BYTES)).compile()
    except InputError as error:
        raise InputError(str(error), "tokenizer") from None
    except Exception as error:  # the library raises nothing narrower
        raise InputError(f"this is not a tokenizer.json ({str(error)[:60]})", "tokenizer") from None
    return lambda texts: [
        len(one.ids)
        for start in range(0, len(texts), 256)
        for one in tokenizer.encode_batch(texts[start : start + 256], padding=None, truncation=None)
    ]


def _bytes(text: str) -> bytes:
    return text.encode(errors="replace")


def _of_the_template(sequence: Content) -> int:
    return TOKENS_PER_MESSAGE * len(sequence.messages) if len(sequence.messages) > 1 else 0


def token_counts(sequences: Sequence[Content], counting: Counting | None) -> list[int]:
    sizes = [len(_bytes("\n".join(one.messages))) for one in sequences]
    rates: dict[int, float] = {}  # tokens to a byte, by the sequence
    usual = 1 / BYTES_PER_TOKEN
    if counting:
        chosen = range(
            0, len(sizes), math.ceil(sum(min(size, LONGEST_TOKENIZED) for size in sizes) / TOKENIZED_BYTES) or 1
        )
        texts = [_bytes("\n".join(sequences[index].messages)[:LONGEST_TOKENIZED]) for index in chosen]
        counts = counting([text.decode() for text in texts])
        rates = {index: tokens / max(1, len(text)) for index, tokens, text in zip(chosen, counts, texts, strict=True)}
        usual = sum(counts) / max(1, sum(map(len, texts)))
    return [
        max(1, one.token_ids + round(size * rates.get(index, usual)) + _of_the_template(one))
        for index, (one, size) in enumerate(zip(sequences, sizes, strict=True))
    ]
