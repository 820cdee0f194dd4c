"""Proximal policy optimisation with a clipped objective (Schulman et al., 2017)."""

from collections.abc import Mapping
from typing import Any

import keras
from keras import ops

from kerasrl.agents.agent import Agent
from kerasrl.agents.base import REPLAY_SETTINGS
from kerasrl.agents.defaults import has_images, has_many_states, has_measurements
from kerasrl.agents.settings import setting
from kerasrl.policies import Policy, networks
from kerasrl.policies.initializers import RandomOrthogonal
from kerasrl.policies.memory import Memory
from kerasrl.schedules import Rate, or_schedule
from kerasrl.spaces import ActionCodec
from kerasrl.utils import explained_variance
from kerasrl.utils.checks import non_negative, one_of, positive, whole
from kerasrl.utils.configurable import register
from kerasrl.utils.nest import Batch, Tensor


@register
class PPOPolicy(Policy):
    """`model` and `critic` are separate MLPs. They share `encoder`, and `memory` if there is one."""

    needs_logp = True

    def make_model(self) -> keras.Model:
        config, obs = self.config, self.symbolic_observations()
        self.encoder = keras.Model(obs, networks.features(obs, self.input_space, config["encoder"]), name="encoder")
        size = self.encoder.output.shape[-1]
        if config.get("recurrent"):
            self.memory = Memory(config["recurrent"], size, config["memory_units"])
            size += config["memory_units"]
        features, wide = keras.Input((size,)), lambda: RandomOrthogonal(2**0.5)
        value = networks.mlp(
            features, config["hidden_units"], 1, config, initializer=wide, output_initializer=RandomOrthogonal
        )
        self.critic = keras.Model(features, value, name="critic")
        return keras.Model(features, self.stochastic_head(features, initializer=wide), name="actor")

    def state_values(self, batch: Batch) -> Tensor:
        return self.critic(self.encode(batch, training=False)[0])[:, 0]

    def policy_loss(self, batch: Batch, logp: Tensor) -> tuple[Tensor, Batch]:
        """The clipped surrogate of each row, with advantages standardised over the minibatch."""
        advantages, clip = batch["advantages"], self.coefficient("clip_ratio")
        if advantages.shape[0] != 1:
            advantages = advantages - self.devices.mean(ops.mean(advantages))
            advantages = advantages / (ops.sqrt(self.devices.mean(ops.mean(ops.square(advantages)))) + 1e-8)
        log_ratio = logp - batch["action_logp"]
        ratio = ops.exp(log_ratio)
        losses = -ops.minimum(ratio * advantages, ops.clip(ratio, 1 - clip, 1 + clip) * advantages)
        clipped = ops.cast(ops.abs(ratio - 1) > clip, "float32")
        return losses, {"kl": ops.mean(ratio - 1 - log_ratio), "clip_fraction": ops.mean(clipped)}

    def loss(self, batch: Batch) -> tuple[Tensor, Batch]:
        encoded = self.encode(batch)
        distribution = self.action_distribution(batch, encoded=encoded)
        values = self.critic(encoded[0], training=True)[:, 0]
        policy_losses, statistics = self.policy_loss(batch, distribution.logp(batch["actions"]))
        terms = {
            "policy_loss": ops.mean(batch["weights"] * policy_losses),
            "value_loss": ops.mean(batch["weights"] * ops.square(values - batch["value_targets"])),
            "entropy": ops.mean(batch["weights"] * distribution.entropy()),
        }
        loss = terms["policy_loss"] + self.coefficient("value_coef") * terms["value_loss"]
        loss -= self.coefficient("entropy_coef") * terms["entropy"]
        return loss, {**terms, **statistics, "explained_variance": explained_variance(batch["value_targets"], values)}


@register
class PPO(Agent, without=REPLAY_SETTINGS):
    """Proximal policy optimisation, for any action space."""

    policy_class: type[Policy] = setting(default=PPOPolicy)
    gamma: Rate = setting(default=None)
    learning_rate: Rate = setting(default=None)
    batch_size: int = setting(default=128)
    hidden_units: tuple[int, ...] = setting(default=None)
    normalize_obs: bool = setting(default=None)
    normalize_reward: bool = setting(default=True)
    max_grad_norm: Rate | None = setting(default=0.5)
    update_epochs: int = setting(default=None)
    gae_lambda: Rate = setting(default=None)
    clip_ratio: Rate = setting(
        default=0.2, check=or_schedule(positive), doc="How far an action's probability may move, as a share of itself."
    )
    entropy_coef: Rate = setting(default=None, check=or_schedule(non_negative), doc="The weight of the entropy bonus.")
    value_coef: Rate = setting(
        default=0.5, check=or_schedule(non_negative), doc="The weight of the critic's squared error."
    )
    target_kl: Rate | None = setting(
        default=None, check=or_schedule(positive), doc="Ends a phase after a pass whose mean KL divergence is larger."
    )
    recurrent: str | None = setting(
        default=None, check=one_of("lstm", "gru"), doc="Gives the policy memory: lstm or gru."
    )
    memory_units: int = setting(default=64, check=whole(1), doc="The size of that memory.")
    sequence_length: int = setting(
        default=16, check=whole(1), doc="Steps through which gradients flow back in that memory."
    )

    @classmethod
    def defaults(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        space, codec = values["observation_space"], ActionCodec(values["action_space"])
        # A narrowing Gaussian makes the probability ratio jumpy, so continuous actions get smaller steps on more data.
        # Memory gets smaller steps too, as the states that a rollout stored go stale when the weights move.
        recurrent, images = values.get("recurrent"), has_images(space)
        plain_choices = not (codec.continuous or images or recurrent)
        # Switches on a measured system act in many short steps, so they need a longer view. Grid worlds lose by it.
        switches = plain_choices and has_measurements(space)
        # A one-hot state has weights of its own, which many passes would fit to the noise of its few visits.
        large_table = plain_choices and not switches and has_many_states(space)
        return {
            "gamma": 0.997 if switches else 0.99,
            "learning_rate": 3e-4 if codec.continuous or recurrent else 1e-3,
            "rollout_steps": 2048 if codec.continuous else 1024,
            "gae_lambda": 0.92 if codec.continuous else 0.95,
            "entropy_coef": 0.0 if codec.continuous else 0.01 if switches else 0.02,
            "update_epochs": 4 if images else 2 if large_table else 10,
            "hidden_units": () if images else (64, 64),
            "normalize_obs": values["encoder"] is None,
        }
