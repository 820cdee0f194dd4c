"""A policy's checkpoint folders, and weights that plain Keras or keras-rl wrote."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras

from kerasrl import saving
from kerasrl.saving.files import open_file, write_file
from kerasrl.saving.keras_weights import import_weights
from kerasrl.utils.variables import get_values

FILE_NAME = "policy.keras"


def write(policy: Any, directory: Path, state: dict[str, Any]) -> None:
    write_file(directory / FILE_NAME, keras.saving.serialize_keras_object(policy), {"policy": state})


def read(path: Path, custom_objects: dict[str, Any] | None, from_state: Callable[..., Any]) -> Any:
    path = path / FILE_NAME if path.expanduser().is_dir() else path
    model = saving.load(path, custom_objects)  # This also refuses sizes that the file cannot back.
    if hasattr(model, "policy"):
        return model.policy
    with open_file(path) as (_, reader), keras.saving.custom_object_scope(custom_objects or {}):
        state = reader.state()["policy"]
        return from_state(state) if "policy_spec" in state else model


def import_networks(policy: Any, path: Path) -> None:
    """Fills the acting network from `path`, or else each network from its own file beside it."""
    networks = policy.importable_networks()
    if path.exists() or "" in networks:
        with contextlib.suppress(ValueError), open_file(path):
            networks = {}  # It is one of kerasrl's own files.
        if not networks:
            return policy.load_weights(path)
        role = next((role for role in networks if path.stem.endswith(role)), next(iter(networks)))
        files = {role: path}
    else:
        files = {role: path.with_stem(path.stem + role) for role in networks}
    before = get_values(policy.weights)
    try:
        for role, file in files.items():
            first, *others = keras.tree.flatten(networks[role])
            import_weights(first, file)
            for other in others:
                other.set_weights(first.get_weights())
    except BaseException:
        policy.set_weights(before)
        raise
