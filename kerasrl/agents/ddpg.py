"""Deep deterministic policy gradients (Lillicrap et al., 2016), which is TD3 without its three additions."""

from kerasrl.agents.settings import setting
from kerasrl.agents.td3 import TD3
from kerasrl.schedules import Rate
from kerasrl.utils.configurable import register


@register
class DDPG(TD3):
    """DDPG, for Box actions with finite bounds: one critic, no noise on target actions, and no delay."""

    num_critics: int = setting(default=1)
    policy_noise: Rate = setting(default=0.0)
    actor_update_interval: int = setting(default=1)
