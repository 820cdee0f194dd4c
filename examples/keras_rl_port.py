"""A typical keras-rl DQN script, ported. The comments show what each part replaces. Pass --quick to try it."""

import sys

import gymnasium as gym
import keras

import kerasrl

env = gym.make("CartPole-v1")
model = keras.Sequential(
    [
        keras.Input(env.observation_space.shape),  # Flatten(input_shape=(1,) + shape): there is no window axis.
        keras.layers.Dense(32, activation="relu"),
        keras.layers.Dense(32, activation="relu"),
        keras.layers.Dense(int(env.action_space.n)),
    ]
)
agent = kerasrl.DQN(
    model=model,
    replay=kerasrl.replay.ReplayBuffer(50_000),  # memory=SequentialMemory(limit=50_000, window_length=1)
    exploration=kerasrl.callbacks.EpsilonGreedy(epsilon_schedule=0.1),  # policy=EpsGreedyQPolicy(0.1)
    warmup_steps=100,  # nb_steps_warmup
    tau=0.01,  # target_model_update below 1
)
agent.compile(keras.optimizers.Adam(1e-3))
agent.fit(env, 200 if "--quick" in sys.argv else 50_000)  # nb_steps
agent.save_weights("runs/dqn_cartpole.weights.h5")
agent.evaluate(env, episodes=5)  # test(env, nb_episodes=5)
