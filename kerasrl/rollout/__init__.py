"""From any form of env to one stream of true, checked transitions."""

from kerasrl.rollout.collector import Collector
from kerasrl.rollout.envs import Envs
from kerasrl.rollout.rows import Rollout
from kerasrl.rollout.sources import open_envs

__all__ = ["Collector", "Envs", "Rollout", "open_envs"]
