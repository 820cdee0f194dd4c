"""Which spaces are supported, and their form in JSON."""

from typing import Any

import numpy as np
from gymnasium import spaces

from kerasrl.utils.maths import split_space
from kerasrl.utils.nest import Nest

_FIXES = {
    "Text": "encode the text as a fixed number of token ids (MultiDiscrete) or as an embedding (Box)",
    "Graph": "pad its nodes and edges to fixed sizes (Box)",
    "Sequence": "pad it to a fixed length (Box)",
}


def named_leaves(space: spaces.Space, name: str) -> list[tuple[str, tuple[Any, ...], Any]]:
    """`(name, keys, space)` of each leaf, in the order of `nest.flatten`. Refuses unsupported spaces."""

    def walk(node: Nest, keys: tuple[Any, ...]) -> list[tuple[str, tuple[Any, ...], Any]]:
        if isinstance(node, dict | tuple):
            children = node.items() if isinstance(node, dict) else enumerate(node)
            return [leaf for key, child in children for leaf in walk(child, (*keys, key))]
        field = name + "".join(f"[{key!r}]" for key in keys)
        if isinstance(node, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
            return [(field, keys, node)]
        kind = type(node).__name__
        fix = _FIXES.get(kind, "describe it with gymnasium.spaces Box, Discrete, MultiDiscrete or MultiBinary")
        raise ValueError(
            f"The {field} is a {kind} space, which kerasrl cannot use. In a wrapper such as "
            f"gymnasium.wrappers.Transform{name.title()}, drop it or {fix}."
        )

    leaves = walk(split_space(space), ())
    if not leaves:
        raise ValueError(f"The {name} space {space} is empty. Give it at least one entry.")
    return leaves


def to_json(space: Any) -> dict[str, Any]:
    """A description made of JSON's types. Bounds are written in full, so a file backs every shape it names."""
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "items": [[key, to_json(space[key])] for key in sorted(space.keys())]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "items": [to_json(child) for child in space]}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    for kind, fields in _FIELDS.items():
        if isinstance(space, getattr(spaces, kind)):
            values = {field: getattr(space, field).tolist() for field in fields}
            return {"type": kind, "dtype": space.dtype.name, **values}
    named_leaves(space, "observation")
    raise ValueError(f"Expected a gymnasium space, but got {space!r}.")


_FIELDS = {"Box": ("low", "high"), "Discrete": ("n", "start"), "MultiDiscrete": ("nvec", "start")}


def from_json(description: dict[str, Any]) -> spaces.Space:
    """The inverse of `to_json`."""
    kind = description["type"]
    if kind == "Dict":
        return spaces.Dict({key: from_json(child) for key, child in description["items"]})
    if kind == "Tuple":
        return spaces.Tuple([from_json(child) for child in description["items"]])
    if kind == "MultiBinary":
        return spaces.MultiBinary(description["n"])
    dtype = np.dtype(description["dtype"])
    values = {field: description[field] for field in _FIELDS[kind]}
    if kind != "Discrete":
        values = {field: np.array(value, dtype) for field, value in values.items()}
    return getattr(spaces, kind)(**values, dtype=dtype.type)


def same_space(first: spaces.Space, second: spaces.Space) -> bool:
    """Whether the spaces have the same members, whatever the order of their keys."""
    return to_json(first) == to_json(second)
