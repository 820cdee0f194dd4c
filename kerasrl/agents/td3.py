"""Twin delayed deep deterministic policy gradients (Fujimoto et al., 2018)."""

import keras
from keras import ops

from kerasrl.agents.actor_critic import ActorCriticAgent
from kerasrl.agents.base import a_network
from kerasrl.agents.settings import setting
from kerasrl.policies import ActorCriticPolicy, Deterministic, Objective, Policy
from kerasrl.schedules import Rate, or_schedule
from kerasrl.utils.checks import non_negative, one_of
from kerasrl.utils.configurable import register
from kerasrl.utils.nest import Batch, Tensor


@register
class TD3Policy(ActorCriticPolicy):
    """Each update trains the critics. Every `actor_update_interval`-th then trains the actor, and moves all targets."""

    is_stochastic = False

    def make_model(self) -> keras.Model:
        self.require_bounded_box()
        self.distribution_class = Deterministic
        self.model = self.make_actor(self.action_codec.continuous, squash=True)
        self.critics = self.make_critics()
        self.target_actor = self.make_target(self.model)
        self.target_critics = [self.make_target(critic) for critic in self.critics]
        self.target_update_interval = self.config["actor_update_interval"]
        return self.model

    def make_objectives(self) -> list[Objective]:
        return [
            Objective("critic", self.loss, [v for critic in self.critics for v in critic.trainable_variables]),
            Objective("actor", self.actor_loss, self.actor.trainable_variables, self.config["actor_update_interval"]),
        ]

    def loss(self, batch: Batch) -> tuple[Tensor, Batch]:
        return self.critic_loss(batch)

    def td_targets(self, batch: Batch) -> Tensor:
        """r + γⁿ · min Q′(s′, a′), where a′ is the target actor's action with clipped noise."""
        actions = self.target_actor(self.actor_inputs(batch, "next_"))
        limit = self.coefficient("clip_policy_noise")
        noise = self.coefficient("policy_noise") * keras.random.normal(ops.shape(actions), seed=self.seed_generator)
        actions = ops.clip(actions + ops.clip(noise, -limit, limit), -1.0, 1.0)
        next_q = self.q_values(self.target_critics, self.critic_inputs(batch, "next_"), actions)[..., 0]
        return ops.stop_gradient(batch["rewards"] + batch["discounts"] * ops.min(next_q, axis=0))

    def critic_loss(self, batch: Batch) -> tuple[Tensor, Batch]:
        """The squared error, summed over the critics."""
        q = self.q_values(self.critics, self.critic_inputs(batch), batch["actions"], training=True)[..., 0]
        return self.squared_td_loss(batch, q, self.td_targets(batch))

    def actor_loss(self, batch: Batch) -> Tensor:
        """Minus the value of the actor's actions, by the first critic or by the lowest."""
        critics = self.critics if self.config["critics_in_actor_loss"] == "min" else self.critics[:1]
        actions = self.action_distribution(batch).deterministic_sample()
        return -ops.mean(ops.min(self.q_values(critics, self.critic_inputs(batch), actions), axis=0))


@register
class TD3(ActorCriticAgent):
    """TD3, for Box actions with finite bounds."""

    policy_class: type[Policy] = setting(default=TD3Policy)
    actor: keras.Model | None = setting(
        default=None, check=a_network, doc="Your whole actor, from observations to actions in the env's units."
    )
    critics_in_actor_loss: str = setting(
        default="first", check=one_of("first", "min"), doc="The actor follows the first critic, or the min."
    )
    policy_noise: Rate = setting(
        default=0.2, check=or_schedule(non_negative), doc="The deviation of the noise on target actions, which span ±1."
    )
    clip_policy_noise: Rate = setting(
        default=0.5, check=or_schedule(non_negative), doc="The largest size of that noise."
    )
