"""The TensorFlow backend. Variables are resources here, so `state` need not be carried."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context, execute

from kerasrl.backend.devices import Devices

Variables = Sequence[keras.Variable]


def value_and_grad(
    function: Callable[[], tuple[Any, Any]], variables: Variables, state: Variables
) -> tuple[Any, Any, list[Any]]:
    """Runs `function`, which returns `(loss, aux)`, and adds the loss's gradient for each variable."""
    sources = [variable.value for variable in variables]
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(sources)
        loss, aux = function()
    gradients = tape.gradient(loss, sources, unconnected_gradients=tf.UnconnectedGradients.ZERO)
    return loss, aux, [tf.convert_to_tensor(gradient) for gradient in gradients]


def apply_gradients(optimizer: keras.Optimizer, pairs: Sequence[tuple[Any, keras.Variable]]) -> None:
    """Makes the optimizer's update."""
    optimizer.apply_gradients(pairs)


def branch(condition: Any, function: Callable[[], None], state: Variables) -> None:
    """Runs `function` for its assignments if `condition` holds."""
    tf.cond(condition, function, lambda: None)


def loop(step: Callable[[Any], Any], count: Any, room: int, state: Variables) -> Any:
    """The float32 vectors `step(0)` to `step(count - 1)`, as the first of `room` rows. `count` may be a tensor."""
    _, results = tf.while_loop(
        lambda index, _: index < count,
        lambda index, results: (index + 1, results.write(index, step(index))),
        (0, tf.TensorArray(tf.float32, size=room)),
        parallel_iterations=1,
    )
    return results.stack()


def _operation(
    name: bytes, outputs: int, last_inputs: Sequence[tf.Tensor], attributes: dict[str, Any]
) -> Callable[..., list[np.ndarray]]:
    """Runs an op or a traced function by name, as TensorFlow's generated wrappers do.

    A public call of a function spends over 150 µs on its signature and on bookkeeping for gradients.
    """
    pairs, eager = tuple(itertools.chain(*attributes.items())), context.context()

    def run(*inputs: tf.Tensor) -> list[np.ndarray]:
        results = execute.execute(name, outputs, [*inputs, *last_inputs], pairs, eager)
        return [np.asarray(memoryview(result)) for result in results]  # `numpy()` would copy.

    return run


def compile_function(
    function: Callable[..., list[Any]], reads: Variables, writes: Variables, xla: bool
) -> Callable[..., list[np.ndarray]]:
    """Compiles `function`, from arrays to arrays, for the shapes of its first call."""
    concrete: Any = None  # The name runs only while this lives.
    run: Any = None

    def call(*arrays: np.ndarray) -> list[np.ndarray]:
        nonlocal concrete, run
        tensors = [tf.__internal__.EagerTensor(array, "/device:CPU:0") for array in arrays]  # `constant` runs an op.
        if concrete is None:
            concrete = tf.function(function, jit_compile=xla, autograph=False).get_concrete_function(*tensors)
            options = context.context().function_call_options.as_attrs()
            run = _operation(concrete.name, len(concrete.outputs), concrete.captured_inputs, options)
        return run(*tensors)

    return call


def stock_train_step(model: keras.Model, step: Callable[[Any], Any], arguments: Sequence[Any]) -> Any:
    """Runs `step(data)` under the calling convention of `keras.Model.train_step`."""
    return step(*arguments)


def _read(value: tf.Variable) -> np.ndarray:
    if type(value).__name__ != "ResourceVariable":
        return value.numpy()
    return np.asarray(memoryview(tf.raw_ops.ReadVariableOp(resource=value.handle, dtype=value.dtype)))


def reader(variables: Variables) -> Callable[[], list[np.ndarray]]:
    """A function that gives the variables' values, without copies where possible. Use them before the next update."""
    values = [variable.value for variable in variables]
    are_plain = all(type(value).__name__ == "ResourceVariable" and value.dtype == tf.float32 for value in values)
    if not are_plain or len({value.device for value in values}) != 1:
        return lambda: [_read(value) for value in values]
    # One op reads them all, in the time that two single reads take. On a GPU, int32 has placement rules of its own.
    attributes = {"N": len(values), "dtypes": [tf.float32.as_datatype_enum] * len(values)}
    return _operation(b"_ReadVariablesOp", len(values), [value.handle for value in values], attributes)


def stamps(variables: Variables) -> list[Any] | None:
    """Objects that stay the same until the variables are assigned, or None. Assigning leaves no trace here."""
    return None


def gpu_devices() -> list[str]:
    """The names of the GPUs in use."""
    return [device.name for device in tf.config.list_logical_devices("GPU")]


class _Mirrored(Devices):
    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        self.strategy, self.copies = strategy, strategy.num_replicas_in_sync

    def run(self, step: Callable[[Any], Any], batch: Any) -> Any:
        if (rows := tf.nest.flatten(batch)[0].shape[0]) % self.copies:
            raise ValueError(f"{self.copies} devices cannot share {rows} rows evenly. Change batch_size.")

        def share(context: Any) -> Any:
            return tf.nest.map_structure(lambda x: tf.split(x, self.copies)[context.replica_id_in_sync_group], batch)

        results = self.strategy.run(step, (self.strategy.experimental_distribute_values_from_function(share),))
        return self.strategy.experimental_local_results(results)[0]

    def mean(self, value: Any) -> Any:
        return tf.distribute.get_replica_context().all_reduce("MEAN", tf.cast(value, tf.float32))

    def join(self, rows: Any) -> Any:
        joined = tf.distribute.get_replica_context().all_gather(rows, axis=0)
        return tf.ensure_shape(joined, (rows.shape[0] * self.copies, *rows.shape[1:]))


def current_devices() -> Devices:
    """Those of the `tf.distribute` strategy in whose scope this is called."""
    strategy = tf.distribute.get_strategy()
    return _Mirrored(strategy) if strategy.num_replicas_in_sync > 1 else Devices()
