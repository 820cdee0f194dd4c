"""Layers that several networks share, as an actor and a critic may. Keras's configs would give each its own copy."""

import keras

from kerasrl.utils.models import is_graph, rebuild


def _parts(network: keras.Layer) -> list[keras.Layer]:
    layers = network.layers if is_graph(network) else []
    inner = [layer for layer in layers if not isinstance(layer, keras.layers.InputLayer)]
    return [network, *(part for layer in inner for part in _parts(layer))]


def number_parts(network: keras.Layer, numbers: dict[int, int]) -> list[int]:
    """A number for the network and each layer in it. `numbers` keeps them from call to call."""
    return [numbers.setdefault(id(part), len(numbers)) for part in _parts(network)]


def rejoin(network: keras.Layer, numbered: list[int], known: dict[int, keras.Layer]) -> keras.Layer:
    """A network that has just been read, with the layers in `known` in place of its copies of them."""
    numbers = dict(zip(map(id, parts := _parts(network)), numbered, strict=True))
    if len(set(numbered) - known.keys()) == len(numbered):
        known |= zip(numbered, parts, strict=True)
        return network

    def joined(layer: keras.Layer) -> keras.Layer:
        if (number := numbers.get(id(layer))) is None:  # An operation, such as a sum.
            return layer
        if number not in known:
            known[number] = rebuild(layer, clone_function=joined) if is_graph(layer) else layer
        return known[number]

    return joined(network)
