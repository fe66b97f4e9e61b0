"""python -m tests.frameworks.config_defaults

Rewrites catalogs/config_defaults.json from the installed transformers, for the keys that our readers name.
"""

import dataclasses
import json
import re

import transformers
from transformers import CONFIG_MAPPING

from estimator.architecture.families import FAMILIES
from estimator.architecture.tower_configs import TOWERS
from tests.server import ROOT

FILE = ROOT / "catalogs/config_defaults.json"
NAMED = {
    word for path in (ROOT / "estimator/architecture").glob("*.py") for word in re.findall(r'"(\w+)"', path.read_text())
}
OTHER_CLASSES = {"kimi_k2": "deepseek_v3"}  # it ships its own code, a copy of this one's
OTHER_TOWERS = {"gemma3": "siglip_vision_model", "mistral3": "pixtral"}


def text_class(family):
    whole = CONFIG_MAPPING[OTHER_CLASSES.get(family, family)]
    return whole.sub_configs.get("text_config", whole)


def entry(config_class):
    values = {field.name: field.default for field in dataclasses.fields(config_class)}
    plain = {name: value for name, value in values.items() if isinstance(value, int | float | str | tuple)}
    aliases = {alias: own for alias, own in config_class.attribute_map.items() if alias in NAMED or own in NAMED}
    return {
        "defaults": {n: v for n, v in sorted(plain.items()) if n in NAMED or n in aliases.values()},
        "aliases": aliases,
    }


def fresh():
    classes = {family: entry(text_class(family)) for family in FAMILIES}
    for whole, (tower, _) in TOWERS.items():
        own = (
            CONFIG_MAPPING[OTHER_TOWERS[whole]]
            if whole in OTHER_TOWERS
            else CONFIG_MAPPING[whole].sub_configs["vision_config"]
        )
        classes |= {tower: entry(own), f"{whole}_whole": entry(CONFIG_MAPPING[whole])}
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(one)}" for name, one in sorted(classes.items()))
    return (
        f'{{"source": "The config classes of transformers {transformers.__version__}", "classes": {{\n{lines}\n}}}}\n'
    )


if __name__ == "__main__":
    FILE.write_text(fresh(), encoding="utf-8")
