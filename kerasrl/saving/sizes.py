"""Refuses a file whose settings describe more weights than it holds, before any memory is taken."""

import concurrent.futures
import contextvars
from collections.abc import Callable
from typing import Any

import keras

from kerasrl.utils.variables import total_size

only_measuring = contextvars.ContextVar("only_measuring", default=False)
"""True while networks are built for their shapes alone. Their values must not be read then."""


class _Measured(Exception):
    pass


def stop_if_measuring(model: keras.Model) -> None:
    """A model calls this once its networks exist."""
    if only_measuring.get():
        raise _Measured(total_size(model.weights))


def require_backed(build: Callable[[], Any], file_bytes: int, path: Any) -> None:
    """Runs `build` with variables left unallocated, and compares their size with the file's."""

    def measure() -> None:
        only_measuring.set(True)
        with keras.StatelessScope(initialize_variables=False):
            build()

    # Keras lists unallocated variables per thread, so a thread of its own discards them.
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        outcome = thread.submit(measure).exception()
    if isinstance(outcome, OverflowError) or (isinstance(outcome, _Measured) and outcome.args[0] > file_bytes // 2):
        raise ValueError(
            f"The settings in {path} describe more weights than its {file_bytes:,} bytes can hold. "
            "The file is damaged, or an override changes the networks' size."
        )
    # A class of the user's that makes a variable from a value cannot be measured, and is left to the real build.
    if outcome and not isinstance(outcome, _Measured) and "in a stateless scope" not in str(outcome):
        raise outcome
