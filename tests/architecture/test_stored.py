"""The stored form of an architecture is a released format."""

from typing import get_args

import pytest

from estimator.architecture import stored
from estimator.architecture.blocks import AnyBlock
from estimator.architecture.model import Architecture
from estimator.catalog.schema import Model

KINDS = {kind.model_fields["kind"].default: kind for kind in get_args(get_args(AnyBlock)[0])}
# Format 1: the names that must be given, and what each absent one means.
RELEASED = {
    "attention": (
        "heads kv_heads head_dim",
        {
            "window": 0,
            "chunk": 0,
            "bias": "none",
            "qk_norm": "none",
            "gated": False,
            "sinks": False,
            "keys_are_values": False,
        },
    ),
    "latent": (
        "heads kv_rank nope_dim rope_dim value_dim",
        {"query_rank": 0, "index_heads": 0, "index_dim": 0, "index_topk": 0},
    ),
    "mamba2": ("heads head_dim conv_kernel groups state", {}),
    "deltanet": ("heads head_dim conv_kernel key_width", {}),
    "mlp": ("width", {"gated": True, "bias": False}),
    "moe": (
        "experts chosen width",
        {"shared_width": 0, "latent": 0, "gated": True, "shared_gate": False, "bias": False, "router_scales": False},
    ),
}


@pytest.mark.parametrize("kind", RELEASED)
def test_a_released_block_reads_as_it_did_and_is_written_back_the_same(kind):
    required, absent = RELEASED[kind]
    block = dict.fromkeys(required.split(), 8) | {"kind": kind}
    record = {"family": "ours", "layers": 1, "hidden": 64, "vocab": 100, "blocks": [block]}
    shape = Model.checked({"id": "ours", "name": "Ours", "source": "a test", "architecture": record}).architecture
    assert shape.blocks[0].model_dump().items() >= (block | absent | {"count": 1, "norms": 1}).items()
    assert (shape.tied_embeddings, shape.positions, shape.final_norms, shape.mtp_blocks) == (False, 0, 1, ())
    assert stored.to_record(shape) == record


def test_every_field_has_a_stored_name():
    assert stored.MODEL_FORMAT.keys() == Architecture.model_fields.keys()
    assert {kind: {*names, "kind"} for kind, names in stored.BLOCK_FORMATS.items()} == {
        kind: set(block.model_fields) for kind, block in KINDS.items()
    }
