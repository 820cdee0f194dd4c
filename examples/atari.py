"""DQN on Pong, with Gymnasium's own preprocessing. It needs the extra `atari`, and hours. Pass --quick to try it."""

import sys

import ale_py
import gymnasium as gym

import kerasrl
from kerasrl.callbacks import Checkpoint, EpsilonGreedy

gym.register_envs(ale_py)
quick = "--quick" in sys.argv


def make_env():
    env = gym.wrappers.AtariPreprocessing(gym.make("ALE/Pong-v5", frameskip=1))
    return gym.wrappers.FrameStackObservation(env, 4)


warmup = 64 if quick else 20_000
agent = kerasrl.DQN(
    learning_rate=1e-4,
    warmup_steps=warmup,
    target_update_steps=4000,
    exploration=EpsilonGreedy(final_epsilon=0.01, warmup_timesteps=warmup, epsilon_timesteps=200_000),
    seed=0,
)
agent.fit(make_env, 96 if quick else 2_000_000, steps_per_epoch=50_000, callbacks=[Checkpoint("runs/pong")])
agent.evaluate(make_env, 1, max_episode_steps=50 if quick else None)
