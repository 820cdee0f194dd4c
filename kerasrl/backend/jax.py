"""The JAX backend.

JAX drops an assignment made inside a transformed function. So each function here runs its argument in
a `keras.StatelessScope`, returns the variables' new values from it, and assigns them outside.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import keras
import numpy as np

from kerasrl.backend.devices import Devices

Variables = Sequence[keras.Variable]
MAX_SMALL_STATE = 200_000
MAX_FEW_WRITES = 24  # Writing more back takes long enough to hide the waking of another thread.


def _values(variables: Variables) -> list[Any]:
    return [variable.value for variable in variables]


def _assign(variables: Variables, values: Sequence[Any]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)


def _run(function: Callable[[], Any], variables: Variables, values: Sequence[Any]) -> tuple[Any, list[Any]]:
    with keras.StatelessScope(list(zip(variables, values, strict=True))) as scope:
        result = function()
    return result, [scope.get_current_value(variable) for variable in variables]


def value_and_grad(
    function: Callable[[], tuple[Any, Any]], variables: Variables, state: Variables
) -> tuple[Any, Any, list[Any]]:
    """Runs `function`, which returns `(loss, aux)`, and adds the loss's gradient for each variable."""
    differentiated = {id(variable) for variable in variables}
    everything = [*variables, *(variable for variable in state if id(variable) not in differentiated)]
    others = _values(everything[len(variables) :])

    def pure(values: list[Any]) -> tuple[Any, Any]:
        before = [*values, *others]
        (loss, aux), after = _run(function, everything, before)
        return loss, (aux, {index: new for index, new in enumerate(after) if new is not before[index]})

    (loss, (aux, assigned)), gradients = jax.value_and_grad(pure, has_aux=True)(_values(variables))
    _assign([everything[index] for index in assigned], list(assigned.values()))
    return loss, aux, gradients


def apply_gradients(optimizer: keras.Optimizer, pairs: Sequence[tuple[Any, keras.Variable]]) -> None:
    """Makes the optimizer's update."""
    if not isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
        return optimizer.apply_gradients(pairs)
    gradients, variables = map(list, zip(*pairs, strict=True))  # Its `apply` assigns inside a branch.
    trained, slots = optimizer.stateless_apply(_values(optimizer.variables), gradients, _values(variables))
    return _assign([*variables, *optimizer.variables], [*trained, *slots])


def branch(condition: Any, function: Callable[[], None], state: Variables) -> None:
    """Runs `function` for its assignments if `condition` holds."""
    if isinstance(condition, jax.core.Tracer):
        taken = lambda values: _run(function, state, values)[1]  # noqa: E731
        _assign(state, jax.lax.cond(condition, taken, lambda values: values, _values(state)))
    elif condition:
        function()


def loop(step: Callable[[Any], Any], count: Any, room: int, state: Variables) -> Any:
    """The float32 vectors `step(0)` to `step(count - 1)`, as the first of `room` rows. `count` may be a tensor."""
    traced = jax.jit(lambda index, values: _run(lambda: step(index), state, values))  # Once, for both uses below.

    def body(index: Any, carried: tuple[Any, list[Any]]) -> tuple[Any, list[Any]]:
        result, values = traced(index, carried[1])
        return carried[0].at[index].set(result), values

    first, values = np.int32(0), _values(state)
    results = jax.numpy.zeros((room, *traced.eval_shape(first, values)[0].shape), "float32")
    results, values = jax.lax.fori_loop(first, count, body, (results, values))
    _assign(state, values)
    return results


def _in_calling_thread(results: list[Any]) -> list[Any]:
    """Keeps the computation of `results` from going to another thread, whose waking can cost more than a small update.

    JAX runs a CPU program in the caller's thread if it holds a host callback, even one that is never reached.
    Where threads wake quickly that loses up to 4%. Where they do not, DQN gains 20%, and with a custom layer 80%.
    """
    if jax.default_backend() != "cpu" or jax.device_count() > 1:
        return results
    return jax.lax.cond(False, lambda: jax.pure_callback(list, results, results), lambda: results)


