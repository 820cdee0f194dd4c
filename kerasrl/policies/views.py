"""View requirements: earlier observations, actions and rewards as inputs of a policy."""

import dataclasses
from collections.abc import Mapping

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from kerasrl.policies.connectors import Connector, StepContext
from kerasrl.spaces import ActionCodec, ObservationCodec
from kerasrl.utils import nest
from kerasrl.utils.nest import Batch


@dataclasses.dataclass(frozen=True)
class ViewRequirement:
    """Asks for a column at earlier steps. Before an episode's start it holds zeros.

    Attributes:
        data_col: "obs", "actions" (in the policy's units) or "rewards".
        shift: −1 is the previous step, and 0 the present observation. A range such as "-3:0" includes both
            ends, and adds an axis after the batch's, oldest first.
    """

    data_col: str
    shift: int | str = -1

    def __post_init__(self) -> None:
        if self.data_col not in ("obs", "actions", "rewards"):
            raise ValueError(f"data_col must be 'obs', 'actions' or 'rewards', but it is {self.data_col!r}.")
        if not 0 <= self.ages[-1] <= self.ages[0]:
            latest = 0 if self.data_col == "obs" else -1
            raise ValueError(f"The shift of {self.data_col} must run upwards to at most {latest}, not {self.shift!r}.")

    @property
    def ages(self) -> tuple[int, int]:
        """How far the first and the last entry lie before the newest one that is known when acting."""
        shifts = [int(part) for part in str(self.shift).split(":")]
        known = 0 if self.data_col == "obs" else -1
        return known - shifts[0], known - shifts[-1]


class Views(Connector):
    """Keeps each env's recent history, and adds one column for each requirement.

    Attributes:
        spaces: The space of each added column.
    """

    def __init__(self, views: Mapping[str, ViewRequirement], space: spaces.Space, actions: ActionCodec) -> None:
        self.views = dict(views)
        action_space: spaces.Space = spaces.Box(-np.inf, np.inf, actions.shape)
        if not actions.continuous:
            action_space = spaces.MultiDiscrete(actions.choices) if actions.shape else spaces.Discrete(*actions.choices)
        sources = {"obs": space, "actions": action_space, "rewards": spaces.Box(-np.inf, np.inf, ())}
        self.spaces, lengths = {}, dict.fromkeys((view.data_col for view in views.values()), 1)
        for name, view in views.items():
            source, count = sources[view.data_col], view.ages[0] - view.ages[1] + 1
            self.spaces[name] = batch_space(source, count) if isinstance(view.shift, str) else source
            lengths[view.data_col] = max(lengths[view.data_col], view.ages[0] + 1)
        self.blank = {column: ObservationCodec(sources[column]).zeros(length) for column, length in lengths.items()}
        self.history = nest.apply(lambda blank: blank[None].copy(), self.blank)  # [envs, time, ...]

    def reset(self, env_index: int) -> None:
        missing = env_index + 1 - nest.count_rows(self.history)
        if missing > 0:
            self.history = nest.pad_rows(self.history, env_index + 1)
        nest.apply(lambda past, blank: past.__setitem__(env_index, blank), self.history, self.blank)

    def __call__(self, batch: Batch, context: StepContext) -> Batch:
        def push(past: np.ndarray, newest: np.ndarray) -> None:
            past[context.envs, :-1] = past[context.envs, 1:]
            past[context.envs, -1] = newest

        newest = {"obs": batch["obs"], "actions": context.actions, "rewards": context.rewards}
        for column, history in self.history.items():
            if newest[column] is not None:
                nest.apply(push, history, newest[column])
        for name, view in self.views.items():
            first, last = view.ages
            steps = slice(-1 - first, -last or None) if isinstance(view.shift, str) else -1 - first
            batch[name] = nest.take(self.history[view.data_col], (context.envs, steps))
        return batch
