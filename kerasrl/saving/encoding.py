"""Settings and state as JSON. Decoding looks classes up in Keras's registry, and imports nothing."""

import copy
import functools
import os
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import keras
import numpy as np

from kerasrl import spaces
from kerasrl.saving.sharing import number_parts, rejoin
from kerasrl.utils.configurable import Configurable

TAG = "kerasrl"


def _inline_array(array: Any) -> Any:
    return {"values": np.asarray(array).tolist(), "dtype": np.asarray(array).dtype.name}


def _inlined_array(entry: dict[str, Any]) -> np.ndarray:
    return np.array(entry["values"], entry["dtype"])


def encode(value: Any, store_array: Callable[[Any], Any] = _inline_array) -> Any:
    """`value` in JSON's types. `store_array` returns what stands for an array."""
    layer_numbers: dict[int, int] = {}

    def walk(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, gym.Space):
            return {TAG: "space", "value": spaces.to_json(value)}
        if isinstance(value, list):
            return [walk(item) for item in value]
        if isinstance(value, tuple):
            return {TAG: "tuple", "value": [walk(item) for item in value]}
        if isinstance(value, Mapping):
            if all(isinstance(key, str) and key != TAG for key in value):
                return {key: walk(item) for key, item in value.items()}
            return {TAG: "pairs", "value": [[walk(key), walk(item)] for key, item in value.items()]}
        if isinstance(value, type):
            return {TAG: "class", "value": keras.saving.get_registered_name(value)}
        if hasattr(value, "__array__"):
            return {TAG: "array", "value": store_array(value)}
        if isinstance(value, Configurable):
            name = keras.saving.get_registered_name(type(value))
            return {TAG: "object", "value": [name, walk(value.get_config())]}
        if isinstance(value, keras.Layer):
            config = _uncompiled(keras.saving.serialize_keras_object(value))
            return {TAG: "network", "value": [config, number_parts(value, layer_numbers)]}
        if hasattr(value, "get_config") or hasattr(value, "__name__"):
            return {TAG: "keras", "value": keras.saving.serialize_keras_object(value)}
        raise TypeError(f"{value!r} cannot be saved. Keep to numbers, strings, arrays, lists, dicts and Keras objects.")

    return walk(value)


def _uncompiled(config: Any) -> Any:
    """The loss and optimizer that a network was pre-trained with play no part here, and may not load."""
    if isinstance(config, dict):
        return {key: _uncompiled(item) for key, item in config.items() if key != "compile_config"}
    return [_uncompiled(item) for item in config] if isinstance(config, list) else config


def decode(value: Any, load_array: Callable[[Any], Any] = _inlined_array, safe_mode: bool = True) -> Any:
    """The inverse of `encode`. `safe_mode` refuses Python lambdas."""
    return _decode(value, load_array, safe_mode, {})


def _decode(value: Any, load_array: Callable[[Any], Any], safe_mode: bool, layers: dict[int, keras.Layer]) -> Any:
    walk = functools.partial(_decode, load_array=load_array, safe_mode=safe_mode, layers=layers)
    if isinstance(value, list):
        return [walk(item) for item in value]
    if not isinstance(value, dict):
        return value
    if TAG not in value:
        return {key: walk(item) for key, item in value.items()}
    content = value["value"]
    match value[TAG]:
        case "space":
            return spaces.from_json(content)
        case "tuple":
            return tuple(walk(content))
        case "pairs":
            return dict(walk(content))
        case "class":
            return find_class(content, keras.Model)
        case "array":
            return load_array(content)
        case "object":
            return find_class(content[0], Configurable).from_config(walk(content[1]))
        case "network":
            return rejoin(walk({TAG: "keras", "value": content[0]}), content[1], layers)
        case "keras":
            _require_registered(content)
            # Keras empties the config that it is given.
            return keras.saving.deserialize_keras_object(copy.deepcopy(content), safe_mode=safe_mode)
    raise ValueError(f"The file holds a value of the unknown kind {value[TAG]!r}.")


def find_class(name: str, base: type) -> Any:
    """The subclass of `base` that is registered, or in `custom_objects`, under `name`."""
    found = keras.saving.get_registered_object(name) or keras.saving.get_registered_object(name.split(">")[-1])
    if found is None:
        plain = name.split(">")[-1]
        raise ValueError(
            f"The file needs the class {plain}, which is not registered. Decorate it with "
            f"@keras.saving.register_keras_serializable() and import it, or pass "
            f"custom_objects={{{plain!r}: {plain}}}."
        )
    if not (isinstance(found, type) and issubclass(found, base)):
        raise ValueError(f"The file names {name}, which is not a {base.__name__}.")
    return found


def _require_registered(config: Any) -> None:
    """Names a missing layer in one line. Keras would print the whole model's config around it."""
    if isinstance(config, dict):
        name, module = config.get("registered_name"), config.get("module") or ""
        if name and config.get("class_name") != "function" and module.split(".")[0] != "keras":
            find_class(name, object)
        config = list(config.values())
    if isinstance(config, list):
        for item in config:
            _require_registered(item)
