"""Keeps Keras's `Normalization` layers true to their weights.

Such a layer computes with constant copies of them. `assign` leaves those as they were, and a trace keeps the old ones
even after `adapt`.
"""

import operator
from typing import Any

import keras

from kerasrl.utils.models import all_layers


def normalizations(network: keras.Layer) -> list[keras.layers.Normalization]:
    """Those whose statistics are weights, and so can change."""
    return [layer for layer in all_layers(network) if isinstance(layer, keras.layers.Normalization) and layer.weights]


class Constants:
    """Those of the layers in a policy's networks, and in its exploration's."""

    def __init__(self) -> None:
        self.layers: dict[int, keras.layers.Normalization] = {}
        self.tensors: list[Any] = []
        self.contents: list[bytes] = []

    def watch(self, network: keras.Layer) -> None:
        self.layers |= {id(layer): layer for layer in normalizations(network)}
        self.refresh()

    def refresh(self) -> None:
        """Call it after replacing weights."""
        for layer in self.layers.values():
            layer.finalize_state()

    def present(self) -> list[bytes]:
        """Their values. They are read from the device only when they have been replaced."""
        tensors = [tensor for layer in self.layers.values() for tensor in (layer.mean, layer.variance)]
        if len(tensors) != len(self.tensors) or not all(map(operator.is_, tensors, self.tensors, strict=True)):
            self.tensors, self.contents = tensors, [keras.ops.convert_to_numpy(each).tobytes() for each in tensors]
        return self.contents
