"""Small envs made to need one ability each."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def hidden_velocities():
    """CartPole with only its two positions visible."""
    env = gym.make("CartPole-v1")
    space = spaces.Box(env.observation_space.low[::2], env.observation_space.high[::2])
    return gym.wrappers.TransformObservation(env, lambda obs: obs[::2], space)


def masked_taxi():
    """Taxi, with the method through which sb3-contrib asks for masks. kerasrl reads them from `info`."""
    env = gym.make("Taxi-v4")
    env.action_masks = lambda: env.unwrapped.action_mask(env.unwrapped.s)
    return env


def large_lake(side=18, steps=42):
    """A FrozenLake with firm ice and no holes. Its far corner, which alone pays, takes 34 of the 42 steps allowed."""
    rows = ["S" + "F" * (side - 1), *["F" * side] * (side - 2), "F" * (side - 1) + "G"]
    return gym.make("FrozenLake-v1", desc=rows, is_slippery=False, max_episode_steps=steps)


class Catch(gym.Env):
    """A ball falls down a 10×10 picture, and a paddle must be under it. The best return is 1; chance gets −0.8."""

    observation_space = spaces.Box(0, 255, (10, 10, 1), np.uint8)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row, (self.column, self.paddle) = 0, self.np_random.integers(10, size=2)
        return self.picture(), {}

    def step(self, action):
        self.row, self.paddle = self.row + 1, min(9, max(0, self.paddle + action - 1))
        landed = self.row == 9
        return self.picture(), landed * (1.0 if self.paddle == self.column else -1.0), landed, False, {}

    def picture(self):
        picture = np.zeros((10, 10, 1), np.uint8)
        picture[self.row, self.column] = picture[9, self.paddle] = 255
        return picture


class Chain(gym.Env):
    """The chain of Osband et al. (2016): the near end pays 0.001 a step, and the far end 1. The best return is 10."""

    action_space = spaces.Discrete(2)

    def __init__(self, length=40):
        self.length, self.observation_space = length, spaces.Box(0, 1, (length,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps = 1, 0
        return self.thermometer(), {}

    def step(self, action):
        reward = {(0, 0): 0.001, (self.length - 1, 1): 1.0}.get((self.place, int(action)), 0.0)
        self.place, self.steps = (min(self.length - 1, max(0, self.place + 2 * int(action) - 1)), self.steps + 1)
        return self.thermometer(), reward, False, self.steps == self.length + 8, {}

    def thermometer(self):
        return (np.arange(self.length) <= self.place).astype(np.float32)


class BitFlip(gym.Env):
    """Flip bits until they equal a goal (Andrychowicz et al., 2017). The return is 1 on success, and else 0."""

    def __init__(self, bits=16):
        self.bits, self.action_space = bits, spaces.Discrete(bits)
        self.observation_space = spaces.Dict(
            dict.fromkeys(("achieved_goal", "desired_goal"), spaces.Box(0, 1, (bits,)))
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.state, self.goal), self.steps = self.np_random.integers(2, size=(2, self.bits)), 0
        return {"achieved_goal": self.state, "desired_goal": self.goal}, {}

    def step(self, action):
        self.state[action] ^= 1
        self.steps += 1
        solved = self.compute_terminated(self.state, self.goal, {})
        return (
            {"achieved_goal": self.state, "desired_goal": self.goal},
            float(solved),
            solved,
            self.steps == self.bits,
            {},
        )

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(-1)

    def compute_reward(self, achieved_goal, desired_goal, info):
        return self.compute_terminated(achieved_goal, desired_goal, info).astype(np.float32)


class Cliffwalk(gym.Env):
    """The blind cliffwalk of Schaul et al. (2016): one wrong action ends the episode, and the last right one pays 1.

    Here a wrong action pays 0.1, so that avoiding the end of the episode is not enough.
    """

    action_space = spaces.Discrete(2)

    def __init__(self, length=10):
        self.observation_space = spaces.Discrete(length)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return 0, {}

    def step(self, action):
        right, last = action == self.place % 2, self.place == self.observation_space.n - 1
        self.place += right and not last
        return self.place, float(last) if right else 0.1, last or not right, False, {}


class Static(gym.Env):
    """Stacks of Atari-sized noise that cost next to nothing to make, so that timing shows the learner."""

    action_space = spaces.Discrete(6)

    def __init__(self, side=84):
        self.side, self.observation_space = side, spaces.Box(0, 255, (4, side, side), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.frames, self.steps = self.np_random.integers(256, size=(104, self.side, self.side), dtype=np.uint8), 0
        return self.frames[:4], {}

    def step(self, action):
        self.steps += 1
        return self.frames[self.steps : self.steps + 4], float(action == 0), self.steps == 100, False, {}
