"""Nests: arrays inside dicts, tuples and lists. These run on every step, where `keras.tree` is too slow."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

Tensor = Any
"""A tensor of the Keras backend."""
Nest = Any
"""An array or a tensor, or dicts and tuples of them."""
Batch = dict[str, Nest]
"""Named columns with one row per transition."""
SEQUENCES = (tuple, list)  # Writing `tuple | list` in place would build a new union on each call.


def flatten(nest: Nest) -> list[Any]:
    """The leaves, with dicts in sorted-key order."""
    if isinstance(nest, dict):
        nest = [nest[key] for key in sorted(nest)]
    elif not isinstance(nest, SEQUENCES):
        return [nest]
    leaves = []
    for child in nest:
        if type(child) is np.ndarray:
            leaves.append(child)
        else:
            leaves += flatten(child)
    return leaves


def unflatten(like: Nest, leaves: Sequence[Any]) -> Nest:
    """The inverse of `flatten`: `leaves` in the structure of `like`."""
    return _fill(like, iter(leaves))


def _fill(like: Nest, leaves: Iterator[Any]) -> Nest:
    if isinstance(like, dict):
        return {key: _fill(like[key], leaves) for key in sorted(like)}
    if isinstance(like, SEQUENCES):
        return tuple([_fill(child, leaves) for child in like])
    return next(leaves)


def apply(function: Callable[..., Any], nest: Nest, *others: Nest) -> Nest:
    """Maps `function` over the matching leaves of one or more nests."""
    if isinstance(nest, dict):
        return {key: apply(function, child, *[other[key] for other in others]) for key, child in nest.items()}
    if isinstance(nest, SEQUENCES):
        return tuple([apply(function, *children) for children in zip(nest, *others, strict=True)])
    return function(nest, *others)


def take(nest: Nest, rows: Any) -> Nest:
    """The given rows of every leaf."""
    if type(rows) is np.ndarray and rows.dtype.kind == "i":  # `take` is several times faster than indexing.
        return apply(lambda leaf: np.take(leaf, rows, axis=0), nest)
    return apply(lambda leaf: leaf[rows], nest)


def concatenate(nests: Sequence[Nest]) -> Nest:
    """Joins nests of one structure along their rows."""
    first = nests[0]
    if isinstance(first, dict):
        return {
            key: (np.concatenate if type(leaf) is np.ndarray else concatenate)([nest[key] for nest in nests])
            for key, leaf in first.items()
        }
    if isinstance(first, SEQUENCES):
        return tuple([concatenate(children) for children in zip(*nests, strict=True)])
    return np.concatenate(nests)


def count_rows(nest: Nest) -> int:
    """The length of the first axis."""
    return flatten(nest)[0].shape[0]


def pad_rows(nest: Nest, size: int) -> Nest:
    """Repeats rows until there are `size`, so that a compiled function sees few shapes."""
    rows = count_rows(nest)
    return nest if rows == size else take(nest, np.arange(size) % rows)
