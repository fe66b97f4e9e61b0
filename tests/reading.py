"""Read a text or some bytes as a dropped file would be."""

import io
from functools import reduce

from estimator.readers.file_set import FileSet
from estimator.stacks.base.reading import Reading


def file_set(files, **choices):
    found = FileSet()
    for name, data in files.items():
        found = found.with_upload(name, io.BytesIO(data if isinstance(data, bytes) else data.encode()))
    return found.but(**choices)


def read(data, name="file", **choices):
    return reduce(Reading.over, file_set({name: data}, **choices).readings)


def some_keys(reading, wanted):
    return {name: reading.keys.get(name) for name in wanted}
