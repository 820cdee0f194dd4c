"""A policy as a plain model from raw observations to greedy actions, for runtimes without kerasrl."""

import os
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from kerasrl import backend
from kerasrl.policies import batches
from kerasrl.policies.connectors import Stateless
from kerasrl.policies.views import Views
from kerasrl.saving import atomic_path
from kerasrl.utils import nest
from kerasrl.utils.nest import Batch, Nest, Tensor

FORMATS = {".onnx": "onnx", ".tflite": "litert"}


def _names(value: Nest, name: str) -> list[str]:
    """A name for each leaf, in the order of `nest.flatten`."""
    if not isinstance(value, dict | tuple):
        return ["".join(letter if letter.isascii() and letter.isalnum() else "_" for letter in name)]
    children = sorted(value.items()) if isinstance(value, dict) else enumerate(value)
    return [leaf for key, child in children for leaf in _names(child, f"{name}_{key}")]


def _flat_names(columns: Batch) -> list[str]:
    names = [leaf for column in sorted(columns) for leaf in _names(columns[column], column)]
    return [name if names.count(name) == 1 else f"{name}_{index}" for index, name in enumerate(names)]


class _Greedy(keras.Layer):
    """Holds only the acting networks, so that critics, targets and optimizer slots stay out of the export."""

    def __init__(self, policy: Any, example: Batch) -> None:
        super().__init__(name="greedy", dtype="float32", autocast=False)
        self.networks = policy.layers if policy.acting.custom else policy.acting.networks
        self.own_variables = [policy.learner.coefficients, *policy.variables] if policy.acting.custom else []
        self.act = lambda leaves: _greedy(policy, nest.unflatten(example, leaves))
        self.built = True

    def call(self, leaves: list[Tensor]) -> dict[str, Tensor]:
        return self.act(leaves)


def _greedy(policy: Any, batch: Batch) -> dict[str, Tensor]:
    reader, codec = policy.connectors.reader, policy.action_codec
    if reader.mask_in_obs:
        parts = nest.flatten(batch["obs"][reader.mask_key])
        batch["action_mask"] = ops.concatenate([ops.reshape(x, (ops.shape(x)[0], -1)) for x in parts], axis=1)
    if "action_mask" in batch:
        batch["action_mask"] = codec.join_masks(ops.cast(batch["action_mask"], "bool"))
    result = policy.acting.compute(batch, explore=False)
    actions = result["extras"].get("actions")
    if not policy.acting.samples:
        distribution = policy.acting.distribution_class(result["outputs"], codec, batch.get("action_mask"))
        actions = distribution.deterministic_sample()
    outputs = {"action": codec.decode(actions), **({"next_state": result["state"]} if result["state"] else {})}
    return dict(zip(_flat_names(outputs), nest.flatten(outputs), strict=True))


def greedy_model(policy: Any) -> keras.Model:
    """A Functional model with one named input for each array, and named outputs."""
    for stage in policy.connectors.stateful:
        if not isinstance(stage, Views | Stateless):
            raise ValueError(f"The connector {type(stage).__name__} is Python and cannot be exported. Make it a layer.")
    example = batches.placeholder_inputs(policy, 1)
    if example.pop("action_mask", None) is not None and not policy.connectors.reader.mask_in_obs:
        example["action_mask"] = np.ones((1, sum(policy.action_codec.env_choices)), bool)
    inputs = [
        keras.Input(leaf.shape[1:], dtype=leaf.dtype.name, name=name)
        for name, leaf in zip(_flat_names(example), nest.flatten(example), strict=True)
    ]
    outputs = _Greedy(policy, example)(inputs)
    model = keras.Model(inputs if len(inputs) > 1 else inputs[0], outputs, name="policy")
    model(nest.flatten(example) if len(inputs) > 1 else nest.flatten(example)[0])  # Exporters need one call.
    return model


def export_policy(policy: Any, path: str | os.PathLike[str], format: str | None) -> None:
    """Writes the greedy model through Keras's exporter, atomically."""
    path = Path(path).expanduser()
    if path.is_dir() and any(path.iterdir()) and not (path / "saved_model.pb").exists():
        raise FileExistsError(f"{path} is a folder that holds other files. Export to a new path.")
    model, format = greedy_model(policy), format or FORMATS.get(path.suffix, "tf_saved_model")
    with atomic_path(path) as draft:
        model.export(str(draft), format=format, verbose=False)
        if format == "onnx" and backend.NAME == "jax":
            _name_onnx_ends(draft, [each.name for each in model.inputs], sorted(model.output))


def _name_onnx_ends(path: Path, inputs: list[str], outputs: list[str]) -> None:
    """JAX's converter makes up names for a graph's inputs and outputs."""
    import onnx

    model = onnx.load(path)
    graph = model.graph
    names = dict(zip([end.name for end in (*graph.input, *graph.output)], [*inputs, *outputs], strict=True))
    for value in (*graph.input, *graph.output, *graph.value_info):
        value.name = names.get(value.name, value.name)
    for node in graph.node:
        for ends in (node.input, node.output):
            ends[:] = [names.get(name, name) for name in ends]
    onnx.save(model, path)
