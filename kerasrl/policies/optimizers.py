"""The default optimizer, and one optimizer for each role of a policy."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from kerasrl import backend
from kerasrl.utils.configurable import register

MAX_FLAT_WEIGHTS = 50_000


@register
class FlatAdam(keras.optimizers.Adam):
    """Adam, with the moments of a small network in one variable, as each variable costs 4 µs a compiled call."""

    def __init__(
        self,
        learning_rate: float = 1e-3,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        name: str = "adam",
    ) -> None:
        super().__init__(learning_rate, beta_1, beta_2, epsilon, name=name)
        self.moments: Any = None

    def build(self, variables: Sequence[keras.Variable]) -> None:
        size = sum(math.prod(variable.shape) for variable in variables)
        if self.built or size > MAX_FLAT_WEIGHTS:
            return super().build(variables)
        keras.Optimizer.build(self, variables)
        self.trained = lambda: variables  # Keras would take a list for slots of this optimizer.
        self.copies = backend.current_devices().copies  # Their gradients add up, as in Keras's own optimizers.
        self.order = [id(variable) for variable in variables]
        self.sizes = [math.prod(variable.shape) for variable in variables]
        self.moments = self.add_variable((2, size), dtype="float32", name="moments")
        return None

    def apply(self, grads: Sequence[Any], trainable_variables: Any = None) -> None:
        if self.moments is None:
            return super().apply(grads, trainable_variables)
        given = {
            id(v): (g, v) for g, v in zip(grads, trainable_variables or self.trained(), strict=True) if g is not None
        }
        if not given.keys() <= set(self.order):
            raise ValueError("This optimizer was built for other variables. List them all in one Objective.")
        parts = [
            ops.reshape(given[key][0], [-1]) if key in given else ops.zeros(size)
            for key, size in zip(self.order, self.sizes, strict=True)
        ]
        gradient, before = ops.concatenate(parts) * self.copies, ops.convert_to_tensor(self.moments)
        decay = np.array([[self.beta_1], [self.beta_2]])
        moments = before + ops.multiply(ops.stack([gradient, gradient * gradient]) - before, np.float32(1 - decay))
        if len(given) < len(self.order):
            moments = ops.where(np.repeat([key in given for key in self.order], self.sizes), moments, before)
        self.moments.assign(moments)
        self.iterations.assign_add(1)
        count = ops.cast(self.iterations, "float32")
        rate = self.learning_rate * ops.sqrt(1 - ops.power(self.beta_2, count)) / (1 - ops.power(self.beta_1, count))
        steps, start = rate * moments[0] / (ops.sqrt(moments[1]) + self.epsilon), 0
        for key, size in zip(self.order, self.sizes, strict=True):
            if key in given:
                variable = given[key][1]
                value = variable - ops.reshape(steps[start : start + size], variable.shape)
                variable.assign(value if variable.constraint is None else variable.constraint(value))
            start += size
        return None

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        return {name: config[name] for name in ("learning_rate", "beta_1", "beta_2", "epsilon", "name")}


def optimizers_by_role(
    given: Any, roles: Sequence[str], learning_rate: float, scale_loss: bool
) -> dict[str, keras.Optimizer]:
    """From one optimizer or its name, cloned for each further role; a list in order; or a dict by role."""
    if isinstance(given, list | tuple) and len(given) == len(roles):
        given = dict(zip(roles, given, strict=True))
    if not isinstance(given, Mapping | list | tuple):
        given = dict.fromkeys(roles, given)
    if not isinstance(given, Mapping) or set(given) != set(roles):
        raise ValueError(f"Give one optimizer, or a dict with the keys {list(roles)}, but not {given!r}.")
    optimizers: dict[str, keras.Optimizer] = {}
    for role in roles:
        optimizer = keras.optimizers.get(given[role])
        if isinstance(given[role], str):  # A name brings no rate of its own.
            optimizer.learning_rate = learning_rate
        if optimizer.built or len(roles) > 1:  # Stock callbacks tell the roles apart by name.
            optimizer = type(optimizer).from_config({**optimizer.get_config(), "name": role})
        if scale_loss and not isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
            optimizer = keras.optimizers.LossScaleOptimizer(optimizer, name=role)
        optimizers[role] = optimizer
    return optimizers


class OptimizerGroup:
    """Presents several optimizers to Keras callbacks as one. The first is that of the main loss."""

    built = True
    variables = ()  # The policy lists them, among its non-trainable variables.

    def __init__(self, optimizers: Sequence[keras.Optimizer]) -> None:
        self.optimizers = list(optimizers)

    @property
    def iterations(self) -> Any:
        return self.optimizers[0].iterations

    @property
    def learning_rate(self) -> Any:
        """The main optimizer's. Assigning it sets them all."""
        return self.optimizers[0].learning_rate

    @learning_rate.setter
    def learning_rate(self, value: float) -> None:
        for optimizer in self.optimizers:
            optimizer.learning_rate = value
