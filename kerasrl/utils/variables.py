"""Creating, copying and restoring Keras variables."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np

from kerasrl import backend


def total_size(variables: Sequence[keras.Variable]) -> int:
    """How many numbers the variables hold."""
    return sum(math.prod(variable.shape) for variable in variables)


def get_values(variables: Sequence[keras.Variable]) -> list[np.ndarray]:
    """Copies of the variables' values."""
    return [np.array(value) for value in backend.reader(variables)()]


def set_values(variables: Sequence[keras.Variable], values: Sequence[Any], what: str = "weights") -> None:
    """Assigns all the values, or none if one does not fit."""
    wanted, given = [tuple(variable.shape) for variable in variables], [np.shape(value) for value in values]
    if wanted != given:
        raise ValueError(
            f"These {what} have shapes {given}, but this model's have {wanted}. "
            "Create it with the settings that they were saved with, or use kerasrl.load."
        )
    for variable, value in zip(variables, values, strict=True):
        variable.assign(np.array(value).astype(variable.dtype))  # Seeds and counters differ between backends.


@contextlib.contextmanager
def preserved(variables: Sequence[keras.Variable]) -> Iterator[None]:
    """Undoes every assignment made to `variables` inside."""
    values = get_values(variables)
    try:
        yield
    finally:
        set_values(variables, values)
