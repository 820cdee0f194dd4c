"""What runs in each Ray worker: the same collector and exploration as local training."""

import contextlib
from typing import Any

import keras
import numpy as np

from kerasrl.callbacks import Callback
from kerasrl.callbacks.hooks import Hooks
from kerasrl.policies import Policy
from kerasrl.rollout import Collector, Rollout, open_envs
from kerasrl.utils.nest import Batch


class _Journal(Callback):
    """Notes the calls of the named hooks, for the driver to repeat."""

    def __init__(self, hooks: list[str]) -> None:
        super().__init__()
        self.calls: list[tuple[str, Any, Any]] = []
        for name in hooks:
            setattr(self, name, lambda first, second, name=name: self.calls.append((name, first, second)))


class Worker:
    """A copy of the policy, and some envs."""

    def __init__(
        self, env: Any, count: int, state: dict[str, Any], custom_objects: dict[str, Any], hooks: list[str]
    ) -> None:
        self.arguments = env, count, state, custom_objects
        self.journal, self.rollout, self.owned = _Journal(hooks), Rollout(), contextlib.ExitStack()

    def start(self, seed: int) -> tuple[Batch, bool | None]:
        """Builds everything and resets the envs. Returns the first inputs, and whether there are masks."""
        env, count, state, custom_objects = self.arguments
        with keras.saving.custom_object_scope(custom_objects):
            self.policy = policy = Policy.from_state(state)
        policy.rng.bit_generator.state = np.random.default_rng(seed).bit_generator.state
        for variable in policy.seed_variables:
            variable.assign(policy.rng.integers(2**31, size=variable.shape).astype(variable.dtype))
        for part in policy.exploration.parts():
            part.num_envs = count
        envs = self.owned.enter_context(open_envs(env, count))
        self.collector = Collector(envs, policy, Hooks([*policy.exploration.parts(), self.journal]), self.rollout)
        self.collector.reset(seed)
        return self.collector.inputs, policy.connectors.reader.masked

    def collect(self, weights: list[np.ndarray], timestep: int, steps: int, stride: int) -> dict[str, Any]:
        """Makes `steps` steps in each env. The clock moves by `stride`, the envs of all workers, on each."""
        policy, collector = self.policy, self.collector
        for variable, value in zip(policy.acting.shared_variables, weights, strict=True):
            variable.assign(np.array(value))
        policy.layer_constants.refresh()
        policy.on_global_var_update({"timestep": timestep})
        policy.acting.refresh()
        for step in range(steps):
            policy.clock.timestep = timestep + step * stride
            collector.step()
        fragment = {
            "rows": self.rollout.take(),
            "finished": collector.finished,
            "calls": self.journal.calls,
            "seconds": collector.seconds,
            "exploration": policy.exploration.parts()[-1].get_state(),
        }
        collector.finished, self.journal.calls = [], []
        collector.seconds = dict.fromkeys(collector.seconds, 0.0)
        return fragment

    def close(self) -> None:
        self.owned.close()
