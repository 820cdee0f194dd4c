"""Learning curves."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def plot(history: Any, key: str = "episode_return", axis: Any = None) -> Any:
    """Draws a log against environment steps, and returns the matplotlib axis.

    Args:
        history: What `fit` returned, or its `.history`; or a list of them, one per seed, whose median is added.
        key: The log to draw.
        axis: Where to draw. The default is a new figure.
    """
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("Plots need matplotlib. In kerasrl's folder, run: pip install '.[plot]'") from error
    runs = [
        run if isinstance(run, Mapping) else run.history
        for run in (history if isinstance(history, list | tuple) else [history])
    ]
    if key not in runs[0]:
        raise ValueError(f"{key!r} is not logged. Choose from {sorted(runs[0])}.")
    axis = axis or pyplot.subplots(layout="constrained")[1]
    curves = [(run["timestep"], np.where(np.isfinite(run[key]), run[key], np.nan)) for run in runs]
    for steps, values in curves:
        axis.plot(steps, values, color="C0", alpha=1 if len(runs) == 1 else 0.3, marker="." if len(steps) < 3 else "")
    if len(runs) > 1:
        shared = min((steps for steps, _ in curves), key=max)
        median = np.median([np.interp(shared, *curve) for curve in curves], axis=0)
        axis.plot(shared, median, color="C0", linewidth=2, label=f"median of {len(runs)}")
        axis.legend()
    axis.set(xlabel="environment steps", ylabel=key.replace("_", " "))
    return axis
