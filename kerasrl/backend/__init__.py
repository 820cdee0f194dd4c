"""What `keras.ops` cannot say: gradients, compilation, stateful loops and branches, and devices.

Each backend's module has the same functions. Those that take `state` need every variable that the
function given to them reads or assigns, because JAX has to carry them explicitly.
"""

import importlib

import keras
import numpy as np

NAME: str = keras.backend.backend()
if NAME not in ("tensorflow", "jax", "torch"):
    raise ImportError(f"kerasrl cannot train on {NAME!r}. Set KERAS_BACKEND to tensorflow, jax or torch.")

_module = importlib.import_module(f"kerasrl.backend.{NAME}")

value_and_grad = _module.value_and_grad
apply_gradients = _module.apply_gradients
branch = _module.branch
loop = _module.loop
compile_function = _module.compile_function
stock_train_step = _module.stock_train_step
reader = _module.reader
stamps = _module.stamps
current_devices = _module.current_devices
gpu_devices = _module.gpu_devices


def read(variable: keras.Variable) -> np.ndarray:
    """One variable's value, as `reader` gives it."""
    return reader([variable])()[0]


def compiles_for_cpu() -> bool:
    """Whether updates run as XLA's CPU code, which has slow paths to avoid."""
    return loop is not None and not gpu_devices()
