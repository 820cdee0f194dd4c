"""Greedy episodes."""

import math
import warnings
from typing import Any

import numpy as np

from kerasrl.callbacks.hooks import Hooks
from kerasrl.policies import Policy
from kerasrl.rollout.collector import Collector
from kerasrl.rollout.envs import Envs

EPISODE_STEP_LIMIT = 100_000
MAX_COPIES = 10


def evaluation_copies(source: Any, episodes: int) -> int:
    """How many envs to play in. A function gets one call, as its env may open a window or record a file."""
    rounds = math.ceil(episodes / MAX_COPIES)
    return math.ceil(episodes / rounds) if isinstance(source, str) else 1


def play(envs: Envs, policy: Policy, hooks: Hooks, episodes: int, seed: int, max_steps: int | None) -> dict[str, Any]:
    """Plays episode i from the seed `seed + i`. Every episode that starts is counted, so short ones gain no weight."""
    collector = Collector(envs, policy, hooks)
    collector.max_episode_steps = max_steps or EPISODE_STEP_LIMIT
    policy.acting.refresh()
    results: list[tuple[float, int, int]] = []
    while len(results) < episodes:
        collector.reset(seed + len(results), episodes - len(results))
        while len(collector.running):  # type: ignore[arg-type]
            collector.step()
        results += sorted(collector.finished, key=lambda episode: episode[2])
        collector.finished.clear()
    if collector.cut_short and max_steps is None:
        warnings.warn(
            f"{collector.cut_short} evaluation episodes had not ended after {EPISODE_STEP_LIMIT:,} steps, and were "
            "stopped there. Pass max_episode_steps, or wrap the env in gymnasium.wrappers.TimeLimit.",
            stacklevel=3,
        )
    returns, lengths, _ = map(list, zip(*results, strict=True))
    return {
        "episode_return": float(np.mean(returns)),
        "episode_return_std": float(np.std(returns)),
        "episode_length": float(np.mean(lengths)),
        "returns": returns,
    }
