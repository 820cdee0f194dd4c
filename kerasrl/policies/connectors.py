"""The pipelines between an env and its policy. They run on the host, on NumPy batches."""

import copy
import dataclasses
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from kerasrl.spaces import ActionCodec, BadValue, ObservationCodec
from kerasrl.utils import nest
from kerasrl.utils.nest import Batch, Nest


@dataclasses.dataclass(slots=True)
class StepContext:
    """Where the rows of a batch come from.

    Attributes:
        envs: The env index of each row.
        infos: Each row's `info` dict.
        actions: The actions that led here, in the policy's units. None at the start of episodes, as are:
        rewards: The rewards that came with the observations.
        state: The recurrent state after those actions.
        ended: Whether each row ends its episode.
        mask: Action masks given by hand, in place of the observation's or the info's.
        env_obs: The observations as checked arrays, before any stage of yours.
    """

    envs: np.ndarray
    infos: Sequence[dict[str, Any]] | None = None
    actions: np.ndarray | None = None
    rewards: np.ndarray | None = None
    state: Nest = None
    ended: np.ndarray | None = None
    mask: Any = None
    env_obs: Nest = None


class Connector:
    """One stage of a pipeline. Return yours from `Policy.make_connectors`.

    An observation stage gets the column `obs`, and `action_mask` if there is one. It sees each observation
    once, and a column that it adds reaches training batches, with a `next_` twin. An action stage gets
    `actions` in the policy's units; batches record them as they were before it. Evaluation and `act` work
    on deep copies of the stages, so they disturb no training state.
    """

    def __call__(self, batch: Batch, context: StepContext) -> Batch:
        """Returns the batch with columns replaced or added. Do not write into its arrays."""
        raise NotImplementedError(f"{type(self).__name__} must define __call__(batch, context).")

    def transform_space(self, space: spaces.Space) -> spaces.Space:
        """The space of the observations that this stage returns, given that of those it gets."""
        return space

    def reset(self, env_index: int) -> None:
        """Forgets what it knows of one env, whose episode is about to start."""

    def get_state(self) -> dict[str, Any]:
        """What to save: numbers, strings, arrays, and lists and dicts of them."""
        return {}

    def set_state(self, state: dict[str, Any]) -> None:
        """The inverse of `get_state`."""


class Stateless(Connector):
    """A stage that knows nothing about particular envs, so that copies of a pipeline share it."""

    def __deepcopy__(self, memo: Any) -> Stateless:
        return self


class ToArrays(Stateless):
    """The first observation stage: checks and stacks observations, and finds the action masks.

    Attributes:
        masked: Whether the env gives masks. None until training has seen the env.
    """

    def __init__(self, observations: ObservationCodec, actions: ActionCodec, mask_key: str | None) -> None:
        self.observations, self.actions = observations, actions
        self.mask_key = mask_key if actions.choices else None
        self.mask_in_obs = isinstance(observations.structure, dict) and self.mask_key in observations.structure
        self.masked: bool | None = True if self.mask_in_obs else None

    def __call__(self, batch: Batch, context: StepContext) -> Batch:
        batch["obs"] = context.env_obs = obs = self.observations.convert(batch["obs"])
        masks = context.mask
        if masks is None and self.mask_in_obs:
            rows = len(context.envs)
            masks = np.concatenate([part.reshape(rows, -1) for part in nest.flatten(obs[self.mask_key])], axis=1)
        elif masks is None and self.mask_key and context.infos is not None:
            masks = _info_column(context.infos, self.mask_key, bool(self.masked))
        if masks is not None:
            batch["action_mask"] = self.actions.read_masks(masks, context.ended)
        elif self.masked:
            raise BadValue(f"this agent was trained with action masks. Pass mask=info[{self.mask_key!r}].")
        return batch

    def get_state(self) -> dict[str, Any]:
        return {"masked": self.masked}

    def set_state(self, state: dict[str, Any]) -> None:
        self.masked = state["masked"]


