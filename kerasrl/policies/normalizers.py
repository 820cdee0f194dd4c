"""Running statistics of observations and rewards. They are Keras weights, so every file holds them."""

import types
from typing import Any

import keras
import numpy as np
from gymnasium import spaces
from keras import ops

from kerasrl import backend
from kerasrl.policies.layers import HostFunction, SpaceLayer
from kerasrl.spaces import image_layout
from kerasrl.utils import nest
from kerasrl.utils.maths import cast, namespace
from kerasrl.utils.nest import Nest


def merge_moments(moments: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`[count, mean, variance]` per column, after also seeing `rows` (Chan et al., 1979)."""
    count, mean, variance = moments.astype(np.float64)
    total = count + len(rows)
    rows_mean = rows.sum(0, dtype=np.float64) / len(rows)
    shift = rows_mean - mean
    squares = variance * count + np.square(rows - rows_mean).sum(0) + shift**2 * count * len(rows) / total
    return np.array([total, mean + shift * len(rows) / total, squares / total])


def _add_moments(layer: keras.Layer, size: int) -> keras.Variable:
    def initial(shape: Any, dtype: Any) -> Any:
        return ops.concatenate([ops.zeros((2, size), dtype), ops.ones((1, size), dtype)])

    return layer.add_weight(shape=(3, size), initializer=initial, trainable=False, name="moments")


class ObservationNormalizer(SpaceLayer):
    """(x − mean) / (std + 1e-8) for each Box leaf, within ±`clip`. Images with bounds are scaled elsewhere."""

    def __init__(self, space: str, clip: float | None = None) -> None:
        super().__init__(space, dtype="float32")
        self.clip = clip
        places, size = {}, 0
        for index, leaf in enumerate(self.codec.leaves):
            layout = image_layout(leaf.space)
            if isinstance(leaf.space, spaces.Box) and not (layout and layout.scale):
                places[index] = slice(size, size := size + leaf.size)
        self.places = types.MappingProxyType(places)
        self.moments = _add_moments(self, size)
        self.built = True

    def _columns(self, obs: Nest) -> np.ndarray:
        leaves = nest.flatten(obs)
        return np.concatenate([leaves[index].reshape(len(leaves[0]), -1) for index in self.places], axis=1)

    def update(self, obs: Nest) -> None:
        """Takes in newly collected observations."""
        self.moments.assign(merge_moments(backend.read(self.moments), self._columns(obs)).astype(np.float32))

    def centre_on(self, obs: Nest) -> None:
        """Before any update, moves the mean to that of `obs`, so that the first rollout is not all clipped."""
        moments = np.array(backend.read(self.moments))
        if not moments[0].any():
            moments[1] = self._columns(obs).mean(0)
            self.moments.assign(moments)

    def call(self, obs: Nest) -> Nest:
        return self.on_host(ops.convert_to_tensor(self.moments))(obs)

    def compute_output_spec(self, obs: Nest) -> Nest:
        leaves = nest.flatten(obs)
        dtypes = ["float32" if index in self.places else leaf.dtype for index, leaf in enumerate(leaves)]
        return nest.unflatten(obs, [keras.KerasTensor(x.shape, d) for x, d in zip(leaves, dtypes, strict=True)])

    def on_host(self, moments: Any) -> HostFunction:
        xp, clip = namespace(moments), self.clip
        gain = 1 / (xp.minimum(xp.maximum(xp.sqrt(moments[2]), 1e-6), 1e6) + 1e-8)
        terms = {
            index: [xp.reshape(term[place], self.codec.leaves[index].shape) for term in (moments[1], gain)]
            for index, place in self.places.items()
        }

        def normalize_leaf(x: Any, index: int = 0) -> Any:
            if index not in terms:
                return x
            x = (cast(x, "float32") - terms[index][0]) * terms[index][1]
            return x if clip is None else xp.minimum(xp.maximum(x, -clip), clip)

        if isinstance(self.codec.space, spaces.Box):
            return normalize_leaf
        return lambda obs: nest.unflatten(obs, [normalize_leaf(x, i) for i, x in enumerate(nest.flatten(obs))])


class RewardNormalizer(keras.Layer):
    """Divides rewards by the root mean square of the running discounted return.

    The deviation alone would be near 0 for a return that hardly varies, and blow the rewards up.
    """

    def __init__(self) -> None:
        super().__init__(dtype="float32")
        self.moments = _add_moments(self, 1)
        self.built = True

    def update(self, discounted_returns: np.ndarray) -> None:
        self.moments.assign(merge_moments(backend.read(self.moments), discounted_returns[:, None]).astype(np.float32))

    def normalize(self, rewards: np.ndarray) -> np.ndarray:
        """The scaled rewards, within ±10, as the first reward after many zeros would be huge."""
        _, mean, variance = backend.read(self.moments)[:, 0].tolist()
        return np.clip(rewards * (mean**2 + variance or 1.0) ** -0.5, -10, 10)
