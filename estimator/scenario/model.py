"""The model, from a catalog id, a size, a shape or a config."""

from pydantic import ValidationError

from estimator import catalog
from estimator.architecture.configs import MAX_CONFIG_BYTES, read_config
from estimator.architecture.model import Architecture
from estimator.architecture.packing import unpack
from estimator.architecture.shapes import dense_shape, typical_shape
from estimator.base.errors import InputError, describe
from estimator.base.figures import count
from estimator.base.tables import read_bytes
from estimator.scenario.gaps import Gaps
from estimator.scenario.keys import OTHER_MODELS, SHAPE, SIZE, ModelSetup
from estimator.scenario.scenario import Scenario
from estimator.scenario.setup import ASSUMPTION, CATALOG, DERIVED

MAX_SPARSITY = 200  # total over active parameters, for a size alone


def model_of(gaps: Gaps) -> ModelSetup:
    ways = [
        found[0]
        for way in (("model",), SIZE, SHAPE, ("config",), ("arch",))
        if (found := [name for name in way if name in gaps.values])
    ]
    if len(ways) > 1:
        raise InputError("give the model in one way only: a catalog id, a size, a shape or a config", *ways)
    entry = None
    if gaps["config"]:
        architecture = read_config(_config_bytes(gaps["config"]))
    elif gaps["arch"]:
        architecture = unpack(gaps["arch"])
    elif ways and ways[0] in SIZE:
        architecture = _sized(gaps)
    elif ways and ways[0] in SHAPE:
        architecture = _shaped(gaps)
    else:
        entry = catalog.model(gaps.choose("model", gaps.defaults["model"]))
        architecture, gaps.values["model"] = entry.architecture, entry.id  # however it was spelt
    gaps.choose("active_params", architecture.active_params, CATALOG if entry else DERIVED)
    gaps.choose("mtp_depth", entry.mtp_depth if entry else 0, CATALOG if entry else ASSUMPTION)
    gaps.choose("flops", "6nd" if gaps["params"] else "exact")
    total = gaps["params"] or architecture.total_params
    return gaps.record(ModelSetup, architecture=architecture, entry=entry, total_params=total)


def other_models(gaps: Gaps) -> dict[str, Architecture]:
    """A teacher, a critic and a reward model, each from the catalog or by its size."""
    found = {}
    for name in filter(gaps.values.__contains__, OTHER_MODELS):
        try:
            size = Scenario.parse({"params": gaps[name]}).params
        except InputError:
            found[name] = catalog.model(gaps[name], name).architecture
        else:
            found[name] = _typical(size, size, name)
    return found


def _typical(params: float, active_params: float, key: str) -> Architecture:
    try:
        return typical_shape(params, active_params)
    except ValidationError:
        raise InputError("no typical shape is that large; type the shape", key) from None


def _config_bytes(path: str) -> bytes:
    try:
        return read_bytes(path, MAX_CONFIG_BYTES)
    except InputError as error:
        raise InputError(str(error), "config") from None


def _sized(gaps: Gaps) -> Architecture:
    if not (params := gaps["params"]):
        raise InputError("needs the total, params, beside it", "active_params")
    active = gaps.choose("active_params", params)
    if not 1 <= params / active <= MAX_SPARSITY:
        raise InputError(f"must be between 1/{MAX_SPARSITY} and all of the {count(params)}", "active_params")
    return _typical(params, active, "params")


def _shaped(gaps: Gaps) -> Architecture:
    if missing := [name for name in ("layers", "hidden", "heads", "vocab") if not gaps[name]]:
        raise InputError("a typed shape needs layers, hidden, heads and vocab", *missing)
    hidden, heads = gaps["hidden"], gaps["heads"]
    if heads % gaps.choose("kv_heads", heads):
        raise InputError(f"{gaps['kv_heads']} does not divide the {heads} heads", "kv_heads")
    if not gaps["head_dim"] and hidden % heads:
        raise InputError(f"{heads} does not divide the hidden size of {hidden}; give head_dim", "heads")
    gaps.choose("head_dim", hidden // heads)
    gaps.choose("ffn_hidden", 4 * hidden)
    gaps.choose("gated_mlp", True)
    gaps.choose("tied_embeddings", False)
    try:
        return dense_shape(*(gaps[name] for name in SHAPE))
    except ValidationError as error:
        raise InputError(describe(error), "layers", "hidden") from None
