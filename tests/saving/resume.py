"""The agents whose resumption is tested. The loading process imports this too."""

import keras
from keras import layers

from kerasrl import A2C, DDPG, DQN, PPO, SAC, TD3, TQC, CrossQ, callbacks, replay
from kerasrl.schedules import LinearSchedule
from tests.helpers import env_for, fit, small

register = keras.saving.register_keras_serializable("tests")


@register
class Halving(layers.Layer):
    def call(self, x):
        return x / 2


@register
class Alternating(callbacks.Exploration):
    def __init__(self, period):
        super().__init__()
        self.every, self.calls = period, 0

    def get_exploration_action(self, *, action_distribution, timestep, explore=True):
        self.calls += 1
        if self.calls % self.every:
            return action_distribution.deterministic_sample(), None
        return action_distribution.uniform_sample(self.rng), None

    def get_state(self):
        return {"calls": self.calls}

    def set_state(self, state):
        self.calls = state["calls"]


@register
class Cautious(A2C.declared["policy_class"].default):
    def loss(self, batch):
        return self.coefficient("caution") * super().loss(batch)[0]


def noisy_critic():
    inputs = [keras.Input((3,)), keras.Input((1,))]
    x = layers.Dense(8)(layers.Concatenate()(inputs))
    return keras.Model(inputs, layers.Dense(1)(Halving()(layers.Dropout(0.3)(layers.BatchNormalization()(x)))))


CASES = {
    "dqn": lambda: small(
        DQN,
        replay=replay.PrioritizedReplayBuffer(30),
        learning_rate=LinearSchedule(80, 0.001, 0.01),
        target_update_steps=48,
    ),
    "dqn-own-exploration": lambda: small(DQN, exploration=Alternating(3), normalize_reward=True),
    "dqn-parameter-noise": lambda: small(DQN, exploration=callbacks.ParameterNoise(random_timesteps=4)),
    "ppo-curiosity": lambda: small(
        PPO, recurrent="gru", memory_units=4, sequence_length=4, exploration=callbacks.Curiosity(4, None, (4,), (4,))
    ),
    "a2c-re3": lambda: small(A2C, policy_class=Cautious, policy_config={"caution": 0.5}, exploration=callbacks.RE3(4)),
    "td3-dropout": lambda: small(TD3, critic=noisy_critic(), normalize_obs=True, updates_per_rollout=3),
    "ddpg-ou": lambda: small(DDPG, exploration=callbacks.OrnsteinUhlenbeckNoise(random_timesteps=4)),
    "sac": lambda: small(SAC),
    "tqc-random": lambda: small(TQC, exploration=callbacks.Random()),
    "crossq": lambda: small(CrossQ),
}


def train(agent):
    fit(agent, env_for(type(agent)), 40)  # Not a whole number of rollouts.
    return agent
