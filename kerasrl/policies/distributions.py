"""Distributions over actions in the policy's units.

One class serves losses, which give it tensors, and explorations, which give it NumPy arrays.
"""

import math
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from kerasrl.spaces import ActionCodec
from kerasrl.utils.maths import cast, log_softmax, namespace, one_hot
from kerasrl.utils.nest import Batch

FORBIDDEN = -1e30
"""The logit or Q value of a masked action. Infinity would make gradients NaN."""
HALF_LOG_TAU = 0.5 * math.log(math.tau)


class ActionDistribution:
    """A batch of distributions.

    Args:
        inputs: The network's output, `[B, size(codec)]`.
        codec: The layout of the actions.
        mask: bool `[B, options]`, true where an option is allowed; or None.

    Attributes:
        observed: While acting, the columns that the network was given.
    """

    observed: Batch

    def __init__(self, inputs: Any, codec: ActionCodec, mask: Any = None) -> None:
        self.inputs, self.codec, self.mask = inputs, codec, mask
        self.xp = namespace(inputs)

    @staticmethod
    def size(codec: ActionCodec) -> int:
        """The number of inputs per row."""
        return sum(codec.choices) + 2 * codec.continuous

    def deterministic_sample(self) -> Any:
        """The greedy actions."""
        raise NotImplementedError

    def sample(self, rng: Any) -> Any:
        """Random actions. `rng` is a NumPy generator for arrays, and a `SeedGenerator` for tensors."""
        raise NotImplementedError

    def logp(self, actions: Any) -> Any:
        """Log-probabilities `[B]`."""
        raise NotImplementedError(f"A {type(self).__name__} distribution has no log-probabilities.")

    def entropy(self) -> Any:
        """Entropies `[B]`."""
        raise NotImplementedError(f"A {type(self).__name__} distribution has no closed-form entropy.")

    def kl(self, other: Self) -> Any:
        """KL(self ‖ other), `[B]`."""
        raise NotImplementedError(f"A {type(self).__name__} distribution has no KL divergence.")

    def sample_with_logp(self, rng: Any) -> tuple[Any, Any]:
        """Random actions, and their log-probabilities."""
        actions = self.sample(rng)
        return actions, self.logp(actions)

    def uniform_sample(self, rng: np.random.Generator) -> np.ndarray:
        """Actions drawn evenly from the allowed ones, on the host. Unbounded dimensions are standard normal."""
        codec, rows = self.codec, len(self.inputs)
        scores = rng.random((rows, sum(codec.choices)))
        if self.mask is not None:
            scores[~self.mask] = -1
        if codec.is_single_choice:
            return scores.argmax(1).astype(np.int32)
        shape = (rows, codec.continuous)
        columns = [scores[:, block].argmax(1)[:, None] for block in _blocks(codec)]
        columns.append(np.where(codec.bounded, rng.uniform(-1, 1, shape), rng.standard_normal(shape)))
        return np.concatenate(columns, axis=1).astype(codec.dtype)


def _blocks(codec: ActionCodec) -> list[slice]:
    ends = np.cumsum(codec.choices).tolist()
    return [slice(end - count, end) for end, count in zip(ends, codec.choices, strict=True)]


class Categorical(ActionDistribution):
    """One choice, from logits or Q values. `logits` is the inputs with masked options at `FORBIDDEN`."""

    def __init__(self, inputs: Any, codec: ActionCodec, mask: Any = None) -> None:
        super().__init__(inputs, codec, mask)
        self.logits = inputs if mask is None else self.xp.where(mask, inputs, FORBIDDEN)

    def deterministic_sample(self) -> Any:
        if self.xp is np:
            return self.logits.argmax(1).astype(np.int32)
        # Keras's argmax uses bit operations on TensorFlow, which ONNX and LiteRT lack.
        count, best = self.logits.shape[1], ops.max(self.logits, axis=1, keepdims=True)
        return ops.min(ops.where(self.logits == best, np.arange(count, dtype="int32"), count - 1), axis=1)

    def sample(self, rng: Any) -> Any:
        if self.xp is np:  # Adding mixed dtypes would take longer than this cast.
            return (self.logits.astype(float) + rng.gumbel(size=self.logits.shape)).argmax(1).astype(np.int32)
        return keras.random.categorical(self.logits, 1, seed=rng)[:, 0]

    def logp(self, actions: Any) -> Any:
        if self.xp is np:  # Acting calls this on every step, so it picks first and makes one array fewer.
            return pick(self.logits, actions) - np.logaddexp.reduce(self.logits, 1)
        return pick(log_softmax(self.logits), actions)

    def entropy(self) -> Any:
        logp = log_softmax(self.logits)
        return -self.xp.sum(self.xp.exp(logp) * logp, axis=1)

    def kl(self, other: Self) -> Any:
        logp = log_softmax(self.logits)
        return self.xp.sum(self.xp.exp(logp) * (logp - log_softmax(other.logits)), axis=1)


