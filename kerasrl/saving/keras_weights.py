"""Reads a plain network's weights from the HDF5 files of Keras 1, 2 and 3, under any suffix."""

import os
import shutil
import tempfile
from pathlib import Path

import h5py
import keras

from kerasrl.utils.variables import get_values, set_values


def import_weights(network: keras.Model, path: str | os.PathLike[str]) -> None:
    """Loads `network` by the order of its layers. On an error it stays unchanged."""
    path = Path(path).expanduser()
    with path.open("rb") as raw:
        try:
            with h5py.File(raw, "r") as file:
                is_legacy = "layer_names" in file.attrs or "model_weights" in file
        except OSError as error:
            raise ValueError(f"{path} is cut short or is not HDF5. Give a file that save_weights wrote.") from error
    before = get_values(network.weights)
    with tempfile.TemporaryDirectory() as folder:
        try:  # Keras picks its reader by the suffix.
            network.load_weights(shutil.copy(path, Path(folder, "legacy.h5" if is_legacy else "new.weights.h5")))
        except (ValueError, KeyError, OSError) as error:
            set_values(network.weights, before)
            raise ValueError(
                f"The weights in {path} do not fit the network, whose shapes are {[v.shape for v in before]}. "
                "Give the agent the same network that they were trained in."
            ) from error
