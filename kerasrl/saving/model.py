"""The saving methods that agents and policies share, and `load`."""

import os
from pathlib import Path
from typing import Any

import keras

from kerasrl.saving.encoding import find_class
from kerasrl.saving.files import open_file, write_file
from kerasrl.saving.sizes import require_backed
from kerasrl.saving.state import StateReader, write_state
from kerasrl.utils import nest


class SavableModel(keras.Model):
    """A model whose file holds one tree of state, in place of the attributes that Keras would walk.

    So files do not depend on attribute names, and hold what Keras leaves out: counters, seeds and replay.
    """

    def file_state(self) -> dict[str, Any]:
        """What the model's file holds."""
        raise NotImplementedError

    def restore(self, state: dict[str, Any]) -> None:
        """Takes on `state`, or raises and stays unchanged."""
        raise NotImplementedError

    def apply_overrides(self, overrides: dict[str, Any]) -> None:
        """Lets arguments given to `load` win over the state that has just been restored."""

    def save(self, filepath: str | os.PathLike[str], *, overwrite: bool = True) -> None:
        """Writes a `.keras` or `.h5` file that `kerasrl.load` reads. The write is atomic."""
        self._write(filepath, (".keras", ".h5"), self.file_state(), overwrite)

    def save_weights(self, filepath: str | os.PathLike[str], overwrite: bool = True) -> None:
        """Writes the same state as `save`, without the settings, to a `.weights.h5` file."""
        self._write(filepath, (".weights.h5",), self.file_state(), overwrite)

    def _write(self, path: Any, suffixes: tuple[str, ...], state: dict[str, Any], overwrite: bool) -> None:
        if not os.fspath(path).endswith(suffixes):
            raise ValueError(f"The file name must end in {' or '.join(suffixes)}, but it is {os.fspath(path)!r}.")
        if not overwrite and Path(path).expanduser().exists():
            raise FileExistsError(f"{path} exists. Choose another name, or pass overwrite=True.")
        config = None if suffixes == (".weights.h5",) else keras.saving.serialize_keras_object(self)
        write_file(path, config, state)

    def load_weights(self, filepath: str | os.PathLike[str]) -> None:
        """Restores the state in a file that `save` or `save_weights` wrote. On an error nothing changes."""
        with open_file(filepath) as (_, reader):
            self.restore(reader.state())

    def save_own_variables(self, store: Any) -> None:
        write_state(store, self.file_state())

    def load_own_variables(self, store: Any) -> None:
        self.restore(StateReader(store).state())

    def get_build_config(self) -> None:
        """None: the spaces in the config are all that building needs."""

    def __dir__(self) -> list[str]:
        # `keras.saving.load_model` expects a group of weights for each Keras object that `dir` lists.
        def holds_keras_object(name: str) -> bool:
            try:
                value = getattr(self, name)
                leaves = nest.flatten(list(value.values()) if isinstance(value, dict) else value)
            except Exception:  # Some of Keras's properties raise, each in its own way.
                return False
            return any(isinstance(leaf, keras.Layer | keras.Optimizer) for leaf in leaves)

        return [name for name in super().__dir__() if not holds_keras_object(name)]


def load(
    path: str | os.PathLike[str],
    custom_objects: dict[str, Any] | None = None,
    *,
    safe_mode: bool = True,
    **overrides: Any,
) -> Any:
    """Reads an agent or a policy from a `.keras` or `.h5` file. No env is needed.

    Args:
        path: A file that `save` wrote.
        custom_objects: Your unregistered classes, by name.
        safe_mode: False lets a `Lambda` layer in the file run its code. Use it only on a file you trust.
        **overrides: Constructor arguments that replace the saved ones.
    """
    with open_file(path) as (config, reader):
        if config is None:
            raise ValueError(f"{path} holds no settings. Create the agent, then call agent.load_weights on it.")

        def build() -> Any:
            with keras.saving.custom_object_scope(custom_objects or {}):
                model_class = find_class(config["registered_name"] or config["class_name"], SavableModel)
                model = model_class.from_config(config["config"], safe_mode=safe_mode, **overrides)
                if config.get("compile_config"):
                    model.compile_from_config(config["compile_config"])
                return model

        require_backed(build, reader.store.limit, path)
        model = build()
        with keras.saving.custom_object_scope(custom_objects or {}):
            model.restore(reader.state())
        model.apply_overrides(overrides)
        return model