def pick(values: Any, actions: Any) -> Any:
    """`values[b, actions[b]]` for each row b, of `[B, n]` or `[B, n, k]`."""
    if isinstance(values, np.ndarray):
        # One env is the common case, and `take` costs a quarter of what indexing does.
        return values[0].take(actions, 0) if len(values) == 1 else values[np.arange(len(values)), actions]
    chosen = one_hot(actions, values.shape[1])  # XLA differentiates a product faster than a gather.
    return ops.sum(values * (chosen if len(values.shape) == 2 else chosen[:, :, None]), axis=1)


class Gaussian(ActionDistribution):
    """Independent normals. The inputs are the means, then the logs of the deviations."""

    def __init__(self, inputs: Any, codec: ActionCodec, mask: Any = None) -> None:
        super().__init__(inputs, codec, mask)
        self.mean, self.log_std = inputs[:, : codec.continuous], inputs[:, codec.continuous :]

    def deterministic_sample(self) -> Any:
        return self.mean

    def sample(self, rng: Any) -> Any:
        if self.xp is np:
            noise = rng.standard_normal(self.mean.shape, np.float32)
        else:
            noise = keras.random.normal(ops.shape(self.mean), seed=rng, dtype="float32")
        return self.mean + self.xp.exp(self.log_std) * noise

    def logp(self, actions: Any) -> Any:
        z = (actions - self.mean) * self.xp.exp(-self.log_std)
        return -self.xp.sum(0.5 * z * z + self.log_std + HALF_LOG_TAU, axis=1)

    def entropy(self) -> Any:
        return self.xp.sum(self.log_std + (0.5 + HALF_LOG_TAU), axis=1)

    def kl(self, other: Self) -> Any:
        spread = self.log_std - other.log_std
        z = (self.mean - other.mean) * self.xp.exp(-other.log_std)
        return self.xp.sum(0.5 * (self.xp.exp(2 * spread) + z * z - 1) - spread, axis=1)


class SquashedGaussian(ActionDistribution):
    """The tanh of independent normals, whose log-deviations are kept in [−20, 2] (Haarnoja et al., 2018)."""

    def __init__(self, inputs: Any, codec: ActionCodec, mask: Any = None) -> None:
        super().__init__(inputs, codec, mask)
        self.normal = Gaussian(inputs, codec)
        self.normal.log_std = self.xp.minimum(self.xp.maximum(self.normal.log_std, -20.0), 2.0)

    def deterministic_sample(self) -> Any:
        return self.xp.tanh(self.normal.mean)

    def sample(self, rng: Any) -> Any:
        return self.xp.tanh(self.normal.sample(rng))

    def sample_with_logp(self, rng: Any) -> tuple[Any, Any]:
        raw = self.normal.sample(rng)
        return self.xp.tanh(raw), self._logp_of_raw(raw)

    def logp(self, actions: Any) -> Any:
        return self._logp_of_raw(self.xp.arctanh(self.xp.clip(actions, -1 + 1e-6, 1 - 1e-6)))

    def kl(self, other: Self) -> Any:
        return self.normal.kl(other.normal)

    def _logp_of_raw(self, raw: Any) -> Any:
        size = self.xp.abs(raw)
        log_slope = 2 * (math.log(2) - size - self.xp.log1p(self.xp.exp(-2 * size)))  # log(1 − tanh²)
        return self.normal.logp(raw) - self.xp.sum(log_slope, axis=1)


class Deterministic(ActionDistribution):
    """The inputs are the actions."""

    @staticmethod
    def size(codec: ActionCodec) -> int:
        return codec.continuous

    def deterministic_sample(self) -> Any:
        return self.inputs

    def sample(self, rng: Any) -> Any:
        return self.inputs

    def sample_with_logp(self, rng: Any) -> tuple[Any, Any]:
        return self.inputs, self.xp.zeros_like(self.inputs[:, 0])


class Independent(ActionDistribution):
    """A `Categorical` for each choice, then one `Gaussian` for all Box dimensions."""

    def __init__(self, inputs: Any, codec: ActionCodec, mask: Any = None) -> None:
        super().__init__(inputs, codec, mask)
        self.parts: list[ActionDistribution] = [
            Categorical(inputs[:, block], codec, None if mask is None else mask[:, block]) for block in _blocks(codec)
        ]
        if codec.continuous:
            self.parts.append(Gaussian(inputs[:, sum(codec.choices) :], codec))

    def _join(self, actions: list[Any]) -> Any:
        columns = [cast(part if len(part.shape) == 2 else part[:, None], self.codec.dtype) for part in actions]
        return self.xp.concatenate(columns, axis=1)

    def deterministic_sample(self) -> Any:
        return self._join([part.deterministic_sample() for part in self.parts])

    def sample(self, rng: Any) -> Any:
        return self._join([part.sample(rng) for part in self.parts])

    def logp(self, actions: Any) -> Any:
        return sum(
            part.logp(cast(actions[:, index], "int32") if isinstance(part, Categorical) else actions[:, index:])
            for index, part in enumerate(self.parts)
        )

    def entropy(self) -> Any:
        return sum(part.entropy() for part in self.parts)

    def kl(self, other: Self) -> Any:
        return sum(part.kl(theirs) for part, theirs in zip(self.parts, other.parts, strict=True))


def default_distribution(codec: ActionCodec) -> type[ActionDistribution]:
    """The stochastic distribution that suits an action space."""
    return Categorical if codec.is_single_choice else Independent if codec.choices else Gaussian