def _info_column(infos: Any, key: str, required: bool) -> list[Any] | None:
    present = key in infos.keys if hasattr(infos, "keys") else any(infos) and any(key in info for info in infos)
    return [info.get(key) for info in infos] if present or required else None


class CarryState(Stateless):
    """Adds the column `state`: the recurrent state with which each observation is met."""

    def __init__(self, initial: Sequence[np.ndarray]) -> None:
        self.initial = [np.asarray(part, np.float32)[None] for part in initial]

    def __call__(self, batch: Batch, context: StepContext) -> Batch:
        batch["state"] = context.state or tuple(part.repeat(len(context.envs), 0) for part in self.initial)
        return batch


class ToEnvUnits(Stateless):
    """The last action stage: makes each action a member of the env's space."""

    def __init__(self, codec: ActionCodec) -> None:
        self.codec = codec

    def __call__(self, batch: Batch, context: StepContext) -> Batch:
        return {"actions": self.codec.decode(batch["actions"])}


class Pipelines:
    """The observation stages and the action stages of a policy."""

    def __init__(self, observation: Sequence[Connector], action: Sequence[Connector]) -> None:
        self.stages = {"observation": list(observation), "action": list(action)}
        self.reader: Any = observation[0]
        self.timings: dict[tuple[str, int], list[float]] | None = None
        self.stateful = [stage for stage in (*observation, *action) if not isinstance(stage, Stateless)]

    def observe(self, obs: Any, context: StepContext) -> Batch:
        """The policy's input columns, from a list of observations or a vector env's batch."""
        return self._run("observation", {"obs": obs}, context)

    def to_env(self, actions: np.ndarray, context: StepContext) -> Nest:
        """A batch of the env's actions, from the policy's."""
        return self._run("action", {"actions": actions}, context)["actions"]

    def _run(self, pipeline: str, batch: Batch, context: StepContext) -> Batch:
        if self.timings is None:
            for stage in self.stages[pipeline]:
                batch = stage(batch, context)
            return batch
        for index, stage in enumerate(self.stages[pipeline]):
            start = time.perf_counter()
            batch = stage(batch, context)
            timing = self.timings.setdefault((pipeline, index), [0.0, 0])
            timing[0] += time.perf_counter() - start
            timing[1] += 1
        return batch

    def metrics(self) -> dict[str, dict[str, float]]:
        """Mean milliseconds per call of each stage, while `timings` has been a dict."""
        metrics: dict[str, dict[str, float]] = {name: {} for name in self.stages}
        for (pipeline, index), (seconds, calls) in (self.timings or {}).items():
            name = f"{type(self.stages[pipeline][index]).__name__}_ms"
            metrics[pipeline][name] = metrics[pipeline].get(name, 0.0) + 1e3 * seconds / calls
        return metrics

    def reset(self, env_index: int) -> None:
        for stage in self.stateful:
            stage.reset(env_index)

    def fork(self) -> Pipelines:
        """Pipelines whose use leaves these unchanged."""
        return Pipelines(*copy.deepcopy(list(self.stages.values()))) if self.stateful else self

    def at_episode_start(self, rows: int) -> Pipelines:
        """A fork that takes the envs 0 to `rows - 1` to be starting their episodes."""
        fork = self.fork()
        for row in range(rows if self.stateful else 0):
            fork.reset(row)
        return fork

    def get_state(self) -> dict[str, list[dict[str, Any]]]:
        return {name: [copy.deepcopy(stage.get_state()) for stage in stages] for name, stages in self.stages.items()}

    def set_state(self, state: dict[str, list[dict[str, Any]]]) -> None:
        for name, stages in self.stages.items():
            if len(stages) != len(state[name]):
                raise ValueError(f"The saved policy has other {name} connectors. Use the class that it was saved from.")
            for stage, saved in zip(stages, state[name], strict=True):
                stage.set_state(copy.deepcopy(saved))
