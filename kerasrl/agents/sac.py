"""Soft actor-critic with a learned temperature (Haarnoja et al., 2018), and its discrete form (Christodoulou, 2019)."""

import math

import keras
from keras import ops

from kerasrl.agents.actor_critic import ActorCriticAgent
from kerasrl.agents.settings import setting
from kerasrl.policies import ActorCriticPolicy, Categorical, Objective, Policy, SquashedGaussian
from kerasrl.policies.distributions import pick
from kerasrl.utils.checks import finite, positive
from kerasrl.utils.configurable import register
from kerasrl.utils.maths import softmax
from kerasrl.utils.nest import Batch, Tensor


@register
class SACPolicy(ActorCriticPolicy):
    """Each update trains the critics. Every `actor_update_interval`-th then trains the actor and the temperature."""

    joint_actions = True

    def make_model(self) -> keras.Model:
        if self.action_codec.continuous:
            self.require_bounded_box()
        self.distribution_class = SquashedGaussian if self.action_codec.continuous else Categorical
        self.model = self.make_actor(self.distribution_class.size(self.action_codec))
        self.make_critics_and_targets()
        initial = keras.initializers.Constant(math.log(self.config["initial_temperature"]))
        self.log_temperature = self.add_weight(shape=(), initializer=initial, name="log_temperature")
        return self.model

    def make_critics_and_targets(self) -> None:
        self.critics = self.make_critics(sum(self.action_codec.choices) or 1)
        self.target_critics = [self.make_target(critic) for critic in self.critics]

    def make_objectives(self) -> list[Objective]:
        actor_variables = [*self.actor.trainable_variables, self.log_temperature]
        return [
            Objective("critic", self.loss, [v for critic in self.critics for v in critic.trainable_variables]),
            Objective("actor", self.actor_loss, actor_variables, self.config["actor_update_interval"]),
        ]

    @property
    def temperature(self) -> Tensor:
        """The weight of entropy, as a constant of the losses."""
        return ops.stop_gradient(ops.exp(self.log_temperature))

    def combine(self, q: Tensor) -> Tensor:
        """One estimate `[B, outputs]` from all the critics'."""
        return ops.min(q, axis=0)

    def value_and_entropy(self, critics: list[keras.Model], batch: Batch, prefix: str) -> tuple[Tensor, Tensor]:
        """The actor's expected Q value and entropy, `[B]`: exact if discrete, and else from one sample."""
        distribution = self.action_distribution(batch, prefix, training=not prefix)
        obs = self.critic_inputs(batch, prefix)
        if isinstance(distribution, Categorical):
            q = self.combine(self.q_values(critics, obs))
            return ops.sum(softmax(distribution.logits, epsilon=0.0) * q, axis=1), distribution.entropy()
        actions, logp = distribution.sample_with_logp(self.seed_generator)
        return self.combine(self.q_values(critics, obs, actions))[:, 0], -logp

    def loss(self, batch: Batch) -> tuple[Tensor, Batch]:
        return self.critic_loss(batch)

    def critic_loss(self, batch: Batch) -> tuple[Tensor, Batch]:
        value, entropy = self.value_and_entropy(self.target_critics, batch, "next_")
        obs = self.critic_inputs(batch)
        if self.action_codec.continuous:
            q = self.q_values(self.critics, obs, batch["actions"], training=True)[..., 0]
        else:
            per_critic = ops.unstack(self.q_values(self.critics, obs, training=True))
            q = ops.stack([pick(each, batch["actions"]) for each in per_critic])
        targets = batch["rewards"] + batch["discounts"] * (value + self.temperature * entropy)
        return self.squared_td_loss(batch, q, targets)

    def target_entropy(self, batch: Batch) -> Tensor:
        if self.config["target_entropy"] is not None:
            return self.coefficient("target_entropy")
        if self.action_codec.continuous:
            return -float(self.action_codec.continuous)
        if "action_mask" not in batch:
            return 0.5 * math.log(self.action_codec.choices[0])
        return 0.5 * ops.log(ops.sum(ops.cast(batch["action_mask"], "float32"), axis=1))

    def actor_loss(self, batch: Batch) -> tuple[Tensor, Batch]:
        """Minus the soft value. A second term, which only moves the temperature, steers entropy to its target."""
        value, entropy = self.value_and_entropy(self.critics, batch, "")
        steering = self.log_temperature * ops.stop_gradient(ops.mean(entropy - self.target_entropy(batch)))
        loss = -ops.mean(value + self.temperature * entropy) + (steering - ops.stop_gradient(steering))
        return loss, {"entropy": ops.mean(entropy), "temperature": self.temperature}


@register
class SAC(ActorCriticAgent):
    """Soft actor-critic, for Box actions with finite bounds, or for discrete actions."""

    policy_class: type[Policy] = setting(default=SACPolicy)
    initial_temperature: float = setting(default=0.2, check=positive, doc="The weight of entropy at first.")
    target_entropy: float | None = setting(
        default=None,
        check=finite,
        doc="In nats. The default is −1 per Box dimension, or half the most that the allowed choices can have.",
    )
