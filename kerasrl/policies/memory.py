"""The recurrent layer of a policy."""

from typing import Any

import keras
import numpy as np
from keras import ops

from kerasrl.policies.layers import HostFunction
from kerasrl.utils.nest import Tensor


class _Restarting(keras.Layer):
    """A cell whose input also says where a trajectory starts, and with which state."""

    def __init__(self, cell: keras.Layer, count: int) -> None:
        super().__init__(dtype="float32")
        self.cell, self.state_size, self.output_size = cell, [cell.units] * count, cell.units
        self.built = True

    def call(self, step: Tensor, state: list[Tensor], training: bool = False) -> tuple[Tensor, list[Tensor]]:
        units, count = self.output_size, len(self.state_size)
        restart, stored = step[:, :1] > 0, ops.split(step[:, 1 : 1 + units * count], count, axis=1)
        state = [ops.where(restart, saved, carried) for saved, carried in zip(stored, state, strict=True)]
        return self.cell(step[:, 1 + units * count :], state, training=training)


class Memory(keras.Layer):
    """An LSTM or a GRU. Its output is its input beside the cell's output, so what is seen need not be remembered."""

    def __init__(self, kind: str, inputs: int, units: int) -> None:
        super().__init__(dtype="float32")
        self.units, self.count = units, 2 if kind == "lstm" else 1
        self.cell = (keras.layers.LSTMCell if kind == "lstm" else keras.layers.GRUCell)(units, dtype="float32")
        self.cell.build((None, inputs))
        self.over_time = keras.layers.RNN(_Restarting(self.cell, self.count), return_sequences=True, dtype="float32")
        self.over_time.build((None, None, 1 + units * self.count + inputs))
        self.built = True

    def call(self, x: Tensor, state: tuple[Tensor, ...]) -> tuple[Tensor, tuple[Tensor, ...]]:
        output, after = self.cell(x, list(state))
        return ops.concatenate([x, output], axis=1), tuple(after)

    def unroll(self, x: Tensor, state: tuple[Tensor, ...], restart: Tensor) -> Tensor:
        """The outputs for sequences `[B, T, ...]`. `state` is used on the first step, and where `restart` holds."""
        x = ops.cast(x, "float32")
        steps = ops.concatenate([ops.cast(restart, "float32")[..., None], *state, x], axis=-1)
        outputs = self.over_time(steps, initial_state=[part[:, 0] for part in state])
        return ops.concatenate([x, outputs], axis=-1)

    def on_host(self, kernel: np.ndarray, recurrent: np.ndarray, bias: np.ndarray) -> HostFunction:
        n = self.units

        def lstm(x: np.ndarray, state: Any) -> Any:
            z = x.dot(kernel) + state[0].dot(recurrent) + bias
            gates = _sigmoid(z)
            c = gates[:, n : 2 * n] * state[1] + gates[:, :n] * np.tanh(z[:, 2 * n : 3 * n])
            h = gates[:, 3 * n :] * np.tanh(c)
            return np.concatenate([x, h], axis=1), (h, c)

        def gru(x: np.ndarray, state: Any) -> Any:
            fresh, past = x.dot(kernel) + bias[0], state[0].dot(recurrent) + bias[1]
            gates = _sigmoid(fresh[:, : 2 * n] + past[:, : 2 * n])
            keep = gates[:, :n]
            h = keep * state[0] + (1 - keep) * np.tanh(fresh[:, 2 * n :] + gates[:, n:] * past[:, 2 * n :])
            return np.concatenate([x, h], axis=1), (h,)

        return lstm if self.count == 2 else gru


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * x)
