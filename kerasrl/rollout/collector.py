"""Acts in envs and records what happens, for training and for evaluation alike."""

import functools
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from kerasrl.callbacks.hooks import Hooks
from kerasrl.policies import Policy, StepContext
from kerasrl.rollout.envs import Envs, Start, Step
from kerasrl.rollout.rows import Rollout
from kerasrl.rollout.values import column_of, finite_rewards
from kerasrl.spaces import BadValue
from kerasrl.utils import nest
from kerasrl.utils.nest import Batch, Nest

_NO_ENVS = np.zeros(0, np.int32)


class Collector:
    """Steps a group of envs with a policy, checks what they return and calls the hooks.

    Args:
        envs: The envs.
        policy: Acts. In training, its exploration chooses and its clock advances.
        hooks: Hear of each episode and step.
        rollout: Receives the transitions. Without one it evaluates: greedy, and one episode per env and reset.

    Attributes:
        finished: The `(return, length, env)` of ended episodes, for the caller to take away.
        running: When evaluating, the envs whose episodes go on.
        seconds: Time spent in the envs, and on acting.
    """

    def __init__(self, envs: Envs, policy: Policy, hooks: Hooks, rollout: Rollout | None = None) -> None:
        self.envs, self.hooks, self.rollout = envs, hooks, rollout
        self.policy, self.clock, self.num_envs = policy, policy.clock, len(envs.every)
        self.training = rollout is not None
        self.exploration = policy.exploration if self.training else None
        self.pipelines = policy.connectors if self.training else policy.connectors.fork()
        self.reset_connectors = policy.reset_connectors if self.training else self.pipelines.reset
        self.action_context = StepContext(envs.every)
        self.returns, self.lengths = [0.0] * self.num_envs, [0] * self.num_envs
        self.finished: list[tuple[float, int, int]] = []
        self.running: np.ndarray | None = None
        self.max_episode_steps = math.inf
        self.cut_short = 0
        self.inputs: Batch = {}
        self.env_obs: Nest = None
        self.statistics: dict[str, float] = {}
        self.seconds = {"env": 0.0, "acting": 0.0}

    def __enter__(self) -> Collector:
        return self

    def __exit__(self, *exception: Any) -> None:
        """It holds nothing to release. A collector with workers does."""

    def reset(self, seed: int, count: int | None = None) -> None:
        """Starts new episodes. When evaluating, only those of the first `count` envs are played."""
        self.running = None if self.training else self.envs.every[:count]
        self.lengths = [-1] * self.num_envs
        try:
            start = self.envs.reset(seed)
        except BadValue as error:
            raise self._located(error, error.row) from None
        self._begin(start)
        reader = self.pipelines.reader
        if self.training and reader.masked is None:
            reader.masked = "action_mask" in self.inputs

    def collect(self, until: int, stopped: Callable[[], bool]) -> None:
        """Steps until the clock reaches `until`, or a hook has stopped training."""
        while self.clock.timestep < until and not stopped():
            self.step()

    def step(self) -> None:
        """Makes one step in every env."""
        began, inputs, timestep = time.perf_counter(), self.inputs, self.clock.timestep
        for hook in self.hooks.before_actions:
            hook(timestep, self.training)
        actions, _, state, extras = self.policy.acting.act(inputs, self.exploration, timestep)
        if self.training and type(logp := extras.get("action_logp")) is not np.ndarray:
            extras["action_logp"] = self._logp_column(logp, len(actions))
        if actions.dtype.kind == "f" and not math.isfinite(np.vdot(actions, actions)):
            raise FloatingPointError(
                f"The policy's action at step {timestep + 1} is not finite: training has diverged. Go back to an "
                "earlier save, and lower learning_rate or set max_grad_norm."
            )
        env_actions = self.pipelines.to_env(actions, self.action_context)
        acted = time.perf_counter()
        try:
            step = self.envs.step(env_actions, self.running)
        except BadValue as error:
            raise self._located(error, error.row) from None
        self.seconds["acting"] += acted - began
        self.seconds["env"] += time.perf_counter() - acted
        chosen = (inputs, actions, state, extras)
        if step.envs is not self.envs.every:
            chosen = nest.apply(lambda column: None if column is None else column[step.envs], chosen)
        ended = self._record(step, env_actions, *chosen) if len(step.envs) else step.envs
        if self.running is not None:
            self.running = np.setdiff1d(self.running, ended) if len(ended) else self.running
        elif len(ended) or self.envs.restarting:
            try:
                start = self.envs.restart(ended)
            except BadValue as error:
                raise self._located(error, error.row) from None
            if start is not None:
                self._begin(start)

    def _record(
        self, step: Step, env_actions: Nest, inputs: Batch, actions: np.ndarray, state: Nest, extras: Batch
    ) -> np.ndarray:
        """Checks and stores a step, and returns the envs whose episodes it ended."""
        envs = step.envs
        try:
            earned = finite_rewards(step.rewards)
            rewards = np.array(earned, np.float32)
            endings = self._endings(step)
            terminated, truncated, ended = endings or (_all_false(len(envs)),) * 3
            context = StepContext(envs, step.infos, actions, rewards, state, ended)
            following = self.pipelines.observe(step.obs, context)
            if len(following) != len(inputs):
                raise BadValue("info has an action mask, but that of reset had none. Return one from reset too.")
        except BadValue as error:
            raise self._located(error, int(envs[error.row])) from None

        row = {
            **inputs,
            **extras,
            "actions": actions,
            "rewards": rewards,
            "terminated": terminated,
            "truncated": truncated,
            "env_index": envs,
        }
        for name, column in following.items():
            row["next_" + name] = column
        if self.rollout is not None:
            self.rollout.parts.append(row)
            self.clock.timestep += len(envs)
        returns, lengths = self.returns, self.lengths
        for env, reward in zip(envs.tolist(), earned, strict=False):
            returns[env] += reward
            lengths[env] += 1
        self.inputs = self._with_rows(self.inputs, envs, following)
        if self.hooks.step_end:
            self._report_step(step, context, env_actions, row)
        if endings is None:
            return _NO_ENVS
        for index in ended.nonzero()[0].tolist():
            self._end(int(envs[index]), bool(terminated[index]), step.infos, index)
        return envs[ended]

    def _endings(self, step: Step) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """The flags `terminated` and `truncated`, and their union; or None if plainly no episode ended."""
        at_limit = not self.training and max(self.lengths) + 1 >= self.max_episode_steps
        try:  # In most steps no episode ends, and seeing that needs no new arrays.
            if not at_limit and {*step.terminated, *step.truncated} == {False}:
                return None
        except TypeError:
            pass
        terminated = column_of(step.terminated, bool, "terminated")
        truncated = column_of(step.truncated, bool, "truncated")
        if at_limit:
            too_long = (np.take(self.lengths, step.envs) + 1 >= self.max_episode_steps) & ~terminated & ~truncated
            self.cut_short += int(too_long.sum())
            truncated |= too_long
        return terminated, truncated, terminated | truncated

    def _logp_column(self, logp: Any, rows: int) -> np.ndarray:
        if logp is None and self.policy.needs_logp:
            name = type(self.policy).__name__
            raise ValueError(f"{name} needs each action's log-probability, but got None. Return it with the actions.")
        return np.full(rows, 0.0 if logp is None else logp, np.float32)

    def _report_step(self, step: Step, context: StepContext, env_actions: Nest, row: Batch) -> None:
        names = row.keys() & {"rewards", "terminated", "truncated", "env_index", "action_mask", "next_action_mask"}
        transitions = nest.apply(np.array, {"next_obs": context.env_obs, **{name: row[name] for name in names}})
        transitions |= nest.take({"obs": self.env_obs, "actions": env_actions}, step.envs)
        self.env_obs = self._with_rows(self.env_obs, step.envs, context.env_obs)
        transitions["infos"] = list(step.infos)
        for hook in self.hooks.step_end:
            hook(self.clock.timestep, transitions)

    def _end(self, env: int, terminated: bool, infos: Any, row: int) -> None:
        total, length = self.returns[env], self.lengths[env]
        self.finished.append((total, length, env))
        for hook in self.hooks.episode_end:
            logs = {"episode_return": total, "episode_length": length, "terminated": terminated}
            hook(env, {**logs, "timestep": self.clock.timestep, "info": infos[row]})

    def _begin(self, start: Start) -> None:
        envs = start.envs.tolist()
        for env in envs:
            self.returns[env], self.lengths[env] = 0.0, -1
            self.reset_connectors(env)
        context = StepContext(start.envs, start.infos)
        try:
            inputs = self.pipelines.observe(start.obs, context)
        except BadValue as error:
            raise self._located(error, envs[error.row]) from None
        for env in envs:
            self.lengths[env] = 0
        self.inputs = self._with_rows(self.inputs, start.envs, inputs)
        if self.hooks.step_end:
            self.env_obs = self._with_rows(self.env_obs, start.envs, context.env_obs)
        for hook in self.hooks.episode_start:
            for row, env in enumerate(envs):
                if self.running is None or env in self.running:
                    hook(env, {"timestep": self.clock.timestep, "info": start.infos[row]})

    def _with_rows(self, columns: Nest, envs: np.ndarray, rows: Nest) -> Nest:
        """`columns` with the rows of `envs` replaced, in a copy, as the rollout refers to the old arrays."""
        if len(envs) == self.num_envs:
            return rows

        def replaced(column: np.ndarray, values: np.ndarray) -> np.ndarray:
            column = column.copy()
            column[envs] = values
            return column

        return nest.apply(replaced, columns, rows)

    def _located(self, error: BadValue, env: int) -> ValueError:
        step = self.lengths[env] + 1
        where = f"step {step} of its episode" if step else "its reset"
        during = f"after {self.clock.timestep} training steps" if self.training else "in evaluation"
        return ValueError(f"Env {env}, at {where} ({during}): {error}")


@functools.cache
def _all_false(rows: int) -> np.ndarray:
    flags = np.zeros(rows, bool)
    flags.flags.writeable = False
    return flags
