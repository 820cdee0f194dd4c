"""Uniform replay, with n-step returns."""

import copy
from typing import Any

import numpy as np
import psutil
from gymnasium import spaces

from kerasrl.replay.storage import Frames, export_frames, import_frames
from kerasrl.spaces import ObservationCodec, image_layout
from kerasrl.utils import checks, nest
from kerasrl.utils.configurable import Configurable, register
from kerasrl.utils.nest import Batch

BLOCK_BYTES = 2**24


@register
class ReplayBuffer(Configurable):
    """A ring of the latest transitions, sampled uniformly with replacement.

    Rows are numbered in the order they were added, and row `n` lies in slot `n % capacity`.

    Args:
        capacity: Transitions kept. Memory is taken as they arrive.
    """

    def __init__(self, capacity: int = 1_000_000) -> None:
        self.capacity = checks.whole(1)("capacity", capacity)
        self.codec: ObservationCodec | None = None
        self.clear()

    def clear(self) -> None:
        """Forgets every transition."""
        self.added = 0
        self.size = 0
        self.columns: Batch = {}
        self.images: list[tuple[int, Frames, Frames]] = []
        self.ahead = np.zeros(0, np.int32)  # How many rows later the episode goes on, or 0.
        self.open_rows: dict[int, int] = {}  # By env: the latest row of its running episode.
        self.recent_frames: dict[tuple[int, int], dict[bytes, bytes]] = {}

    def __len__(self) -> int:
        return self.size

    def build(self, observation_space: spaces.Space) -> None:
        """Learns which observations are images, and raises MemoryError if a full buffer cannot fit."""
        self.codec = ObservationCodec(observation_space)
        row_bytes = 32
        for leaf in self.codec.leaves:
            layout = image_layout(leaf.space)
            frames = layout and Frames(0, leaf.shape, leaf.dtype, layout)
            row_bytes += frames.least_bytes_per_row if frames else 2 * leaf.size * leaf.dtype.itemsize
        memory = psutil.virtual_memory().total
        if row_bytes * self.capacity > memory:
            raise MemoryError(
                f"A replay of {self.capacity:,} transitions needs {row_bytes * self.capacity / 1e9:,.1f} GB, and "
                f"this machine has {memory / 1e9:,.1f} GB. Pass "
                f"replay=kerasrl.replay.{type(self).__name__}(capacity={memory // 2 // row_bytes}) or less."
            )

    def start(self, env: Any) -> None:
        """Called as `fit` begins. Episodes that the last `fit` left unfinished count as truncated."""
        for row in self.open_rows.values():
            if row >= self.added - self.size:
                self.columns["truncated"][row % self.capacity] = True
        self.open_rows.clear()

    def _allocate(self, example: Batch) -> None:
        self.ahead = np.zeros(self.capacity, np.int32)
        leaves = self.codec.leaves if self.codec else []
        self.images = [
            (index, *(Frames(self.capacity, leaf.shape, leaf.dtype, layout) for _ in range(2)))  # type: ignore[misc]
            for index, leaf in enumerate(leaves)
            if (layout := image_layout(leaf.space))
        ]
        for name, column in example.items():
            framed = {image[0]: image[1 + (name != "obs")] for image in self.images if name in ("obs", "next_obs")}
            rings = [
                framed.get(index) or np.empty((self.capacity, *leaf.shape[1:]), leaf.dtype)
                for index, leaf in enumerate(nest.flatten(column))
            ]
            self.columns[name] = nest.unflatten(column, rings)

    def add(self, batch: Batch) -> None:
        """Stores transitions. Those of one `env_index` (0 if the column is absent) must be in order of time."""
        if not self.columns:
            self._allocate(batch)
        if batch.keys() != self.columns.keys():
            raise ValueError(
                f"Replay holds the columns {sorted(self.columns)}, but these transitions have {sorted(batch)}. "
                "Keep the same masks and postprocessing between fits, or call agent.replay.clear()."
            )
        count = len(batch["rewards"])
        room = self.capacity - self.added % self.capacity
        if count > room:
            self.add(nest.take(batch, slice(room)))
            return self.add(nest.take(batch, slice(room, None)))
        slots = slice(self.capacity - room, self.capacity - room + count)
        for name, column in self.columns.items():
            if type(column) is np.ndarray:
                column[slots] = batch[name]
                continue
            for ring, values in zip(nest.flatten(column), nest.flatten(batch[name]), strict=True):
                if type(ring) is np.ndarray:
                    ring[slots] = values
        envs = batch["env_index"].tolist() if "env_index" in batch else [0] * count
        if self.images:
            self._add_images(batch, envs, slots.start)
        self._link(envs, (batch["terminated"] | batch["truncated"]).tolist(), slots)
        self.added += count
        self.size = min(self.size + count, self.capacity)
        return None

    def _add_images(self, batch: Batch, envs: list[int], first_slot: int) -> None:
        obs, next_obs = nest.flatten(batch["obs"]), nest.flatten(batch["next_obs"])
        for leaf, before, after in self.images:
            for row, env in enumerate(envs):
                known = self.recent_frames.get((leaf, env), {})
                before.references[first_slot + row] = before.split(obs[leaf][row], known)
                after.references[first_slot + row] = frames = after.split(next_obs[leaf][row], known)
                self.recent_frames[leaf, env] = dict(zip(frames, frames, strict=True))

    def _link(self, envs: list[int], ended: list[bool], slots: slice) -> None:
        self.ahead[slots] = 0
        oldest = self.added + len(envs) - self.capacity
        for row, (env, last) in enumerate(zip(envs, ended, strict=True), self.added):
            previous = self.open_rows.pop(env, None)
            if previous is not None and previous >= oldest:
                self.ahead[previous % self.capacity] = row - previous
            if not last:
                self.open_rows[env] = row

    def latest_slots(self, count: int) -> np.ndarray:
        """The slots of the newest `count` rows that are still held, oldest first."""
        return np.arange(self.added - min(count, self.size), self.added) % self.capacity

    def draw(self, count: int, rng: np.random.Generator, timestep: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Random slots, and their importance weights."""
        rows = (rng.random(count) * self.size).astype(np.intp)  # A fifth of the cost of `integers`.
        return (rows + (self.added - self.size)) % self.capacity, np.ones(count, np.float32)

    def gather(self, slots: np.ndarray, gamma: float = 0.99, n_step: int = 1) -> Batch:
        """The transitions that start at `slots`, each `n_step` long or up to its episode's latest step."""
        rewards = self.columns["rewards"].take(slots)
        discounts = np.full(len(slots), gamma, np.float32)
        ends = slots
        for _ in range(n_step - 1):
            ahead = self.ahead.take(ends)
            goes_on = ahead > 0
            ends = (ends + ahead) % self.capacity
            rewards += discounts * goes_on * self.columns["rewards"].take(ends)
            discounts[goes_on] *= gamma
        batch = {}
        for name, column in self.columns.items():
            rows = ends if n_step > 1 and (name[:5] == "next_" or name in ("terminated", "truncated")) else slots
            batch[name] = column.take(rows, 0) if type(column) is np.ndarray else _take(column, rows)
        discounts[batch["terminated"]] = 0
        batch["rewards"], batch["discounts"] = rewards, discounts
        return batch

    def sample(
        self,
        batch_size: int,
        rng: np.random.Generator | None = None,
        *,
        gamma: float = 0.99,
        n_step: int = 1,
        timestep: int = 0,
    ) -> Batch:
        """A training batch. Its column `slots` is for `update_priorities`."""
        if not self.size:
            raise ValueError("The replay is empty. Call fit or add first.")
        slots, weights = self.draw(batch_size, rng or np.random.default_rng(), timestep)
        batch = self.gather(slots, gamma, n_step)
        batch["slots"], batch["weights"] = slots, weights
        return batch

    def update_priorities(self, slots: np.ndarray, td_errors: np.ndarray | None) -> None:
        """Told the errors of the rows just learned from. Uniform replay has no use for them."""

    def get_state(self) -> dict[str, Any]:
        """The filled rows, oldest first, as blocks that are views and not copies."""
        state: dict[str, Any] = {"added": self.added, "size": self.size, "open_rows": dict(self.open_rows)}
        if self.size:
            slots = self.latest_slots(self.size if self.images else 1)  # Any row will do as the example of shapes.
            rings = [ring for ring in nest.flatten(self.columns) if type(ring) is np.ndarray]
            state["example"] = _take(self.columns, slots[:1])
            state["arrays"] = [self._blocks(ring) for ring in (*rings, self.ahead)]
            state["images"] = [export_frames(pair, slots, BLOCK_BYTES) for _, *pair in self.images]
        return state

    def _spans(self, ring: np.ndarray, end: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Views of the `count` rows before row `end`: up to the ring's last slot, and the rest."""
        first = (end - count) % self.capacity
        return ring[first : first + count], ring[: max(0, first + count - self.capacity)]

    def _blocks(self, ring: np.ndarray) -> list[np.ndarray]:
        parts = self._spans(ring, self.added, self.size)
        step = max(1, BLOCK_BYTES // max(1, ring[:1].nbytes))
        return [part[start : start + step] for part in parts for start in range(0, len(part), step)]

    def set_state(self, state: dict[str, Any]) -> None:
        """The inverse of `get_state`. A smaller buffer keeps the newest rows. On an error nothing changes."""
        staged = copy.copy(self)
        staged.clear()
        staged._fill(state)
        vars(self).update(vars(staged))

    def _fill(self, state: dict[str, Any]) -> None:
        self.added, self.size = state["added"], min(state["size"], self.capacity)
        if not self.size:
            return
        self.open_rows = dict(state["open_rows"])
        self._allocate(nest.apply(np.asarray, state["example"]))
        rings = [ring for ring in nest.flatten(self.columns) if type(ring) is np.ndarray]
        for ring, blocks in zip((*rings, self.ahead), state["arrays"], strict=True):
            row = self.added - state["size"]
            for block in map(np.asarray, blocks):
                row += len(block)
                kept = block[-self.capacity :]
                first, rest = self._spans(ring, row, len(kept))
                first[...], rest[...] = np.split(kept, [len(first)])
            if row != self.added:
                raise ValueError(f"The saved replay claims {state['size']:,} rows, but its data has another count.")
        for (_, *pair), frames in zip(self.images, state["images"], strict=True):
            import_frames(pair, self.latest_slots(self.size), frames)


def _take(column: Any, rows: np.ndarray) -> Any:
    return nest.apply(lambda ring: ring.take(rows, axis=0), column)
