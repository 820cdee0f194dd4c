"""Advantage actor-critic, the synchronous form of A3C (Mnih et al., 2016)."""

from collections.abc import Mapping
from typing import Any

from kerasrl.agents.ppo import PPO, PPOPolicy
from kerasrl.agents.settings import setting
from kerasrl.policies import Policy
from kerasrl.schedules import Rate
from kerasrl.utils.configurable import register
from kerasrl.utils.nest import Batch, Tensor


@register
class A2CPolicy(PPOPolicy):
    """PPO's networks and value loss, with the plain policy gradient."""

    def policy_loss(self, batch: Batch, logp: Tensor) -> tuple[Tensor, Batch]:
        return -logp * batch["advantages"], {}


@register
class A2C(PPO, without=("batch_size", "update_epochs", "clip_ratio", "target_kl")):
    """Advantage actor-critic, for any action space. It makes one update on each whole rollout."""

    policy_class: type[Policy] = setting(default=A2CPolicy)
    gamma: Rate = setting(default=0.99)
    learning_rate: Rate = setting(default=1e-3)
    entropy_coef: Rate = setting(default=0.0)

    @classmethod
    def defaults(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        rollout_steps = values["rollout_steps"] or 128
        return super().defaults(values) | {
            "rollout_steps": rollout_steps,
            "batch_size": rollout_steps,
            "update_epochs": 1,
        }
