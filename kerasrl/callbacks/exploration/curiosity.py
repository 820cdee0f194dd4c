"""The intrinsic curiosity module (Pathak et al., 2017)."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from kerasrl import backend
from kerasrl.callbacks.exploration.base import Exploration
from kerasrl.callbacks.exploration.intrinsic import IntrinsicReward
from kerasrl.policies import Independent, networks
from kerasrl.policies.initializers import FanMeanUniform
from kerasrl.schedules import Rate, or_schedule, value_at
from kerasrl.utils import checks, nest
from kerasrl.utils.configurable import register
from kerasrl.utils.maths import one_hot
from kerasrl.utils.models import building
from kerasrl.utils.nest import Batch, Tensor


def curiosity_loss(
    predicted: Tensor, next_features: Tensor, action_logp: Tensor, weights: Tensor, beta: Any
) -> tuple[Tensor, Batch]:
    """(1 − β) · inverse loss + β · forward loss, as means under `weights`; and each row's forward `error`."""
    error = 0.5 * ops.sum(ops.square(predicted - next_features), axis=1)
    forward, inverse = (ops.sum(weights * term) / ops.sum(weights) for term in (error, -action_logp))
    return (1 - beta) * inverse + beta * forward, {"error": error, "forward": forward, "inverse": inverse}


@register
class Curiosity(IntrinsicReward):
    """Rewards the steps whose outcome a learned model predicts badly.

    A forward network predicts the next observation's features, and an inverse network the action, which
    keeps the features on what actions can change. Each trajectory gets its bonus, then makes one update.

    Args:
        feature_dim: The number of features.
        feature_net: Your network from observations to features, in place of one like the policy's.
        inverse_net_hiddens: The widths of the inverse network.
        forward_net_hiddens: The widths of the forward network.
        inverse_net_activation: Its activation.
        forward_net_activation: Its activation.
        beta: The forward loss's share of the loss.
        eta: The bonus is this times half the summed squared error.
        lr: The learning rate of these networks.
        sub_exploration: Chooses the actions. The default suits the agent.
    """

    def __init__(
        self,
        feature_dim: int = 288,
        feature_net: keras.Model | None = None,
        inverse_net_hiddens: Sequence[int] = (256,),
        forward_net_hiddens: Sequence[int] = (256,),
        inverse_net_activation: str = "relu",
        forward_net_activation: str = "relu",
        beta: Rate = 0.2,
        eta: Rate = 1.0,
        lr: Rate = 1e-3,
        sub_exploration: Exploration | None = None,
    ) -> None:
        super().__init__(
            sub_exploration, 1000, ["intrinsic_reward", "curiosity_forward_loss", "curiosity_inverse_loss"]
        )
        self.feature_dim, self.feature_net = checks.whole(1)("feature_dim", feature_dim), feature_net
        self.inverse_net_hiddens = checks.widths("inverse_net_hiddens", inverse_net_hiddens)
        self.forward_net_hiddens = checks.widths("forward_net_hiddens", forward_net_hiddens)
        self.inverse_net_activation, self.forward_net_activation = inverse_net_activation, forward_net_activation
        self.beta = or_schedule(checks.fraction)("beta", beta)
        self.eta = or_schedule(checks.non_negative)("eta", eta)
        self.lr = or_schedule(checks.non_negative)("lr", lr)

    def build(self) -> None:
        super().build()
        codec = self.policy.action_codec
        action_size = sum(codec.choices) + codec.continuous

        def head(inputs: int, hidden_units: Sequence[int], activation: str, outputs: int) -> keras.Model:
            x, config = keras.Input((inputs,)), {"norm_layer_type": "none", "activation": activation}
            return keras.Model(x, networks.mlp(x, hidden_units, outputs, config, initializer=FanMeanUniform))

        with building(int(self.rng.integers(2**31))):
            self.encoder = self.make_encoder(self.feature_net, self.feature_dim)
            size = self.encoder.output.shape[-1]
            self.forward_net = head(size + action_size, self.forward_net_hiddens, self.forward_net_activation, size)
            self.inverse_net = head(2 * size, self.inverse_net_hiddens, self.inverse_net_activation, action_size)
        models = (self.encoder, self.forward_net, self.inverse_net)
        self.trained = [variable for model in models for variable in model.trainable_variables]
        self.optimizer = keras.optimizers.Adam(value_at(self.lr, 0))
        self.optimizer.build(self.trained)
        self.variables = [*(variable for model in models for variable in model.variables), *self.optimizer.variables]
        self.state = [*self.variables, *self.policy.variables]
        self.update = self.policy.compiled_function(self._update, self.state, self.variables)

    def _update(self, batch: Batch) -> Batch:
        codec = self.policy.action_codec
        actions = ops.reshape(batch["actions"], (batch["actions"].shape[0], -1))
        numbers = ops.cast(actions[:, len(codec.choices) :], "float32")
        encoded = [*(one_hot(actions[:, index], count) for index, count in enumerate(codec.choices)), numbers]

        def loss() -> tuple[Tensor, Batch]:
            now, then = (self.encoder(self.policy.observe(batch, prefix), training=True) for prefix in ("", "next_"))
            predicted = self.forward_net(ops.concatenate([now, *encoded], axis=1))
            guess = self.inverse_net(ops.concatenate([now, then], axis=1))
            # Continuous actions count as normal with deviation 1, which makes their loss a squared error.
            logp = Independent(ops.concatenate([guess, ops.zeros_like(numbers)], axis=1), codec).logp(actions)
            return curiosity_loss(predicted, then, logp, batch["weights"], batch["beta"])

        _, results, gradients = backend.value_and_grad(loss, self.trained, self.state)
        self.optimizer.learning_rate = batch["lr"]
        self.optimizer.apply(gradients, self.trained)
        return results

    def postprocess_trajectory(self, batch: Batch) -> Batch:
        rows, timestep = len(batch["rewards"]), self.policy.global_timestep
        size = 16
        while size < rows:  # Few sizes, as each is compiled.
            size *= 4
        names = [prefix + name for name in ("obs", *self.policy.view_requirements) for prefix in ("", "next_")]
        inputs = nest.pad_rows({name: batch[name] for name in (*names, "actions")}, size)
        rates = {name: np.array(value_at(getattr(self, name), timestep), np.float32) for name in ("beta", "lr")}
        results = self.update({**inputs, **rates, "weights": (np.arange(size) < rows).astype(np.float32)})
        bonus = value_at(self.eta, timestep) * results["error"][:rows]
        batch["rewards"] = batch["rewards"] + bonus
        self.latest = dict(
            zip(self.latest, map(float, (bonus.mean(), results["forward"], results["inverse"])), strict=True)
        )
        return batch
