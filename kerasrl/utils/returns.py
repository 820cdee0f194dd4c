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
    errors = (rewards + discounts * next_values - values).tolist()
    carried = (gae_lambda * discounts * ~last).tolist()
    for row in range(len(errors) - 2, -1, -1):
        errors[row] += carried[row] * errors[row + 1]
    return np.array(errors, np.float32)
