"""The networks that off-policy actor-critic algorithms share."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from gymnasium import spaces
from keras import layers, ops

from kerasrl.policies import networks
from kerasrl.policies.copies import clone
from kerasrl.policies.layers import Affine, Select
from kerasrl.policies.policy import Policy
from kerasrl.utils import nest
from kerasrl.utils.nest import Batch, Nest, Tensor


class ActorCriticPolicy(Policy):
    """A policy with an actor and critics, each with an encoder of its own and perhaps its own view of a Dict."""

    observation_clip = None

    @property
    def actor(self) -> keras.Model:
        """The network that acts."""
        return self.model

    def require_bounded_box(self) -> None:
        """Refuses an action space that a tanh cannot cover."""
        codec = self.action_codec
        if codec.choices:
            raise ValueError(f"This agent needs continuous (Box) actions, not {self.action_space}. Use PPO or DQN.")
        for leaf in codec.intervals:
            if not leaf.bounded.all():
                index = int(np.argmin(leaf.bounded))
                raise ValueError(
                    f"This agent needs finite action bounds, but dimension {index} of the {leaf.name} runs from "
                    f"{leaf.low[index]} to {leaf.high[index]}. Give the Box its true bounds, or use PPO."
                )

    def _inputs(self, setting: str) -> tuple[Nest, spaces.Space]:
        """Symbolic inputs, and their space, for the entry that `policy_obs_key` or `value_obs_key` names."""
        obs, key = self.symbolic_observations(), self.config[setting]
        if not key:
            return obs, self.input_space
        if not isinstance(obs, dict) or key not in obs:
            raise ValueError(
                f"{setting}={key!r} must be a key of a Dict observation, but the space is {self.input_space}."
            )
        return obs[key], self.input_space[key]  # type: ignore[index]

    def _features(self, obs: Nest, space: spaces.Space, original: bool) -> Tensor:
        encoder = self.config["encoder"]
        if encoder is not None and not original:
            encoder = clone(encoder, same_weights=True)  # It may be pre-trained.
        return networks.features(obs, space, encoder)

    def _units(self) -> tuple[np.ndarray, np.ndarray, tuple[int, ...]]:
        intervals = self.action_codec.intervals
        centre, radius = (np.concatenate([getattr(leaf, name) for leaf in intervals]) for name in ("centre", "radius"))
        return centre, radius, intervals[0].shape if len(intervals) == 1 else centre.shape

    def make_actor(self, outputs: int, squash: bool = False) -> keras.Model:
        """An MLP with `outputs` units, through a tanh if `squash`; or your `actor`, in the policy's units."""
        obs, space = self._inputs("policy_obs_key")
        if self.config["policy_obs_key"]:
            self.encoder = Select(self.config["policy_obs_key"])
        if self.config.get("actor") is None:
            x = networks.mlp(self._features(obs, space, True), self.config["hidden_units"], outputs, self.config)
            return keras.Model(obs, layers.Activation("tanh", dtype="float32")(x) if squash else x, name="actor")
        centre, radius, shape = self._units()
        x = networks.call_user_network(self.config["actor"], obs, "actor", [shape, centre.shape])
        gain = np.divide(1, radius, out=np.zeros_like(radius), where=radius > 0)
        return keras.Model(obs, Affine(gain.tolist(), (-centre * gain).tolist(), [outputs])(x), name="actor")

    def make_critics(self, outputs: int = 1) -> list[keras.Model]:
        """`num_critics` independent networks, from `[obs, actions]`, or from `obs` alone for discrete actions."""
        config, critics = self.config, []
        for index in range(config["num_critics"]):
            obs, space = self._inputs("value_obs_key")
            actions = keras.Input(self.action_codec.shape) if self.action_codec.continuous else None
            if (own := config["critic"]) is None:
                x = self._features(obs, space, False)
                x = x if actions is None else layers.Concatenate()([x, actions])
                x = self.critic_head(x, outputs)
            else:
                given = obs
                if actions is not None:
                    centre, radius, shape = self._units()
                    given = [obs, Affine(radius.tolist(), centre.tolist(), list(shape))(actions)]
                shapes = [(outputs,), ()] if outputs == 1 else [(outputs,)]
                x = networks.call_user_network(clone(own) if index else own, given, "critic", shapes)
                x = layers.Reshape((outputs,), dtype="float32")(x)
            inputs = nest.flatten([obs] if actions is None else [obs, actions])
            critics.append(keras.Model(inputs, x, name=f"critic_{index}"))
        return critics

    def critic_head(self, x: Tensor, outputs: int) -> Tensor:
        """The layers of a default critic."""
        return networks.mlp(x, self.config["critic_hidden_units"], outputs, self.config)

    def actor_inputs(self, batch: Batch, prefix: str = "") -> Nest:
        """What the actor reads of a batch's observations, or of its next ones."""
        return self.encode(batch, prefix)[0]

    def critic_inputs(self, batch: Batch, prefix: str = "") -> Nest:
        """What the critics read of a batch's observations, or of its next ones."""
        obs, key = self.observe(batch, prefix), self.config["value_obs_key"]
        return obs[key] if key else obs

    def q_values(
        self, critics: Sequence[keras.Model], obs: Nest, actions: Tensor = None, training: bool = False
    ) -> Tensor:
        """`[critics, B, outputs]` for `critic_inputs` and actions in the policy's units."""
        inputs = nest.flatten([obs] if actions is None else [obs, actions])
        return ops.stack([critic(inputs, training=training) for critic in critics])

    def squared_td_loss(self, batch: Batch, q: Tensor, targets: Tensor) -> tuple[Tensor, Batch]:
        """The squared error of `q`, `[critics, B]`, summed over the critics, and its statistics."""
        errors = q - ops.stop_gradient(targets)
        loss = ops.mean(batch["weights"] * ops.sum(ops.square(errors), axis=0))
        return loss, {"critic_loss": loss, "q_value": ops.mean(q), "td_error": ops.mean(ops.abs(errors), axis=0)}

    def importable_networks(self) -> dict[str, Any]:
        critics = list(self.critics)
        if self.config["critic"] is not None:
            critics = [next(layer for layer in each.layers if isinstance(layer, keras.Model)) for each in critics]
        return {"_actor": self.config.get("actor") or self.model, "_critic": critics}
