"""Imports of frameworks that may be absent. None of them changes a framework's settings."""

import importlib
from types import ModuleType


def _try_import(name: str, error: bool) -> ModuleType | None:
    try:
        return importlib.import_module(name)
    except ImportError as cause:
        if error:
            raise ImportError(f"{name} cannot be imported. Install it: pip install {name}") from cause
        return None


def try_import_tf(error: bool = False) -> tuple[ModuleType | None, ModuleType | None, int | None]:
    """`(tf.compat.v1, tf, major version)`. If TensorFlow is absent: Nones, or ImportError with `error`."""
    tf = _try_import("tensorflow", error)
    return (tf.compat.v1, tf, int(tf.__version__.split(".")[0])) if tf else (None, None, None)


def try_import_torch(error: bool = False) -> tuple[ModuleType | None, ModuleType | None]:
    """`(torch, torch.nn)`. If PyTorch is absent: Nones, or ImportError with `error`."""
    torch = _try_import("torch", error)
    return (torch, torch.nn) if torch else (None, None)


def try_import_tfp(error: bool = False) -> ModuleType | None:
    """`tensorflow_probability`. If it is absent: None, or ImportError with `error`."""
    return _try_import("tensorflow_probability", error)
