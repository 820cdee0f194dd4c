"""Pure functions on `keras.ops`. They take tensors or arrays, and work in compiled code."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from keras import ops

from kerasrl.utils import nest
from kerasrl.utils.nest import Nest, Tensor


def namespace(array: Any) -> Any:
    """`numpy` for a NumPy array and `keras.ops` for a tensor, for formulas that serve host and device."""
    return np if isinstance(array, np.ndarray) else ops


def cast(array: Any, dtype: Any) -> Any:
    """A NumPy array or a tensor as `dtype`."""
    return array.astype(dtype, copy=False) if isinstance(array, np.ndarray) else ops.cast(array, str(dtype))


def _floats(x: Any) -> Tensor:
    return ops.cast(ops.convert_to_tensor(x), "float32")


def log_softmax(logits: Any) -> Any:
    """Log-probabilities along the last axis, of a NumPy array or a tensor."""
    if isinstance(logits, np.ndarray):
        return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)
    return ops.log_softmax(logits)


def explained_variance(y: Any, pred: Any) -> Tensor:
    """1 − Var(y − pred) / Var(y) over all entries, and at least −1."""
    y, pred = ops.reshape(_floats(y), [-1]), ops.reshape(_floats(pred), [-1])
    return ops.maximum(-1.0, 1.0 - ops.var(y - pred) / (ops.var(y) + 1e-6))


def huber_loss(x: Any, delta: Any = 1.0) -> Tensor:
    """Elementwise x²/2 up to `delta`, and linear beyond."""
    size = ops.abs(_floats(x))
    quadratic = ops.minimum(size, delta)
    return quadratic * (size - 0.5 * quadratic)


def quantile_huber_loss(quantiles: Tensor, targets: Tensor, shares: Tensor = None) -> Tensor:
    """How badly `quantiles`, `[..., B, n]`, fit the samples `targets`, `[B, m]`: the mean over pairs, `[..., B]`.

    `shares`, `[B, m]` with rows that sum to 1, weights the samples.
    """
    count = quantiles.shape[-1]
    levels = ((np.arange(count, dtype=np.float32) + 0.5) / count)[:, None]
    shares = 1 / targets.shape[-1] if shares is None else ops.expand_dims(shares, -2)
    errors = ops.expand_dims(targets, -2) - ops.expand_dims(quantiles, -1)
    # Huber's loss is slope · (error − slope / 2). Holding the slope gives the same gradient in half the time.
    slopes = ops.stop_gradient(ops.clip(errors, -1.0, 1.0))
    losses = shares * ops.where(slopes < 0, 1 - levels, levels) * slopes * (errors - 0.5 * slopes)
    return ops.mean(ops.sum(losses, axis=-1), axis=-1)


def l2_loss(x: Any) -> Tensor:
    """Half the sum of squares."""
    return 0.5 * ops.sum(ops.square(_floats(x)))


def one_hot(x: Any, space: spaces.Space | int = 0, on_value: float = 1.0, off_value: float = 0.0) -> Tensor:
    """One-hot rows for a Discrete space or a depth; one block after another for a MultiDiscrete space.

    Depth 0 means the largest index plus one, or 2 for booleans. Indices given as NumPy or Python values
    must be in range; a tensor's are not checked.
    """
    if isinstance(space, spaces.MultiDiscrete):
        blocks = list(zip(space.nvec.flat, space.start.flat, strict=True))
        x = ops.reshape(x, (-1, len(blocks))) if ops.is_tensor(x) else np.reshape(x, (-1, len(blocks)))
        parts = [
            one_hot(x[:, column] - int(start), int(size), on_value, off_value)
            for column, (size, start) in enumerate(blocks)
        ]
        return ops.concatenate(parts, axis=-1)
    x = x if ops.is_tensor(x) else np.asarray(x)
    if isinstance(space, spaces.Discrete):
        return one_hot(x - int(space.start), int(space.n), on_value, off_value)
    if isinstance(space, spaces.Space):
        raise ValueError(f"one_hot takes a Discrete or MultiDiscrete space, or a depth, not {space}.")
    depth = space or (2 if "bool" in str(x.dtype) else int(ops.max(x)) + 1)
    if not ops.is_tensor(x) and np.any((x < 0) | (x >= depth)):
        raise ValueError(f"one_hot needs indices from 0 to {depth - 1}, but got {x.min()} to {x.max()}.")
    hot = ops.cast(ops.equal(ops.expand_dims(ops.cast(x, "int32"), -1), np.arange(depth, dtype="int32")), "float32")
    return hot if (on_value, off_value) == (1, 0) else off_value + hot * (on_value - off_value)


def flatten_inputs_to_1d_tensor(inputs: Nest, spaces_struct: Nest = None, time_axis: bool = False) -> Tensor:
    """A nest as float32 `[B, n]`, or `[B, T, n]` with `time_axis`: keys sorted, discrete leaves one-hot."""
    leaves = nest.flatten(inputs)
    leaf_spaces = nest.flatten(split_space(spaces_struct)) if spaces_struct is not None else [None] * len(leaves)
    parts = []
    for leaf, space in zip(leaves, leaf_spaces, strict=True):
        leaf = ops.convert_to_tensor(leaf)
        leading, size = ops.shape(leaf)[: 1 + time_axis], int(np.prod(leaf.shape[1 + time_axis :]))
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            leaf = one_hot(leaf, space)
            size = leaf.shape[-1]
        parts.append(ops.reshape(_floats(leaf), (*leading, size)))
    return ops.concatenate(parts, axis=-1)


def split_space(space: Any) -> Nest:
    """Dict and Tuple spaces as plain dicts and tuples of their leaf spaces."""
    if isinstance(space, spaces.Dict | dict):
        return {key: split_space(space[key]) for key in sorted(space.keys())}
    if isinstance(space, spaces.Tuple | tuple | list):
        return tuple(split_space(child) for child in space)
    return space


def reduce_mean_ignore_inf(x: Any, axis: int | None = None) -> Tensor:
    """The mean of the entries that are neither −inf nor the float32 minimum; NaN if there are none."""
    x = _floats(x)
    kept = ops.logical_not(x <= float(np.finfo(np.float32).min))
    return ops.sum(ops.where(kept, x, 0.0), axis) / ops.sum(ops.cast(kept, "float32"), axis)


def sequence_mask(lengths: Any, maxlen: int | None = None, dtype: Any = None, time_major: bool = False) -> Tensor:
    """`[B, maxlen]`, true before each length. Compiled code must give `maxlen`."""
    lengths = ops.cast(ops.convert_to_tensor(lengths), "int32")
    steps = ops.arange(int(ops.max(lengths)) if maxlen is None else maxlen, dtype="int32")
    mask = steps[None] < lengths[:, None]
    return ops.cast(ops.transpose(mask) if time_major else mask, dtype or "bool")


def softmax_cross_entropy_with_logits(logits: Any, labels: Any) -> Tensor:
    """−Σ labels · log softmax(logits) over the last axis."""
    return -ops.sum(_floats(labels) * log_softmax(_floats(logits)), axis=-1)


def zero_logps_from_actions(actions: Nest) -> Any:
    """float32 zeros, one for each row of `actions`; NumPy if they are."""
    first = nest.flatten(actions)[0]
    rows = len(first) if isinstance(first, np.ndarray) else ops.shape(first)[0]
    return namespace(first).zeros((rows,), dtype="float32")


def fc(x: Any, weights: Any, biases: Any = None) -> Tensor:
    """x · weights + biases, with `weights` of shape `[in, out]`."""
    product = ops.matmul(_floats(x), _floats(weights))
    return product if biases is None else product + _floats(biases)


def lstm(
    x: Any,
    weights: Any,
    biases: Any = None,
    initial_internal_states: Sequence[Any] | None = None,
    time_major: bool = False,
    forget_bias: float = 1.0,
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """An LSTM over `x`, `[B, T, in]`. Returns `(outputs, (c, h))`.

    `weights` is `[in + units, 4 · units]`, with the gates in the order input, candidate, forget, output.
    """
    steps = ops.unstack(_floats(x), axis=0 if time_major else 1)
    zeros = ops.zeros((ops.shape(steps[0])[0], ops.shape(_floats(weights))[1] // 4))
    c, h = (zeros, zeros) if initial_internal_states is None else map(_floats, initial_internal_states)
    outputs = []
    for step in steps:
        enter, candidate, forget, show = ops.split(fc(ops.concatenate([step, h], -1), weights, biases), 4, -1)
        c = c * sigmoid(forget + forget_bias) + sigmoid(enter) * ops.tanh(candidate)
        h = sigmoid(show) * ops.tanh(c)
        outputs.append(h)
    return ops.stack(outputs, axis=0 if time_major else 1), (c, h)


def relu(x: Any, alpha: float = 0.0) -> Tensor:
    """max(x, alpha · x)."""
    return ops.maximum(_floats(x), alpha * _floats(x))


def sigmoid(x: Any, derivative: bool = False) -> Tensor:
    """The logistic function; with `derivative`, its slope where its output is `x`."""
    x = _floats(x)
    return x * (1.0 - x) if derivative else ops.sigmoid(x)


def softmax(x: Any, axis: int = -1, epsilon: float | None = None) -> Tensor:
    """Probabilities, raised to at least `epsilon` (1e-6) and not renormalised."""
    return ops.maximum(ops.softmax(_floats(x), axis=axis), 1e-6 if epsilon is None else epsilon)
