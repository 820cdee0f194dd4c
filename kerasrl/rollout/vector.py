"""Gymnasium's vector envs, in each of their three autoreset modes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import iterate

from kerasrl.rollout.envs import Envs, Start, Step, bad_step, checked_reset
from kerasrl.utils.nest import Nest


def _info_of(infos: Any, index: int) -> dict[str, Any]:
    """One env's dict. A vector env fills absent keys with 0, and tells so under `_<key>`."""
    if isinstance(infos, list):
        return infos[index]
    info = {}
    for key, values in infos.items():
        is_flag = isinstance(key, str) and key.startswith("_") and key[1:] in infos
        if not is_flag and (f"_{key}" not in infos or infos[f"_{key}"][index]):
            per_env = isinstance(values, list | tuple) or np.ndim(values)
            info[key] = _info_of(values, index) if isinstance(values, dict) else values[index] if per_env else values
    return info


class _Infos(Sequence[dict[str, Any]]):
    """Some envs' infos, each made only when asked for. `keys` tells cheaply what any of them may hold."""

    def __init__(self, infos: dict[str, Any], envs: np.ndarray) -> None:
        self.infos, self.envs, self.keys = infos, envs, infos.keys()

    def __len__(self) -> int:
        return len(self.envs)

    def __getitem__(self, row: Any) -> Any:
        return _info_of(self.infos, self.envs[row])


class VectorEnvs(Envs):
    """A vector env whose steps that only reset are left out, and whose final observations are put back."""

    def __init__(self, env: VectorEnv) -> None:
        self.source, self.every = env, np.arange(env.num_envs, dtype=np.int32)
        self.observation_space, self.action_space = env.single_observation_space, env.single_action_space
        # The attribute comes first, as vector envs over one env class can share one metadata dict.
        mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        self.mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        self.waiting = np.zeros(env.num_envs, bool)  # Envs whose episodes the last step ended.

    def _rows(self, obs: Any, infos: Any, envs: np.ndarray) -> tuple[Any, Sequence[dict[str, Any]]]:
        if isinstance(obs, np.ndarray):
            obs = obs if envs is self.every else obs[envs]
        elif envs is not self.every:
            each = obs if isinstance(obs, list) else self._split(obs)
            obs = [each[index] for index in envs]
        return obs, [infos[index] for index in envs] if isinstance(infos, list) else _Infos(infos, envs)

    def _split(self, obs: Any) -> list[Any]:
        return list(iterate(self.source.observation_space, obs))

    def reset(self, seed: int) -> Start:
        self.waiting[:] = self.restarting = False
        return Start(self.every, *self._rows(*checked_reset(self.source.reset(seed=seed), 0), self.every))

    def step(self, actions: Nest, only: np.ndarray | None = None) -> Step:
        if self.mode is AutoresetMode.DISABLED and self.waiting.any():  # They are outside `only`, but must step.
            self.source.reset(options={"reset_mask": self.waiting.copy()})
        result = self.source.step(actions)
        if len(result) != 5:
            raise bad_step(result, 0)
        obs, rewards, terminated, truncated, infos = result
        ended = np.logical_or(terminated, truncated)
        self.latest = obs, infos
        envs = self.every if only is None else only
        self.were_waiting, self.waiting = self.waiting, ended
        if self.mode is AutoresetMode.NEXT_STEP:
            self.restarting = bool(self.were_waiting.any())
            envs = envs[~self.were_waiting[envs]] if self.restarting else envs
        elif self.mode is AutoresetMode.SAME_STEP and ended.any():
            obs, infos = self._split(obs), [_info_of(infos, index) for index in self.every]
            for index in np.flatnonzero(ended):
                obs[index], infos[index] = (infos[index]["final_obs"], infos[index].get("final_info", infos[index]))
        obs, infos = self._rows(obs, infos, envs)
        rewards, terminated, truncated = (np.asarray(column)[envs] for column in (rewards, terminated, truncated))
        return Step(envs, obs, rewards, terminated, truncated, infos)

    def restart(self, ended: np.ndarray) -> Start | None:
        if self.mode is AutoresetMode.NEXT_STEP:
            ended = self.every[self.were_waiting]
        elif self.mode is AutoresetMode.DISABLED:
            self.latest = self.source.reset(options={"reset_mask": self.waiting.copy()})
            self.waiting[:] = False
        return Start(ended, *self._rows(*self.latest, ended)) if len(ended) else None
