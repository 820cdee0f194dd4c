"""Lets a killed script go on where it stopped."""

import math
import os
import shutil
import signal
import sys
import threading
from pathlib import Path
from typing import Any

import keras

from kerasrl.callbacks.callback import Callback
from kerasrl.saving.atomic import SCRATCH_PREFIX
from kerasrl.saving.files import open_file, write_file
from kerasrl.utils import checks


class Checkpoint(Callback):
    """Keeps `latest.keras`, the whole agent, and `best.keras`, the best policy so far, in one folder.

    It saves after each epoch, and on Ctrl-C or SIGTERM. If the folder holds a later state than the agent's,
    `fit` begins by restoring it, so the same script run again ends at the same step. One run per folder.

    Args:
        directory: The folder.
        monitor: The log that ranks policies. The default is `val_episode_return` with a validation env,
            and `episode_return` without.
        mode: Whether its "max" or its "min" is best.
    """

    def __init__(self, directory: str | os.PathLike[str], monitor: str | None = None, mode: str = "max") -> None:
        super().__init__()
        self.directory, self.monitor = Path(directory).expanduser(), monitor
        self.latest_path, self.best_path = self.directory / "latest.keras", self.directory / "best.keras"
        self.mode = checks.one_of("max", "min")("mode", mode)
        self.best: float | None = None
        self.saved_at: int | None = None
        self.former_handler: Any = None

    def on_train_begin(self, logs: Any = None) -> None:
        self.ranked_by = self.monitor or ("val_episode_return" if self.params["validation"] else "episode_return")
        for scratch in self.directory.glob(SCRATCH_PREFIX + "*"):  # Left by a process killed in mid-save.
            shutil.rmtree(scratch)
        if self.latest_path.exists():
            with open_file(self.latest_path) as (_, reader):
                state = reader.state()
                if state["policy"]["timestep"] > self.model.timestep:
                    self.model.restore(state)
        if self.best_path.exists():  # The score lies in the file that it ranks, so the two cannot disagree.
            with open_file(self.best_path) as (_, reader):
                self.best = reader.state().get("scores", {}).get(self.ranked_by)
        self.saved_at = self.model.timestep
        if threading.current_thread() is threading.main_thread():
            self.former_handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        score, sign = logs[self.ranked_by], 1 if self.mode == "max" else -1
        if math.isfinite(score) and (self.best is None or sign * score > sign * self.best):
            policy = self.model.policy
            state = {**policy.file_state(), "scores": {self.ranked_by: score}}
            write_file(self.best_path, keras.saving.serialize_keras_object(policy), state)
            self.best = score
        self._save_latest()

    def _save_latest(self) -> None:
        self.model.save(self.latest_path)
        self.saved_at = self.model.timestep

    def on_train_end(self, logs: Any = None) -> None:
        self.saved_at = None
        if self.former_handler is not None:
            signal.signal(signal.SIGTERM, self.former_handler)
            self.former_handler = None

    def on_train_abort(self, error: BaseException) -> None:
        try:
            # If restoring failed, `saved_at` is None, and a fresh agent must not replace the file.
            if isinstance(error, KeyboardInterrupt | SystemExit) and self.saved_at not in (None, self.model.timestep):
                self._save_latest()
        finally:
            self.on_train_end()
