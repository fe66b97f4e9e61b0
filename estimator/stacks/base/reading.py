"""What a file gave."""

from dataclasses import dataclass, field, replace
from typing import Any

_OF_EITHER = ("hub_id", "replicas", "has_server", "is_one_process", "spreads_layers", "ran_out_of_memory")


@dataclass
class Reading:
    format: str
    keys: dict[str, Any] = field(default_factory=dict)  # of a scenario
    assumed: list[str] = field(default_factory=list)  # those of them that the file leaves to its framework's default
    ignored: list[str] = field(default_factory=list)  # settings that may affect time or memory, and are not modelled
    needed: dict[str, str] = field(default_factory=dict)  # by the key that is still to be given: why
    notes: list[str] = field(default_factory=list)
    fallback: dict[str, Any] = field(default_factory=dict)  # keys that hold unless another file says otherwise
    # What only the other files, or what the user types, can settle.
    hub_id: str = ""  # of a model that the catalog lacks
    replicas: int | None = None  # a log's data-parallel size, which the axes turn into a GPU count
    prompt_len: int | None = None  # of a dataset's examples, without their answers
    has_server: bool = False  # whose GPUs come on top of those that the launcher counts
    is_one_process: bool = False  # it was started without a launcher
    spreads_layers: bool = False  # where it finds several GPUs
    ran_out_of_memory: bool = False
    insisted: dict[str, Any] = field(default_factory=dict)  # keys that hold even where a training config differs
    with_replicas: dict[str, Any] = field(default_factory=dict)  # keys that hold instead on several GPUs
    overrides: dict[str, Any] = field(default_factory=dict)  # a command's options for the config that it names

    def over(self, other: "Reading") -> "Reading":
        """Join two parts of one file, such as a command and its launcher. Where both state a key, this one's counts."""
        stated = {name: value for name, value in other.keys.items() if name not in other.assumed}
        yielded = [name for name in self.assumed if name in stated]
        keys = other.keys | self.keys | {name: stated[name] for name in yielded}
        assumed = [name for name in self.assumed if name not in yielded]
        return replace(
            self,
            keys=keys,
            assumed=assumed + [name for name in other.assumed if name not in self.keys],
            ignored=self.ignored + other.ignored,
            needed={name: why for name, why in (other.needed | self.needed).items() if name not in keys},
            notes=self.notes + other.notes,
            fallback=self.fallback | other.fallback,
            insisted=other.insisted | self.insisted,
            **{name: getattr(self, name) or getattr(other, name) for name in _OF_EITHER},
        )
