"""Returns and advantages of recorded rewards, on NumPy."""

import numpy as np


def generalized_advantages(
    rewards: np.ndarray,
    discounts: np.ndarray,
    values: np.ndarray,
    next_values: np.ndarray,
    last: np.ndarray,
    gae_lambda: float,
) -> np.ndarray:
    """Generalised advantage estimates (Schulman et al., 2016) for trajectories laid end to end.

    Args:
        rewards: `[B]`, like all the arrays.
        discounts: γ, or 0 at a terminal.
        values: Of each observation.
        next_values: Of each true next observation.
        last: True on the last row of a trajectory, however it ended.
        gae_lambda: 0 gives one-step errors, and 1 Monte Carlo returns less the values.
    """
    sums = (rewards + discounts * next_values - values).astype(np.float64)
    carried, reach = gae_lambda * discounts.astype(np.float64) * ~last, 1
    while reach < len(sums) and carried.any():  # Each pass doubles how many rows a sum covers.
        sums[:-reach] += carried[:-reach] * sums[reach:]
        carried[:-reach] *= carried[reach:]
        reach *= 2
    return sums.astype(np.float32)
