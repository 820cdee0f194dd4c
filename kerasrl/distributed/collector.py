"""The driver's side: hands out weights, gathers fragments, and replaces workers that fail."""

import dataclasses
import functools
import logging
import math
from collections.abc import Callable
from typing import Any

import keras

from kerasrl.callbacks import Exploration, ParameterNoise
from kerasrl.callbacks.hooks import Hooks
from kerasrl.distributed.worker import Worker
from kerasrl.policies import Policy
from kerasrl.rollout import Envs, Rollout
from kerasrl.rollout.sources import is_instance
from kerasrl.utils import checks
from kerasrl.utils.interrupts import uninterrupted
from kerasrl.utils.models import all_layers
from kerasrl.utils.variables import get_values

logger = logging.getLogger("kerasrl")
FORWARDED_HOOKS = ("on_episode_start", "on_step_end", "on_episode_end")
STARTUP_SECONDS = 300


@dataclasses.dataclass
class RayCollector:
    """Steps envs in Ray workers. Pass it to `fit` as `collector`, after `ray.init`.

    Args:
        num_workers: Worker processes.
        envs_per_worker: Envs that each steps in turn.
        timeout: Seconds after which a worker that has not returned its fragment is replaced.
        max_restarts: Replacements of one worker, with no episode finished between them, before its error is raised.
    """

    num_workers: int = 2
    envs_per_worker: int = 1
    timeout: float = 300.0
    max_restarts: int = 3

    def __post_init__(self) -> None:
        checks.whole(1)("num_workers", self.num_workers)
        checks.whole(1)("envs_per_worker", self.envs_per_worker)
        checks.positive("timeout", self.timeout)
        checks.whole(0)("max_restarts", self.max_restarts)

    def bind(self, env: Any) -> Callable[..., _Fleet]:
        """What `fit` calls in place of the local `Collector`."""
        try:
            import ray
        except ImportError as error:
            raise ImportError("RayCollector needs Ray. In kerasrl's folder, run: pip install '.[ray]'") from error
        if not ray.is_initialized():
            raise RuntimeError("Call ray.init() before fit. kerasrl does not start Ray.")
        if is_instance(env):
            raise ValueError("Workers make their own envs. Pass an id, or a function that returns an env.")
        return functools.partial(_Fleet, ray, self, env)


@dataclasses.dataclass
class _Slot:
    """One worker. A replacement's rows get new env numbers, so that no trajectory runs on into them."""

    index: int
    actor: Any = None
    first_env: int = 0
    failures: int = 0


class _Fleet:
    """The workers of one `fit`, behind the local collector's interface."""

    def __init__(
        self, ray: Any, options: RayCollector, env: Any, local: Envs, policy: Policy, hooks: Hooks, rollout: Rollout
    ) -> None:
        self.ray, self.options, self.env, self.policy, self.rollout = ray, options, env, policy, rollout
        self.hooks = Hooks([callback for callback in hooks.callbacks if not isinstance(callback, Exploration)])
        if self.hooks.before_actions or any(isinstance(part, ParameterNoise) for part in policy.exploration.parts()):
            raise ValueError(
                "ParameterNoise, and a callback's before_compute_actions, need the driver at every step. "
                "Leave them out, or use a gymnasium AsyncVectorEnv in place of RayCollector."
            )
        self.num_envs = options.num_workers * options.envs_per_worker
        self.slots = [_Slot(index) for index in range(options.num_workers)]
        self.finished: list[tuple[float, int, int]] = []
        self.seconds, self.statistics = {"env": 0.0, "acting": 0.0}, {"worker_restarts": 0}
        self.envs_made = 0

    def __enter__(self) -> _Fleet:
        return self

    def __exit__(self, *exception: Any) -> None:
        actors = [slot.actor for slot in self.slots if slot.actor is not None]
        self.ray.wait([actor.close.remote() for actor in actors], num_returns=len(actors), timeout=5)
        for actor in actors:
            self.ray.kill(actor)

    def reset(self, seed: int) -> None:
        self.seed = seed
        for slot, started in [(slot, self._launch(slot)) for slot in self.slots]:
            self._await_start(slot, started)

    def _launch(self, slot: _Slot) -> Any:
        policy, count = self.policy, self.options.envs_per_worker
        own = [*all_layers(policy), *policy.exploration.parts()]
        classes = {**keras.saving.get_custom_objects(), **{type(each).__name__: type(each) for each in own}}
        hooks = [name for name in FORWARDED_HOOKS if self.hooks.named(name)]
        slot.actor = self.ray.remote(Worker).remote(self.env, count, policy.get_state(), classes, hooks)
        slot.first_env, self.envs_made = self.envs_made, self.envs_made + count
        return slot.actor.start.remote(self.seed + slot.first_env)

    def _await_start(self, slot: _Slot, started: Any) -> None:
        try:
            self.inputs, self.policy.connectors.reader.masked = self.ray.get(started, timeout=STARTUP_SECONDS)
        except self.ray.exceptions.RayError as error:
            self._replace(slot, error)

    def _replace(self, slot: _Slot, error: Exception) -> None:
        self.ray.kill(slot.actor)
        slot.actor, slot.failures = None, slot.failures + 1
        cause = getattr(error, "cause", None) or error
        if slot.failures > self.options.max_restarts:
            raise cause from error
        self.statistics["worker_restarts"] += 1
        logger.warning("Replacing worker %d after %s: %s", slot.index, type(cause).__name__, str(cause).split("\n")[0])
        self._await_start(slot, self._launch(slot))

    def collect(self, until: int, stopped: Callable[[], bool]) -> None:
        """Runs rounds until the clock reaches `until`. Fragments join in the workers' order, so a seed repeats."""
        clock = self.policy.clock
        while clock.timestep < until and not stopped():
            weights = self.ray.put(get_values(self.policy.acting.shared_variables))
            steps = math.ceil((until - clock.timestep) / self.num_envs)
            calls = [slot.actor.collect.remote(weights, clock.timestep, steps, self.num_envs) for slot in self.slots]
            self.ray.wait(calls, num_returns=len(calls), timeout=self.options.timeout)
            for slot, call in zip(self.slots, calls, strict=True):
                try:
                    fragment = self.ray.get(call, timeout=1)
                except self.ray.exceptions.RayError as error:
                    self._replace(slot, error)
                else:
                    self._take(slot, fragment)

    def _take(self, slot: _Slot, fragment: dict[str, Any]) -> None:
        clock, rows = self.policy.clock, fragment["rows"]
        if rows is not None:
            with uninterrupted:
                self.rollout.parts.append({**rows, "env_index": rows["env_index"] + slot.first_env})
                clock.timestep += len(rows["rewards"])
        if fragment["finished"]:
            self.finished += fragment["finished"]
            slot.failures = 0
        for name, seconds in fragment["seconds"].items():
            self.seconds[name] += seconds / len(self.slots)
        if slot.index == 0:  # Keeps epsilon and the like current in logs and files.
            self.policy.exploration.parts()[-1].set_state(fragment["exploration"])
        offset = slot.index * self.options.envs_per_worker
        for name, first, second in fragment["calls"]:
            if name == "on_step_end":
                self.hooks.call(name, clock.timestep, {**second, "env_index": second["env_index"] + offset})
            else:
                self.hooks.call(name, first + offset, {**second, "timestep": clock.timestep})
