"""Holds Ctrl-C and SIGTERM back while training state is half-written."""

import contextlib
import functools
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any


class _Shield(threading.local):
    def __init__(self) -> None:
        self.watching = False
        self.depth = 0
        self.held: Callable[[], Any] | None = None

    def receive(self, handler: Callable[..., Any], *signal_and_frame: Any) -> None:
        if self.depth and self.held is None:
            self.held = functools.partial(handler, *signal_and_frame)
        else:  # A second signal always gets through, in case a hook hangs.
            self.held = None
            handler(*signal_and_frame)

    def __enter__(self) -> None:
        self.depth += 1

    def __exit__(self, *exception: Any) -> None:
        self.depth -= 1
        if self.held and not self.depth:
            held, self.held = self.held, None
            held()


uninterrupted = _Shield()
"""Inside `watching_signals`, a signal that arrives in this context is handled at its end."""


@contextlib.contextmanager
def watching_signals() -> Iterator[None]:
    """Routes the present handlers through `uninterrupted`, and puts them back afterwards."""
    if uninterrupted.watching or threading.current_thread() is not threading.main_thread():
        yield
        return
    with contextlib.ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM):
            handler = signal.getsignal(number)
            if callable(handler):
                signal.signal(number, functools.partial(uninterrupted.receive, handler))
                stack.callback(signal.signal, number, handler)
        uninterrupted.watching = True
        stack.callback(setattr, uninterrupted, "watching", False)
        yield
