"""The learning side of a policy: its optimizers, and one update of its objectives."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from kerasrl import backend
from kerasrl.policies import batches
from kerasrl.policies.optimizers import OptimizerGroup, optimizers_by_role
from kerasrl.schedules import Schedule, value_at
from kerasrl.utils import checks
from kerasrl.utils.gradients import Pairs, apply_grad_clipping
from kerasrl.utils.models import freezable_parts
from kerasrl.utils.nest import Batch, Tensor

MAX_DELAYED_STATISTICS = 256


@dataclasses.dataclass(frozen=True)
class Objective:
    """One loss, and the variables that it trains. A policy's objectives are updated in order, on one batch.

    Attributes:
        role: Names its optimizer. For all but the first objective it also prefixes the statistics.
        loss: From a batch to a scalar, or to `(scalar, aux)`.
        variables: What it trains.
        every: It runs on every this-many-th update. The first objective runs on all.
    """

    role: str
    loss: Callable[[Batch], Any]
    variables: Sequence[keras.Variable]
    every: int = 1


def _counter(shape: tuple[int, ...], dtype: str, name: str) -> keras.Variable:
    return keras.Variable("zeros", shape, dtype, trainable=False, autocast=False, name=name)


class Learner:
    """Owns a policy's optimizers, its count of updates and the present values of its coefficients."""

    def __init__(self, policy: Any, optimizer: Any) -> None:
        self.policy = policy
        self.objectives: list[Objective] = list(policy.make_objectives())
        self.trainable = [(part, part.trainable) for part in freezable_parts(policy)]  # As the optimizers found them.
        self.main = self.objectives[0]
        roles = [objective.role for objective in self.objectives]
        if len(set(roles)) < len(roles) or self.main.every != 1:
            raise ValueError(f"Objectives need different roles, and the first needs every=1. The roles are {roles}.")
        self.optimizers = optimizers_by_role(
            optimizer, roles, policy.current("learning_rate"), policy.dtype_policy.name == "mixed_float16"
        )
        for objective in self.objectives:
            self.optimizers[objective.role].build(list(objective.variables))
        every = list(self.optimizers.values())
        self.optimizer = every[0] if len(every) == 1 else OptimizerGroup(every)
        self.updates = _counter((), "int32", "updates")
        self.coefficient_names = [
            name for name, value in policy.config.items() if checks.is_number(value) or isinstance(value, Schedule)
        ]
        self.coefficients = _counter((len(self.coefficient_names),), "float32", "coefficients")
        self.has_schedules = False
        # A branch cannot return statistics, so a delayed objective leaves its latest ones here.
        self.latest = {
            objective.role: _counter((MAX_DELAYED_STATISTICS,), "float32", "latest_statistics")
            for objective in self.objectives
            if objective.every > 1
        }
        self.latest_names: dict[str, list[str]] = {}
        self.saved_variables = [self.updates, *self.latest.values(), *(v for each in every for v in each.variables)]
        self.variables = [*self.saved_variables, self.coefficients]
        self.state = [*policy.variables, *self.variables]
        self.fetches: dict[str, Tensor] = {}
        self.recorded: Any = None
        self.due: Collection[int] | None = None  # The intervals that end with this update, if the host knows them.
        self.compiled = functools.partial(policy.compiled_function, variables=self.state, writes=self.state)
        self.gradients, self.apply = self.compiled(self._gradients), self.compiled(self._apply)

    def set_coefficients(self, timestep: int, constants_too: bool = False) -> None:
        """Writes the config's schedules into variables, so that nothing is traced again when they move."""
        config = self.policy.config
        if constants_too:
            self.has_schedules = any(
                isinstance(config[n], Schedule) for n in self.coefficient_names if n != "learning_rate"
            )
        if constants_too or self.has_schedules:
            self.coefficients.assign(
                np.array([value_at(config[n], timestep) for n in self.coefficient_names], "float32")
            )
        if isinstance(config["learning_rate"], Schedule):
            self.optimizer.learning_rate = value_at(config["learning_rate"], timestep)

    def step(self, batch: Batch) -> dict[str, Tensor]:
        """One update of each objective that is due, then of the targets. Returns scalar statistics."""
        if len(self.policy.variables) + len(self.variables) != len(self.state):
            raise RuntimeError("The policy has gained variables that no optimizer knows. Create them in make_model.")
        self.updates.assign_add(1)
        logs: Batch = {}
        for objective in self.objectives:
            update = functools.partial(self._update, objective, batch)
            logs |= update() if objective.every == 1 else self._delayed(objective, update)
        self._when_due(self.policy.target_update_interval, self.policy.update_targets)
        return logs

    def _when_due(self, every: int, function: Callable[[], None]) -> None:
        if every == 1 or every in (self.due or ()):
            function()
        elif self.due is None:
            backend.branch(ops.equal(ops.mod(self.updates.value, every), 0), function, self.state)

    def _delayed(self, objective: Objective, update: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
        if self.due is not None:
            return update() if objective.every in self.due else {}
        latest = self.latest[objective.role]

        def update_and_keep() -> None:
            logs = update()
            self.latest_names[objective.role] = list(logs)
            latest.assign(ops.pad(ops.stack(list(logs.values())), [(0, MAX_DELAYED_STATISTICS - len(logs))]))

        self._when_due(objective.every, update_and_keep)
        values = ops.convert_to_tensor(latest)
        return {name: values[index] for index, name in enumerate(self.latest_names.get(objective.role, ()))}

    def _update(self, objective: Objective, batch: Batch) -> dict[str, Tensor]:
        pairs, logs = self._differentiate(objective, batch)
        self._apply_pairs(objective, pairs)
        return logs

    def _differentiate(self, objective: Objective, batch: Batch) -> tuple[Pairs, dict[str, Tensor]]:
        """Clipped gradients, and statistics of the weights before the update."""
        policy, optimizer, devices = self.policy, self.optimizers[objective.role], self.policy.devices

        def loss_fn() -> Tensor:
            result = objective.loss(dict(batch))
            loss, aux = result if isinstance(result, tuple) else (result, {})
            if getattr(loss, "shape", None) is None or len(loss.shape):
                raise ValueError(f"The {objective.role} loss must be a scalar tensor, not {loss!r}. Use ops.mean.")
            loss = ops.cast(loss, "float32") + self._penalties(objective)
            self.recorded = (loss, {name: ops.convert_to_tensor(value) for name, value in aux.items()})
            return optimizer.scale_loss(loss)

        self.recorded = None
        pairs = list(policy.compute_gradients_fn(loss_fn, list(objective.variables)))
        if self.recorded is None:
            loss_fn()
        (loss, aux), self.recorded = self.recorded, None
        pairs = [(g if g is None else devices.mean(g), v) for g, v in self._rescale(optimizer, pairs, ops.divide)]
        logs = {"loss": loss, **aux}
        if objective is self.main:
            logs |= policy.stats_fn(batch, aux)
            fetches = policy.extra_learn_fetches_fn(batch, aux)
            logs |= fetches
            fetches = {"td_error": aux["td_error"], **fetches} if "td_error" in aux else fetches
            self.fetches = {name: devices.join(value) for name, value in fetches.items() if len(ops.shape(value))}
        logs |= policy.grad_stats_fn(batch, pairs)
        limit = policy.config["max_grad_norm"] and policy.coefficient("max_grad_norm")
        pairs, logs["grad_norm"] = apply_grad_clipping(pairs, limit)
        prefix = "" if objective is self.main else f"{objective.role}_"
        tensors = {prefix + name: ops.convert_to_tensor(value) for name, value in logs.items()}
        return pairs, {name: devices.mean(ops.cast(x, "float32")) for name, x in tensors.items() if not len(x.shape)}

    @staticmethod
    def _penalties(objective: Objective) -> Any:
        """What the regularisers of the objective's weights add."""
        return sum(weight.regularizer(weight) for weight in objective.variables if weight.regularizer is not None)

    @staticmethod
    def _rescale(optimizer: keras.Optimizer, pairs: Pairs, operation: Callable[..., Tensor]) -> Pairs:
        """Statistics and clipping need true gradients, but a loss-scaling optimizer expects scaled ones."""
        if not (isinstance(optimizer, keras.optimizers.LossScaleOptimizer) or optimizer.loss_scale_factor):
            return pairs
        scale = optimizer.scale_loss(ops.ones(()))
        return [(None if gradient is None else operation(gradient, scale), variable) for gradient, variable in pairs]

    def _apply_pairs(self, objective: Objective, pairs: Pairs) -> None:
        optimizer = self.optimizers[objective.role]
        if (copies := self.policy.devices.copies) > 1:  # Keras's optimizers add the copies' gradients up.
            pairs = [(g if g is None else g / copies, v) for g, v in pairs]
        self.policy.apply_gradients_fn(optimizer, self._rescale(optimizer, pairs, ops.multiply))

    def differentiate(self, loss_fn: Callable[[], Tensor], variables: Sequence[keras.Variable]) -> Pairs:
        """The backend's gradients. What the loss recorded comes out as well, so JAX leaks no tracer."""
        _, self.recorded, gradients = backend.value_and_grad(lambda: (loss_fn(), self.recorded), variables, self.state)
        return list(zip(gradients, variables, strict=True))

    def _gradients(self, batch: Batch) -> Batch:
        def of_share(batch: Batch) -> Batch:
            totals = {id(variable): ops.zeros(variable.shape) for variable in self.policy.trainable_variables}
            logs: Batch = {}
            batch = batches.complete(self.policy, batch)
            for objective in self.objectives:
                pairs, statistics = self._differentiate(objective, batch)
                logs |= statistics
                for gradient, variable in pairs:
                    if gradient is not None:
                        totals[id(variable)] = totals[id(variable)] + gradient
            return {"gradients": tuple(totals.values()), "logs": logs}

        result = self.policy.devices.run(of_share, batch)
        result["logs"], self.fetches = result["logs"] | self.fetches, {}
        return result

    def _apply(self, inputs: Batch) -> Tensor:
        variables = self.policy.trainable_variables
        given = {id(variables[index]): gradient for index, gradient in inputs["gradients"].items()}
        self.updates.assign_add(1)
        for objective in self.objectives:
            if pairs := [(given[id(v)], v) for v in objective.variables if id(v) in given]:
                self._when_due(objective.every, functools.partial(self._apply_pairs, objective, pairs))
        self._when_due(self.policy.target_update_interval, self.policy.update_targets)
        return self.updates.value
