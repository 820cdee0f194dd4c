"""Reinforcement learning for Keras 3."""

from kerasrl import callbacks, policies, replay, schedules, utils
from kerasrl.agents import DQN, PPO, TD3, Agent
from kerasrl.policies import Policy
from kerasrl.saving import load

__all__ = [
    "DQN",
    "PPO",
    "TD3",
    "Agent",
    "Policy",
    "callbacks",
    "load",
    "policies",
    "replay",
    "schedules",
    "utils",
]
