"""The TensorFlow backend. Variables are resources here, so `state` need not be carried."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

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


def compile_function(
    function: Callable[..., list[Any]], reads: Variables, writes: Variables, xla: bool
) -> Callable[..., list[np.ndarray]]:
    """Compiles `function`, from arrays to arrays, for the shapes of its first call."""
    concrete: Any = None
    captured: list[Any] = []

    def call(*arrays: np.ndarray) -> list[np.ndarray]:
        nonlocal concrete
        tensors = [tf.constant(array) for array in arrays]
        if concrete is None:
            concrete = tf.function(function, jit_compile=xla, autograph=False).get_concrete_function(*tensors)
            captured.extend(concrete.captured_inputs)
        # The flat call skips the signature matching that costs over 100 µs.
        return [np.asarray(memoryview(result)) for result in concrete.inference_fn.call_flat(*tensors, *captured)]

    return call


def stock_train_step(model: keras.Model, step: Callable[[Any], Any], arguments: Sequence[Any]) -> Any:
    """Runs `step(data)` under the calling convention of `keras.Model.train_step`."""
    return step(*arguments)


def read(variable: keras.Variable) -> np.ndarray:
    """A variable's value, without a copy where possible. Use it before the next update."""
    value = variable.value
    if type(value).__name__ != "ResourceVariable":
        return value.numpy()
    return np.asarray(memoryview(tf.raw_ops.ReadVariableOp(resource=value.handle, dtype=value.dtype)))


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
