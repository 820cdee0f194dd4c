"""Layers of the default networks. `on_host(*weights)` gives a layer's NumPy form, where it has one."""

import json
import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from gymnasium import spaces
from keras import ops

from kerasrl.spaces import ObservationCodec, from_json, image_layout, to_json
from kerasrl.utils import nest
from kerasrl.utils.configurable import register
from kerasrl.utils.maths import flatten_inputs_to_1d_tensor, namespace
from kerasrl.utils.nest import Nest, Tensor

HostFunction = Callable[..., Any]


class SpaceLayer(keras.Layer):
    """A layer for observations of one space, given as `spaces.to_json` text so that Keras can copy it."""

    def __init__(self, space: str, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.space = space
        self.codec = ObservationCodec(from_json(json.loads(space)))

    @classmethod
    def of(cls, space: spaces.Space, **kwargs: Any) -> Any:
        return cls(json.dumps(to_json(space)), **kwargs)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "space": self.space}


@register
class Features(SpaceLayer):
    """Any observation as one float32 vector, with discrete leaves one-hot."""

    def call(self, obs: Nest) -> Tensor:
        return flatten_inputs_to_1d_tensor(obs, self.codec.space)

    def compute_output_spec(self, obs: Nest) -> keras.KerasTensor:
        return keras.KerasTensor((None, sum(_width(leaf.space) for leaf in self.codec.leaves)))

    def on_host(self) -> HostFunction:
        if not isinstance(self.codec.space, spaces.Box):
            return self._flatten
        (leaf,) = self.codec.leaves
        if len(leaf.shape) == 1 and leaf.dtype == np.float32:
            return lambda obs: obs
        return lambda obs: obs.reshape(len(obs), -1).astype(np.float32, copy=False)

    def _flatten(self, obs: Nest) -> np.ndarray:
        parts = []
        for leaf, values in zip(self.codec.leaves, nest.flatten(obs), strict=True):
            values = values.reshape(len(values), -1)
            if isinstance(leaf.space, spaces.Discrete | spaces.MultiDiscrete):
                places = values - leaf.space.start.ravel()
                if isinstance(leaf.space, spaces.MultiDiscrete):
                    places += np.cumsum(leaf.space.nvec) - leaf.space.nvec.ravel()
                values = np.zeros((len(values), _width(leaf.space)), np.float32)
                values[np.arange(len(values))[:, None], places] = 1
            parts.append(values)
        return np.concatenate(parts, axis=1, dtype=np.float32)


def _width(space: Any) -> int:
    if isinstance(space, spaces.Discrete):
        return int(space.n)
    return int(space.nvec.sum()) if isinstance(space, spaces.MultiDiscrete) else math.prod(space.shape)


@register
class Pixels(SpaceLayer):
    """An image of any layout as `[B, height, width, channels]`, scaled so that its largest bound is 1."""

    def call(self, image: Tensor) -> Tensor:
        layout = image_layout(self.codec.space)
        assert layout
        sides = [layout.height_axis + 1, layout.height_axis + 2]
        image = ops.transpose(image, [0, *sides, *(a for a in range(1, len(image.shape)) if a not in sides)])
        shape = (-1, *image.shape[1:3], math.prod(image.shape[3:]))
        return ops.cast(ops.reshape(image, shape), "float32") * (layout.scale or 1.0)