def compile_function(
    function: Callable[..., list[Any]], reads: Variables, writes: Variables, xla: bool
) -> Callable[..., list[np.ndarray]]:
    """Compiles `function`, from arrays to arrays, for the shapes of its first call."""
    variables = [*writes, *reads]
    changed: list[int] = []

    def pure(values: list[Any], arrays: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        results, after = _run(lambda: function(*map(jax.numpy.asarray, arrays)), variables, values)
        changed[:] = [index for index in range(len(writes)) if after[index] is not values[index]]
        return results, [after[index] for index in changed]

    def eagerly(*arrays: np.ndarray) -> list[np.ndarray]:
        results, values = pure(_values(variables), arrays)
        _assign([variables[index] for index in changed], values)
        return [np.asarray(result) for result in results]

    traced = jax.jit(pure)
    written: list[keras.Variable] = []
    kept: list[keras.Variable] = []
    unused: dict[int, Any] = {}

    def classify(arrays: Sequence[np.ndarray]) -> None:
        """Each variable costs up to 4 µs a call, so only what changes is written back, and acting skips the critics."""
        program = traced.trace(_values(variables), arrays).jaxpr
        used = {id(each) for step in program.eqns for each in step.invars} | set(map(id, program.outvars))
        for index, (variable, argument) in enumerate(zip(variables, program.invars, strict=False)):
            if index in changed:
                written.append(variable)
            elif changed or id(argument) in used:  # Even an unused one may share a buffer that would be donated.
                kept.append(variable)
            else:
                unused[id(variable)] = argument.aval

    @functools.partial(jax.jit, donate_argnums=0)
    def donating(written_values: list[Any], kept_values: list[Any], arrays: Sequence[Any]) -> Any:
        values = {key: jax.numpy.zeros_like(like) for key, like in unused.items()}
        values |= zip(map(id, written + kept), written_values + kept_values, strict=True)
        results, after = traced([values[id(variable)] for variable in variables], arrays)
        is_small = sum(math.prod(variable.shape) for variable in written + kept) <= MAX_SMALL_STATE
        return _in_calling_thread(results) if is_small and len(written) <= MAX_FEW_WRITES else results, after

    def call(*arrays: np.ndarray) -> list[np.ndarray]:
        if not (written or kept or unused):
            classify(arrays)
        donated, read = _values(written), _values(kept)
        if len({*map(id, donated), *map(id, read)}) < len(donated) + len(read):
            # `a.assign(b)` shares a buffer, and a shared buffer cannot be donated.
            donated = [value.copy() for value in donated]
        results, values = donating(donated, read, arrays)
        _assign(written, values)  # Before the results are read, so that it can overlap the computation.
        return [np.asarray(result) for result in results]

    return call if xla else eagerly


def stock_train_step(model: keras.Model, step: Callable[[Any], Any], arguments: Sequence[Any]) -> Any:
    """Runs `step(data)` under the calling convention of `keras.Model.train_step`, here `(state, data)`."""
    if len(arguments) == 1:
        return step(*arguments)
    state, data = arguments
    groups = [
        model.trainable_variables,
        model.non_trainable_variables,
        model.optimizer.variables,
        model.metrics_variables,
    ]
    values, structure = jax.tree.flatten(state)
    logs, values = _run(lambda: step(data), [variable for group in groups for variable in group], values)
    return logs, jax.tree.unflatten(structure, values)


def reader(variables: Variables) -> Callable[[], list[np.ndarray]]:
    """A function that gives the variables' values, without copies where possible. Use them before the next update."""
    return lambda: [np.asarray(variable.value) for variable in variables]


def stamps(variables: Variables) -> list[Any] | None:
    """Objects that stay the same until the variables are assigned, or None. Arrays are immutable here."""
    return _values(variables)


def gpu_devices() -> list[str]:
    """The names of the GPUs in use."""
    return [str(device) for device in jax.devices() if device.platform == "gpu"]


class _Sharded(Devices):
    def __init__(self, distribution: Any) -> None:
        self.distribution = distribution

    def run(self, step: Callable[[Any], Any], batch: Any) -> Any:
        layout = self.distribution.get_data_layout
        return step(jax.tree.map(lambda x: keras.distribution.distribute_tensor(x, layout(x.shape)), batch))


def current_devices() -> Devices:
    """Those of the present `keras.distribution`."""
    distribution = keras.distribution.distribution()
    return Devices() if distribution is None else _Sharded(distribution)
