"""Makes stock Keras callbacks safe on an agent: right directions, known keys and one learning rate."""

import difflib
from collections.abc import Callable, Collection, Sequence
from typing import Any

import keras

from kerasrl.callbacks import Checkpoint
from kerasrl.schedules import Schedule
from kerasrl.utils.configurable import overrides

_STOCK = (keras.callbacks.EarlyStopping, keras.callbacks.ModelCheckpoint, keras.callbacks.ReduceLROnPlateau)
_SET_LEARNING_RATE = (keras.callbacks.LearningRateScheduler, keras.callbacks.ReduceLROnPlateau)


def _monitor_of(callback: Any) -> str | None:
    if isinstance(callback, keras.callbacks.ModelCheckpoint) and not callback.save_best_only:
        return None
    return callback.monitor if isinstance(callback, (*_STOCK, Checkpoint)) else None


def prepare(callbacks: Sequence[Any], policy: Any, log_names: Callable[[bool], Collection[str]]) -> None:
    """Runs before the first step. `log_names(True)` includes the policy's keys, at the cost of a compilation."""
    keys_are_known = True
    for callback in callbacks:
        name = type(callback).__name__
        if isinstance(callback, _SET_LEARNING_RATE) and isinstance(policy.config["learning_rate"], Schedule):
            raise ValueError(f"Both {name} and the schedule given as learning_rate would set the rate. Keep one.")
        if monitor := _monitor_of(callback):
            if keys_are_known and monitor not in log_names(False):
                require_logged(callback, log_names(True))
            if getattr(callback, "save_freq", "epoch") != "epoch":
                raise ValueError(f"{name} can compare {monitor!r} only between epochs. Set save_freq='epoch'.")
            if callback.mode == "auto" and monitor.removeprefix("val_") != "loss":
                if not monitor.endswith(("episode_return", "loss")):
                    raise ValueError(
                        f"{name} cannot tell which way {monitor!r} improves. Pass mode='max' or mode='min'."
                    )
                callback.mode = "min" if monitor.endswith("loss") else "max"
        is_users = type(callback).__module__.split(".")[0] not in ("keras", "kerasrl")
        if (is_users or isinstance(callback, keras.callbacks.LambdaCallback)) and overrides(
            callback, keras.callbacks.Callback, "on_epoch_end"
        ):
            keys_are_known = False  # It may add keys, so the callbacks after it are checked as the epoch ends.


def require_logged(callback: Any, names: Collection[str]) -> None:
    """Raises if the callback monitors a key that is not among `names`. Keras would only warn."""
    monitor = _monitor_of(callback)
    if monitor and monitor not in names:
        close = difflib.get_close_matches(monitor, names, 1)
        hint = f"Did you mean {close[0]!r}?" if close else ""
        if monitor.startswith("val_") and "val_episode_return" not in names:
            hint = "Pass validation_env to fit, and monitor 'val_episode_return'; or monitor 'episode_return'."
        raise ValueError(
            f"{type(callback).__name__} monitors {monitor!r}, which is not logged. {hint} Logged: {sorted(names)}"
        )
