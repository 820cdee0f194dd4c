"""Deferred calls, and conversions between tensors and NumPy."""

import functools
import types
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from kerasrl import backend
from kerasrl.utils.configurable import signature
from kerasrl.utils.nest import Nest


class Future:
    """A call to make later.

    Positional arguments given at the call replace all the stored ones, and stored keywords of the same
    names. Keywords given at the call win. An unbound method keeps its first argument as the instance.
    """

    def __init__(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        if next(iter(signature(function).parameters), None) in ("self", "cls"):
            if not args:
                raise ValueError(f"{function.__qualname__} is an unbound method: pass its instance first.")
            function, args = types.MethodType(function, args[0]), args[1:]
        self.function, self.args, self.kwargs = function, args, kwargs

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        displaced = list(signature(self.function).parameters)[: len(args)]
        stored = {name: value for name, value in self.kwargs.items() if name not in displaced}
        return self.function(*(args or self.args), **(stored | kwargs))


def future_in_eager_mode(function: Callable[..., Any]) -> Callable[..., Future]:
    """Decorates `function` so that calling it returns a `Future`."""
    if not callable(function):
        raise TypeError(f"future_in_eager_mode decorates a function, not {function!r}.")

    @functools.wraps(function)
    def deferred(*args: Any, **kwargs: Any) -> Future:
        return Future(function, *args, **kwargs)

    return deferred


def np_function(func: Callable[..., Any] | None = None, output_dtypes: Any = None) -> Callable[..., Any]:
    """Decorates a NumPy function to take and return tensors, outside compiled code. Keywords pass as they are."""
    if func is None:
        return functools.partial(np_function, output_dtypes=output_dtypes)

    @functools.wraps(func)
    def on_tensors(*args: Any, **kwargs: Any) -> Any:
        results = func(*convert_to_numpy(args, reduce_type=False), **kwargs)
        leaves = keras.tree.flatten(results)
        dtypes = keras.tree.flatten(output_dtypes)
        dtypes = dtypes * len(leaves) if len(dtypes) == 1 else dtypes
        tensors = [ops.convert_to_tensor(np.asarray(x, dtype)) for x, dtype in zip(leaves, dtypes, strict=True)]
        return keras.tree.pack_sequence_as(results, tensors)

    return on_tensors


def narrowed(array: np.ndarray) -> np.ndarray:
    """Floats as float32 and int64 as int32, without a needless copy."""
    if array.dtype.kind == "f":
        return array.astype(np.float32, copy=False)
    return array.astype(np.int32) if array.dtype == np.int64 else array


def convert_to_numpy(x: Nest, reduce_type: bool = True) -> Nest:
    """Every tensor of a nest as a NumPy array. `reduce_type` makes floats float32, and int64 int32."""

    def convert(leaf: Any) -> Any:
        if ops.is_tensor(leaf) or isinstance(leaf, keras.Variable):
            leaf = ops.convert_to_numpy(leaf)
        return narrowed(leaf) if reduce_type and isinstance(leaf, np.ndarray) else leaf

    return keras.tree.map_structure(convert, x)


def make_action_immutable(action: Any) -> Any:
    """Makes an array read-only in place, or returns a read-only view of a dict. One level only."""
    if isinstance(action, np.ndarray):
        action.setflags(write=False)
    return types.MappingProxyType(action) if isinstance(action, dict) else action


def get_gpu_devices() -> list[str]:
    """The names of the GPUs that the Keras backend can use."""
    return backend.gpu_devices()
