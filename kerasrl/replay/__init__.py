"""Stores of past transitions, for off-policy agents."""

from kerasrl.replay.buffer import ReplayBuffer

__all__ = ["ReplayBuffer"]
