"""Batches of columns, from what callers of a policy's methods give."""

from typing import Any

import keras
import numpy as np
from keras import ops

from kerasrl.policies.connectors import StepContext
from kerasrl.policies.distributions import ActionDistribution
from kerasrl.utils import nest
from kerasrl.utils.glue import narrowed
from kerasrl.utils.maths import cast, namespace
from kerasrl.utils.nest import Batch, Nest


class Sampler:
    """How a policy that has no exploration explores: it samples its distribution."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng

    def before_compute_actions(self, timestep: int, explore: bool) -> None:
        pass

    def get_exploration_action(self, *, action_distribution: ActionDistribution, **_: Any) -> tuple[Any, Any]:
        return action_distribution.sample_with_logp(self.rng)


def _at_episode_start(policy: Any, obs: Any, infos: Any = None, mask: Any = None) -> Batch:
    rows = nest.count_rows(obs := policy.observation_codec.convert(obs))
    return policy.connectors.at_episode_start(rows).observe(obs, StepContext(np.arange(rows), infos, mask=mask))


def inputs_for(
    policy: Any,
    obs: Any,
    states: Any = None,
    actions: Any = None,
    rewards: Any = None,
    infos: Any = None,
    mask: Any = None,
) -> Batch:
    """The input columns for raw observations that start episodes, but for the state and previous step given."""
    inputs = _at_episode_start(policy, obs, infos, mask)
    if states:
        inputs["state"] = tuple(np.asarray(part, np.float32) for part in states)
    for name, view in policy.view_requirements.items():
        previous = {"actions": actions, "rewards": rewards}.get(view.data_col)
        if previous is not None and view.ages[1] == 0:
            (inputs[name][:, -1] if isinstance(view.shift, str) else inputs[name])[...] = previous
    return inputs


def placeholder_inputs(policy: Any, rows: int) -> Batch:
    """Input columns of the right shapes, for building and rehearsing."""
    masked = policy.connectors.reader.masked
    mask = np.ones((rows, sum(policy.action_codec.env_choices)), bool) if masked else None
    return _at_episode_start(policy, policy.observation_codec.zeros(rows), mask=mask)


def placeholder_transitions(policy: Any, rows: int) -> Batch:
    """Rows with the columns that a collector records."""
    inputs = placeholder_inputs(policy, rows)
    actions, _, _, extras = policy.acting.act(inputs)
    zeros, ongoing = np.zeros(rows, np.float32), np.zeros(rows, bool)
    outcome = {"rewards": zeros, "terminated": ongoing, "truncated": ongoing, "env_index": zeros.astype(np.int32)}
    following = {f"next_{name}": column for name, column in inputs.items()}
    return {**inputs, **following, **outcome, "action_logp": zeros, **extras, "actions": actions}


def input_columns(policy: Any, columns: Batch) -> Batch:
    """Checks that `columns` has every input of the policy, and returns them as arrays."""
    masked = policy.connectors.reader.masked
    needed = ["obs", *policy.view_requirements, *["state"] * policy.is_recurrent(), *["action_mask"] * bool(masked)]
    if missing := [name for name in needed if name not in columns]:
        raise ValueError(f"The policy also needs the columns {missing}. Add them, or use compute_actions.")
    return arrays({name: column for name, column in columns.items() if name != "infos"})


def _array(column: Any) -> Nest:
    if isinstance(column, dict | tuple):
        return {k: _array(v) for k, v in column.items()} if isinstance(column, dict) else tuple(map(_array, column))
    if type(column) is not np.ndarray:  # On TensorFlow, `is_tensor` takes longer than many a hook.
        column = ops.convert_to_numpy(column) if ops.is_tensor(column) else np.asarray(column)
    return narrowed(column)


def arrays(batch: Batch) -> Batch:
    """A user's batch as NumPy arrays. Lists are columns; dicts and tuples are nests."""
    batch = {name: _array(column) for name, column in batch.items()}
    for name in batch.keys() & {"action_mask", "next_action_mask"}:
        batch[name] = batch[name] != 0
    return batch


def with_discounts(batch: Batch, gamma: Any) -> Batch:
    """Adds the columns `discounts` and `weights`, where they are missing, to arrays or tensors."""
    batch = dict(batch)
    if "discounts" not in batch and "terminated" in batch:
        batch["discounts"] = gamma * (1 - cast(batch["terminated"], "float32"))
    if "weights" not in batch:
        first = nest.flatten(batch)[0]
        rows = len(first) if isinstance(first, np.ndarray) else ops.shape(first)[0]
        batch["weights"] = namespace(first).ones((rows,), dtype="float32")
    return batch


def complete(policy: Any, data: Any) -> Batch:
    """The batch of tensors that `train_step` learns from, out of what Keras or a caller gives it."""
    batch, _, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
    if not isinstance(batch, dict):
        raise ValueError("A policy learns from a dict of columns, such as {'obs': ..., 'actions': ...}.")

    def narrow(column: Any) -> Any:
        column = ops.convert_to_tensor(column)
        dtype = keras.backend.standardize_dtype(column.dtype)
        return ops.cast(column, dtype[:-2] + "32") if dtype in ("float64", "int64") else column

    batch = nest.apply(narrow, batch if sample_weight is None else {**batch, "weights": sample_weight})
    for name in batch.keys() & {"rewards", "discounts", "weights", "advantages", "value_targets", "action_logp"}:
        batch[name] = ops.reshape(ops.cast(batch[name], "float32"), [-1])  # [B] minus [B, 1] would broadcast.
    for name in batch.keys() & {"action_mask", "next_action_mask"}:
        batch[name] = ops.cast(batch[name], "bool")
    if "terminated" in batch:
        batch["terminated"] = ops.reshape(batch["terminated"], [-1])
    if "actions" in batch:
        codec = policy.action_codec
        batch["actions"] = ops.reshape(ops.cast(batch["actions"], codec.dtype.name), (-1, *codec.shape))
    return with_discounts(batch, policy.coefficient("gamma"))


def from_transitions(policy: Any, transitions: Batch) -> Batch:
    """Recorded transitions with observations through the pipeline, and actions in the policy's units."""
    if policy.connectors.stateful or policy.is_recurrent():
        raise ValueError("A policy with views, memory or its own connectors needs batches from postprocess_trajectory.")
    batch = {name: column for name, column in transitions.items() if name != "infos"}
    for name in batch.keys() & {"obs", "next_obs"}:
        batch[name] = policy.observation_codec.convert(batch[name])
    batch["actions"] = policy.action_codec.encode(batch["actions"])
    return with_discounts(arrays(batch), policy.current("gamma"))
