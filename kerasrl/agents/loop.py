"""The one training loop."""

import collections
import contextlib
import math
import time
from typing import Any

import keras

from kerasrl.agents import monitors
from kerasrl.callbacks.hooks import Hooks
from kerasrl.rollout import Envs
from kerasrl.rollout.evaluation import play
from kerasrl.utils.interrupts import uninterrupted, watching_signals


class TrainingRun:
    """One call of `fit`: epochs of collecting and learning, up to the timestep `params["end_step"]`."""

    def __init__(self, agent: Any, callbacks: list[keras.callbacks.Callback], params: dict[str, Any]) -> None:
        self.agent, self.policy, self.trainer, self.params = agent, agent.policy, agent.trainer, params
        self.hooks = Hooks(callbacks)
        self.phase, self.origin = 0, agent.timestep  # A restored run keeps the beat of its epochs.
        self.totals: dict[str, list[float]] = collections.defaultdict(lambda: [0.0, 0])
        self.validation: tuple[Envs, int] | None = None

    def run(self, envs: Envs, make_collector: Any) -> None:
        """Trains. On an exception it calls `on_train_abort` in place of `on_train_end`."""
        self.agent.stop_training = False
        self.params["callbacks"] = self.hooks.callbacks
        for callback in self.hooks.callbacks:
            callback.set_model(self.agent)
            callback.set_params(self.params)
        try:
            monitors.prepare(self.hooks.callbacks, self.policy, self._log_names)
            self.hooks.call("on_train_begin", {})
            hooks = self.hooks
            # A user's hook may assign weights, and the host actor works on a copy of them. No stock batch hook does.
            self.refreshes = not _all_from(("kerasrl.", "keras."), [*hooks.batch_begin, *hooks.batch_end])
            logs = {}
            with watching_signals(), make_collector(envs, self.policy, hooks, self.trainer.rollout) as self.collector:
                self._start(envs)
                while self.policy.global_timestep < self.params["end_step"] and not self.agent.stop_training:
                    logs = self._epoch()
            self.hooks.call("on_train_end", logs)
        except BaseException as error:
            with contextlib.ExitStack() as stack:  # Each runs, even if another raises.
                for hook in reversed(self.hooks.named("on_train_abort")):
                    stack.callback(hook, error)
            raise
        finally:
            self.policy.acting.refresh()

    def _start(self, envs: Envs) -> None:
        for part in self.policy.exploration.parts():
            part.num_envs = self.collector.num_envs
        onlookers = [self.policy, *self.policy.exploration.parts(), *self.hooks.frequent()]
        self.trainer.watched = not _all_from(("kerasrl.",), onlookers)
        self.trainer.start(self.hooks, self.collector.num_envs, envs.source)
        self.collector.reset(int(self.trainer.rng.integers(2**30)))
        if self.agent.replay is None:
            self.trainer.update_observation_statistics(self.collector.inputs, centre_only=True)

    def _epoch(self) -> dict[str, Any]:
        clock, trainer, epoch = self.policy.clock, self.trainer, self.trainer.counters["epochs"]
        self.hooks.call("on_epoch_begin", epoch, {})
        self.policy.follow_freezing()
        self.policy.acting.refresh()
        self.phase, self.learning_seconds = 0, 0.0
        self.totals.clear()
        first_step, began, length = clock.timestep, time.perf_counter(), self.params["steps"]
        end = min(self.params["end_step"], first_step + length - (first_step - self.origin) % length)
        try:
            self._collect_and_learn(end)
        finally:
            with uninterrupted:
                self._add_up(trainer.catch_up())
        if clock.timestep >= self.params["end_step"] or self._stopped():
            trainer.finish()
        logs = self._epoch_logs(clock.timestep - first_step, time.perf_counter() - began)
        trainer.counters["epochs"] += 1
        for callback in self.hooks.callbacks:
            monitors.require_logged(callback, logs)
            callback.on_epoch_end(epoch, logs)
        return logs

    def _collect_and_learn(self, end: int) -> None:
        clock, trainer = self.policy.clock, self.trainer
        while clock.timestep < end and not self._stopped():
            self.collector.collect(min(end, trainer.next_phase_at()), self._stopped)
            if self.collector.finished:
                trainer.episodes.extend(episode[:2] for episode in self.collector.finished)
                self.collector.finished.clear()
            while clock.timestep >= trainer.next_phase_at():
                self._learn()

    def _stopped(self) -> bool:
        return self.agent.stop_training

    def _learn(self) -> None:
        began, timestep = time.perf_counter(), self.policy.clock.timestep
        with uninterrupted:
            warm = self.trainer.is_warm()
        if warm:
            self.policy.on_global_var_update({"timestep": timestep})
            for hook in self.hooks.batch_begin:
                hook(self.phase, {})
            with uninterrupted:
                logs = self.trainer.learn()
            self._add_up(logs)
            logs["timestep"] = timestep
            for hook in self.hooks.batch_end:
                hook(self.phase, logs)
            if self.refreshes:
                self.policy.acting.refresh()
            self.phase += 1
        self.learning_seconds += time.perf_counter() - began

    def _add_up(self, logs: dict[str, Any]) -> None:
        for name, value in logs.items():
            total = self.totals[name]
            total[0] += value
            total[1] += 1

    def _epoch_logs(self, steps: int, seconds: float) -> dict[str, Any]:
        trainer = self.trainer
        trainer.statistics |= {name: total / count for name, (total, count) in self.totals.items()}
        if self.policy.num_grad_updates < max(objective.every for objective in self.policy.learner.objectives):
            trainer.statistics = trainer.rehearse() | trainer.statistics  # Some loss has not run yet.
        spent = {**self.collector.seconds, "learning": self.learning_seconds}
        self.collector.seconds = dict.fromkeys(self.collector.seconds, 0.0)
        return {
            **self._own_logs(max(steps, 1) / seconds, {name: part / seconds for name, part in spent.items()}),
            **trainer.statistics,
            **self.collector.statistics,
            **self._validate(),
        }

    def _own_logs(self, speed: float, shares: dict[str, float]) -> dict[str, Any]:
        return {
            "timestep": self.policy.global_timestep,
            **self.trainer.episodes.means(),
            "learning_rate": float(keras.ops.convert_to_numpy(self.policy.optimizer.learning_rate)),
            "steps_per_second": speed,
            **{f"{name}_time_share": share for name, share in shares.items()},
            **self.hooks.statistics(),
        }

    def _validate(self, really: bool = True) -> dict[str, float]:
        if self.validation is None:
            return {}
        twins = Hooks([twin for make in self.hooks.named("validation_twin") if (twin := make())])
        for twin in twins.callbacks:
            twin.set_model(self.agent)
        results = dict.fromkeys(("episode_return", "episode_return_std", "episode_length"), -math.inf)
        if really:
            envs, episodes = self.validation
            training_env, self.agent.env = self.agent.env, envs.source
            played = play(envs, self.policy, twins, episodes, self.agent.evaluation_seed, None)
            self.agent.env = training_env
            results = {name: played[name] for name in results}
        return {f"val_{name}": value for name, value in (results | twins.statistics()).items()}

    def _log_names(self, with_policy: bool) -> set[str]:
        """The keys of each epoch's logs. Finding the policy's takes a compilation."""
        own = self._own_logs(0.0, dict.fromkeys(("env", "acting", "learning"), 0.0))
        statistics = self.trainer.statistics or (self.trainer.rehearse() if with_policy else ["loss"])
        return {*own, *statistics, *self._validate(really=False)}


def _all_from(packages: tuple[str, ...], objects: list[Any]) -> bool:
    return all(str(getattr(each, "__module__", "")).startswith(packages) for each in objects)
