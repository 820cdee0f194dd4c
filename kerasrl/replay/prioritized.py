"""Proportional prioritised replay (Schaul et al., 2016)."""

from typing import Any

import numpy as np

from kerasrl.replay.buffer import ReplayBuffer
from kerasrl.schedules import Rate, or_schedule, value_at
from kerasrl.utils import checks
from kerasrl.utils.configurable import register
from kerasrl.utils.nest import Batch

FAN_OUT = 32


class SumTree:
    """Sums over a wide tree, so that a batch takes a few NumPy calls on each of at most four levels."""

    def __init__(self, capacity: int) -> None:
        self.levels: list[np.ndarray] = []  # From the leaves up. Each row holds the children of one node.
        while not self.levels or capacity > 1:
            capacity = -(-capacity // FAN_OUT)
            self.levels.append(np.zeros((capacity, FAN_OUT)))

    def __getitem__(self, slots: Any) -> np.ndarray:
        return self.levels[0].reshape(-1)[slots]

    def __setitem__(self, slots: np.ndarray, values: Any) -> None:
        for level in self.levels:
            level.reshape(-1)[slots] = values
            slots = slots // FAN_OUT
            slots = np.unique(slots) if len(slots) > 4096 else slots
            values = level.take(slots, axis=0).sum(1)  # Summed afresh, so that no rounding error builds up.

    def find(self, fractions: np.ndarray) -> np.ndarray:
        """The leaves at the given fractions of the total."""
        rows, slots = np.arange(len(fractions)), np.zeros(len(fractions), np.intp)
        targets = fractions * self.levels[-1].sum()
        for level in reversed(self.levels):
            children = level.take(slots, axis=0)
            ends = children.cumsum(1)
            targets = np.minimum(targets, np.nextafter(ends[:, -1], 0))
            child = (ends > targets[:, None]).argmax(1)
            targets = np.maximum(targets - (ends[rows, child] - children[rows, child]), 0)
            slots = slots * FAN_OUT + child
        return slots


@register
class PrioritizedReplayBuffer(ReplayBuffer):
    """Samples transitions in proportion to (|td_error| + epsilon)^alpha. New ones get the highest priority so far.

    Args:
        capacity: Transitions kept.
        alpha: From 0, uniform, to 1.
        beta: The exponent of the importance weights, from 0, none, to 1, unbiased. Weights are divided by the
            largest in the sample.
        epsilon: Keeps every priority above 0.
    """

    def __init__(self, capacity: int = 1_000_000, alpha: float = 0.6, beta: Rate = 0.4, epsilon: float = 1e-6) -> None:
        super().__init__(capacity)
        self.alpha = checks.fraction("alpha", alpha)
        self.beta = or_schedule(checks.fraction)("beta", beta)
        self.epsilon = checks.positive("epsilon", epsilon)

    def clear(self) -> None:
        super().clear()
        self.priorities, self.highest = SumTree(1), 1.0

    def _allocate(self, example: Batch) -> None:
        super()._allocate(example)
        self.priorities = SumTree(self.capacity)

    def add(self, batch: Batch) -> None:
        super().add(batch)
        self.priorities[self.latest_slots(len(batch["rewards"]))] = self.highest

    def draw(self, count: int, rng: np.random.Generator, timestep: int = 0) -> tuple[np.ndarray, np.ndarray]:
        slots = self.priorities.find(rng.random(count))
        priorities = self.priorities[slots]
        return slots, ((priorities.min() / priorities) ** value_at(self.beta, timestep)).astype(np.float32)

    def update_priorities(self, slots: np.ndarray, td_errors: np.ndarray | None) -> None:
        if td_errors is None or np.shape(td_errors) != slots.shape:
            raise ValueError(
                "Prioritised replay needs loss to return (loss, {'td_error': errors}), with one error per row."
            )
        priorities = (np.abs(td_errors, dtype=np.float64) + self.epsilon) ** self.alpha
        priorities[~np.isfinite(priorities)] = self.highest
        self.priorities[slots] = priorities
        self.highest = max(self.highest, float(priorities.max()))

    def get_state(self) -> dict[str, Any]:
        return {
            **super().get_state(),
            "priorities": self.priorities[self.latest_slots(self.size)],
            "highest": self.highest,
        }

    def _fill(self, state: dict[str, Any]) -> None:
        super()._fill(state)
        if self.size:
            self.highest = state.get("highest", 1.0)
            self.priorities[self.latest_slots(self.size)] = np.asarray(state.get("priorities", [1.0]))[-self.size :]
