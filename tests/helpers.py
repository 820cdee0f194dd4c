"""Probe envs with known answers, and small agents."""

import copy
import os
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import keras
import numpy as np
from gymnasium import spaces

import kerasrl

ROOT = Path(__file__).parents[1]
VECTOR = spaces.Box(-1, 1, (2,))
TWO = spaces.Discrete(2)
LINE = spaces.Box(-1, 1, (1,))


class Scripted(gym.Env):
    """Random observations, or those of `observe(t)`. It insists on actions that are members of the space."""

    def __init__(
        self,
        observation_space=VECTOR,
        action_space=TWO,
        *,
        reward=None,
        observe=None,
        info=None,
        length=5,
        terminates=True,
    ):
        self.observation_space, self.action_space = copy.deepcopy(observation_space), action_space
        self.reward, self.observe, self.info = (reward or (lambda obs, action: 1.0), observe, info or (lambda t: {}))
        self.length, self.terminates = length, terminates
        self.actions, self.closed = [], False

    def next_obs(self):
        self.obs = self.observe(self.t) if self.observe else self.observation_space.sample()
        return self.obs

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self.t = 0
        return self.next_obs(), self.info(0)

    def step(self, action):
        assert self.action_space.contains(action), action
        self.actions.append(action)
        reward, self.t = self.reward(self.obs, action), self.t + 1
        over = self.t >= self.length
        return (self.next_obs(), reward, over and self.terminates, over and not self.terminates, self.info(self.t))

    def close(self):
        self.closed = True


def counter(length, **options):
    """Observes the number of steps taken."""
    return Scripted(spaces.Box(0, 1000, (1,)), observe=lambda t: np.array([t], np.float32), length=length, **options)


class Recorder(kerasrl.callbacks.Callback):
    def __init__(self):
        super().__init__()
        self.steps, self.episodes, self.starts = [], [], []

    def on_step_end(self, timestep, transitions):
        self.steps.append(transitions)

    def on_episode_start(self, env_index, logs):
        self.starts.append(env_index)

    def on_episode_end(self, env_index, logs):
        self.episodes.append({"env": env_index, **logs})

    def column(self, name):
        return kerasrl.utils.nest.concatenate([step[name] for step in self.steps])


def small(agent_class, **settings):
    """An agent that starts to learn within a few dozen steps."""
    wanted = {
        "seed": 0,
        "hidden_units": (16,),
        "batch_size": 16,
        "rollout_steps": 16,
        "warmup_steps": 16,
        "updates_per_rollout": 4,
        "update_epochs": 2,
    }
    if settings.keys() & {"model", "actor"}:
        del wanted["hidden_units"]
    if agent_class is kerasrl.Agent:
        for name in ["update_epochs"] if "replay" in settings else ["warmup_steps", "updates_per_rollout"]:
            del wanted[name]
    return agent_class(**{name: value for name, value in wanted.items() if name in agent_class.declared} | settings)


def built(agent_class, observation_space=VECTOR, action_space=None, **settings):
    action_space = action_space or (
        TWO if agent_class in (kerasrl.DQN, kerasrl.PPO, kerasrl.A2C, kerasrl.Agent) else LINE
    )
    return small(agent_class, observation_space=observation_space, action_space=action_space, **settings)


def env_for(agent_class):
    return "CartPole-v1" if agent_class in (kerasrl.DQN, kerasrl.PPO, kerasrl.A2C) else "Pendulum-v1"


def fit(agent, env, steps=64, **options):
    return agent.fit(env, steps, **{"log_dir": None, "verbose": 0, **options}).history


def same_weights(first, second):
    first, second = (each if isinstance(each, list) else each.get_weights() for each in (first, second))
    return all(np.array_equal(a, b) for a, b in zip(first, second, strict=True))


def numpy(tensor):
    return keras.ops.convert_to_numpy(tensor)


def tensors(batch):
    return kerasrl.utils.nest.apply(keras.ops.convert_to_tensor, batch)


def transitions(rows=1, **columns):
    """A batch for the space VECTOR, with the given columns."""
    zeros = np.zeros((rows, 2), np.float32)
    batch = {
        "obs": zeros,
        "next_obs": zeros,
        "rewards": [0.0] * rows,
        "terminated": [False] * rows,
        "truncated": [False] * rows,
    }
    return kerasrl.utils.convert_to_numpy({name: np.asarray(value) for name, value in (batch | columns).items()})


def set_output(network, bias):
    """Makes a network return its last bias, whatever it is given."""
    weights = [np.zeros_like(weight) for weight in network.get_weights()]
    weights[-1][...] = bias
    network.set_weights(weights)


def randomize(policy, seed=0):
    rng = np.random.default_rng(seed)
    policy.set_weights(
        [rng.uniform(0.1, 0.5, w.shape) * (rng.choice([-1, 1], w.shape) if w.trainable else 1) for w in policy.weights]
    )


def python_command(code):
    return [sys.executable, "-c", code]


def child_environment(**variables):
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return {**os.environ, "PYTHONPATH": path, **variables}


def run_python(code, **variables):
    """Runs code in a new process, in the test's folder, and returns what it printed."""
    result = subprocess.run(python_command(code), env=child_environment(**variables), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout
