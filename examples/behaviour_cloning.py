"""Copies a scripted CartPole controller offline, with Keras's own fit. Pass --quick for a short run."""

import sys

import gymnasium as gym
from keras import ops

import kerasrl


class Cloning(kerasrl.Policy):
    def loss(self, batch):
        return -ops.mean(self.action_distribution(batch).logp(batch["actions"]))


env, recorded = gym.make("CartPole-v1"), {"obs": [], "actions": []}
for seed in range(10):
    (obs, _), over = env.reset(seed=seed), False
    while not over:
        action = int(obs @ [0.1, 0.5, 10, 2] > 0)
        recorded["obs"].append(obs)
        recorded["actions"].append(action)
        obs, _, terminated, truncated, _ = env.step(action)
        over = terminated or truncated

agent = kerasrl.Agent(
    policy_class=Cloning,
    observation_space=env.observation_space,
    action_space=env.action_space,
    learning_rate=3e-3,
    seed=0,
)
agent.policy.fit(
    agent.policy.training_batch(recorded), batch_size=100, epochs=2 if "--quick" in sys.argv else 20, verbose=2
)
agent.evaluate(env)
