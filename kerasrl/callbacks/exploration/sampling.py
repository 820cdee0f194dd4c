"""Explorations that draw from the action distribution, or from the action space."""

from typing import Any

import numpy as np

from kerasrl.callbacks.exploration.base import Exploration
from kerasrl.policies import ActionDistribution
from kerasrl.schedules import Rate, or_schedule, value_at
from kerasrl.utils import checks
from kerasrl.utils.configurable import register

Choice = tuple[np.ndarray, np.ndarray]


def without_logp(actions: np.ndarray) -> Choice:
    return actions, np.zeros(len(actions), np.float32)


def ramp(timestep: int, start: int, length: int, initial: float, final: float) -> float:
    """`initial` until `start`, then a straight line to `final` over `length` steps."""
    if timestep >= start + length:
        return final
    return initial if timestep <= start else initial + (final - initial) * (timestep - start) / length


@register
class Random(Exploration):
    """Every allowed action is as likely as any other."""

    gives_logp = False

    def get_exploration_action(
        self, *, action_distribution: ActionDistribution, timestep: int, explore: bool = True
    ) -> Choice:
        distribution = action_distribution
        return without_logp(distribution.uniform_sample(self.rng) if explore else distribution.deterministic_sample())


@register
class StochasticSampling(Exploration):
    """Samples the policy's own distribution.

    Args:
        random_timesteps: Environment steps of uniformly random actions first.
    """

    def __init__(self, random_timesteps: int = 0) -> None:
        super().__init__()
        self.random_timesteps = checks.whole(0)("random_timesteps", random_timesteps)
        self.gives_logp = not random_timesteps

    def get_exploration_action(
        self, *, action_distribution: ActionDistribution, timestep: int, explore: bool = True
    ) -> Choice:
        if not explore:
            return without_logp(action_distribution.deterministic_sample())
        if timestep < self.random_timesteps:
            return without_logp(action_distribution.uniform_sample(self.rng))
        return action_distribution.sample_with_logp(self.rng)


@register
class EpsilonGreedy(Exploration):
    """In each env, a random allowed action with probability epsilon, and else the greedy one.

    Args:
        initial_epsilon: Epsilon through the warm-up.
        final_epsilon: Epsilon in the end.
        warmup_timesteps: Environment steps before epsilon starts to fall.
        epsilon_timesteps: Environment steps over which it falls, linearly.
        epsilon_schedule: A number or a schedule, in place of the four above.
    """

    gives_logp = False

    def __init__(
        self,
        initial_epsilon: float = 1.0,
        final_epsilon: float = 0.05,
        warmup_timesteps: int = 0,
        epsilon_timesteps: int = 100_000,
        epsilon_schedule: Rate | None = None,
    ) -> None:
        super().__init__()
        self.initial_epsilon = checks.fraction("initial_epsilon", initial_epsilon)
        self.final_epsilon = checks.fraction("final_epsilon", final_epsilon)
        self.warmup_timesteps = checks.whole(0)("warmup_timesteps", warmup_timesteps)
        self.epsilon_timesteps = checks.whole(0)("epsilon_timesteps", epsilon_timesteps)
        self.epsilon_schedule = epsilon_schedule and or_schedule(checks.fraction)("epsilon_schedule", epsilon_schedule)
        self.last_timestep = 0

    @property
    def epsilon(self) -> float:
        """Epsilon at the latest step. Assigning a number or a schedule replaces the present one."""
        if self.epsilon_schedule is not None:
            return value_at(self.epsilon_schedule, self.last_timestep)
        return ramp(
            self.last_timestep, self.warmup_timesteps, self.epsilon_timesteps, self.initial_epsilon, self.final_epsilon
        )

    @epsilon.setter
    def epsilon(self, value: Rate) -> None:
        self.epsilon_schedule = or_schedule(checks.fraction)("epsilon", value)

    def build(self) -> None:
        if self.policy.action_codec.continuous:
            raise ValueError(
                f"EpsilonGreedy needs discrete actions, not {self.policy.action_space}. Use GaussianNoise."
            )

    def get_exploration_action(
        self, *, action_distribution: ActionDistribution, timestep: int, explore: bool = True
    ) -> Choice:
        actions = action_distribution.deterministic_sample()
        if explore:
            self.last_timestep = timestep
            draws, epsilon = self.rng.random(len(actions)), self.epsilon
            if min(draws.tolist()) < epsilon:
                np.copyto(actions.T, action_distribution.uniform_sample(self.rng).T, where=draws < epsilon)
        return without_logp(actions)

    def statistics(self) -> dict[str, float]:
        return {"epsilon": self.epsilon}

    def get_state(self) -> dict[str, Any]:
        return {"cur_epsilon": self.epsilon, "last_timestep": self.last_timestep}

    def set_state(self, state: dict[str, Any]) -> None:
        self.last_timestep = state["last_timestep"]
