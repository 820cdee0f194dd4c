"""Learning phases with replay: store the rollout, sample, and update."""

from typing import Any

import numpy as np

from kerasrl.agents.trainer import Trainer, scalars
from kerasrl.callbacks.hooks import Hooks
from kerasrl.policies import Policy, batches
from kerasrl.replay import ReplayBuffer
from kerasrl.schedules import Schedule
from kerasrl.utils import nest
from kerasrl.utils.configurable import overrides
from kerasrl.utils.nest import Batch


class OffPolicyTrainer(Trainer):
    """Stores each rollout in replay, and once that holds `warmup_steps` rows, learns from samples."""

    def __init__(self, policy: Policy, rng: np.random.Generator, replay: ReplayBuffer) -> None:
        super().__init__(policy, rng)
        self.replay = replay
        replay.build(policy.batch_observation_space)
        self.waiting: list[Batch] = []
        self.updates_to_go = 0  # Until the actor next moves, or 0 if not known.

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
        if self.updates_to_go or (updates == 1 and self._may_wait()):
            return self._learn_in_group(batch)
        results = self.policy.phases.learn(batch, updates)
        self.replay.update_priorities(slots, results.get("td_error"))
        return scalars(results)

    def _may_wait(self) -> bool:
        """Whether nothing would see that an update came late, and nothing that it reads would have moved."""
        policy = self.policy
        if self.watched or policy.phases.group_size == 1 or overrides(self.replay, ReplayBuffer, "update_priorities"):
            return False
        return not any(isinstance(value, Schedule) for value in policy.config.values())

    def _learn_in_group(self, batch: Batch) -> dict[str, Any]:
        """Updates that leave the actor alone wait for the next one that does not, and share its compiled call."""
        size = self.policy.phases.group_size
        self.updates_to_go = self.updates_to_go or size - self.policy.num_grad_updates % size
        self.waiting.append(batch)
        if len(self.waiting) < self.updates_to_go:
            return {}
        logs = self.catch_up()
        self.updates_to_go = size  # Reading the count from the device takes a twentieth of a group's time.
        return logs

    def catch_up(self) -> dict[str, Any]:
        waiting, self.waiting, self.updates_to_go = self.waiting, [], 0
        return scalars(self.policy.phases.learn(nest.concatenate(waiting), len(waiting))) if waiting else {}

    def _rehearse(self, rows: Batch, last: np.ndarray) -> dict[str, Any]:
        updates = self.phases_per_call * self.config["updates_per_rollout"]
        size, gamma = updates * self.config["batch_size"], self.policy.current("gamma")
        if len(self.replay):
            rows = self.replay.gather(self.replay.latest_slots(size), gamma)
        batch = batches.with_discounts(self.policy.scale_rewards(nest.pad_rows(rows, size)), gamma)
        return scalars(self.policy.phases.rehearse(batch, updates))
