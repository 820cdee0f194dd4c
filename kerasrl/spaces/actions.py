"""Actions between the policy's units and the env's, and masks of the allowed ones."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from kerasrl.spaces.description import named_leaves
from kerasrl.spaces.observations import UNBOUNDED, BadValue
from kerasrl.utils import nest
from kerasrl.utils.maths import cast, namespace, split_space
from kerasrl.utils.nest import Nest

MAX_JOINT_ACTIONS = 4096


class _Choices:
    """A Discrete, MultiDiscrete or MultiBinary leaf. The policy counts each choice from 0."""

    def __init__(self, space: Any, offset: int) -> None:
        self.shape, self.dtype = space.shape, space.dtype
        self.size = math.prod(self.shape)
        self.columns = slice(offset, offset + self.size)
        counts = 2 if isinstance(space, spaces.MultiBinary) else getattr(space, "nvec", None)
        self.counts = np.broadcast_to(space.n if counts is None else counts, self.shape).ravel().tolist()
        self.start = np.asarray(getattr(space, "start", 0), np.int32)

    def decode(self, columns: Any) -> Any:
        indices = cast(namespace(columns).reshape(columns, (-1, *self.shape)), "int32")
        return cast(indices + self.start, self.dtype if isinstance(columns, np.ndarray) else "int32")

    def encode(self, actions: Any) -> np.ndarray:
        return (np.reshape(actions, (-1, *self.shape)) - self.start).reshape(-1, self.size)


class _Interval:
    """A Box leaf. The policy's −1 and 1 are its bounds; a dimension without both keeps the env's scale."""

    def __init__(self, name: str, space: spaces.Box, offset: int) -> None:
        self.name, self.shape, self.dtype = name, space.shape, np.dtype(space.dtype)
        self.size = math.prod(self.shape)
        self.columns = slice(offset, offset + self.size)
        self.low, self.high = space.low.ravel().astype(np.float64), space.high.ravel().astype(np.float64)
        has_low, has_high = self.low > -UNBOUNDED, self.high < UNBOUNDED
        self.bounded = has_low & has_high
        low = np.where(has_low, self.low, np.where(has_high, self.high - 2, -1))
        high = np.where(has_high, self.high, low + 2)
        self.centre, self.radius = (low + high) / 2, (high - low) / 2

    def decode(self, columns: Any) -> Any:
        xp = namespace(columns)
        constants: Any = (self.centre, self.radius, self.low, self.high)
        centre, radius, low, high = constants if xp is np else (each.astype("float32") for each in constants)
        actions = xp.minimum(xp.maximum(columns * radius + centre, low), high)
        whole = self.dtype.kind != "f"
        dtype = self.dtype if xp is np else "int32" if whole else "float32"
        return cast(xp.reshape(xp.round(actions) if whole else actions, (-1, *self.shape)), dtype)

    def encode(self, actions: Any) -> np.ndarray:
        return (np.reshape(actions, (-1, self.size)) - self.centre) / np.where(self.radius, self.radius, 1)


class ActionCodec:
    """Lays any action space out as one array in the policy's units.

    One choice is int32 `[B]`, and k choices int32 `[B, k]`. A Box of d numbers is float32 `[B, d]`. A mix
    is float32 `[B, k + d]`.

    Args:
        space: The env's action space.
        joint: Treat all the choices as one, with an action for each combination, as DQN needs.

    Attributes:
        choices: The number of options of each choice.
        continuous: The number of Box dimensions.
    """

    def __init__(self, space: spaces.Space, joint: bool = False) -> None:
        self.space = space
        named = named_leaves(space, "action")
        built: dict[int, _Choices | _Interval] = {}
        width = 0
        for index in sorted(range(len(named)), key=lambda index: isinstance(named[index][2], spaces.Box)):
            name, _, leaf = named[index]
            built[index] = _Interval(name, leaf, width) if isinstance(leaf, spaces.Box) else _Choices(leaf, width)
            width += built[index].size
        self.leaves = [built[index] for index in range(len(named))]
        self.structure = nest.unflatten(split_space(space), self.leaves)
        self.intervals = [leaf for leaf in self.leaves if isinstance(leaf, _Interval)]
        self.env_choices = [count for leaf in self.leaves if isinstance(leaf, _Choices) for count in leaf.counts]
        self.choices, self.continuous = self.env_choices, width - len(self.env_choices)
        self.bounded = np.concatenate([np.zeros(0, bool), *(leaf.bounded for leaf in self.intervals)])
        self._starts = np.cumsum([0, *self.env_choices[:-1]], dtype=np.int32)
        self.combinations: np.ndarray | None = None
        if joint and len(self.choices) > 1 and not self.continuous:
            self._join_choices()
        self.is_single_choice = len(self.choices) == 1 and not self.continuous
        self.shape = () if self.is_single_choice else (len(self.choices) + self.continuous,)
        self.dtype = np.dtype("float32" if self.continuous else "int32")
        self._is_plain = isinstance(space, spaces.Discrete) and space.start == 0

    def _join_choices(self) -> None:
        count = math.prod(self.env_choices)
        if count > MAX_JOINT_ACTIONS:
            raise ValueError(
                f"The action space {self.space} has {count:,} combinations, and this agent takes at most "
                f"{MAX_JOINT_ACTIONS:,}. Use PPO, which treats each choice on its own."
            )
        self.combinations = np.stack(np.unravel_index(np.arange(count), self.env_choices), 1).astype(np.int32)
        self.choices = [count]

    def decode(self, actions: Any) -> Nest:
        """Members of the env's space, from arrays or tensors in the policy's units. Boxes are clipped."""
        xp = namespace(actions)
        if self._is_plain and xp is np:
            return actions.astype(self.space.dtype)
        if self.combinations is not None:
            actions = xp.take(self.combinations, actions, axis=0)
        elif self.is_single_choice:
            actions = actions[:, None]
        return nest.apply(lambda leaf: leaf.decode(actions[:, leaf.columns]), self.structure)

    def encode(self, actions: Nest) -> np.ndarray:
        """The inverse of `decode`, for a batch of the env's actions."""
        encoded = nest.flatten(nest.apply(lambda leaf, values: leaf.encode(values), self.structure, actions))
        ordered = sorted(zip(self.leaves, encoded, strict=True), key=lambda pair: pair[0].columns.start)
        columns = np.concatenate([values for _, values in ordered], axis=1).astype(self.dtype)
        if self.combinations is not None:
            return np.ravel_multi_index(tuple(columns.T), self.env_choices).astype(np.int32)
        return columns.reshape(-1, *self.shape)

    def read_masks(self, masks: Any, ended: np.ndarray | None = None) -> np.ndarray:
        """bool `[B, sum(choices)]` from one mask per row. Rows that `ended` may have no mask or an empty one.

        A mask has a flag for every option of every choice: flat, or nested as `Space.sample` takes it.
        """
        size = sum(self.env_choices)
        try:
            flags = np.array(masks)
        except ValueError:
            flags = np.empty(0)
        if flags.shape != (len(masks), size) or flags.dtype == object:
            over = np.zeros(len(masks), bool) if ended is None else ended
            flags = np.stack([_flat_mask(mask, size, over[row], row) for row, mask in enumerate(masks)])
        if flags.dtype.kind == "f" and not np.isfinite(flags).all():
            row = int(np.argwhere(~np.isfinite(flags))[0, 0])
            raise BadValue(f"the action mask is {flags[row]}. Use 1 for an allowed action and 0 for another.", row)
        flags = flags != 0
        usable = np.logical_or.reduceat(flags, self._starts, axis=1)
        if not usable.all():
            empty = ~usable.all(axis=1)
            live = np.flatnonzero(empty if ended is None else empty & ~ended)
            if len(live):
                raise BadValue("the action mask allows no action. Allow one, or end the episode.", int(live[0]))
            flags[empty] = True
        return self.join_masks(flags)

    def join_masks(self, flags: Any) -> Any:
        """The mask over combinations, if choices are joint: one is allowed if all its options are."""
        if self.combinations is None:
            return flags
        xp = namespace(flags)
        return xp.all(xp.take(flags, self.combinations + self._starts, axis=1), axis=2)


def _flat_mask(mask: Any, size: int, ended: bool, row: int) -> np.ndarray:
    if mask is None:
        if ended:
            return np.ones(size)
        raise BadValue("the action mask is missing. Give one with every observation, from reset too.", row)
    flags = np.concatenate([np.ravel(part) for part in nest.flatten(mask)])
    if flags.size != size:
        raise BadValue(f"the action mask has {flags.size} flags. Give {size}, one for each option.", row)
    return flags
