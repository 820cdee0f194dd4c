"""Calls the hooks that callbacks override, and no others. Keras's `CallbackList` costs too much per step."""

from collections.abc import Callable, Sequence
from typing import Any

import keras

from kerasrl.callbacks.callback import Callback
from kerasrl.utils.configurable import overrides


def as_list(callbacks: Any) -> list[keras.callbacks.Callback]:
    """The `callbacks` argument as a list: it may be None, one callback, several or a `CallbackList`."""
    if isinstance(callbacks, keras.callbacks.CallbackList):
        callbacks = callbacks.callbacks
    callbacks = [] if callbacks is None else keras.tree.flatten(callbacks)
    for callback in callbacks:
        if not isinstance(callback, keras.callbacks.Callback):
            raise TypeError(f"callbacks must hold instances of keras.callbacks.Callback, but one is {callback!r}.")
    return callbacks


class Hooks:
    """For each frequent hook, the list of bound methods to call."""

    def __init__(self, callbacks: Sequence[keras.callbacks.Callback]) -> None:
        self.callbacks = list(callbacks)
        self.episode_start = self.named("on_episode_start")
        self.episode_end = self.named("on_episode_end")
        self.before_actions = self.named("before_compute_actions")
        self.step_end = self.named("on_step_end")
        self.postprocess = self.named("postprocess_trajectory")
        self.learn_on_batch = self.named("on_learn_on_batch")
        self.batch_begin = self.named("on_train_batch_begin", "on_batch_begin")
        self.batch_end = self.named("on_train_batch_end", "on_batch_end")

    def frequent(self) -> list[Callable[..., Any]]:
        """All the methods that run within an epoch."""
        acting = [*self.episode_start, *self.episode_end, *self.before_actions, *self.step_end]
        return [*acting, *self.postprocess, *self.learn_on_batch, *self.batch_begin, *self.batch_end]

    def named(self, *names: str) -> list[Callable[..., Any]]:
        """Of each callback, the first of these methods that it overrides. Keras forwards a hook to its alias."""
        found = ([name for name in names if overrides(callback, Callback, name)] for callback in self.callbacks)
        return [getattr(callback, own[0]) for callback, own in zip(self.callbacks, found, strict=True) if own]

    def call(self, name: str, *arguments: Any) -> None:
        """Calls an infrequent hook."""
        for hook in self.named(name):
            hook(*arguments)

    def statistics(self) -> dict[str, float]:
        return {name: float(value) for hook in self.named("statistics") for name, value in hook().items()}
