"""Learning phases without replay: advantages, then passes of minibatches over the rollout."""

import math
from typing import Any

import numpy as np

from kerasrl.agents.trainer import Trainer, scalars
from kerasrl.policies import batches
from kerasrl.utils import generalized_advantages, nest
from kerasrl.utils.nest import Batch
from kerasrl.utils.training import combine_results, minibatch_rows, warn_if_infinite_kl_divergence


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
        results = self._passes(rows, last, phases, self.rng, self.policy.phases.learn)
        # The normaliser moves last, so that learning sees observations as acting saw them.
        if self.policy.normalizer is not None:
            self.update_observation_statistics(rows)
            self.policy.acting.refresh()
        return results

    def _rehearse(self, rows: Batch, last: np.ndarray) -> dict[str, Any]:
        rehearse = self.policy.phases.rehearse
        return self._passes(rows, last, self.phases_per_call, np.random.default_rng(0), rehearse)

    def _values(self, batch: Batch, apart: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of each observation and of the next. That is the next row's, except where `apart`."""
        now = {name: column for name, column in batch.items() if "next_" + name in batch}
        finals = nest.take({name: batch["next_" + name] for name in now}, np.flatnonzero(apart))
        rows, padded = nest.concatenate([nest.take(now, slice(len(apart))), finals]), nest.count_rows(batch)
        # One size means one compilation. Very short episodes overflow it, and take a second call.
        size = min(2 * padded, padded + padded // 8 + 2 * self.num_envs)
        parts = [nest.take(rows, slice(start, start + size)) for start in range(0, nest.count_rows(rows), size)]
        values = np.concatenate([self.policy.compute_values(nest.pad_rows(part, size)) for part in parts])
        next_values = np.roll(values[: len(apart)], -1)
        next_values[apart] = values[len(apart) : nest.count_rows(rows)]
        return values[: len(apart)], next_values

    def _advantages(self, batch: Batch, last: np.ndarray) -> Batch:
        """The columns `advantages` and `value_targets`, without the batch's padding."""
        rewards, discounts = nest.take((batch["rewards"], batch["discounts"]), slice(len(last)))
        # After a hook, a row's next observation may differ from the next row's.
        edited = self.postprocesses or self.hooks.postprocess or self.hooks.learn_on_batch
        values, next_values = self._values(batch, np.ones_like(last) if edited else last)
        decay = self.policy.current("gae_lambda")
        advantages = generalized_advantages(rewards, discounts, values, next_values, last, decay)
        return {"advantages": advantages, "value_targets": advantages + values}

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
            for name, column in self._advantages(batch, last).items():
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
        return scalars(combine_results(history))
