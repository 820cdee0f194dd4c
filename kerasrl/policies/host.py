"""Runs a small chain of known layers in NumPy: 10 µs an action, where a device call takes 35 to 250."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import activations, layers

from kerasrl.policies.dense import Dense
from kerasrl.policies.layers import (
    Affine,
    AppendLogStd,
    Dueling,
    Features,
    HostFunction,
    MeanOfQuantiles,
    Select,
    SpectralDense,
)
from kerasrl.policies.memory import Memory
from kerasrl.policies.normalizers import ObservationNormalizer
from kerasrl.utils.models import is_graph, rebuild
from kerasrl.utils.nest import Nest
from kerasrl.utils.variables import total_size

MAX_HOST_WEIGHTS = 400_000
MAX_TILED_ROWS = 32
MAX_UNTHREADED_PRODUCT = 2**19 - 1  # Multiplications. For more, NumPy's OpenBLAS wakes its threads.
_ZERO = np.zeros((), np.float32)

_ACTIVATIONS: dict[Any, HostFunction] = {
    activations.linear: lambda x: x,
    activations.relu: lambda x: np.maximum(x, _ZERO),
    activations.tanh: np.tanh,
    activations.sigmoid: lambda x: 0.5 + 0.5 * np.tanh(0.5 * x),
    activations.silu: lambda x: x * (0.5 + 0.5 * np.tanh(0.5 * x)),
    activations.elu: lambda x: np.maximum(x, _ZERO) + np.expm1(np.minimum(x, _ZERO)),
    activations.leaky_relu: lambda x: np.maximum(x, 0.2 * x),
}
_IN_PLACE: dict[Any, HostFunction] = {
    activations.relu: lambda x: np.maximum(x, _ZERO, out=x),
    activations.tanh: lambda x: np.tanh(x, x),
}


def _dense(layer: layers.Dense, kernel: np.ndarray, bias: np.ndarray = _ZERO) -> HostFunction:
    activation = _IN_PLACE.get(layer.activation) or _ACTIVATIONS[layer.activation]
    tiled = {1: bias.reshape(1, -1)}  # By the number of rows, as broadcasting takes longer than a small sum.

    def dense(x: np.ndarray) -> np.ndarray:
        x = x.dot(kernel)
        rows = len(x) if x.ndim == 2 and len(x) <= MAX_TILED_ROWS else 1
        if rows not in tiled:
            tiled[rows] = tiled[1].repeat(rows, 0)
        x += tiled[rows]  # In place, as a large batch's new arrays cost more than filling them.
        return activation(x)

    return dense


def _layer_norm(layer: layers.LayerNormalization, *weights: np.ndarray) -> HostFunction:
    gamma, beta, epsilon = weights[0] if layer.scale else 1, weights[-1] if layer.center else 0, layer.epsilon

    def normalize(x: np.ndarray) -> np.ndarray:
        x = x - x.sum(-1, keepdims=True) / x.shape[-1]
        return x / np.sqrt((x * x).sum(-1, keepdims=True) / x.shape[-1] + epsilon) * gamma + beta

    return normalize


def _is_plain_dense(layer: layers.Dense) -> bool:
    return layer.activation in _ACTIVATIONS and len(layer.weights) == 1 + layer.use_bias


def _always(layer: Any) -> bool:
    return True


# By exact type, as a subclass may compute anything: whether its options are covered, and its NumPy form.
_FORMS: dict[type, tuple[Callable[[Any], bool], Callable[..., HostFunction]]] = {
    layers.Dense: (_is_plain_dense, _dense),
    Dense: (_is_plain_dense, _dense),
    layers.Activation: (lambda layer: layer.activation in _ACTIVATIONS, lambda a: _ACTIVATIONS[a.activation]),
    layers.ReLU: (
        lambda relu: (relu.max_value, relu.negative_slope, relu.threshold) == (None, 0, 0),
        lambda layer: _ACTIVATIONS[activations.relu],
    ),
    layers.LayerNormalization: (
        lambda norm: norm.axis == [len(norm.get_build_config()["input_shape"]) - 1] and not norm.rms_scaling,
        _layer_norm,
    ),
    layers.Flatten: (lambda layer: layer.data_format == "channels_last", lambda _: lambda x: x.reshape(len(x), -1)),
    layers.Reshape: (_always, lambda layer: lambda x: x.reshape(len(x), *layer.target_shape)),
    layers.Dropout: (_always, lambda layer: lambda x: x),
    **{
        own: (_always, own.on_host)
        for own in (
            Affine,
            AppendLogStd,
            Dueling,
            Features,
            MeanOfQuantiles,
            Memory,
            ObservationNormalizer,
            Select,
            SpectralDense,
        )
    },
}


def _chain(layer: keras.Layer) -> list[keras.Layer] | None:
    """The known layers that `layer` applies one after another, or None if it does anything else."""
    if type(layer) in _FORMS:
        return [layer] if layer.dtype_policy.name == "float32" and _FORMS[type(layer)][0](layer) else None
    if type(layer).__module__.split(".")[0] != "keras" or not is_graph(layer):
        return None
    steps = layer.operations if isinstance(layer, keras.Function) else layer.layers
    parts = [_chain(step) for step in steps if not isinstance(step, layers.InputLayer)]
    if None in parts or (isinstance(layer, keras.Function) and not _is_straight(layer)):
        return None
    return [step for part in parts for step in part or ()]


def _is_straight(model: keras.Model) -> bool:
    """Whether each operation runs once, in inference mode, and the first takes all the inputs.

    Known layers take one argument, so a graph of them with one output is then a chain.
    """
    calls: list[tuple[keras.Layer, Any]] = []

    def note(layer: keras.Layer, *args: Any, **kwargs: Any) -> Any:
        calls.append((layer, len(args) > 1 or kwargs.get("training")))
        return layer(*args, **kwargs)

    # The config lists the calls too, but to write one Keras imports TensorFlow, on every backend.
    rebuild(model, clone_function=lambda layer: layer, call_function=note)
    once = len({id(layer) for layer, training in calls if not training}) == len(calls)
    first = calls[0][0] if calls else None
    takes_all = isinstance(first, Features | keras.Function) or not isinstance(model.input, dict | tuple | list)
    return once and takes_all and len(model.outputs) == 1


class HostNetwork:
    """The NumPy form of a chain of layers.

    Attributes:
        variables: The weights that `bind` needs.
        unthreaded_rows: The largest batch that NumPy computes on one thread.
    """

    def __init__(self, chain: list[keras.Layer]) -> None:
        self.variables = [weight for layer in chain for weight in layer.weights]
        largest = max((total_size([variable]) for variable in self.variables), default=1)
        self.unthreaded_rows = MAX_UNTHREADED_PRODUCT // largest
        self.steps = [(layer, _FORMS[type(layer)][1], len(layer.weights), isinstance(layer, Memory)) for layer in chain]

    @classmethod
    def of(cls, networks: Sequence[keras.Layer], example: Nest) -> HostNetwork | None:
        """The form of `networks` applied in turn to observations like `example`, or None if there is none."""
        chain: list[keras.Layer] = []
        for network in networks:
            if (part := _chain(network)) is None:
                return None
            chain += part
        # Keras casts and reshapes what it gives to a user's network. NumPy would not.
        for layer in chain:
            if isinstance(layer, Select):
                example = example[layer.key]
            elif isinstance(layer, Features):
                break
            elif not isinstance(layer, ObservationNormalizer):
                if not (isinstance(example, np.ndarray) and example.ndim > 1 and example.dtype == np.float32):
                    return None
                break
        host = cls(chain)
        return host if total_size(host.variables) <= MAX_HOST_WEIGHTS else None

    def bind(self, weights: Sequence[np.ndarray]) -> Callable[[Nest, Nest], tuple[np.ndarray, Nest]]:
        """A function from observations and recurrent state to outputs and the next state."""
        functions, start = [], 0
        for layer, form, count, recurrent in self.steps:
            functions.append((form(layer, *weights[start : (start := start + count)]), recurrent))

        def forward(x: Nest, state: Nest) -> tuple[np.ndarray, Nest]:
            for function, recurrent in functions:
                if recurrent:
                    x, state = function(x, state)
                else:
                    x = function(x)
            return x, state

        return forward
