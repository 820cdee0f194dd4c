"""A new algorithm, REINFORCE, from one method. Pass --quick for a short run."""

import sys

from keras import ops

import kerasrl


class Reinforce(kerasrl.Policy):
    def loss(self, batch):
        # A policy with no critic gets discounted returns as its advantages.
        returns = batch["advantages"]
        returns = (returns - ops.mean(returns)) / (ops.std(returns) + 1e-8)
        distribution = self.action_distribution(batch)
        loss = -ops.mean(distribution.logp(batch["actions"]) * returns)
        return loss, {"entropy": ops.mean(distribution.entropy())}


agent = kerasrl.Agent(policy_class=Reinforce, learning_rate=1e-2, rollout_steps=2048, batch_size=2048, seed=0)
agent.fit("CartPole-v1", 4096 if "--quick" in sys.argv else 150_000, num_envs=1)
agent.evaluate("CartPole-v1")
