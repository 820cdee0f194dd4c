"""The `Agent`, which owns the training loop, and one file for each algorithm."""

from kerasrl.agents.agent import Agent
from kerasrl.agents.dqn import DQN, DQNPolicy
from kerasrl.agents.ppo import PPO, PPOPolicy
from kerasrl.agents.settings import setting
from kerasrl.agents.td3 import TD3, TD3Policy

__all__ = ["DQN", "PPO", "TD3", "Agent", "DQNPolicy", "PPOPolicy", "TD3Policy", "setting"]
