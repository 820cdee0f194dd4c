"""Shows how training is going."""

import math
import sys
from typing import Any

from tqdm import tqdm

from kerasrl import backend
from kerasrl.callbacks.callback import Callback
from kerasrl.utils import checks

verbosity = checks.Check("'auto', 0, 1 or 2", lambda value: value in ("auto", 0, 1, 2))


def resolve_verbosity(verbose: Any) -> int:
    """0 is silent, 1 a bar and 2 a line per epoch. "auto" draws a bar only where one can be redrawn."""
    if verbosity("verbose", verbose) != "auto":
        return int(verbose)
    return 1 if sys.stdout.isatty() or "ipykernel" in type(sys.stdout).__module__ else 2


def _format_return(value: float) -> str:
    return f"{value:,.{2 if abs(value) < 100 else 0}f}" if math.isfinite(value) else "-"


class _Progress(Callback):
    def on_train_begin(self, logs: Any = None) -> None:
        agent, device = self.model, (backend.gpu_devices() or ["CPU"])[0]
        where = f", logs in {agent.log_dir}" if self.params["log_dir"] else ""
        print(f"{type(agent).__name__} on {self.params['env_name']} with {backend.NAME} on {device}{where}", flush=True)
        self.clock, self.episodes, self.validation = agent.policy.clock, agent.trainer.episodes, ""

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if "val_episode_return" in logs:
            self.validation = f", validation {_format_return(logs['val_episode_return'])}"

    def returns(self) -> str:
        return f"return {_format_return(self.episodes.means()['episode_return'])}{self.validation}"


class ProgressLines(_Progress):
    """A plain line per epoch, with the return, the steps per second and the time left."""

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        super().on_epoch_end(epoch, logs)
        step, end, speed = logs["timestep"], self.params["end_step"], logs["steps_per_second"]
        left = tqdm.format_interval(max(0, end - step) / speed)
        print(
            f"step {step:,}/{end:,}: {self.returns()}, loss {logs['loss']:.3g}, {speed:,.0f} steps/s, {left} left",
            flush=True,
        )


class ProgressBar(_Progress):
    """The same as a bar that is redrawn."""

    bar: Any = None

    def on_train_begin(self, logs: Any = None) -> None:
        super().on_train_begin(logs)
        self.bar = tqdm(
            total=max(self.params["end_step"], self.clock.timestep),
            initial=self.clock.timestep,
            file=sys.stdout,
            unit=" steps",
            unit_scale=True,
            dynamic_ncols=True,
            smoothing=0.1,
            bar_format="{n:,}/{total:,} {bar} {desc}, {rate_noinv_fmt}, {remaining} left",
            desc=self.returns(),
        )

    def on_train_batch_end(self, *_: Any) -> None:
        if self.bar.update(min(self.clock.timestep, self.bar.total) - self.bar.n):  # True when it has redrawn.
            self.bar.desc = self.returns()

    def on_episode_end(self, env_index: int, logs: dict[str, Any]) -> None:
        self.on_train_batch_end()  # There are no batches during warm-up.

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        super().on_epoch_end(epoch, logs)
        self.bar.desc = self.returns()
        self.on_train_batch_end()

    def on_train_end(self, logs: Any = None) -> None:
        if self.bar is not None:
            self.bar.close()

    def on_train_abort(self, error: BaseException) -> None:
        self.on_train_end()
