"""Stores of past transitions, for off-policy agents."""

from kerasrl.replay.buffer import ReplayBuffer
from kerasrl.replay.hindsight import HindsightReplayBuffer
from kerasrl.replay.prioritized import PrioritizedReplayBuffer

__all__ = ["HindsightReplayBuffer", "PrioritizedReplayBuffer", "ReplayBuffer"]
