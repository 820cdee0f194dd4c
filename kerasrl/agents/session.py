"""Acting outside `fit`: one observation at a time, or a batch at once."""

from typing import Any

import numpy as np

from kerasrl.policies import Policy, StepContext, batches
from kerasrl.rollout.envs import split_actions
from kerasrl.utils import nest

PREDICT_ROWS = 1024  # At a time, so that the activations fit in a cache, or for images in memory.
_ONE_ENV = np.zeros(1, np.int32)


class ActingSession:
    """Carries one episode's recurrent state and history for `Agent.act`. It always reads the live weights."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.reset()

    def reset(self) -> None:
        self.pipelines: Any = None
        self.actions: Any = None
        self.state: Any = None

    def act(self, observation: Any, mask: Any, explore: bool, reward: float) -> Any:
        policy, exploration = self.policy, self.policy.exploration if explore else None
        if self.pipelines is None:
            self.pipelines = policy.connectors.at_episode_start(1)
        rewards = None if self.actions is None else np.array([reward])
        context = StepContext(_ONE_ENV, None, self.actions, rewards, self.state, None, None if mask is None else [mask])
        inputs = self.pipelines.observe([observation], context)
        if exploration is not None:
            policy.acting.refresh()
            for part in exploration.parts():
                part.before_compute_actions(policy.global_timestep, True)
        self.actions, _, self.state, _ = policy.acting.act(inputs, exploration, policy.clock.timestep, live=True)
        return split_actions(self.pipelines.to_env(self.actions, context), policy.action_space, 1)[0]

    def predict(self, observations: Any, mask: Any) -> Any:
        inputs = batches.inputs_for(self.policy, observations, mask=mask)
        starts = range(0, nest.count_rows(inputs) or 1, PREDICT_ROWS)
        blocks = (nest.take(inputs, slice(start, start + PREDICT_ROWS)) for start in starts)
        actions = np.concatenate([self.policy.acting.act(block, live=True)[0] for block in blocks])
        pipelines = self.policy.connectors.at_episode_start(len(actions))
        return pipelines.to_env(actions, StepContext(np.arange(len(actions))))
