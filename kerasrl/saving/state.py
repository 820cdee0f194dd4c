"""A tree of state in a flat store of arrays: a JSON manifest, and the checksummed arrays that it names."""

import json
import zlib
from typing import Any

import numpy as np

from kerasrl.saving.encoding import decode, encode

FORMAT_VERSION = 1


def write_state(store: Any, state: dict[str, Any]) -> None:
    """Writes `state`, one array at a time, to an HDF5 group or a Keras store."""
    checksums: list[int] = []

    def store_array(value: Any) -> int:
        array = np.asarray(value, order="C")
        store[str(len(checksums))] = array
        checksums.append(_checksum(array))
        return len(checksums) - 1

    manifest = {"format_version": FORMAT_VERSION, "state": encode(state, store_array), "checksums": checksums}
    text = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
    store["manifest"], store["manifest_checksum"] = text, np.array(_checksum(text))


def _checksum(array: np.ndarray) -> int:
    return zlib.crc32(array.reshape(-1).view(np.uint8).data, zlib.crc32(f"{array.dtype.name}{array.shape}".encode()))


def require_known_version(version: int) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(
            f"The file has format version {version}, and this kerasrl reads up to {FORMAT_VERSION}. Upgrade kerasrl."
        )


class _LazyArray:
    """An array that stays in the file until `np.asarray` asks for it."""

    def __init__(self, reader: StateReader, index: int) -> None:
        self.reader, self.index = reader, index

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self.reader.array(self.index)


class StateReader:
    """Reads what `write_state` wrote, and refuses what has changed since."""

    def __init__(self, store: Any) -> None:
        if "manifest" not in store:
            raise ValueError(
                "kerasrl did not write this file. For a plain Keras weight file, use policy.import_model_from_h5."
            )
        self.store = store
        text = np.asarray(store["manifest"])
        try:
            self.manifest = json.loads(text.tobytes())
        except ValueError:
            raise ValueError(_DAMAGED) from None
        require_known_version(self.manifest["format_version"])
        if _checksum(text) != int(np.asarray(store["manifest_checksum"])):
            raise ValueError(_DAMAGED)

    def array(self, index: int) -> np.ndarray:
        array = np.asarray(self.store[str(index)])
        if _checksum(array) != self.manifest["checksums"][index]:
            raise ValueError(_DAMAGED)
        return array

    def state(self) -> dict[str, Any]:
        """The tree. Arrays under `replay` are read on demand, as a second copy of them might not fit."""
        return {
            name: decode(part, (lambda index: _LazyArray(self, index)) if name == "replay" else self.array)
            for name, part in self.manifest["state"].items()
        }


_DAMAGED = "The file is damaged: its data does not match its checksums. Use another copy, or an earlier save."
