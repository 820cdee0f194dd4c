"""Noise on continuous actions. It is added and clipped in the policy's units, where the bounds are ±1."""

from typing import Any

import numpy as np

from kerasrl.callbacks.exploration.base import Exploration
from kerasrl.callbacks.exploration.sampling import Choice, ramp, without_logp
from kerasrl.policies import ActionDistribution
from kerasrl.schedules import Rate, or_schedule, value_at
from kerasrl.utils import checks
from kerasrl.utils.configurable import register


class ActionNoise(Exploration):
    """Random actions at first, then the greedy action plus `scale` times `noise`."""

    gives_logp = False

    def __init__(
        self,
        random_timesteps: int,
        initial_scale: float,
        final_scale: float,
        scale_timesteps: int,
        scale_schedule: Rate | None,
    ) -> None:
        super().__init__()
        self.random_timesteps = checks.whole(0)("random_timesteps", random_timesteps)
        self.initial_scale = checks.non_negative("initial_scale", initial_scale)
        self.final_scale = checks.non_negative("final_scale", final_scale)
        self.scale_timesteps = checks.whole(0)("scale_timesteps", scale_timesteps)
        self.scale_schedule = scale_schedule and or_schedule(checks.non_negative)("scale_schedule", scale_schedule)
        self.last_timestep = 0

    @property
    def scale(self) -> float:
        """The scale at the latest step. Assigning a number or a schedule replaces the present one."""
        if self.scale_schedule is not None:
            return value_at(self.scale_schedule, self.last_timestep)
        return ramp(
            self.last_timestep, self.random_timesteps, self.scale_timesteps, self.initial_scale, self.final_scale
        )

    @scale.setter
    def scale(self, value: Rate) -> None:
        self.scale_schedule = or_schedule(checks.non_negative)("scale", value)

    def noise(self, shape: tuple[int, ...], bounded: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def build(self) -> None:
        if self.policy.action_codec.choices:
            raise ValueError(
                f"{type(self).__name__} needs Box actions, not {self.policy.action_space}. Use EpsilonGreedy."
            )

    def get_exploration_action(
        self, *, action_distribution: ActionDistribution, timestep: int, explore: bool = True
    ) -> Choice:
        actions, bounded = action_distribution.deterministic_sample(), action_distribution.codec.bounded
        if not explore:
            return without_logp(actions)
        self.last_timestep = timestep
        if timestep < self.random_timesteps:
            return without_logp(action_distribution.uniform_sample(self.rng))
        actions = actions + self.scale * self.noise(actions.shape, bounded)
        return without_logp(np.where(bounded, np.minimum(np.maximum(actions, -1), 1), actions).astype(np.float32))

    def statistics(self) -> dict[str, float]:
        return {"noise_scale": self.scale}

    def get_state(self) -> dict[str, Any]:
        return {"cur_scale": self.scale, "last_timestep": self.last_timestep}

    def set_state(self, state: dict[str, Any]) -> None:
        self.last_timestep = state["last_timestep"]


@register
class GaussianNoise(ActionNoise):
    """Independent normal noise on each action.

    Args:
        random_timesteps: Environment steps of uniformly random actions first.
        stddev: The deviation at scale 1, as a share of half the action's range.
        initial_scale: The scale when the random steps end.
        final_scale: The scale in the end.
        scale_timesteps: Environment steps over which the scale changes, linearly.
        scale_schedule: A number or a schedule, in place of the three above.
    """

    def __init__(
        self,
        random_timesteps: int = 1000,
        stddev: Rate = 0.1,
        initial_scale: float = 1.0,
        final_scale: float = 0.02,
        scale_timesteps: int = 10_000,
        scale_schedule: Rate | None = None,
    ) -> None:
        super().__init__(random_timesteps, initial_scale, final_scale, scale_timesteps, scale_schedule)
        self.stddev = or_schedule(checks.non_negative)("stddev", stddev)

    def noise(self, shape: tuple[int, ...], bounded: np.ndarray) -> np.ndarray:
        return value_at(self.stddev, self.last_timestep) * self.rng.standard_normal(shape)


@register
class OrnsteinUhlenbeckNoise(ActionNoise):
    """Noise that persists from step to step: x ← (1 − θ)·x + σ·N. Each env has its own x, 0 as an episode starts.

    Args:
        ou_theta: θ, the pull toward 0.
        ou_sigma: σ.
        ou_base_scale: The action moves by this times x times its whole range, at scale 1.
        random_timesteps, initial_scale, final_scale, scale_timesteps, scale_schedule: As in `GaussianNoise`.
    """

    def __init__(
        self,
        ou_theta: float = 0.15,
        ou_sigma: float = 0.2,
        ou_base_scale: float = 0.1,
        random_timesteps: int = 1000,
        initial_scale: float = 1.0,
        final_scale: float = 0.02,
        scale_timesteps: int = 10_000,
        scale_schedule: Rate | None = None,
    ) -> None:
        super().__init__(random_timesteps, initial_scale, final_scale, scale_timesteps, scale_schedule)
        self.ou_theta = checks.fraction("ou_theta", ou_theta)
        self.ou_sigma = checks.non_negative("ou_sigma", ou_sigma)
        self.ou_base_scale = checks.non_negative("ou_base_scale", ou_base_scale)
        self.ou_state = np.zeros((0, 0))

    def on_episode_start(self, env_index: int, logs: dict[str, Any]) -> None:
        self.ou_state[env_index : env_index + 1] = 0

    def noise(self, shape: tuple[int, ...], bounded: np.ndarray) -> np.ndarray:
        if len(self.ou_state) < shape[0]:
            self.ou_state = np.pad(self.ou_state, np.stack([(0, 0), np.subtract(shape, self.ou_state.shape)], axis=1))
        state = self.ou_state[: shape[0]]
        state += self.ou_sigma * self.rng.standard_normal(shape) - self.ou_theta * state
        return self.ou_base_scale * state * (1 + bounded)

    def get_state(self) -> dict[str, Any]:
        return {**super().get_state(), "ou_state": self.ou_state.copy()}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self.ou_state = np.array(state["ou_state"])
