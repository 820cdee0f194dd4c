"""Random encoders for efficient exploration (Seo et al., 2021)."""

from typing import Any

import keras
import numpy as np

from kerasrl.callbacks.exploration.base import Exploration
from kerasrl.callbacks.exploration.intrinsic import IntrinsicReward
from kerasrl.policies.normalizers import merge_moments
from kerasrl.schedules import Rate, or_schedule, value_at
from kerasrl.utils import checks
from kerasrl.utils.configurable import register
from kerasrl.utils.models import building
from kerasrl.utils.nest import Batch

BLOCK_ROWS = 512


def kth_neighbour_distances(points: np.ndarray, k: int) -> np.ndarray:
    """Each row's Euclidean distance to its k-th nearest other row, or to the furthest if there are fewer."""
    k = min(k, len(points) - 1)
    points = points - points.mean(0, dtype=np.float64)
    squares, doubled, nearest = np.square(points).sum(1), -2 * points.T, []
    for start in range(0, len(points), BLOCK_ROWS):  # All the pairs at once might not fit in memory.
        block = slice(start, start + BLOCK_ROWS)
        ranked = points[block] @ doubled
        ranked += squares  # A row's own square changes no order, so it is added to the winner alone.
        ranked.partition(k, axis=1)  # Place 0 is the row itself.
        nearest.append(ranked[:, k] + squares[block])
    return np.sqrt(np.maximum(np.concatenate(nearest), 0))


@register
class RE3(IntrinsicReward):
    """Rewards observations that lie far from the rest of the training batch, under a frozen random encoder.

    The bonus is β · ln(1 + d / std), where d is the distance to the k-th nearest neighbour and std is its
    running deviation. It is added as each learning phase begins, so replay keeps the true rewards.

    Args:
        embeds_dim: The size of an embedding.
        encoder: Your network from observations to embeddings, in place of one like the policy's.
        beta: β.
        beta_schedule: "constant", or "linear_decay" for β · (1 − rho)^i in learning phase i.
        rho: The decay per phase.
        k_nn: k.
        random_timesteps: Environment steps of random actions, for an off-policy agent's default inner strategy.
        sub_exploration: Chooses the actions. The default suits the agent.
    """

    def __init__(
        self,
        embeds_dim: int = 128,
        encoder: keras.Model | None = None,
        beta: Rate = 0.2,
        beta_schedule: str = "constant",
        rho: float = 0.1,
        k_nn: int = 50,
        random_timesteps: int = 10_000,
        sub_exploration: Exploration | None = None,
    ) -> None:
        super().__init__(sub_exploration, random_timesteps, ["intrinsic_reward"])
        self.embeds_dim, self.encoder = checks.whole(1)("embeds_dim", embeds_dim), encoder
        self.beta = or_schedule(checks.non_negative)("beta", beta)
        self.beta_schedule = checks.one_of("constant", "linear_decay")("beta_schedule", beta_schedule)
        self.rho, self.k_nn = checks.fraction("rho", rho), checks.whole(1)("k_nn", k_nn)
        self.moments, self.phases = np.array([[1e-4], [0.0], [1.0]]), 0

    def build(self) -> None:
        super().build()
        with building(int(self.rng.integers(2**31))):
            network = self.make_encoder(self.encoder, self.embeds_dim)
        self.variables = list(network.variables)
        self.embed = self.policy.compiled_function(
            lambda batch: network(self.policy.observe(batch, "next_")), [*self.variables, *self.policy.variables]
        )

    def current_beta(self) -> float:
        """β in the coming learning phase."""
        decay = (1 - self.rho) ** self.phases if self.beta_schedule == "linear_decay" else 1
        return value_at(self.beta, self.policy.global_timestep) * decay

    def on_learn_on_batch(self, batch: Batch) -> None:
        names = [f"next_{name}" for name in ("obs", *self.policy.view_requirements)]
        distances = kth_neighbour_distances(self.embed.on_rows({name: batch[name] for name in names}), self.k_nn)
        self.moments = merge_moments(self.moments, distances[:, None])
        bonus = self.current_beta() * np.log1p(distances / (np.sqrt(self.moments[2]) + 1e-8))
        batch["rewards"] = batch["rewards"] + bonus.astype(np.float32)
        self.latest["intrinsic_reward"] = float(bonus.mean())
        self.phases += 1

    def get_state(self) -> dict[str, Any]:
        return {**super().get_state(), "moments": self.moments.copy(), "phases": self.phases}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self.moments, self.phases = np.array(state["moments"]), state["phases"]