@register
class Select(keras.Layer):
    """One entry of a Dict observation."""

    def __init__(self, key: str, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.key, self.built = key, True

    def call(self, obs: Nest) -> Nest:
        return obs[self.key]

    def on_host(self) -> HostFunction:
        return self.call


@register
class Affine(keras.Layer):
    """x · scale + offset over flattened rows, reshaped to `shape`. It converts actions' units."""

    def __init__(self, scale: list[float], offset: list[float], shape: list[int], **kwargs: Any) -> None:
        super().__init__(**{"dtype": "float32", **kwargs})
        self.scale, self.offset, self.shape = np.array(scale, "float32"), np.array(offset, "float32"), tuple(shape)

    def call(self, x: Any) -> Any:
        xp = namespace(x)
        rows = xp.add(xp.multiply(xp.reshape(x, (-1, self.scale.size)), self.scale), self.offset)
        return xp.reshape(rows, (-1, *self.shape))

    def on_host(self) -> HostFunction:
        return self.call


@register
class Dueling(keras.Layer):
    """Q values from a state value and advantages (Wang et al., 2016): `[B, 1 + n, ...]` to `[B, n, ...]`."""

    def call(self, x: Any) -> Any:
        advantages = x[:, 1:]
        total = advantages.sum(1, keepdims=True) if namespace(x) is np else ops.sum(advantages, 1, keepdims=True)
        return advantages + (x[:, :1] - total / advantages.shape[1])

    def on_host(self) -> HostFunction:
        return self.call


@register
class MeanOfQuantiles(keras.Layer):
    """Q values `[B, n]` from their quantiles `[B, n, k]`."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{"dtype": "float32", **kwargs})

    def call(self, x: Any) -> Any:
        return namespace(x).mean(x, axis=2)

    def on_host(self) -> HostFunction:
        return self.call


@register
class AppendLogStd(keras.Layer):
    """Appends `size` learned log-deviations that do not depend on the observation."""

    def __init__(self, size: int, initial: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**{"dtype": "float32", **kwargs})
        self.log_std = self.add_weight(shape=(size,), initializer=keras.initializers.Constant(initial), name="log_std")

    def call(self, x: Tensor) -> Tensor:
        return ops.concatenate([x, ops.zeros_like(x[:, :1]) + self.log_std], axis=1)

    def on_host(self, log_std: np.ndarray) -> HostFunction:
        return lambda x: np.concatenate([x, log_std[None].repeat(len(x), 0)], axis=1)


@register
class SpectralDense(keras.Layer):
    """A dense layer whose kernel is divided by its top singular value (Miyato et al., 2018).

    Each training call advances the estimate by one power iteration. Keras's own wrapper overwrites the
    kernel, which hides the division from the gradient.
    """

    def __init__(self, units: int, kernel_initializer: Any = "lecun_uniform", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units, self.kernel_initializer = units, keras.initializers.get(kernel_initializer)

    def build(self, shape: tuple[int, ...]) -> None:
        self.kernel = self.add_weight(shape=(shape[-1], self.units), initializer=self.kernel_initializer, name="kernel")
        self.bias = self.add_weight(shape=(self.units,), initializer="zeros", name="bias")
        self.direction = self.add_weight(shape=(self.units,), initializer="random_normal", trainable=False, name="u")

    @staticmethod
    def normalized(kernel: Any, direction: Any) -> tuple[Any, Any]:
        xp = namespace(kernel)
        fixed = kernel if xp is np else ops.stop_gradient(kernel)
        left = xp.sum(fixed * direction, axis=1, keepdims=True)
        left = left / xp.sqrt(xp.sum(left * left) + 1e-12)
        right = xp.sum(left * fixed, axis=0)
        right = right / xp.sqrt(xp.sum(right * right) + 1e-12)
        return kernel / (xp.sum(left * kernel * right) + 1e-12), right

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        kernel, direction = self.normalized(ops.convert_to_tensor(self.kernel), self.direction)
        if training:
            self.direction.assign(direction)
        return ops.matmul(x, kernel) + self.bias

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*shape[:-1], self.units)

    def get_config(self) -> dict[str, Any]:
        initializer = keras.initializers.serialize(self.kernel_initializer)
        return {**super().get_config(), "units": self.units, "kernel_initializer": initializer}

    def on_host(self, kernel: np.ndarray, bias: np.ndarray, direction: np.ndarray) -> HostFunction:
        kernel, _ = self.normalized(kernel, direction)
        return lambda x: x.dot(kernel) + bias


@register
class BatchRenormalization(keras.Layer):
    """Batch renormalisation of vectors (Ioffe, 2017). It is plain batch normalisation for `warmup` updates."""

    def __init__(self, momentum: float = 0.99, warmup: int = 100_000, **kwargs: Any) -> None:
        super().__init__(**{"dtype": "float32", **kwargs})
        self.momentum, self.warmup = momentum, warmup

    def build(self, shape: tuple[int, ...]) -> None:
        self.gamma = self.add_weight(shape=shape[-1:], initializer="ones", name="gamma")
        self.beta = self.add_weight(shape=shape[-1:], initializer="zeros", name="beta")
        self.mean = self.add_weight(shape=shape[-1:], initializer="zeros", trainable=False, name="mean")
        self.variance = self.add_weight(shape=shape[-1:], initializer="ones", trainable=False, name="variance")
        self.updates = self.add_weight(shape=(), initializer="zeros", trainable=False, name="updates")

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        running_std = ops.sqrt(self.variance + 1e-3)
        if not training:
            return (x - self.mean) * (self.gamma / running_std) + self.beta
        # As products with a row of ones, because XLA's CPU reductions over rows are several times slower.
        average = ops.ones_like(x[None, :, 0]) / ops.cast(ops.shape(x)[0], "float32")
        mean = ops.matmul(average, x)[0]
        variance = ops.matmul(average, ops.square(x - mean))[0]
        std, warm = ops.sqrt(variance + 1e-3), self.updates >= self.warmup
        stretch = ops.stop_gradient(ops.where(warm, ops.clip(std / running_std, 1 / 3, 3.0), 1.0))
        shift = ops.stop_gradient(ops.where(warm, ops.clip((mean - self.mean) / running_std, -5.0, 5.0), 0.0))
        self.mean.assign(self.momentum * self.mean + (1 - self.momentum) * mean)
        self.variance.assign(self.momentum * self.variance + (1 - self.momentum) * variance)
        self.updates.assign_add(1.0)
        return (x - mean) * (self.gamma * stretch / std) + (self.gamma * shift + self.beta)

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape
