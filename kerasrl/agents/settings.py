"""Hyper-parameters, each declared once: for the signature, the checks, the config and the command line."""

import dataclasses
import difflib
import inspect
import textwrap
from annotationlib import Format, get_annotations
from collections import ChainMap
from collections.abc import Collection, Mapping
from typing import Any

from kerasrl.utils.checks import Check


@dataclasses.dataclass
class Setting:
    """The declaration of a constructor argument, and the descriptor that reads it."""

    default: Any
    check: Any
    doc: str
    name: str = ""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name
        inherited = next((vars(base)[name] for base in owner.__mro__[1:] if name in vars(base)), None)
        if isinstance(inherited, Setting):
            self.check, self.doc = self.check or inherited.check, self.doc or inherited.doc

    def validate(self, value: Any) -> Any:
        if value is None and (self.default is None or self.name in MAY_BE_NONE):
            return None
        return value if self.check is None else self.check(self.name, value)

    def __get__(self, agent: Any, owner: type) -> Any:
        return self if agent is None else agent.chosen.values.get(self.name)


MAY_BE_NONE = ("action_mask_key", "max_grad_norm")


def setting(*, default: Any, check: Check | None = None, doc: str = "") -> Any:
    """Declares a constructor argument of an agent. A subclass may redeclare one with only a new default.

    Args:
        default: None leaves the choice to the agent's `defaults`, which sees the spaces.
        check: What values it takes.
        doc: Its meaning and unit.
    """
    return Setting(default, check, doc)


def declare(agent_class: Any, without: Collection[str] = ()) -> None:
    """Collects a class's settings into `declared`, its signature and its docstring."""
    declared = {name: each for name, each in getattr(agent_class, "declared", {}).items() if name not in without}
    own = {name: each for name, each in vars(agent_class).items() if isinstance(each, Setting)}
    agent_class.declared = declared = declared | own
    annotations = ChainMap(*(get_annotations(base, format=Format.FORWARDREF) for base in agent_class.__mro__))
    agent_class.__signature__ = inspect.Signature(
        [
            inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, default=each.default, annotation=annotations.get(name)
            )
            for name, each in declared.items()
        ]
    )
    lines = [
        textwrap.fill(f"{name}: {each.doc}", 100, initial_indent=" " * 4, subsequent_indent=" " * 8)
        for name, each in declared.items()
    ]
    agent_class.__doc__ = "\n".join([inspect.cleandoc(agent_class.__doc__ or ""), "", "Args:", *lines])


class Chosen:
    """An agent's settings. It is a plain object, so Keras does not track the networks in it.

    Attributes:
        values: Of every setting.
        explicit: The names of those that the user gave.
    """

    def __init__(self, agent_class: Any, given: Mapping[str, Any]) -> None:
        self.owner, self.declared = agent_class.__name__, agent_class.declared
        self.values = {name: each.default for name, each in self.declared.items()}
        self.explicit: set[str] = set()
        for name, value in given.items():
            self.set(name, value)

    def check(self, name: str, value: Any) -> Any:
        if name not in self.declared:
            close = difflib.get_close_matches(RENAMED.get(name, name), self.declared, 1)
            hint = f"Did you mean {close[0]}?" if close else f"help(kerasrl.{self.owner}) lists its arguments."
            raise TypeError(f"{self.owner} has no argument {name!r}. {hint}")
        return self.declared[name].validate(value)

    def set(self, name: str, value: Any) -> None:
        self.values[name] = value = self.check(name, value)
        (self.explicit.discard if value is None else self.explicit.add)(name)

    def refuse_together(self, name: str, others: Collection[str]) -> None:
        """Raises if `name` was given together with a setting that it would silence."""
        for other in others:
            if {name, other} <= self.explicit:
                raise ValueError(f"{self.owner} cannot use both {name} and {other}. Leave one of them out.")


RENAMED = {
    "lr": "learning_rate",
    "buffer_size": "replay",
    "n_steps": "rollout_steps",
    "learning_starts": "warmup_steps",
}
