"""Learning phases: from collected rows to one call of the policy's learner."""

import collections
import math
from typing import Any

import numpy as np

from kerasrl.callbacks.hooks import Hooks
from kerasrl.policies import Policy, batches
from kerasrl.replay import ReplayBuffer
from kerasrl.rollout.rows import Rollout, by_trajectory, trajectories
from kerasrl.utils import generalized_advantages, nest
from kerasrl.utils.configurable import overrides
from kerasrl.utils.nest import Batch
from kerasrl.utils.training import combine_results, minibatch_rows, warn_if_infinite_kl_divergence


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


class OnPolicyTrainer(Trainer):
    """Learns from each rollout for `update_epochs` passes, then drops it."""

    def learn(self) -> dict[str, Any]:
        phases = self.policy.global_timestep // self.config["rollout_steps"] - self.counters["phases"]
        phases -= phases % self.phases_per_call
        self.counters["phases"] += phases
        if (rows := self.rollout.take()) is None:
            return {}
        rows, last = self._postprocess(rows, self.hooks.postprocess)
        for hook in self.hooks.learn_on_batch:
            hook(rows)
        self._update_reward_scale(rows)
        results = self._passes(rows, last, phases, self.rng, self.policy.learner.learn)
        # The normaliser moves last, so that learning sees observations as acting saw them.
        if self.policy.normalizer is not None:
            self.update_observation_statistics(rows)
            self.policy.acting.refresh()
        return results

    def _rehearse(self, rows: Batch, last: np.ndarray) -> dict[str, Any]:
        rehearse = self.policy.learner.rehearse
        return self._passes(rows, last, self.phases_per_call, np.random.default_rng(0), rehearse)

    def _passes(
        self, rows: Batch, last: np.ndarray, phases: int, rng: np.random.Generator, learn: Any
    ) -> dict[str, Any]:
        policy, count, config = self.policy, len(last), self.config
        batch = batches.with_discounts(policy.scale_rewards(rows), policy.current("gamma"))
        batch["first"] = np.roll(last, 1)
        # The number of rows varies by less than the number of envs. One padded size means one compilation.
        padded = max(count, phases * config["rollout_steps"] + self.num_envs - 1)
        self.latest_batch = batch = nest.pad_rows(batch, padded)
        if not {"advantages", "value_targets"} <= batch.keys():
            values, next_values = nest.take(policy.compute_values(batch), slice(count))
            rewards, discounts, decay = (
                batch["rewards"][:count],
                batch["discounts"][:count],
                policy.current("gae_lambda"),
            )
            estimates = generalized_advantages(rewards, discounts, values, next_values, last, decay)
            for name, column in (("advantages", estimates), ("value_targets", estimates + values)):
                batch.setdefault(name, nest.pad_rows(column, padded))
        length = policy.get_batch_divisibility_req()
        size = math.ceil(min(config["batch_size"], config["rollout_steps"]) / length) * length
        updates = phases * math.ceil(config["rollout_steps"] / size)
        passes = [minibatch_rows(rng, count, updates, size, length) for _ in range(config["update_epochs"])]
        limit, history = policy.config.get("target_kl"), []
        for order in [np.concatenate(passes)] if limit is None else passes:
            history.append(results := learn(batch, len(order), order))
            warn_if_infinite_kl_divergence(policy, results.get("kl", 0.0))
            if limit is not None and results.get("kl", 0.0) > policy.current("target_kl"):
                break
        return _scalars(combine_results(history))


class OffPolicyTrainer(Trainer):
    """Stores each rollout in replay, and once that holds `warmup_steps` rows, learns from samples."""

    def __init__(self, policy: Policy, rng: np.random.Generator, replay: ReplayBuffer) -> None:
        super().__init__(policy, rng)
        self.replay = replay
        replay.build(policy.batch_observation_space)

    def start(self, hooks: Hooks, num_envs: int, env: Any) -> None:
        super().start(hooks, num_envs, env)
        self.finish()
        self.replay.start(env)

    def finish(self) -> None:
        if (rows := self.rollout.take()) is not None:
            if self.hooks.postprocess or self.postprocesses:
                rows, _ = self._postprocess(rows, self.hooks.postprocess)
            self.replay.add(rows)

    def is_warm(self) -> bool:
        self.finish()
        policy, replay = self.policy, self.replay
        # Normalisers move only when a phase is due, so that a short run is a prefix of a longer one.
        fresh = replay.added - self.counters["normalized_rows"]
        self.counters["normalized_rows"] = replay.added
        if fresh > 0 and (policy.normalizer is not None or policy.reward_normalizer is not None):
            rows = replay.gather(replay.latest_slots(fresh))
            self._update_reward_scale(rows)
            self.update_observation_statistics(rows)
        if len(replay) >= max(1, min(self.config["warmup_steps"], replay.capacity)):
            return True
        self.counters["phases"] += self.phases_per_call
        if policy.normalizer is not None:
            policy.acting.refresh()
        return False

    def learn(self) -> dict[str, Any]:
        self.counters["phases"] += self.phases_per_call
        updates = self.phases_per_call * self.config["updates_per_rollout"]
        batch = self.policy.sample_replay(self.replay, updates * self.config["batch_size"], self.rng)
        slots = batch.pop("slots")
        for hook in self.hooks.learn_on_batch:
            hook(batch)
        self.latest_batch = batch = self.policy.scale_rewards(batch)
        results = self.policy.learner.learn(batch, updates)
        self.replay.update_priorities(slots, results.get("td_error"))
        return _scalars(results)

    def _rehearse(self, rows: Batch, last: np.ndarray) -> dict[str, Any]:
        updates = self.phases_per_call * self.config["updates_per_rollout"]
        size = updates * self.config["batch_size"]
        if len(self.replay):
            rows = self.replay.gather(self.replay.latest_slots(size), self.policy.current("gamma"))
        batch = batches.with_discounts(
            self.policy.scale_rewards(nest.pad_rows(rows, size)), self.policy.current("gamma")
        )
        results = self.policy.learner.rehearse(batch, updates)
        return _scalars(results)


def _scalars(results: dict[str, Any]) -> dict[str, float]:
    return {name: value for name, value in results.items() if type(value) is float}
