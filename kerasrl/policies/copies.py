"""Copies of any network, for targets and further critics."""

import inspect
from typing import Any

import keras
from keras import layers

from kerasrl.policies.constants import normalizations
from kerasrl.saving.sizes import only_measuring
from kerasrl.utils.models import all_layers, is_graph, rebuild


def clone(network: keras.Model, same_weights: bool = False) -> keras.Model:
    """The same architecture, with new random weights in the layers that learn. Nothing need be registered."""

    def clone_layer(layer: keras.Layer) -> keras.Layer:
        if is_graph(layer):
            return rebuild(layer, clone_function=clone_once)
        if isinstance(layer, layers.Lambda):  # It has no weights, and Keras refuses to rebuild its function.
            return layer
        config = _without_seeds(layer.get_config())
        functions = {name: each for name in config if inspect.isfunction(each := vars(layer).get(name))}
        return type(layer).from_config(config | functions)

    def clone_once(layer: keras.Layer) -> keras.Layer:
        if id(layer) not in copies:
            copies[id(layer)] = clone_layer(layer)
        return copies[id(layer)]

    copies: dict[int, keras.Layer] = {}
    with keras.saving.custom_object_scope({type(layer).__name__: type(layer) for layer in all_layers(network)}):
        copy = clone_layer(network)
    if not copy.built:
        copy.build_from_config(network.get_build_config())
    frozen = {id(weight) for layer in all_layers(network) if not layer.trainable_weights for weight in layer.weights}
    for weight, original in zip(copy.weights, network.weights, strict=True):
        if (same_weights or id(original) in frozen) and not only_measuring.get():
            weight.assign(original.numpy())
    for layer, source in zip(normalizations(copy), normalizations(network), strict=True):
        layer.call = source.call  # So that a later `adapt` reaches every copy.
    return copy


def _without_seeds(config: Any) -> Any:
    """A fixed seed would give every clone the same weights."""
    if isinstance(config, dict) and "class_name" in config and "seed" in config.get("config", ()):
        return {**config, "config": {**config["config"], "seed": None}}
    return {key: _without_seeds(value) for key, value in config.items()} if isinstance(config, dict) else config
