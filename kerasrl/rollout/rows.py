"""Transitions that wait for the next learning phase."""

from collections.abc import Iterator

import numpy as np

from kerasrl.utils import nest
from kerasrl.utils.nest import Batch


class Rollout:
    """Batches of rows in order of time. Appending to a list is the cheapest thing that a step can do."""

    def __init__(self) -> None:
        self.parts: list[Batch] = []

    def rows(self) -> Batch | None:
        """All the rows as one batch, or None."""
        if len(self.parts) > 1:
            self.parts[:] = [nest.concatenate(self.parts)]
        return self.parts[0] if self.parts else None

    def take(self) -> Batch | None:
        """The same, and empties the rollout."""
        rows = self.rows()
        self.parts.clear()
        return rows

    def truncate(self) -> None:
        """Ends the running episodes, as their envs are about to be reset."""
        if (rows := self.rows()) is not None:
            last = list(dict(zip(rows["env_index"].tolist(), range(len(rows["rewards"])), strict=True)).values())
            rows["truncated"] = rows["truncated"].copy()
            rows["truncated"][last] |= ~rows["terminated"][last]


def by_trajectory(rows: Batch) -> tuple[Batch, np.ndarray]:
    """A copy with each env's rows together, and whether each row is the last of its trajectory."""
    rows = nest.take(rows, np.argsort(rows["env_index"], kind="stable"))
    return rows, rows["terminated"] | rows["truncated"] | (np.diff(rows["env_index"], append=-1) != 0)


def trajectories(rows: Batch, last: np.ndarray) -> Iterator[Batch]:
    """Cuts the result of `by_trajectory` into its trajectories."""
    ends = (np.flatnonzero(last) + 1).tolist()
    return (nest.take(rows, slice(start, end)) for start, end in zip([0, *ends], ends, strict=False))
