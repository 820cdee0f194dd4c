"""The base class of explorations."""

from typing import Any

import numpy as np

from kerasrl.callbacks.callback import Callback
from kerasrl.policies import ActionDistribution
from kerasrl.utils.configurable import Configurable


class Exploration(Callback, Configurable):
    """A callback that chooses the actions of training. Pass one as `exploration=`, or among `callbacks`.

    It is saved with the agent: its constructor's arguments, and `get_state()`.

    Attributes:
        policy: The agent's policy, from `build` on.
        rng: The NumPy generator to draw from. It is seeded and saved for you.
        num_envs: The number of envs, which is the number of rows in each call during `fit`.
        gives_logp: Whether the `logp` returned is the action's true log-probability, which PPO needs.
    """

    gives_logp = True
    policy: Any = None
    num_envs = 1

    def __init__(self) -> None:
        super().__init__()
        self.rng = np.random.default_rng()

    def attach(self, policy: Any) -> None:
        """Becomes the exploration of `policy`."""
        if self.policy not in (None, policy):
            raise ValueError(f"This {type(self).__name__} belongs to another agent. Create one for each agent.")
        for part in self.parts():
            part.policy, part.rng = policy, policy.rng
        try:
            self.build()
            if policy.needs_logp and not self.gives_logp:
                raise ValueError(
                    f"{type(policy).__name__} needs each action's true log-probability, which {self!r} does not "
                    "give. Use StochasticSampling(), alone or inside Curiosity or RE3."
                )
        except BaseException:
            self.policy = None
            raise
        policy.exploration = self

    def build(self) -> None:
        """Called once, when `self.policy` is set. Check the spaces and create networks here."""

    def parts(self) -> list[Exploration]:
        """This exploration and those inside it. All of them get the callback hooks."""
        return [self]

    def get_exploration_action(
        self, *, action_distribution: ActionDistribution, timestep: int, explore: bool = True
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """A batch of actions in the policy's units, and their log-probabilities `[B]` (None if unknown).

        The distribution is on NumPy. Without `explore`, return its `deterministic_sample()`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define get_exploration_action.")

    def get_state(self) -> dict[str, Any]:
        """What to save: numbers, strings, arrays, and lists and dicts of them."""
        return {}

    def set_state(self, state: dict[str, Any]) -> None:
        """The inverse of `get_state`."""
