"""Hindsight experience replay with the "future" strategy (Andrychowicz et al., 2017)."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from kerasrl.replay.buffer import ReplayBuffer
from kerasrl.utils import checks
from kerasrl.utils.configurable import register
from kerasrl.utils.nest import Batch


def _env_method(env: Any, name: str) -> Callable[..., Any] | None:
    if isinstance(env, gym.vector.VectorEnv):
        env = env.unwrapped
        if not hasattr(env, name) and hasattr(env, "call"):  # A Sync or Async env holds plain ones.
            return (lambda *arguments: env.call(name, *arguments)[0]) if env.call("has_wrapper_attr", name)[0] else None
        return getattr(env, name, None)
    return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None


@register
class HindsightReplayBuffer(ReplayBuffer):
    """Replaces the goal of most sampled transitions by one that their episode went on to reach.

    The observation must be a Dict with the Box entries `achieved_goal` and `desired_goal`. The env needs
    `compute_reward(achieved_goal, desired_goal, info)` for batches, and if reaching the goal ends an episode,
    `compute_terminated` too. Both get an empty `info`.

    Args:
        capacity: Transitions kept.
        relabel_share: The share of samples that get a new goal.
    """

    def __init__(self, capacity: int = 1_000_000, relabel_share: float = 0.8) -> None:
        super().__init__(capacity)
        self.relabel_share = checks.fraction("relabel_share", relabel_share)
        self.compute_reward: Any = None
        self.compute_terminated: Any = None

    def build(self, observation_space: gym.Space) -> None:
        entries = observation_space.spaces if isinstance(observation_space, gym.spaces.Dict) else {}
        if not all(isinstance(entries.get(key), gym.spaces.Box) for key in ("achieved_goal", "desired_goal")):
            raise ValueError(
                "Hindsight replay needs a Dict observation with the Box entries achieved_goal and desired_goal, "
                f"not {observation_space}."
            )
        super().build(observation_space)

    def start(self, env: Any) -> None:
        super().start(env)
        self.compute_reward = _env_method(env, "compute_reward")
        self.compute_terminated = _env_method(env, "compute_terminated")
        if self.compute_reward is None:
            raise ValueError(
                "Hindsight replay needs the env's method compute_reward(achieved_goal, desired_goal, info)."
            )

    def _allocate(self, example: Batch) -> None:
        super()._allocate(example)
        self.episodes = np.empty(self.capacity, object)  # For each slot, the shared list of its episode's slots,
        self.places = np.zeros(self.capacity, np.int64)  # and its place in that list.

    def _link(self, envs: list[int], ended: list[bool], slots: slice) -> None:
        oldest = self.added + len(envs) - self.capacity
        running = [row % self.capacity for row in self.open_rows.values() if row >= oldest]
        super()._link(envs, ended, slots)
        self.episodes[slots] = None
        self._follow([*running, *range(slots.start, slots.stop)])

    def _fill(self, state: dict[str, Any]) -> None:
        super()._fill(state)
        self._follow(self.latest_slots(self.size).tolist())

    def _follow(self, slots: list[int]) -> None:
        """Adds the successor of each slot to that slot's episode. The slots must be in order of time."""
        for slot in slots:
            if (episode := self.episodes[slot]) is None:
                self.episodes[slot] = episode = [slot]
                self.places[slot] = 0
            if ahead := int(self.ahead[slot]):
                following = (slot + ahead) % self.capacity
                self.episodes[following], self.places[following] = episode, len(episode)
                episode.append(following)

    def _later_slots(self, slots: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """For each slot, one of its episode's from itself on, all equally likely."""
        draws = zip(self.episodes[slots], self.places[slots].tolist(), rng.random(len(slots)).tolist(), strict=True)
        return np.array([episode[place + int(u * (len(episode) - place))] for episode, place, u in draws])

    def sample(
        self,
        batch_size: int,
        rng: np.random.Generator | None = None,
        *,
        gamma: float = 0.99,
        n_step: int = 1,
        timestep: int = 0,
    ) -> Batch:
        if n_step > 1:
            raise ValueError("Hindsight replay relabels single steps. Pass n_step=1.")
        rng = rng or np.random.default_rng()
        batch = super().sample(batch_size, rng, gamma=gamma, timestep=timestep)
        rows = np.flatnonzero(rng.random(batch_size) < self.relabel_share)
        if len(rows):
            goals = self.columns["next_obs"]["achieved_goal"].take(self._later_slots(batch["slots"][rows], rng), axis=0)
            batch["obs"]["desired_goal"][rows] = batch["next_obs"]["desired_goal"][rows] = goals
            arguments: Any = (batch["next_obs"]["achieved_goal"][rows], goals, [{}] * len(rows))
            rewards = np.asarray(self.compute_reward(*arguments))
            if rewards.shape != rows.shape:
                raise ValueError(
                    f"compute_reward must return one reward for each row of its goals, not shape {rewards.shape}."
                )
            batch["rewards"][rows] = rewards
            if self.compute_terminated is not None:
                batch["terminated"][rows] = self.compute_terminated(*arguments)
                batch["discounts"][rows] = gamma * ~batch["terminated"][rows]
        return batch
