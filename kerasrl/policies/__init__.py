"""The `Policy` base class, and what policies are made of."""

from kerasrl.policies.actor_critic import ActorCriticPolicy
from kerasrl.policies.connectors import Connector, StepContext
from kerasrl.policies.distributions import (
    ActionDistribution,
    Categorical,
    Deterministic,
    Gaussian,
    Independent,
    SquashedGaussian,
)
from kerasrl.policies.learner import Objective
from kerasrl.policies.policy import Policy
from kerasrl.policies.views import ViewRequirement

__all__ = [
    "ActionDistribution",
    "ActorCriticPolicy",
    "Categorical",
    "Connector",
    "Deterministic",
    "Gaussian",
    "Independent",
    "Objective",
    "Policy",
    "SquashedGaussian",
    "StepContext",
    "ViewRequirement",
]
