"""The initialisers of the default networks. They draw from the distributions of Keras's own, but in NumPy.

JAX would compile each of their operations for each shape, which takes longer than compiling the whole update.
"""

import math
import random
from typing import Any

import keras
import numpy as np

from kerasrl.utils.configurable import register
from kerasrl.utils.nest import Tensor


class _Drawn(keras.Initializer):
    """A kernel, as `gain` times a random matrix with a row for each input of a unit."""

    def __init__(self, gain: float = 1.0) -> None:
        self.gain = gain
        self.seed = random.getrandbits(64)  # Where Keras's take theirs. It is not in the config, so a clone differs.

    def matrix(self, rng: np.random.Generator, inputs: int, units: int) -> np.ndarray:
        raise NotImplementedError

    def __call__(self, shape: tuple[int, ...], dtype: str | None = None) -> Tensor:
        matrix = self.matrix(np.random.default_rng(self.seed), math.prod(shape[:-1]), shape[-1])
        return keras.ops.convert_to_tensor((self.gain * matrix).reshape(shape).astype(dtype or "float32"))

    def get_config(self) -> dict[str, Any]:
        return {"gain": self.gain}


@register
class FanInUniform(_Drawn):
    """The variance is gain² / inputs: LeCun's with a gain of 1, and He's with √2."""

    def matrix(self, rng: np.random.Generator, inputs: int, units: int) -> np.ndarray:
        return rng.uniform(-1, 1, (inputs, units)) * math.sqrt(3 / inputs)


@register
class FanMeanUniform(_Drawn):
    """Glorot's: the variance is gain² over the mean of inputs and units."""

    def matrix(self, rng: np.random.Generator, inputs: int, units: int) -> np.ndarray:
        return rng.uniform(-1, 1, (inputs, units)) * math.sqrt(6 / (inputs + units))


@register
class RandomOrthogonal(_Drawn):
    """Orthogonal rows or columns, whichever are fewer, of length `gain` (Saxe et al., 2014)."""

    def matrix(self, rng: np.random.Generator, inputs: int, units: int) -> np.ndarray:
        q, r = np.linalg.qr(rng.standard_normal((max(inputs, units), min(inputs, units))))
        q *= np.sign(np.diag(r))  # The factorisation favours one sign.
        return q if inputs >= units else q.T
