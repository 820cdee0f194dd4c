"""Inventory control, with a Dict observation and action masks, beside an order-up-to rule. Pass --quick to try it."""

import sys

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import kerasrl

CAPACITY, CASE, MOST_CASES = 60, 5, 6
DEMAND_BY_WEEKDAY = [4, 4, 5, 6, 12, 18, 3]


class Shop(gym.Env):
    """Each evening, order cases for the next morning. They must fit on the shelf."""

    action_space = spaces.Discrete(MOST_CASES + 1)
    observation_space = spaces.Dict(
        stock=spaces.Box(0, CAPACITY, ()), weekday=spaces.Discrete(7), action_mask=spaces.MultiBinary(MOST_CASES + 1)
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock, self.day = 10, 0
        return self.observe(), {}

    def observe(self):
        fits = self.stock + CASE * np.arange(MOST_CASES + 1) <= CAPACITY
        return {"stock": self.stock, "weekday": self.day % 7, "action_mask": fits}

    def step(self, cases):
        self.stock += CASE * cases
        demand = self.np_random.poisson(DEMAND_BY_WEEKDAY[self.day % 7])
        sold = min(demand, self.stock)
        self.stock, self.day = self.stock - sold, self.day + 1
        profit = 3.0 * sold - CASE * cases - 6.0 * (cases > 0) - 0.3 * self.stock
        return self.observe(), profit, False, self.day == 56, {"lost_sales": demand - sold}


def rule_return(reorder_point, level, episodes):
    """The (s, S) rule: when stock is down to the reorder point, order up to the level."""
    env, total = Shop(), 0.0
    for seed in range(episodes):
        env.reset(seed=seed)
        for _ in range(56):
            total += env.step(min(MOST_CASES, (level - env.stock) // CASE) if env.stock <= reorder_point else 0)[1]
    return total / episodes


quick = "--quick" in sys.argv
rules = [(point, level) for point in range(0, 20, 2) for level in range(point + CASE, 40, 3)]
best_rule = max(rules, key=lambda rule: rule_return(*rule, 1 if quick else 20))
agent = kerasrl.PPO(gamma=0.9, seed=0)
agent.fit(Shop, 2048 if quick else 200_000, callbacks=[kerasrl.callbacks.InfoLogger({"lost_sales": "sum"})])
learned = agent.evaluate(Shop, 200, seed=0, verbose=0)["episode_return"]
print(f"Profit over eight weeks: PPO {learned:.0f}, the best (s, S) rule {rule_return(*best_rule, 200):.0f}")
