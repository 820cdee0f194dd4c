"""Default networks for any observation space."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
from gymnasium import spaces
from keras import layers

from kerasrl.policies.dense import Dense
from kerasrl.policies.initializers import FanInUniform
from kerasrl.policies.layers import Features, Pixels, SpectralDense
from kerasrl.spaces import ObservationCodec, image_layout
from kerasrl.utils import nest
from kerasrl.utils.nest import Nest, Tensor


def symbolic(array: Any) -> keras.KerasTensor:
    """A placeholder for batches like `array`."""
    return keras.KerasTensor((None, *array.shape[1:]), array.dtype.name)


def require_built(network: keras.Layer) -> Any:
    if not network.built:
        raise ValueError(
            f"The network {network.name!r} has no weights yet. In make_model, start it with a keras.Input, "
            "or call it once on self.symbolic_observations()."
        )
    return network


def symbolic_observations(space: spaces.Space, normalizer: keras.Layer | None = None) -> Nest:
    """`keras.Input`s in the structure of `space`. With a normaliser, of the dtypes that it returns."""
    specs = nest.apply(symbolic, ObservationCodec(space).zeros(0))
    specs = specs if normalizer is None else normalizer.compute_output_spec(specs)
    return nest.apply(lambda spec: keras.Input(spec.shape[1:], dtype=spec.dtype), specs)


def features(obs: Nest, space: spaces.Space, encoder: keras.Model | None = None) -> Tensor:
    """One vector per observation: by `encoder`, or a CNN for each image beside the other leaves, flattened."""
    if encoder is not None:
        x = call_user_network(encoder, obs, "encoder")
        return x if len(x.shape) == 2 else layers.Flatten()(x)
    pairs = list(zip(nest.flatten(obs), (leaf.space for leaf in ObservationCodec(space).leaves), strict=True))
    parts = [_convolutions(Pixels.of(leaf)(x)) for x, leaf in pairs if image_layout(leaf)]
    if not parts:
        return Features.of(space)(obs)
    if others := [(x, leaf) for x, leaf in pairs if not image_layout(leaf)]:
        tensors, leaves = zip(*others, strict=True)
        parts.append(Features.of(spaces.Tuple(leaves))(tensors))
    return layers.Concatenate()(parts) if len(parts) > 1 else parts[0]


def _convolutions(x: Tensor) -> Tensor:
    """The network of Mnih et al. (2015) from 64 pixels a side; below that, 3×3 layers down to at most 8."""

    def convolution(filters: int, size: int, stride: int, padding: str = "valid") -> keras.Layer:
        return layers.Conv2D(
            filters, size, stride, padding, "channels_last", activation="relu", kernel_initializer=FanInUniform(2**0.5)
        )

    if min(x.shape[1:3]) >= 64:
        for filters, size, stride in ((32, 8, 4), (64, 4, 2), (64, 3, 1)):
            x = convolution(filters, size, stride)(x)
        units = 512
    else:
        x = convolution(16, 3, 2 if min(x.shape[1:3]) > 16 else 1, "same")(x)
        units = 128
    while max(x.shape[1:3]) > 8:
        x = convolution(max(32, x.shape[-1]), 3, 2, "same")(x)
    flat = layers.Flatten(data_format="channels_last")(x)
    return layers.Dense(units, "relu", kernel_initializer=FanInUniform(2**0.5))(flat)


def mlp(
    x: Tensor,
    hidden_units: Sequence[int],
    outputs: int,
    config: Mapping[str, Any],
    *,
    initializer: Callable[[], Any] = FanInUniform,
    output_initializer: Callable[[], Any] | None = None,
) -> Tensor:
    """Dense, norm, activation for each width, then a linear float32 layer. `config` gives the last two kinds."""
    norm, activation = config["norm_layer_type"], config["activation"]
    dense: Any = SpectralDense if norm == "spectral_norm" else Dense
    for units in hidden_units:
        if norm == "none":
            x = dense(units, activation, kernel_initializer=initializer())(x)
            continue
        x = dense(units, kernel_initializer=initializer())(x)
        if norm != "spectral_norm":
            learned = norm == "layer_norm"
            x = layers.LayerNormalization(epsilon=1e-6, center=learned, scale=learned)(x)
        x = layers.Activation(activation)(x)
    return dense(outputs, kernel_initializer=(output_initializer or initializer)(), dtype="float32")(x)


def call_user_network(network: keras.Model, inputs: Nest, name: str, shapes: Sequence[Any] = ()) -> Tensor:
    """Calls a user's network on symbolic inputs. If `shapes` are given, a row of its output must have one."""
    given = nest.apply(lambda x: str(x.shape), inputs)
    try:
        outputs = network(inputs)
    except (ValueError, TypeError) as error:
        wanted = getattr(network, "input_shape", "another shape")
        raise ValueError(f"Your {name} takes {wanted}, but it is given {given}. Make them agree.\n{error}") from error
    shape = getattr(outputs, "shape", None)
    if shape is None or (shapes and tuple(shape[1:]) not in shapes):
        wanted = (None, *shapes[0]) if shapes else "one tensor"
        raise ValueError(f"Your {name} returns {shape or outputs}, but it must return {wanted}.")
    return outputs if outputs.dtype == "float32" else layers.Identity(dtype="float32")(outputs)
