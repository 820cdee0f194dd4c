"""The base of explorations that leave the choice of actions to another."""

from typing import Any

from kerasrl.callbacks.exploration.base import Exploration
from kerasrl.callbacks.exploration.noise import OrnsteinUhlenbeckNoise
from kerasrl.callbacks.exploration.sampling import EpsilonGreedy, StochasticSampling
from kerasrl.policies import ActionDistribution
from kerasrl.schedules import PiecewiseSchedule
from kerasrl.utils import checks


class WrappingExploration(Exploration):
    """Holds an inner strategy, `inner`: `sub_exploration`, or else one that suits the policy."""

    def __init__(self, sub_exploration: Exploration | None, random_timesteps: int) -> None:
        super().__init__()
        if sub_exploration is not None:
            checks.instance_of(Exploration, "an Exploration, such as EpsilonGreedy()")(
                "sub_exploration", sub_exploration
            )
        self.sub_exploration, self.inner = sub_exploration, sub_exploration
        self.random_timesteps = checks.whole(0)("random_timesteps", random_timesteps)

    def parts(self) -> list[Exploration]:
        return [self, *(self.inner.parts() if self.inner else ())]

    def build(self) -> None:
        self.inner = self.sub_exploration or self._default_inner()
        self.inner.policy, self.inner.rng = self.policy, self.rng
        self.inner.build()
        self.gives_logp = type(self).gives_logp and self.inner.gives_logp

    def _default_inner(self) -> Exploration:
        warmup = self.random_timesteps
        if self.policy.is_stochastic:
            return StochasticSampling(0 if self.policy.needs_logp else warmup)
        if self.policy.action_codec.continuous:
            return OrnsteinUhlenbeckNoise(random_timesteps=warmup)
        return EpsilonGreedy(epsilon_schedule=PiecewiseSchedule([(warmup + 1, 1.0), (warmup + 2, 0.01)]))

    def get_exploration_action(
        self, *, action_distribution: ActionDistribution, timestep: int, explore: bool = True
    ) -> Any:
        assert self.inner
        return self.inner.get_exploration_action(
            action_distribution=action_distribution, timestep=timestep, explore=explore
        )

    def get_state(self) -> dict[str, Any]:
        return {"sub_exploration": self.inner.get_state() if self.inner else {}}

    def set_state(self, state: dict[str, Any]) -> None:
        assert self.inner
        self.inner.set_state(state["sub_exploration"])
