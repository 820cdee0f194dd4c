"""Checks of arguments, each able to say what it expects."""

import math
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Check(NamedTuple):
    """A rule for one argument. `kind` is its type on the command line, if it has one."""

    expects: str
    accepts: Callable[[Any], bool]
    kind: type | None = None

    def __call__(self, name: str, value: Any) -> Any:
        """Returns `value`, with NumPy scalars as Python's, or raises a ValueError that names `name`."""
        if isinstance(value, np.generic):
            value = value.item()
        if self.kind is int and isinstance(value, float) and value.is_integer():  # As in `steps=1e6`.
            value = int(value)
        if not self.accepts(value):
            raise ValueError(f"{name} must be {self.expects}, but it is {value!r}.")
        return tuple(map(int, value)) if self.kind is tuple else value


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def whole(low: int, high: float = math.inf) -> Check:
    expects = f"a whole number of at least {low}" + (f" and at most {high}" if high < math.inf else "")
    return Check(expects, lambda x: is_number(x) and isinstance(x, int | np.integer) and low <= int(x) <= high, int)


def one_of(*choices: str) -> Check:
    return Check(f"one of {', '.join(map(repr, choices))}", lambda value: value in choices, str)


def instance_of(kind: type, expects: str) -> Check:
    return Check(expects, lambda value: isinstance(value, kind))


finite = Check("a finite number", lambda value: is_number(value) and math.isfinite(value), float)
positive = Check("a number above 0", lambda value: finite.accepts(value) and value > 0, float)
non_negative = Check("a number of at least 0", lambda value: finite.accepts(value) and value >= 0, float)
fraction = Check("a number from 0 to 1", lambda value: is_number(value) and 0 <= value <= 1, float)
flag = Check("True or False", lambda value: isinstance(value, bool), bool)
text = Check("a string", lambda value: isinstance(value, str), str)
widths = Check(
    "a sequence of layer widths, such as (64, 64)",
    lambda value: isinstance(value, tuple | list) and all(map(whole(1).accepts, value)),
    tuple,
)
