"""Reinforcement learning for Keras 3."""

from kerasrl import callbacks, distributed, policies, replay, schedules, utils
from kerasrl.agents import A2C, DDPG, DQN, PPO, SAC, TD3, TQC, Agent, CrossQ
from kerasrl.plotting import plot
from kerasrl.policies import Policy
from kerasrl.saving import load

__all__ = [
    "A2C",
    "DDPG",
    "DQN",
    "PPO",
    "SAC",
    "TD3",
    "TQC",
    "Agent",
    "CrossQ",
    "Policy",
    "callbacks",
    "distributed",
    "load",
    "plot",
    "policies",
    "replay",
    "schedules",
    "utils",
]
