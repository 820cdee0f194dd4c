"""Rings of rows: plain arrays, and images that share their frames."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kerasrl.spaces.observations import ImageLayout


class Frames:
    """A ring of images, cut along the stack or channel axis. Each row refers to its frames.

    Consecutive observations repeat most of their frames, so equal frames of one env are one `bytes` object.
    Frames are compared by content, which is right for any env, and Python frees each with its last row.
    """

    def __init__(self, capacity: int, shape: tuple[int, ...], dtype: np.dtype, layout: ImageLayout) -> None:
        self.shape, self.dtype = shape, dtype
        self.channels_last = len(shape) == 3 and layout.height_axis == 0
        self.count = 1 if len(shape) == 2 else shape[-1] if self.channels_last else shape[0]
        self.references = np.empty((capacity, self.count), object)

    @property
    def least_bytes_per_row(self) -> int:
        """What a row adds if it brings one new frame. Three channels are colours, and all are new."""
        new = math.prod(self.shape) * self.dtype.itemsize
        return new if self.count == 3 else new // self.count

    def split(self, image: np.ndarray, known: dict[bytes, bytes]) -> list[bytes]:
        """The frames of `image`. One that is in `known` is taken from there; another is added."""
        frames = np.moveaxis(image, -1, 0) if self.channels_last else image.reshape(self.count, -1)
        return [known.setdefault(data, data) for data in map(np.ndarray.tobytes, frames)]

    def take(self, slots: np.ndarray, axis: int = 0) -> np.ndarray:
        data = np.frombuffer(bytearray().join(self.references[slots].ravel().tolist()), self.dtype)
        if self.channels_last:
            return np.moveaxis(data.reshape(len(slots), self.count, *self.shape[:2]), 1, -1)
        return data.reshape(len(slots), *self.shape)


class _Joined:
    """Frames that become one array only while they are written."""

    def __init__(self, frames: Sequence[bytes]) -> None:
        self.frames = frames

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.frombuffer(b"".join(self.frames), np.uint8).reshape(len(self.frames), -1)


def export_frames(rings: Sequence[Frames], slots: np.ndarray, block_bytes: int) -> dict[str, Any]:
    """The rows `slots` of rings that share frames: each frame once, in blocks, and each row's frame numbers."""
    numbers: dict[int, int] = {}
    frames: list[bytes] = []

    def number(frame: bytes) -> int:
        if id(frame) not in numbers:
            numbers[id(frame)] = len(frames)
            frames.append(frame)
        return numbers[id(frame)]

    rows = [np.frompyfunc(number, 1, 1)(ring.references[slots]).astype(np.int64) for ring in rings]
    step = max(1, block_bytes // len(frames[0]))
    return {"rows": rows, "blocks": [_Joined(frames[i : i + step]) for i in range(0, len(frames), step)]}


def import_frames(rings: Sequence[Frames], slots: np.ndarray, state: dict[str, Any]) -> None:
    """The inverse of `export_frames`, for the newest `len(slots)` rows."""
    frames = np.array([row.tobytes() for block in state["blocks"] for row in np.asarray(block)], object)
    for ring, rows in zip(rings, state["rows"], strict=True):
        ring.references[slots] = frames[np.asarray(rows)[-len(slots) :]]
