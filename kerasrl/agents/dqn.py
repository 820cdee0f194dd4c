"""Deep Q-learning (Mnih et al., 2015), with double targets, a dueling head and n-step returns."""

from collections.abc import Mapping
from typing import Any

import keras
from keras import ops

from kerasrl.agents.agent import Agent
from kerasrl.agents.base import ON_POLICY_SETTINGS, a_network
from kerasrl.agents.defaults import has_images
from kerasrl.agents.settings import Chosen, setting
from kerasrl.policies import Categorical, Policy, networks
from kerasrl.policies.distributions import pick
from kerasrl.policies.layers import Dueling, MeanOfQuantiles
from kerasrl.schedules import Rate, or_schedule
from kerasrl.utils import huber_loss
from kerasrl.utils.checks import flag, positive, whole
from kerasrl.utils.configurable import register
from kerasrl.utils.maths import quantile_huber_loss
from kerasrl.utils.nest import Batch, Tensor


@register
class DQNPolicy(Policy):
    """`model` maps observations to the Q value of each action, and `target_model` trails it."""

    is_stochastic = False
    joint_actions = True

    def make_model(self) -> keras.Model:
        config = self.config
        if self.action_codec.continuous:
            raise ValueError(f"DQN needs discrete actions, not {self.action_space}. Use TD3 or PPO.")
        obs, (count,) = self.symbolic_observations(), self.action_codec.choices
        atoms = config["num_quantiles"]
        if config["model"] is not None:
            q_values = networks.call_user_network(
                config["model"], obs, "model", [(count, atoms) if atoms else (count,)]
            )
        else:
            features = networks.features(obs, self.input_space, config["encoder"])
            q_values = networks.mlp(
                features, config["hidden_units"], (count + config["dueling"]) * (atoms or 1), config
            )
            q_values = keras.layers.Reshape((-1, atoms), dtype="float32")(q_values) if atoms else q_values
            q_values = Dueling(dtype="float32")(q_values) if config["dueling"] else q_values
        self.q_network = keras.Model(obs, q_values, name="q_network")
        self.model = keras.Model(obs, MeanOfQuantiles()(self.q_network(obs))) if atoms else self.q_network
        self.target_model = self.make_target(self.q_network)
        if config["tau"] is None:
            updates_per_step = config["updates_per_rollout"] / config["rollout_steps"]
            self.target_update_interval = max(1, round(config["target_update_steps"] * updates_per_step))
        return self.model

    def td_targets(self, batch: Batch) -> Tensor:
        """r + γⁿ · Q′(s′, a′), where a′ is the best allowed action: by the online network if `double`."""
        next_q = self.target_model(self.observe(batch, "next_"))
        has_quantiles = len(next_q.shape) == 3
        if self.config["double"]:
            chooser = self.action_distribution(batch, "next_", training=False)
        else:
            means = ops.mean(next_q, axis=2) if has_quantiles else next_q
            chooser = Categorical(means, self.action_codec, batch.get("next_action_mask"))
        rewards, discounts = batch["rewards"], batch["discounts"]
        if has_quantiles:
            rewards, discounts = rewards[:, None], discounts[:, None]
        return ops.stop_gradient(rewards + discounts * pick(next_q, chooser.deterministic_sample()))

    def loss(self, batch: Batch) -> tuple[Tensor, Batch]:
        if self.config["num_quantiles"]:
            q_value = pick(self.q_network(self.observe(batch), training=True), batch["actions"])
            losses = td_error = quantile_huber_loss(q_value, self.td_targets(batch))
        else:
            q_value = pick(self.action_distribution(batch).inputs, batch["actions"])
            losses = huber_loss(td_error := q_value - self.td_targets(batch), self.coefficient("huber_delta"))
        return ops.mean(batch["weights"] * losses), {"td_error": td_error, "q_value": ops.mean(q_value)}


@register
class DQN(Agent, without=ON_POLICY_SETTINGS):
    """Deep Q-learning, for discrete actions: Discrete, or MultiDiscrete with up to 4,096 combinations."""

    policy_class: type[Policy] = setting(default=DQNPolicy)
    learning_rate: Rate = setting(default=1e-3)
    batch_size: int = setting(default=None)
    hidden_units: tuple[int, ...] = setting(default=None)
    activation: str = setting(default="relu")
    normalize_obs: bool = setting(default=None)
    max_grad_norm: Rate | None = setting(default=10.0)
    n_step: int = setting(default=3)
    tau: Rate | None = setting(default=None)
    model: keras.Model | None = setting(default=None, check=a_network, doc="Your whole Q network.")
    double: bool = setting(
        default=True, check=flag, doc="The online network picks the next action (van Hasselt et al., 2016)."
    )
    dueling: bool = setting(default=True, check=flag, doc="Learn a state value and advantages (Wang et al., 2016).")
    huber_delta: Rate = setting(
        default=100.0,
        check=or_schedule(positive),
        doc="The TD error where the loss turns linear. At 1, the rare large errors at terminals hardly count.",
    )
    num_quantiles: int | None = setting(
        default=None,
        check=whole(1),
        doc="Learn this many quantiles of the return (Dabney et al., 2018), in place of its mean.",
    )
    target_update_steps: int = setting(
        default=None,
        check=whole(1),
        doc="Environment steps between copies to the target network. Or set tau, not both.",
    )

    @classmethod
    def defaults(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        images = has_images(values["observation_space"])
        rollout_steps = values["rollout_steps"] or 16
        return {
            "rollout_steps": rollout_steps,
            "updates_per_rollout": max(1, rollout_steps // 4),
            "batch_size": 32 if images else 128,
            "hidden_units": () if images else (128, 128),
            "normalize_obs": values["model"] is None and values["encoder"] is None,
            "target_update_steps": 500 if values["tau"] is None else None,
        }

    def check_settings(self, chosen: Chosen) -> None:
        super().check_settings(chosen)
        chosen.refuse_together("tau", ["target_update_steps"])
        chosen.refuse_together(
            "model",
            ["encoder", "hidden_units", "activation", "norm_layer_type", *["dueling"] * chosen.values["dueling"]],
        )
