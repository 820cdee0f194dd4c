"""Rewards and flags as envs return them, checked."""

from typing import Any

import numpy as np

from kerasrl.spaces import BadValue


def finite_rewards(values: Any) -> list[float]:
    """One finite number per env."""
    try:
        rewards = list(map(float, values))
    except TypeError, ValueError:
        rewards = column_of(values, np.float64, "reward").tolist()
    if not sum(map(abs, rewards)) < 1e38:
        row = int(np.argmin(np.abs(rewards) < 1e37))
        raise BadValue(f"reward is {values[row]}. Return a finite number.", row)
    return rewards


def column_of(values: Any, dtype: type, name: str) -> np.ndarray:
    """One value per env. An array that holds a single value counts as that value."""
    try:
        column: np.ndarray = np.array(values, dtype)
        if column.ndim == 1:
            return column
    except TypeError, ValueError:
        pass
    for row, value in enumerate(values):
        if np.size(value) != 1 or np.asarray(value).dtype.kind not in "fiub":
            raise BadValue(f"{name} is {value!r}. Return a single number.", row)
    return np.array([np.asarray(value).item() for value in values], dtype)
