"""Truncated quantile critics (Kuznetsov et al., 2020): SAC whose critics learn the return's distribution."""

from keras import ops

from kerasrl.agents.sac import SAC, SACPolicy
from kerasrl.agents.settings import Chosen, setting
from kerasrl.policies import Policy
from kerasrl.utils.checks import whole
from kerasrl.utils.configurable import register
from kerasrl.utils.maths import quantile_huber_loss
from kerasrl.utils.nest import Batch, Tensor


@register
class TQCPolicy(SACPolicy):
    """Targets pool all the critics' quantiles, and drop the highest, which curbs overestimation."""

    def make_critics_and_targets(self) -> None:
        self.require_bounded_box()
        self.critics = self.make_critics(self.config["num_quantiles"])
        self.target_critics = [self.make_target(critic) for critic in self.critics]

    def combine(self, q: Tensor) -> Tensor:
        return ops.mean(q, axis=(0, 2))[:, None]

    def kept_shares(self, pooled: Tensor) -> Tensor:
        """Equal weights for all but the highest of each row's quantiles. Sorting them would take five times as long."""
        count, dropped = pooled.shape[1], self.config["num_critics"] * self.config["dropped_quantiles"]
        is_dropped = ops.sum(ops.one_hot(ops.top_k(pooled, dropped)[1], count, dtype="float32"), axis=1)
        return (1 - is_dropped) / (count - dropped)

    def critic_loss(self, batch: Batch) -> tuple[Tensor, Batch]:
        actions, logp = self.action_distribution(batch, "next_", training=False).sample_with_logp(self.seed_generator)
        next_q = self.q_values(self.target_critics, self.critic_inputs(batch, "next_"), actions)
        pooled = ops.stop_gradient(ops.concatenate(ops.unstack(next_q), axis=1))
        targets = batch["rewards"][:, None] + batch["discounts"][:, None] * (pooled - self.temperature * logp[:, None])
        quantiles = self.q_values(self.critics, self.critic_inputs(batch), batch["actions"], training=True)
        errors = ops.mean(quantile_huber_loss(quantiles, ops.stop_gradient(targets), self.kept_shares(pooled)), axis=0)
        loss = ops.mean(batch["weights"] * errors)
        return loss, {"critic_loss": loss, "q_value": ops.mean(quantiles), "td_error": errors}


@register
class TQC(SAC):
    """Truncated quantile critics, for Box actions with finite bounds."""

    policy_class: type[Policy] = setting(default=TQCPolicy)
    num_quantiles: int = setting(default=25, check=whole(1), doc="Quantiles per critic.")
    dropped_quantiles: int = setting(
        default=2, check=whole(0), doc="The highest quantiles left out of targets, per critic."
    )

    def check_settings(self, chosen: Chosen) -> None:
        super().check_settings(chosen)
        if chosen.values["dropped_quantiles"] >= chosen.values["num_quantiles"]:
            raise ValueError("dropped_quantiles must be less than num_quantiles. Lower it.")
