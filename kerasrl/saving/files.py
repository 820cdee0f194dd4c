"""The containers: one HDF5 file, alone or inside a `.keras` archive."""

import contextlib
import json
import os
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import keras
import numpy as np

from kerasrl.saving.atomic import atomic_path
from kerasrl.saving.state import StateReader, write_state

WEIGHTS_MEMBER = "model.weights.h5"
MAX_INFLATION = 100


def write_file(path: str | os.PathLike[str], config: dict[str, Any] | None, state: dict[str, Any]) -> None:
    """Writes a `.keras` archive or an `.h5` file, atomically. A weights file has no config."""
    text = json.dumps(config)
    with atomic_path(path) as draft:
        archived = os.fspath(path).endswith(".keras")
        data = draft.with_name("data") if archived else draft
        with data.open("w+b") as raw, h5py.File(raw, "w") as file:
            write_state(file.create_group("vars"), state)
            if config and not archived:
                file["config"] = np.frombuffer(text.encode(), np.uint8)
        if archived:
            with zipfile.ZipFile(draft, "w") as archive:
                archive.writestr("metadata.json", json.dumps({"keras_version": keras.__version__}))
                archive.writestr("config.json", text)
                archive.write(data, WEIGHTS_MEMBER)


class _Datasets:
    """An HDF5 group as a store of arrays. It refuses a dataset that is larger than the file."""

    def __init__(self, group: h5py.Group, path: Path) -> None:
        self.group, self.path, self.limit = group, path, group.file.id.get_filesize()

    def __contains__(self, name: str) -> bool:
        return name in self.group

    def __getitem__(self, name: str) -> np.ndarray:
        with _reading(self.path):
            dataset = self.group[name]
            if dataset.nbytes > self.limit:
                raise OSError(f"it claims an array of {dataset.nbytes:,} bytes")
            return dataset[()]


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, KeyError, RuntimeError, zipfile.BadZipFile, json.JSONDecodeError, UnicodeError) as error:
        raise ValueError(
            f"{path} is cut short, damaged or not a kerasrl file ({error}). Use a file that save wrote. "
            "For a plain Keras weight file, use policy.import_model_from_h5."
        ) from error


@contextlib.contextmanager
def open_file(path: str | os.PathLike[str]) -> Iterator[tuple[dict[str, Any] | None, StateReader]]:
    """Yields a file's config, if it has one, and the reader of its state."""
    path = Path(path).expanduser()
    with contextlib.ExitStack() as stack:
        raw = stack.enter_context(path.open("rb"))
        config, data = None, path
        with _reading(path):
            if raw.read(2) == b"PK":
                archive = stack.enter_context(zipfile.ZipFile(raw))
                if sum(member.file_size for member in archive.infolist()) > MAX_INFLATION * path.stat().st_size:
                    raise OSError(f"it would unpack to over {MAX_INFLATION} times its size")
                config = json.loads(archive.read("config.json"))
                # HDF5 seeks, which is slow inside an archive.
                data = Path(archive.extract(WEIGHTS_MEMBER, stack.enter_context(tempfile.TemporaryDirectory())))
            file = stack.enter_context(h5py.File(data, "r"))
            if "config" in file:
                config = json.loads(_Datasets(file, path)["config"].tobytes())
            store = _Datasets(file["vars"], path)
        yield config, StateReader(store)
