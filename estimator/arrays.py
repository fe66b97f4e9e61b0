"""The few functions that formulas use. Each takes plain numbers or NumPy arrays.

Plain numbers stay plain, which keeps a single estimate several times faster than NumPy's scalars would.
"""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy import ndarray

Num: TypeAlias = Any
"""A number, or an array with one number per candidate or measured run."""


def maximum(a: Num, b: Num) -> Num:
    return np.maximum(a, b) if type(a) is ndarray or type(b) is ndarray else (a if a > b else b)


def minimum(a: Num, b: Num) -> Num:
    return np.minimum(a, b) if type(a) is ndarray or type(b) is ndarray else (a if a < b else b)


def where(condition: Num, then: Num, otherwise: Num) -> Num:
    return np.where(condition, then, otherwise) if type(condition) is ndarray else (then if condition else otherwise)


def ceil(x: Num) -> Num:
    return np.ceil(x) if type(x) is ndarray else math.ceil(x)


def floor(x: Num) -> Num:
    return np.floor(x) if type(x) is ndarray else math.floor(x)


def sqrt(x: Num) -> Num:
    return np.sqrt(x) if type(x) is ndarray else math.sqrt(x)


def exp(x: Num) -> Num:
    return np.exp(x) if type(x) is ndarray else math.exp(x)


def log2(x: Num) -> Num:
    return np.log2(x) if type(x) is ndarray else math.log2(x)


def take(columns: Any, rows: Num) -> Any:
    """Some rows of a named tuple of columns. A plain number stands for every row."""
    return type(columns)(*(column[rows] if type(column) is ndarray else column for column in columns))


def stack(records: list[Any]) -> Any:
    """Named tuples of numbers as one named tuple of columns. A column with one value throughout stays plain."""
    first = records[0]
    if all(record is first for record in records):
        return first
    columns = np.array(records, dtype=float).T.copy()
    varies = (columns != columns[:, :1]).any(axis=1)
    return type(first)(*(column if v else value for column, v, value in zip(columns, varies, first, strict=True)))
