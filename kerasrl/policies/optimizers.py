"""One optimizer for each role of a policy."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras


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
