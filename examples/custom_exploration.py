"""Boltzmann exploration for DQN. Pass --quick for a short run."""

import sys

import keras

import kerasrl
from kerasrl.policies import Categorical
from kerasrl.schedules import ExponentialSchedule


@keras.saving.register_keras_serializable("examples")
class Boltzmann(kerasrl.callbacks.Exploration):
    """Samples actions in proportion to exp(Q / temperature)."""

    def __init__(self, temperature):
        super().__init__()
        self.temperature = temperature

    def get_exploration_action(self, *, action_distribution, timestep, explore=True):
        q = action_distribution
        if not explore:
            return q.deterministic_sample(), None
        return Categorical(q.inputs / self.temperature(timestep), q.codec, q.mask).sample_with_logp(self.rng)

    def statistics(self):
        return {"temperature": self.temperature(self.policy.global_timestep)}


agent = kerasrl.DQN(seed=0)
agent.fit("CartPole-v1", 1200 if "--quick" in sys.argv else 80_000, callbacks=[Boltzmann(ExponentialSchedule(80_000))])
agent.evaluate("CartPole-v1")
