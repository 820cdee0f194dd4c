"""The PyTorch backend. Everything runs eagerly."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import torch

from kerasrl.backend.devices import Devices

Variables = Sequence[keras.Variable]


def value_and_grad(
    function: Callable[[], tuple[Any, Any]], variables: Variables, state: Variables
) -> tuple[Any, Any, list[Any]]:
    """Runs `function`, which returns `(loss, aux)`, and adds the loss's gradient for each variable."""
    with torch.enable_grad():
        loss, aux = function()
    sources = [variable.value for variable in variables]
    if not (loss.requires_grad and sources):
        return loss, aux, [torch.zeros_like(source) for source in sources]
    return loss.detach(), aux, list(torch.autograd.grad(loss, sources, materialize_grads=True))


def apply_gradients(optimizer: keras.Optimizer, pairs: Sequence[tuple[Any, keras.Variable]]) -> None:
    """Makes the optimizer's update."""
    optimizer.apply_gradients(pairs)


def branch(condition: Any, function: Callable[[], None], state: Variables) -> None:
    """Runs `function` for its assignments if `condition` holds."""
    if condition:
        function()


loop = None  # Nothing is compiled, so each update is its own call.


def compile_function(
    function: Callable[..., list[Any]], reads: Variables, writes: Variables, xla: bool
) -> Callable[..., list[np.ndarray]]:
    """Wraps `function` so that it goes from arrays to arrays."""

    def call(*arrays: np.ndarray) -> list[np.ndarray]:
        with torch.no_grad():
            results = function(*map(keras.ops.convert_to_tensor, arrays))
        return [result.detach().cpu().numpy() for result in results]

    return call


def stock_train_step(model: keras.Model, step: Callable[[Any], Any], arguments: Sequence[Any]) -> Any:
    """Runs `step(data)` under the calling convention of `keras.Model.train_step`."""
    with torch.no_grad():
        return step(*arguments)


def reader(variables: Variables) -> Callable[[], list[np.ndarray]]:
    """A function that gives the variables' values, without copies where possible. Use them before the next update."""
    return lambda: [variable.value.detach().cpu().numpy() for variable in variables]


def stamps(variables: Variables) -> list[Any] | None:
    """Objects that stay the same until the variables are assigned, or None. Assigning leaves no trace here."""
    return None


def gpu_devices() -> list[str]:
    """The names of the GPUs in use."""
    return [f"cuda:{index}" for index in range(torch.cuda.device_count())]


current_devices = Devices
