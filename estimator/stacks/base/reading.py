"""What a file gave."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Reading:
    format: str
    keys: dict[str, Any] = field(default_factory=dict)  # of a scenario
    assumed: list[str] = field(default_factory=list)  # those of them that the file leaves to its framework's default
    ignored: list[str] = field(default_factory=list)  # settings that may affect time or memory, and are not modelled
    needed: dict[str, str] = field(default_factory=dict)  # by the key that is still to be given: why
    notes: list[str] = field(default_factory=list)
    fallback: dict[str, Any] = field(default_factory=dict)  # keys that hold unless another file says otherwise

    def over(self, other: "Reading") -> "Reading":
        """Join two parts of one file, such as a command and its launcher. Where both state a key, this one's counts."""
        stated = {name: value for name, value in other.keys.items() if name not in other.assumed}
        yielded = [name for name in self.assumed if name in stated]
        keys = other.keys | self.keys | {name: stated[name] for name in yielded}
        assumed = [name for name in self.assumed if name not in yielded]
        return Reading(
            format=self.format,
            keys=keys,
            assumed=assumed + [name for name in other.assumed if name not in self.keys],
            ignored=self.ignored + other.ignored,
            needed={name: why for name, why in (other.needed | self.needed).items() if name not in keys},
            notes=self.notes + other.notes,
            fallback=other.fallback | self.fallback,
        )
