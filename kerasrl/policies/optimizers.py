"""The default optimizer, and one optimizer for each role of a policy."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from kerasrl import backend
from kerasrl.utils.compiled import MAX_SHARED_SIZE
from kerasrl.utils.configurable import register
from kerasrl.utils.variables import total_size


@dataclasses.dataclass
class _Group:
    """Variables whose moments lie end to end."""

    variables: list[keras.Variable]
    first_moment: keras.Variable
    second_moment: keras.Variable


@register
class FlatAdam(keras.optimizers.Adam):
    """Adam whose small variables share one pair of moments, as each variable costs 4 µs a compiled call."""

    def __init__(
        self,
        learning_rate: float = 1e-3,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        name: str = "adam",
    ) -> None:
        super().__init__(learning_rate, beta_1, beta_2, epsilon, name=name)

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if self.built:
            return
        keras.Optimizer.build(self, variables)
        self.copies = backend.current_devices().copies  # Their gradients add up, as in Keras's own optimizers.
        self.trained = lambda: variables  # Keras would take a list for slots of this optimizer.
        small = [v for v in variables if total_size([v]) <= MAX_SHARED_SIZE]
        self.groups = []
        for members in filter(None, [small, *([v] for v in variables if total_size([v]) > MAX_SHARED_SIZE)]):
            shape = members[0].shape if len(members) == 1 else (total_size(members),)
            self.groups.append(_Group(members, *(self.add_variable(shape, dtype="float32") for _ in range(2))))

    def apply(self, grads: Sequence[Any], trainable_variables: Any = None) -> None:
        variables = trainable_variables or self.trained()
        given = {id(variable): grad for grad, variable in zip(grads, variables, strict=True) if grad is not None}
        if not given.keys() <= set(map(id, self.trained())):
            raise ValueError("This optimizer was built for other variables. List them all in one Objective.")
        self.iterations.assign_add(1)
        count = ops.cast(self.iterations, "float32")
        rate = self.learning_rate * ops.sqrt(1 - ops.power(self.beta_2, count)) / (1 - ops.power(self.beta_1, count))
        for group in self.groups:
            self._update(group, [given.get(id(variable)) for variable in group.variables], rate)

    def _update(self, group: _Group, gradients: list[Any], rate: Any) -> None:
        sizes, present = [total_size([v]) for v in group.variables], [gradient is not None for gradient in gradients]
        parts = [
            ops.zeros(size) if g is None else ops.reshape(g, [-1]) for g, size in zip(gradients, sizes, strict=True)
        ]
        gradient = ops.reshape(ops.concatenate(parts), group.first_moment.shape) * self.copies
        moves = 1.0 if all(present) else ops.cast(np.repeat(present, sizes).reshape(gradient.shape), "float32")
        first = group.first_moment + (gradient - group.first_moment) * (moves * (1 - self.beta_1))
        second = group.second_moment + (gradient * gradient - group.second_moment) * (moves * (1 - self.beta_2))
        group.first_moment.assign(first)
        group.second_moment.assign(second)
        steps, start = ops.reshape(rate * moves * first / (ops.sqrt(second) + self.epsilon), [-1]), 0
        for variable, size in zip(group.variables, sizes, strict=True):
            value = variable - ops.reshape(steps[start : (start := start + size)], variable.shape)
            variable.assign(value if variable.constraint is None else variable.constraint(value))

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
        if optimizer.built or sum(each is optimizer for each in given.values()) > 1:
            optimizer = type(optimizer).from_config(optimizer.get_config())
        if len(roles) > 1:
            optimizer.name = role  # Stock callbacks tell the roles apart by it.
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
