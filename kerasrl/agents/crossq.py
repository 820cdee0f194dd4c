"""CrossQ (Bhatt et al., 2024): SAC with batch renormalisation in the critics, and no target networks."""

from typing import Any

import keras
from keras import ops

from kerasrl.agents.sac import SAC, SACPolicy
from kerasrl.agents.settings import setting
from kerasrl.policies import Policy
from kerasrl.policies.initializers import FanInUniform
from kerasrl.policies.layers import BatchRenormalization
from kerasrl.policies.optimizers import FlatAdam
from kerasrl.utils import nest
from kerasrl.utils.configurable import register
from kerasrl.utils.nest import Batch, Tensor


@register
class CrossQPolicy(SACPolicy):
    """Present and next pairs go through the critics as one batch, so both shape its statistics."""

    def make_critics_and_targets(self) -> None:
        self.require_bounded_box()
        self.critics = self.make_critics()

    def critic_head(self, x: Tensor, outputs: int) -> Tensor:
        for units in self.config["critic_hidden_units"]:
            x = BatchRenormalization()(x)
            x = keras.layers.Dense(units, self.config["activation"], kernel_initializer=FanInUniform())(x)
        x = BatchRenormalization()(x)
        return keras.layers.Dense(outputs, kernel_initializer=FanInUniform(), dtype="float32")(x)

    def make_optimizer(self) -> Any:
        return FlatAdam(self.current("learning_rate"), beta_1=0.5)

    def critic_loss(self, batch: Batch) -> tuple[Tensor, Batch]:
        next_distribution = self.action_distribution(batch, "next_", training=False)
        next_actions, logp = next_distribution.sample_with_logp(self.seed_generator)
        now, then = self.critic_inputs(batch), self.critic_inputs(batch, "next_")
        obs = nest.apply(lambda *pair: ops.concatenate(pair), now, then)
        both = self.q_values(self.critics, obs, ops.concatenate([batch["actions"], next_actions]), training=True)
        q, next_q = ops.split(both[..., 0], 2, axis=1)
        next_value = ops.min(next_q, axis=0) - self.temperature * logp
        return self.squared_td_loss(batch, q, batch["rewards"] + batch["discounts"] * next_value)


@register
class CrossQ(SAC, without=("tau",)):
    """CrossQ, for Box actions with finite bounds. `norm_layer_type` is for the actor alone.

    A critic of your own needs batch normalisation.
    """

    policy_class: type[Policy] = setting(default=CrossQPolicy)
