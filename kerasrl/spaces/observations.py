"""Observations as envs return them, turned into checked arrays."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from kerasrl.spaces.description import named_leaves
from kerasrl.utils import nest
from kerasrl.utils.maths import split_space
from kerasrl.utils.nest import Nest

UNBOUNDED = 1e9
"""A bound at least this large stands for infinity, as the float32 maximum does in many envs."""


class BadValue(ValueError):
    """A value that an env should not have given. `row` is its place in the batch."""

    def __init__(self, message: str, row: int = 0) -> None:
        super().__init__(message)
        self.row = row


class ImageLayout(NamedTuple):
    """How to read a Box as pictures."""

    height_axis: int
    """The width follows it. Every other axis holds channels or stacked frames."""
    scale: float | None
    """The factor that brings the largest bound to 1, or None for a space without bounds."""


def image_layout(space: Any) -> ImageLayout | None:
    """The layout of an image, or None. An image has 3 or 4 axes, or 2 of uint8, and is at least 5 by 5."""
    if not isinstance(space, spaces.Box):
        return None
    shape = space.shape
    if len(shape) == 2 and space.dtype == np.uint8:
        axis = 0
    elif len(shape) == 3 and (shape[0] == shape[1] or shape[1] == shape[2]):
        axis = 0 if shape[0] == shape[1] else 1
    elif len(shape) == 3:
        axis = 0 if shape[2] <= shape[0] else 1
    elif len(shape) == 4:
        axis = 1 if shape[3] <= shape[1] else 2
    else:
        return None
    if min(shape[axis : axis + 2]) < 5:
        return None
    bound = max(abs(float(space.low.min())), abs(float(space.high.max())))
    return ImageLayout(axis, 1 / bound if 0 < bound < UNBOUNDED else None)


class Leaf:
    """One array of an observation. It is stored as uint8, int32 or float32."""

    def __init__(self, name: str, keys: tuple[Any, ...], space: Any) -> None:
        self.name, self.keys, self.space = name, keys, space
        self.shape: tuple[int, ...] = space.shape
        self.size = math.prod(self.shape)
        self.range: tuple[Any, Any] | None = None
        dtype = "int32"
        if isinstance(space, spaces.Discrete):
            self.range = (space.start, space.start + space.n - 1)
        elif isinstance(space, spaces.MultiDiscrete):
            self.range = (space.start, space.start + space.nvec - 1)
        elif isinstance(space, spaces.MultiBinary):
            self.range = (0, 1)
        elif space.dtype in (np.uint8, np.bool_):
            dtype = "uint8"
        elif space.dtype.kind == "f" or space.low.min() < -(2**31) or space.high.max() >= 2**31:
            dtype = "float32"
        self.dtype = np.dtype(dtype)

    def pick(self, observation: Any, row: int) -> Any:
        try:
            for key in self.keys:
                observation = observation[key]
        except KeyError, IndexError, TypeError:
            raise BadValue(f"{self.name} is missing. Return every entry of the observation space.", row) from None
        return observation

    def convert(self, values: Any) -> np.ndarray:
        """A new array `[rows, *shape]`, so that an env may reuse its own."""
        try:
            array = np.array(values)
        except ValueError:
            array = np.empty((), object)
        if array.shape[1:] != self.shape or array.dtype.kind not in "fiub" or not array.ndim:
            array = np.stack([self._convert_one(value, row) for row, value in enumerate(values)])
        if self.dtype.kind == "f":
            # One product finds NaN, infinity and what float32 cannot hold, at half the cost of `isfinite`.
            if array.dtype.kind == "f" and not float(np.vdot(array, array)) < 1e38:
                self._require(np.abs(array) <= np.finfo(np.float32).max, array, "finite numbers")
            return array.astype(np.float32, copy=False)
        if self.range is not None:
            low, high = self.range
            self._require((array >= low) & (array <= high), array, f"members of {self.space}")
        if array.dtype == self.dtype:
            return array
        with np.errstate(invalid="ignore"):
            stored = array.astype(self.dtype)
        self._require(stored == array, array, f"whole numbers that fit {self.space.dtype}")
        return stored

    def _convert_one(self, value: Any, row: int) -> np.ndarray:
        try:
            array = np.array(value, np.float64)
        except TypeError, ValueError:
            raise BadValue(f"{self.name} is {value!r}. Return numbers of shape {self.shape}.", row) from None
        if array.shape != self.shape and not array.size == self.size == 1:
            raise BadValue(
                f"{self.name} has shape {array.shape}, but its space has shape {self.shape}. Make them agree.", row
            )
        return array.reshape(self.shape)

    def _require(self, valid: np.ndarray, array: np.ndarray, expected: str) -> None:
        if not valid.all():
            place = tuple(np.argwhere(~valid)[0])
            raise BadValue(f"{self.name} holds {array[place]}. Return only {expected}.", int(place[0]))


class ObservationCodec:
    """Turns observations of one space into a nest of arrays with one row each. Values keep the env's units."""

    def __init__(self, space: spaces.Space) -> None:
        self.space = space
        self.leaves = [Leaf(*leaf) for leaf in named_leaves(space, "observation")]
        self.structure = nest.unflatten(split_space(space), self.leaves)

    def stack(self, observations: Sequence[Any]) -> Nest:
        """From a sequence of single observations."""
        if type(self.structure) is Leaf:
            return self.structure.convert(observations)
        arrays = [
            leaf.convert([leaf.pick(observation, row) for row, observation in enumerate(observations)])
            for leaf in self.leaves
        ]
        return nest.unflatten(self.structure, arrays)

    def convert(self, observations: Any) -> Nest:
        """From a list of single observations, or from a batch as a vector env returns it."""
        if type(observations) is list:
            return self.stack(observations)
        return nest.unflatten(self.structure, [leaf.convert(leaf.pick(observations, 0)) for leaf in self.leaves])

    def zeros(self, rows: int) -> Nest:
        """Placeholder observations: zeros, or the first value of a discrete leaf."""
        return nest.apply(
            lambda leaf: np.full((rows, *leaf.shape), leaf.range[0] if leaf.range else 0, leaf.dtype), self.structure
        )
