"""What learning phases share, with or without replay: their beat, postprocessing and the normalisers."""

import collections
import math
from typing import Any

import numpy as np

from kerasrl.callbacks.hooks import Hooks
from kerasrl.policies import Policy, batches
from kerasrl.rollout.rows import Rollout, by_trajectory, trajectories
from kerasrl.utils import nest
from kerasrl.utils.configurable import overrides
from kerasrl.utils.nest import Batch


class RecentEpisodes(collections.deque[tuple[float, int]]):
    """The returns and lengths of the last episodes."""

    def means(self) -> dict[str, float]:
        """The return is −inf until an episode ends, as one NaN would stay `best` in stock callbacks for ever."""
        returns, lengths = zip(*self, strict=True) if self else ([-math.inf], [0])
        return {"episode_return": sum(returns) / len(returns), "episode_length": sum(lengths) / len(lengths)}


class Trainer:
    """The training state outside the policy. A phase is due after every `rollout_steps` environment steps."""

    def __init__(self, policy: Policy, rng: np.random.Generator) -> None:
        self.policy, self.rng, self.config = policy, rng, policy.config
        self.rollout, self.episodes = Rollout(), RecentEpisodes(maxlen=100)
        self.counters = {"phases": 0, "epochs": 0, "normalized_rows": 0}
        self.discounted_returns: dict[int, float] = {}
        self.statistics: dict[str, float] = {}
        self.latest_batch: Batch | None = None
        self.hooks, self.num_envs, self.phases_per_call = Hooks([]), 1, 1
        self.watched = True  # Whether a user's code may look at the policy between phases.
        self.postprocesses = overrides(policy, Policy, "postprocess_trajectory")

    def start(self, hooks: Hooks, num_envs: int, env: Any) -> None:
        """Called as `fit` begins, before the envs are reset."""
        self.hooks, self.num_envs = hooks, num_envs
        self.phases_per_call = max(1, num_envs // self.config["rollout_steps"])
        self.rollout.truncate()
        self.discounted_returns.clear()

    def next_phase_at(self) -> int:
        """The timestep from which `learn` is due."""
        return (self.counters["phases"] + self.phases_per_call) * self.config["rollout_steps"]

    def is_warm(self) -> bool:
        """Takes in the rows of a phase that is due, if they are to be stored. Tells whether it will learn."""
        return True

    def learn(self) -> dict[str, Any]:
        """Runs the phase that is due, and returns its statistics."""
        raise NotImplementedError

    def catch_up(self) -> dict[str, Any]:
        """Makes any updates that `learn` has put off, and returns their statistics. Called as each epoch ends."""
        return {}

    def finish(self) -> None:
        """Called as `fit` ends."""

    def rehearse(self) -> dict[str, Any]:
        """The statistics that a phase would have now, so that logs have all their keys. Nothing changes."""
        rows = self.rollout.rows() or batches.placeholder_transitions(self.policy, 1)
        try:
            return self._rehearse(*self._postprocess(rows, []))
        except KeyError:  # The loss reads a column that a callback adds, and a rehearsal runs no callback.
            return {"loss": 0.0}

    def _rehearse(self, rows: Batch, last: np.ndarray) -> dict[str, Any]:
        raise NotImplementedError

    def _postprocess(self, rows: Batch, hooks: list[Any]) -> tuple[Batch, np.ndarray]:
        """Runs the callbacks' hooks, then the policy's, on each trajectory."""
        rows, last = by_trajectory(rows)
        hooks = [*hooks, self.policy.postprocess_trajectory] if self.postprocesses else hooks
        if not hooks:
            return rows, last
        results = []
        for trajectory in trajectories(rows, last):
            count = len(trajectory["rewards"])
            for hook in hooks:
                trajectory = batches.arrays(hook(trajectory) or trajectory)
                if wrong := [
                    name
                    for name, column in trajectory.items()
                    if {x.shape[:1] for x in nest.flatten(column)} != {(count,)}
                ]:
                    raise ValueError(f"{hook.__qualname__} must keep all {count} rows in the columns {wrong}.")
            results.append(trajectory)
        return nest.concatenate(results), last

    def _update_reward_scale(self, rows: Batch) -> None:
        if self.policy.reward_normalizer is None:
            return
        gamma, running, returns = self.policy.current("gamma"), self.discounted_returns, []
        ended = rows["terminated"] | rows["truncated"]
        for env, reward, last in zip(rows["env_index"].tolist(), rows["rewards"].tolist(), ended.tolist(), strict=True):
            returns.append(total := gamma * running.get(env, 0.0) + reward)
            running[env] = 0.0 if last else total
        self.policy.reward_normalizer.update(np.array(returns))

    def update_observation_statistics(self, rows: Batch, centre_only: bool = False) -> None:
        if (normalizer := self.policy.normalizer) is not None:
            views = self.policy.view_requirements
            obs = {name: rows[name] for name in ("obs", *views)} if views else rows["obs"]
            normalizer.centre_on(obs) if centre_only else normalizer.update(obs)

    def get_state(self) -> dict[str, Any]:
        return {
            "rollout": self.rollout.rows(),
            "episodes": list(self.episodes),
            "counters": dict(self.counters),
            "statistics": dict(self.statistics),
            "rng": self.rng.bit_generator.state,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self.rollout.parts[:] = [state["rollout"]] if state["rollout"] else []
        self.episodes.clear()
        self.episodes.extend(state["episodes"])
        self.counters, self.statistics = dict(state["counters"]), dict(state["statistics"])
        self.rng.bit_generator.state = state["rng"]


def scalars(results: dict[str, Any]) -> dict[str, float]:
    """The statistics among a learner's results."""
    return {name: value for name, value in results.items() if type(value) is float}
