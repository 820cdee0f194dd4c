"""Keeps Keras's `Normalization` layers true to their weights.

Such a layer computes with constant copies of them, which `assign` leaves as they were, and a trace holds those.
"""

import weakref

import keras

from kerasrl.utils.compiled import Compiled
from kerasrl.utils.models import all_layers


class Constants:
    """Knows a policy's compiled `functions`, and the weights that each layer's constants came from."""

    def __init__(self) -> None:
        self.functions: weakref.WeakSet[Compiled] = weakref.WeakSet()
        self.sources: dict[int, list[bytes]] = {}

    def refresh(self, network: keras.Layer) -> None:
        """Call it after replacing the weights of `network`."""
        for layer in all_layers(network):
            if isinstance(layer, keras.layers.Normalization):
                values = [weight.tobytes() for weight in layer.get_weights()]
                if values != self.sources.get(id(layer), []):
                    self.sources[id(layer)] = values
                    layer.finalize_state()
                    for function in self.functions:
                        function.traces.clear()
