"""Catches Python state written in a compiled hook, which would run once, at tracing, and never again."""

import contextlib
from collections.abc import Collection, Iterator
from typing import Any


def _members(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return [*value, *value.values()]
    return list(value) if isinstance(value, list | set) else []


@contextlib.contextmanager
def python_state_frozen(owner: Any, ignored: Collection[str]) -> Iterator[None]:
    """Raises RuntimeError if an attribute of `owner` is assigned inside, or a list, set or dict of its changes."""

    def snapshot() -> dict[str, list[Any]]:
        return {name: [value, *_members(value)] for name, value in vars(owner).items() if name not in ignored}

    before = snapshot()
    yield
    for name, after in snapshot().items():
        if list(map(id, after)) != list(map(id, before.get(name, ()))):
            if name in before:
                vars(owner)[name] = before[name][0]
            else:
                del vars(owner)[name]
            raise RuntimeError(
                f"{type(owner).__name__} changes self.{name} inside a compiled hook, whose Python runs only once. "
                "Keep state in a weight (self.add_weight, then assign), return values through the loss's aux dict, "
                "or debug with compile(run_eagerly=True)."
            )
