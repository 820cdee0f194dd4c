"""The `Agent`, which owns the training loop, and one file for each algorithm."""

from kerasrl.agents.a2c import A2C, A2CPolicy
from kerasrl.agents.agent import Agent
from kerasrl.agents.crossq import CrossQ, CrossQPolicy
from kerasrl.agents.ddpg import DDPG
from kerasrl.agents.dqn import DQN, DQNPolicy
from kerasrl.agents.ppo import PPO, PPOPolicy
from kerasrl.agents.sac import SAC, SACPolicy
from kerasrl.agents.settings import setting
from kerasrl.agents.td3 import TD3, TD3Policy
from kerasrl.agents.tqc import TQC, TQCPolicy

__all__ = [
    "A2C",
    "DDPG",
    "DQN",
    "PPO",
    "SAC",
    "TD3",
    "TQC",
    "A2CPolicy",
    "Agent",
    "CrossQ",
    "CrossQPolicy",
    "DQNPolicy",
    "PPOPolicy",
    "SACPolicy",
    "TD3Policy",
    "TQCPolicy",
    "setting",
]
