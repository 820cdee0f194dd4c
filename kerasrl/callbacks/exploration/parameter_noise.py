"""Parameter space noise (Plappert et al., 2018)."""

import math
from typing import Any

import keras
import numpy as np

from kerasrl.callbacks.exploration.base import Exploration
from kerasrl.callbacks.exploration.wrapping import WrappingExploration
from kerasrl.policies import ActionDistribution, Categorical
from kerasrl.utils import checks, nest
from kerasrl.utils.configurable import register
from kerasrl.utils.models import all_layers
from kerasrl.utils.nest import Batch

ADAPTATION = 1.01


@register
class ParameterNoise(WrappingExploration):
    """Each env acts for a whole episode on its own noisy copy of the weights. The real weights stay clean.

    After each trajectory the deviation grows by 1% if the noise changed the actions less than the inner
    strategy would, and else shrinks. Layer norms get no noise, and make the method work much better.

    Args:
        initial_stddev: The deviation of the noise at first.
        random_timesteps: Environment steps of random actions, for the default inner strategy.
        sub_exploration: Acts on top of the noisy network. The default is epsilon-greedy at 0.01 for DQN,
            and Ornstein-Uhlenbeck noise for TD3.
    """

    gives_logp = False

    def __init__(
        self, initial_stddev: float = 1.0, random_timesteps: int = 10_000, sub_exploration: Exploration | None = None
    ) -> None:
        super().__init__(sub_exploration, random_timesteps)
        self.initial_stddev = self.stddev = checks.non_negative("initial_stddev", initial_stddev)
        self.noise: dict[int, dict[int, np.ndarray]] = {}

    def build(self) -> None:
        super().build()
        codec = self.policy.action_codec
        if codec.choices and not codec.is_single_choice:
            raise ValueError(f"ParameterNoise needs a Discrete or a Box action space, not {codec.space}.")

    def on_episode_start(self, env_index: int, logs: dict[str, Any]) -> None:
        self.noise.pop(env_index, None)

    def _noise_of(self, env_index: int) -> dict[int, np.ndarray]:
        """The env's noise, by index into the actor's variables. It is drawn when first needed."""
        acting = self.policy.acting
        if env_index not in self.noise:
            layers = [layer for network in acting.networks for layer in all_layers(network)]
            norms = {
                id(v) for layer in layers if isinstance(layer, keras.layers.LayerNormalization) for v in layer.weights
            }
            acts = {id(variable) for network in acting.networks for variable in network.trainable_weights} - norms
            self.noise[env_index] = {
                index: self.stddev * self.rng.standard_normal(variable.shape, np.float32)
                for index, variable in enumerate(acting.variables)
                if id(variable) in acts
            }
        return self.noise[env_index]

    def _perturbed(self, inputs: Batch, env_index: int) -> Any:
        return self.policy.acting.forward(inputs, noise=self._noise_of(env_index))[0]

    def get_exploration_action(
        self, *, action_distribution: ActionDistribution, timestep: int, explore: bool = True
    ) -> Any:
        clean = action_distribution
        if explore:
            rows = [nest.take(clean.observed, slice(env, env + 1)) for env in range(len(clean.inputs))]
            outputs = [self._perturbed(row, env).inputs for env, row in enumerate(rows)]
            action_distribution = type(clean)(np.concatenate(outputs), clean.codec, clean.mask)
        return super().get_exploration_action(
            action_distribution=action_distribution, timestep=timestep, explore=explore
        )

    def postprocess_trajectory(self, batch: Batch) -> Batch:
        names = {"obs", "state", "action_mask", *self.policy.view_requirements}
        inputs = {name: column for name, column in batch.items() if name in names}
        clean = self.policy.acting.forward(inputs)[0]
        noisy = self._perturbed(inputs, int(batch["env_index"][0]))
        if isinstance(clean, Categorical):
            distance = clean.kl(noisy).mean()
        else:
            distance = np.sqrt(np.square(clean.deterministic_sample() - noisy.deterministic_sample()).mean())
        self.stddev *= ADAPTATION if distance <= self.target_distance() else 1 / ADAPTATION
        return batch

    def target_distance(self) -> float:
        """How much the inner strategy changes actions: a KL divergence if discrete, else a root mean square."""
        codec = self.policy.action_codec
        if codec.is_single_choice:
            epsilon = getattr(self.inner, "epsilon", 0.01)
            return -math.log(1 - epsilon + epsilon / codec.choices[0])
        return getattr(self.inner, "ou_sigma", 0.2) * getattr(self.inner, "scale", 1.0)

    def statistics(self) -> dict[str, float]:
        return {"parameter_noise_stddev": self.stddev}

    def get_state(self) -> dict[str, Any]:
        noise = {env: dict(arrays) for env, arrays in self.noise.items()}
        return {**super().get_state(), "cur_stddev": self.stddev, "noise": noise}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self.stddev, self.noise = state["cur_stddev"], dict(state["noise"])
