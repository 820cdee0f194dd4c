"""A base for the plain objects that are saved by their constructor arguments."""

import functools
import inspect
from annotationlib import Format
from typing import Any, Self

import keras

register = keras.saving.register_keras_serializable(package="kerasrl")
# A user's annotation may name something that is imported only for type checkers.
signature = functools.partial(inspect.signature, annotation_format=Format.FORWARDREF)


class Configurable:
    """Derives `get_config` from the constructor, so that a subclass seldom has to write one."""

    _arguments: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        instance = super().__new__(cls)
        instance._arguments = (args, kwargs)
        return instance

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments: the attribute of the same name if there is one, else as given."""
        if type(self).__init__ is object.__init__:
            return {}
        args, kwargs = self._arguments
        bound = signature(self.__init__).bind_partial(*args, **kwargs)  # type: ignore[misc]
        bound.apply_defaults()
        given = {}
        for name, value in bound.arguments.items():
            kind = bound.signature.parameters[name].kind
            if kind is inspect.Parameter.VAR_KEYWORD:
                given.update(value)
            elif kind is not inspect.Parameter.VAR_POSITIONAL:
                given[name] = value
            elif value:
                raise TypeError(f"{type(self).__name__} takes *{name}: give it get_config and from_config.")
        return {name: vars(self).get(name, value) for name, value in given.items()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """The inverse of `get_config`."""
        return cls(**config)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in self.get_config().items())})"


def overrides(instance: object, base: type, name: str) -> bool:
    """Whether `instance` has another method `name` than `base` gives it."""
    method = getattr(instance, name, None)
    return method is not None and getattr(method, "__func__", method) is not getattr(base, name)
