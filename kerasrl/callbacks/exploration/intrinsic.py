"""What the explorations that add a bonus to the reward share."""

from collections.abc import Sequence
from typing import Any

import keras

from kerasrl.callbacks.exploration.base import Exploration
from kerasrl.callbacks.exploration.wrapping import WrappingExploration
from kerasrl.policies import networks
from kerasrl.policies.initializers import FanMeanUniform
from kerasrl.utils.variables import get_values, set_values


class IntrinsicReward(WrappingExploration):
    """An exploration with networks of its own. The bonus reaches learning, and never the logged returns.

    Attributes:
        variables: All of its networks' and optimizer's, which `get_state` holds.
        latest: Its statistics.
    """

    def __init__(self, sub_exploration: Exploration | None, random_timesteps: int, statistics: Sequence[str]) -> None:
        super().__init__(sub_exploration, random_timesteps)
        self.variables: list[keras.Variable] = []
        self.latest = dict.fromkeys(statistics, 0.0)

    def make_encoder(self, own: keras.Model | None, outputs: int) -> keras.Model:
        """From `policy.observe` to features: `own`, or a network like the policy's."""
        obs, config = self.policy.symbolic_observations(), self.policy.config
        x = networks.features(obs, self.policy.input_space, own)
        if own is None:
            plain = {"norm_layer_type": "none", "activation": config["activation"]}
            x = networks.mlp(x, config["hidden_units"], outputs, plain, initializer=FanMeanUniform)
        self.policy.layer_constants.watch(encoder := keras.Model(obs, x))
        return encoder

    def statistics(self) -> dict[str, float]:
        return dict(self.latest)

    def get_state(self) -> dict[str, Any]:
        return {**super().get_state(), "variables": get_values(self.variables), "statistics": dict(self.latest)}

    def set_state(self, state: dict[str, Any]) -> None:
        set_values(self.variables, state["variables"], f"{type(self).__name__} weights")
        self.policy.layer_constants.refresh()
        super().set_state(state)
        self.latest = dict(state["statistics"])
