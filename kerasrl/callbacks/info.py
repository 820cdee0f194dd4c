"""Logs an env's own metrics."""

import collections
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kerasrl.callbacks.callback import Callback
from kerasrl.utils import checks
from kerasrl.utils.nest import Batch


class InfoLogger(Callback):
    """Logs entries of the env's `info` as `info_<key>`, and as `val_info_<key>` with a validation env.

    The log is the mean over the last 100 episodes that had the key, and −inf until there is one.

    Args:
        keys: For each key, what stands for an episode: its "last" value, or the "sum" or the "mean" over
            the steps that have it. One key, or a list of them, means "last".
    """

    def __init__(self, keys: Mapping[str, str] | Sequence[str] | str) -> None:
        super().__init__()
        self.keys = (
            dict(keys)
            if isinstance(keys, Mapping)
            else dict.fromkeys([keys] if isinstance(keys, str) else keys, "last")
        )
        for key, reduction in self.keys.items():
            checks.one_of("last", "sum", "mean")(f"keys[{key!r}]", reduction)
        self.episodes: dict[str, collections.deque[float]] = {key: collections.deque(maxlen=100) for key in self.keys}
        self.running: dict[int, dict[str, list[float]]] = {}

    def on_episode_start(self, env_index: int, logs: dict[str, Any]) -> None:
        self.running[env_index] = {key: [] for key in self.keys}

    def on_step_end(self, timestep: int, transitions: Batch) -> None:
        for env_index, info in zip(transitions["env_index"].tolist(), transitions["infos"], strict=True):
            for key, values in self.running[env_index].items():
                if info.get(key) is not None:
                    value = np.asarray(info[key])
                    if value.size != 1 or value.dtype.kind not in "fiub":
                        raise ValueError(f"InfoLogger needs info[{key!r}] to be one number, not {info[key]!r}.")
                    values.append(float(value.item()))

    def on_episode_end(self, env_index: int, logs: dict[str, Any]) -> None:
        for key, values in self.running[env_index].items():
            if values or self.keys[key] == "sum":
                reduce = {"last": lambda values: values[-1], "sum": math.fsum, "mean": statistics.fmean}[self.keys[key]]
                self.episodes[key].append(reduce(values))

    def statistics(self) -> dict[str, float]:
        return {
            f"info_{key}": sum(values) / len(values) if values else -math.inf for key, values in self.episodes.items()
        }

    def validation_twin(self) -> InfoLogger:
        twin = InfoLogger(self.keys)
        twin.episodes = {key: collections.deque() for key in self.keys}
        return twin
