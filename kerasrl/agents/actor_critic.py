"""The settings that off-policy actor-critic agents share."""

from collections.abc import Mapping
from typing import Any

import keras

from kerasrl.agents.agent import Agent
from kerasrl.agents.base import ON_POLICY_SETTINGS, a_network
from kerasrl.agents.defaults import has_images
from kerasrl.agents.settings import Chosen, setting
from kerasrl.schedules import Rate
from kerasrl.spaces import ObservationCodec
from kerasrl.utils.checks import text, whole, widths


class ActorCriticAgent(Agent, without=ON_POLICY_SETTINGS):
    """The settings of off-policy agents with an actor and critics."""

    learning_rate: Rate = setting(default=1e-3)
    batch_size: int = setting(default=256)
    hidden_units: tuple[int, ...] = setting(default=(256, 256))
    activation: str = setting(default="relu")
    norm_layer_type: str = setting(default=None)
    normalize_obs: bool = setting(default=None)
    warmup_steps: int = setting(default=None)
    critic: keras.Model | None = setting(
        default=None,
        check=a_network,
        doc="Your whole critic, called on [obs, action] in the env's units. Further critics are new clones.",
    )
    critic_hidden_units: tuple[int, ...] = setting(
        default=None, check=widths, doc="The critics' widths. The default is hidden_units."
    )
    num_critics: int = setting(default=2, check=whole(1, 100), doc="The number of critics. Targets use the lowest.")
    actor_update_interval: int = setting(default=2, check=whole(1), doc="Critic updates per update of the actor.")
    policy_obs_key: str = setting(default="", check=text, doc="The actor reads only this entry of a Dict observation.")
    value_obs_key: str = setting(default="", check=text, doc="The critics read only this entry of a Dict observation.")

    @classmethod
    def defaults(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        rollout_steps = values["rollout_steps"] or 8
        space = values["observation_space"]
        # Many measurements come in mixed units, and take longer to cover.
        is_large = not has_images(space) and sum(leaf.size for leaf in ObservationCodec(space).leaves) >= 10
        is_ours = all(values.get(network) is None for network in ("actor", "critic", "encoder"))
        return {
            "norm_layer_type": "layer_norm" if is_large else "none",
            "normalize_obs": is_large and is_ours,
            "warmup_steps": 5000 if is_large else 1000,
            "rollout_steps": rollout_steps,
            "updates_per_rollout": rollout_steps,
            "critic_hidden_units": values["hidden_units"],
        }

    def check_settings(self, chosen: Chosen) -> None:
        super().check_settings(chosen)
        chosen.refuse_together("critic", ["critic_hidden_units"])
        if "critic" in chosen.explicit:
            chosen.refuse_together("actor", ["encoder", "hidden_units", "activation", "norm_layer_type"])
        if "critic_hidden_units" in chosen.explicit:
            chosen.refuse_together("actor", ["hidden_units"])
