"""Compiled functions from nests of NumPy arrays to nests of NumPy arrays."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from kerasrl import backend
from kerasrl.utils import nest
from kerasrl.utils.interrupts import uninterrupted, watching_signals
from kerasrl.utils.nest import Nest, Tensor

MAX_SHARED_SIZE = 20_000
"""Up to this size, joining an array to others costs less than an argument or an operation of its own."""


class Packing:
    """Lays a nest's leaves end to end in one float32 vector, as each array handed over costs 20 µs.

    Integers travel as the bits of int32, and uint8 in a second vector. Without `join_all` a large leaf travels
    alone: on the CPU, XLA takes longer to join it than to hand it over.
    """

    def __init__(self, example: Nest, join_all: bool = True) -> None:
        self.structure = nest.apply(lambda leaf: None, example)
        self.members: dict[tuple[str, int], list[tuple[int, bool]]] = {}
        self.places = []
        sizes: dict[tuple[str, int], int] = {}
        for index, leaf in enumerate(nest.flatten(example)):
            dtype, size = keras.backend.standardize_dtype(leaf.dtype), math.prod(leaf.shape)
            group = ("uint8" if dtype == "uint8" else "float32", -1 if join_all or size <= MAX_SHARED_SIZE else index)
            is_whole = "int" in dtype and dtype != "uint8"
            self.members.setdefault(group, []).append((index, is_whole))
            place = slice(sizes.get(group, 0), sizes.get(group, 0) + size)
            sizes[group] = place.stop
            self.places.append((list(self.members).index(group), place, tuple(leaf.shape), is_whole, dtype == "bool"))

    def pack_arrays(self, leaves: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [
            np.concatenate(
                [
                    leaves[i].astype(np.int32, copy=False).view(np.float32) if is_whole else leaves[i]
                    for i, is_whole in members
                ],
                axis=None,
                dtype=dtype,
            )
            for (dtype, _), members in self.members.items()
        ]

    def pack_tensors(self, leaves: Sequence[Tensor]) -> list[Tensor]:
        def flat(index: int, is_whole: bool, dtype: str) -> Tensor:
            leaf = ops.reshape(leaves[index], [-1])
            return ops.view(ops.cast(leaf, "int32"), dtype) if is_whole else ops.cast(leaf, dtype)

        return [
            ops.concatenate([flat(*member, dtype) for member in members])
            for (dtype, _), members in self.members.items()
        ]

    def unpack(self, vectors: Sequence[Any], rows: tuple[int, ...] = ()) -> Nest:
        """The nest again, from arrays or tensors. With `rows`, each vector is a stack of that many packed nests."""
        xp: Any = np.ndarray if type(vectors[0]) is np.ndarray else ops
        leaves = []
        for vector, place, shape, is_whole, is_bool in self.places:
            leaf = vectors[vector][..., place]
            leaf = xp.reshape(xp.view(leaf, "int32") if is_whole else leaf, rows + shape)
            leaves.append(leaf != 0 if is_bool else leaf)
        return nest.unflatten(self.structure, leaves)


class Compiled:
    """`function(inputs, *options)` on the device, traced once per shape of `inputs` and value of `options`.

    Args:
        function: From a nest of tensors to a nest of tensors.
        variables: Every variable that it reads.
        writes: Every variable that it assigns.
        eager: Run it as plain Python, for debugging.
        xla: Compile with XLA.
        constants: Returns what else it reads. It is traced again when that changes.
    """

    def __init__(
        self,
        function: Callable[..., Nest],
        variables: Sequence[keras.Variable],
        writes: Sequence[keras.Variable] = (),
        *,
        eager: bool = False,
        xla: bool = True,
        constants: Callable[[], Any] = tuple,
    ) -> None:
        written = {id(variable) for variable in writes}
        self.function, self.eager, self.xla = function, eager, xla
        self.reads = [variable for variable in variables if id(variable) not in written]
        self.writes = list(writes)
        self.constants, self.traced_with = constants, None
        self.traces: dict[Hashable, Callable[[list[np.ndarray]], Nest]] = {}

    def __call__(self, inputs: dict[str, Nest], *options: Hashable) -> Nest:
        if (constants := self.constants()) != self.traced_with:
            self.traces, self.traced_with = {}, constants
        leaves = nest.flatten(inputs)
        key: Any = (options, frozenset(inputs), *[(leaf.shape, leaf.dtype) for leaf in leaves])
        if key not in self.traces:
            self.traces[key] = self._prepare(Packing(inputs), options)
        if not self.writes or uninterrupted.depth:
            return self.traces[key](leaves)
        with watching_signals(), uninterrupted:  # JAX's variables are dead until they are written back.
            return self.traces[key](leaves)

    def on_rows(self, inputs: dict[str, Nest], *options: Hashable) -> Nest:
        """Calls a row-by-row function on any number of rows, with one trace per power of two."""
        rows = nest.count_rows(inputs)
        size = 1 << (rows - 1).bit_length()
        outputs = self(nest.pad_rows(inputs, size), *options)
        return outputs if rows == size else nest.take(outputs, slice(rows))

    def _prepare(self, inward: Packing, options: tuple[Hashable, ...]) -> Callable[[list[np.ndarray]], Nest]:
        outward = inward  # Replaced when the function first runs.

        def packed(*vectors: Tensor) -> list[Tensor]:
            nonlocal outward
            outputs = self.function(inward.unpack(vectors), *options)
            outputs = nest.apply(ops.convert_to_tensor, outputs)
            outward = Packing(outputs, join_all=bool(backend.gpu_devices()))
            return outward.pack_tensors(nest.flatten(outputs))

        def eagerly(*vectors: np.ndarray) -> list[np.ndarray]:
            return [ops.convert_to_numpy(result) for result in packed(*map(ops.convert_to_tensor, vectors))]

        run = eagerly if self.eager else backend.compile_function(packed, self.reads, self.writes, self.xla)

        def call(leaves: list[np.ndarray]) -> Nest:
            vectors = run(*inward.pack_arrays(leaves))
            return outward.unpack(vectors)

        return call
