"""Building, walking and rewiring Keras models."""

import contextlib
import random
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import keras


@contextlib.contextmanager
def building(seed: int | None) -> Iterator[None]:
    """Makes the layers created inside repeatable, and leaves Python's generator as it was.

    Keras takes the seeds of initialisers and dropout from `random`, and offers no local source.
    """
    with warnings.catch_warnings(), contextlib.ExitStack() as stack:
        # Inputs cannot be named after a Dict's keys, which may hold a slash or be a layer's name.
        warnings.filterwarnings("ignore", "When providing `inputs` as a dict")
        if seed is not None:
            stack.callback(random.setstate, random.getstate())
            random.seed(seed)
        yield


@contextlib.contextmanager
def default_dtype(name: str | None) -> Iterator[None]:
    """Gives the layers created inside that dtype policy, unless it is None. Keras keeps it by thread."""
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(name or before)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


def all_layers(layer: keras.Layer) -> list[keras.Layer]:
    """`layer`, and every layer inside it."""
    children = layer.layers if isinstance(layer, keras.Model) else keras.tree.flatten(list(vars(layer).values()))
    unique = {id(child): child for child in children if isinstance(child, keras.Layer)}
    return [layer, *(inner for child in unique.values() for inner in all_layers(child))]


def freezable_parts(model: keras.Model) -> list[Any]:
    """The layers that have weights, outer ones first, and then the weights. Each has its own flag `trainable`."""
    return [*(layer for layer in all_layers(model) if layer.weights), *model.weights]


def set_trainable(model: keras.Model, flags: Sequence[bool]) -> None:
    """Freezes or thaws each of `freezable_parts`."""
    if len(parts := freezable_parts(model)) != len(flags):
        raise ValueError("This state is of networks with other layers. Create the same ones, or use kerasrl.load.")
    for part, trainable in zip(parts, flags, strict=True):
        part.trainable = trainable


def rebuild(model: keras.Model, **functions: Any) -> keras.Model:
    """`keras.models.clone_model`, without its `compile`, which fails on a pre-trained model's unregistered loss."""
    compiled, model.compiled = model.compiled, False
    try:
        with building(None):
            return keras.models.clone_model(model, **functions)
    finally:
        model.compiled = compiled


def is_graph(layer: keras.Layer) -> bool:
    """Whether it is a Sequential or a Functional model, which `rebuild` takes."""
    return isinstance(layer, keras.Sequential | keras.Function)
