"""TensorBoard logs on an axis of environment steps. It needs no TensorFlow."""

import math
import os
import time
import uuid
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from kerasrl.callbacks.callback import Callback
from kerasrl.utils import checks, nest
from kerasrl.utils.nest import Batch
from kerasrl.utils.variables import preserved

SPEED_KEYS = ("steps_per_second", "env_time_share", "acting_time_share", "learning_time_share")


class TensorBoard(Callback):
    """Writes each epoch's logs, and the settings, to the `log_dir` of `fit`, which adds one by itself.

    Args:
        histograms: Also write histograms of the weights, their gradients and the actions, each epoch.
    """

    def __init__(self, histograms: bool = False) -> None:
        super().__init__()
        self.histograms = checks.flag("histograms", histograms)
        self.writer: Any = None

    def on_train_begin(self, logs: Any = None) -> None:
        if not self.params["log_dir"]:
            raise ValueError("The TensorBoard callback writes to the log_dir of fit, which is None. Give it one.")
        folder = Path(self.model.log_dir)
        folder.mkdir(parents=True, exist_ok=True)
        # TensorBoard reads a run's files in the order of their names.
        name = f"events.out.tfevents.{time.time():.6f}.{os.getpid()}.{uuid.uuid4().hex[:8]}"
        self.writer = RecordWriter((folder / name).open("wb"))
        self._write(0, file_version="brain.Event:2")
        if self.model.timestep:  # Hides what a run wrote after the state that this one resumes.
            self._write(self.model.timestep + 1, session_log=SessionLog(status=SessionLog.START))
        else:
            settings = {
                name: value
                if isinstance(value, bool | float | str) or checks.whole(0, 2**53).accepts(value)
                else getattr(value, "__name__", str(value))
                for name, value in self.model.settings().items()
            }
            self._write(0, summary=hparams_pb({"agent": type(self.model).__name__, **settings}, trial_id=str(folder)))

    def _write(self, step: int, **content: Any) -> None:
        self.writer.write(Event(wall_time=time.time(), step=step, **content).SerializeToString())
        self.writer.flush()

    def write(self, values: list[Summary.Value]) -> None:
        """Adds summaries at the present timestep."""
        self._write(self.model.timestep, summary=Summary(value=values))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        explored = {name for part in self.model.exploration.parts() for name in part.statistics()}
        scalars = {name: value for name, value in logs.items() if checks.is_number(value) and value != -math.inf}
        del scalars["timestep"]
        values = [Summary.Value(tag=_tag(name, explored), simple_value=value) for name, value in scalars.items()]
        self.write(values + self._histograms() if self.histograms else values)

    def _histograms(self) -> list[Summary.Value]:
        policy, batch = self.model.policy, self.model.trainer.latest_batch
        arrays = {f"weights/{i}_{weight.path}": weight.numpy() for i, weight in enumerate(policy.trainable_variables)}
        if batch is not None:
            rows: Batch = nest.pad_rows(batch, policy.config["batch_size"])
            with preserved(policy.seed_variables):  # Logging must not change what is learned.
                gradients, _ = policy.compute_gradients(rows)
            arrays |= {name.replace("weights", "gradients", 1): g for name, g in zip(arrays, gradients, strict=True)}
            actions = nest.flatten(policy.action_codec.decode(batch["actions"]))
            columns = np.concatenate([part.reshape(len(part), -1) for part in actions], axis=1)
            arrays |= {f"actions/{index}": column for index, column in enumerate(columns.T)}
        return [Summary.Value(tag=tag, histo=_histogram(array)) for tag, array in arrays.items()]

    def on_train_end(self, logs: Any = None) -> None:
        if self.writer is not None:
            self.writer.close()
            self.writer = None

    def on_train_abort(self, error: BaseException) -> None:
        self.on_train_end()


def _tag(name: str, explored: set[str]) -> str:
    if name.startswith("val_"):
        return f"validation/{name.removeprefix('val_').removeprefix('episode_')}"
    if name.startswith(("episode_", "info_")):
        return f"episode/{name.removeprefix('episode_')}"
    return f"{'exploration' if name in explored else 'speed' if name in SPEED_KEYS else 'loss'}/{name}"


def _histogram(array: np.ndarray) -> HistogramProto:
    values = array[np.isfinite(array)].astype(np.float64)
    counts, edges = np.histogram(values, bins=30)
    return HistogramProto(
        min=edges[0],
        max=edges[-1],
        num=values.size,
        sum=values.sum(),
        sum_squares=values @ values,
        bucket_limit=edges[1:].tolist(),
        bucket=counts.tolist(),
    )
