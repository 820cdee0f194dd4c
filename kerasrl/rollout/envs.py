"""The one interface to a group of envs, and its form for plain envs, which are stepped in turn."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from kerasrl.spaces import BadValue
from kerasrl.utils import nest
from kerasrl.utils.maths import split_space
from kerasrl.utils.nest import Nest


class Step(NamedTuple):
    """One real step of some envs. `obs` is the true next observation, even where the episode ended."""

    envs: np.ndarray
    obs: Any
    rewards: Any
    terminated: Any
    truncated: Any
    infos: Sequence[dict[str, Any]]


class Start(NamedTuple):
    """The first observations of new episodes in some envs."""

    envs: np.ndarray
    obs: Any
    infos: Sequence[dict[str, Any]]


class Envs:
    """A group of envs with the same spaces.

    Attributes:
        source: What callbacks see as `agent.env`.
        every: The indices of all the envs. A `Step` or a `Start` of all of them holds this very array.
        restarting: Whether `restart` must be called after this step, even if no episode has just ended.
    """

    source: Any
    observation_space: gym.Space
    action_space: gym.Space
    every: np.ndarray
    restarting = False

    def instances(self) -> set[int]:
        """The identities of the env objects, to tell whether two groups share one."""
        inner = getattr(self, "envs", None) or getattr(self.source.unwrapped, "envs", [self.source])
        return {id(getattr(env, "unwrapped", env)) for env in inner}

    def reset(self, seed: int) -> Start:
        """Starts an episode in every env, env i with the seed `seed + i`."""
        raise NotImplementedError

    def step(self, actions: Nest, only: np.ndarray | None = None) -> Step:
        """Steps with one action per env. With `only`, it reports on those envs alone."""
        raise NotImplementedError

    def restart(self, ended: np.ndarray) -> Start | None:
        """After a step that `ended` some envs' episodes: the envs that have now begun new ones."""
        raise NotImplementedError


def checked_reset(result: Any, row: int) -> tuple[Any, Any]:
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict | list)):
        raise BadValue("reset returns a bare observation, as old Gym did. Return (observation, info).", row)
    return result


def bad_step(result: Any, row: int) -> BadValue:
    given = f"{len(result)} values" if isinstance(result, tuple | list) else repr(result)
    return BadValue(f"step returns {given}. Return 5: (observation, reward, terminated, truncated, info).", row)


def split_actions(actions: Nest, space: gym.Space, count: int) -> Sequence[Any]:
    """One action per env, from a batch."""
    if type(actions) is np.ndarray and (actions.ndim > 1 or isinstance(space, gym.spaces.Discrete)):
        return [actions[0]] if count == 1 else list(actions)  # Iterating costs 1 µs to set up.

    def single(row: int, leaf: np.ndarray, leaf_space: gym.Space) -> Any:
        return leaf[row] if isinstance(leaf_space, gym.spaces.Discrete) else leaf[row, ...]

    return [nest.apply(functools.partial(single, row), actions, split_space(space)) for row in range(count)]


class SerialEnvs(Envs):
    """Plain envs, stepped in this process. It does what `SyncVectorEnv` does, at a fraction of the cost."""

    def __init__(self, envs: Sequence[gym.Env]) -> None:
        self.envs, self.source, self.every = list(envs), envs[0], np.arange(len(envs), dtype=np.int32)
        self.observation_space, self.action_space = envs[0].observation_space, envs[0].action_space
        self.stepped = self.envs

    def reset(self, seed: int) -> Start:
        try:
            results = [env.reset(seed=seed + index) for index, env in enumerate(self.envs)]
        except TypeError as error:
            if "reset() got an unexpected keyword" not in str(error):
                raise
            fix = "Define reset(self, *, seed=None, options=None), and return (observation, info)."
            raise BadValue(f"reset takes no seed or options, as in old Gym. {fix}") from error
        return self._start(self.every, results)

    def restart(self, ended: np.ndarray) -> Start:
        return self._start(ended, [self.envs[index].reset() for index in ended.tolist()])

    def _start(self, envs: np.ndarray, results: list[Any]) -> Start:
        obs, infos = zip(*map(checked_reset, results, envs.tolist(), strict=True), strict=True)
        return Start(envs, list(obs), infos)

    def step(self, actions: Nest, only: np.ndarray | None = None) -> Step:
        each = split_actions(actions, self.action_space, len(self.envs))
        if only is None:
            only = self.every
            results = [env.step(action) for env, action in zip(self.stepped, each, strict=True)]
        else:
            results = [self.stepped[index].step(each[index]) for index in only.tolist()]
        try:
            obs, rewards, terminated, truncated, infos = zip(*results, strict=True)
        except TypeError, ValueError:
            row = next(
                row for row, result in enumerate(results) if not isinstance(result, tuple | list) or len(result) != 5
            )
            raise bad_step(results[row], int(only[row])) from None
        return Step(only, list(obs), rewards, terminated, truncated, infos)


class TimedEnvs(SerialEnvs):
    """Envs that `gym.make` has just given a time limit. One count of steps does the work of all their wrappers."""

    def __init__(self, envs: Sequence[Any]) -> None:
        super().__init__(envs)
        self.stepped, self.limit = [env.env.env for env in envs], envs[0].spec.max_episode_steps
        self.steps, self.deadlines = 0, [0] * len(envs)

    @staticmethod
    def accepts(env: Any) -> bool:
        """Whether the outer wrappers are those two that `gym.make` adds."""
        limited = type(env) is gym.wrappers.TimeLimit and env.spec is not None
        return limited and type(env.env) is gym.wrappers.OrderEnforcing

    def _start(self, envs: np.ndarray, results: list[Any]) -> Start:
        for env in envs.tolist():
            self.deadlines[env] = self.steps + self.limit
        return super()._start(envs, results)

    def step(self, actions: Nest, only: np.ndarray | None = None) -> Step:
        step = super().step(actions, only)
        self.steps += 1
        if self.steps not in self.deadlines:
            return step
        due = [self.deadlines[env] == self.steps for env in step.envs.tolist()]
        return step._replace(truncated=[late or flag for late, flag in zip(due, step.truncated, strict=True)])
