"""The files that a visitor has dropped on a page, and the scenario that they make with what was typed."""

from typing import Any, BinaryIO

from estimator.base.errors import InputError, quoted
from estimator.readers import datasets
from estimator.readers.datasets import MAX_TOKENIZER_BYTES
from estimator.readers.files import MAX_FILES, counting_from, merged
from estimator.readers.formats import head_of, is_tokenizer, read_file
from estimator.scenario import links
from estimator.scenario.scenario import Scenario
from estimator.scenario.stages import PRETRAIN
from estimator.stacks.base.reading import Reading


def _kind(reading: Reading) -> str:
    """A later file of a kind takes the earlier one's place."""
    return next((key for key in ("framework", "lengths", "done_steps") if key in reading.keys), reading.format)


class Dropped:
    def __init__(self) -> None:
        self.readings: dict[str, Reading] = {}  # by file name
        self.tokenizer: tuple[str, datasets.Counting] | None = None
        self.dataset: tuple[str, BinaryIO] | None = None  # to count again when a tokenizer comes or goes
        self.taken: dict[str, Any] = {}  # the keys that the files gave
        self.overruled: list[str] = []  # by what was typed
        self.needed: dict[str, str] = {}

    def add(self, name: str, file: BinaryIO) -> None:
        if len(self.readings) >= MAX_FILES:
            raise InputError(f"{quoted(name)} is past the limit of {MAX_FILES} files")
        if is_tokenizer(head_of(file)):
            self.count_with(name, counting_from(file.read(MAX_TOKENIZER_BYTES + 1)))
            return
        reading = read_file(name, file, self.tokenizer[1] if self.tokenizer else None)
        self.readings = {known: one for known, one in self.readings.items() if _kind(one) != _kind(reading)}
        self.readings[name] = reading
        if "lengths" in reading.keys:
            self.dataset = name, file

    def count_with(self, name: str, counting: datasets.Counting | None) -> None:
        self.tokenizer = (name, counting) if counting else None
        if self.dataset and self.dataset[0] in self.readings:
            self.add(*self.dataset)

    def remove(self, name: str) -> None:
        if not self.readings.pop(name, None):
            self.count_with(name, None)
        if self.dataset and self.dataset[0] == name:
            self.dataset = None

    def by_hand(self, scenario: Scenario) -> dict[str, Any]:
        """What neither a file nor the page's default gave."""
        given = links.PAGE_DEFAULTS.get(links.page_of(scenario), {}) | self.taken
        return {name: value for name, value in scenario.typed.items() if given.get(name) != value}

    def applied(self, typed: dict[str, Any], page: str) -> Scenario:
        """A training config says which page the job is on. Other files leave it on this one."""
        readings = list(self.readings.values())
        defaults = (
            {}
            if any("framework" in one.keys for one in readings)
            else links.PAGE_DEFAULTS.get(page, {"stage": PRETRAIN.name})
        )
        staged = page != links.PRETRAINING and any("stage" in one.fallback for one in readings)  # pairs are for DPO
        held = {} if staged else defaults
        keys, self.needed = merged(readings, held | typed)
        scenario = Scenario.parse((defaults if page != links.PRETRAINING else {}) | keys | typed)
        self.taken = {name: value for name, value in scenario.typed.items() if name in keys}
        alone = Scenario.parse(merged(readings, held).keys).typed
        self.overruled = [name for name, value in alone.items() if scenario.typed.get(name) != value]
        return scenario
