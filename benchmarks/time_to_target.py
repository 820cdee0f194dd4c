"""Seconds of training until 20 greedy episodes average the target: kerasrl's defaults, and the peers' tuned recipes.

    python -m benchmarks.time_to_target [task ...]

Each run has a new process, so building and compiling count. Imports and evaluation do not. The recipes are
those of RL Baselines3 Zoo. A run is stopped at the limit, and counts as slower than any that finished.
"""

import argparse
import contextlib
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from benchmarks.peers import import_peer

LIBRARIES = ["kerasrl", "sb3", "sbx"]
EPISODES = 20


class Task(NamedTuple):
    algorithm: str
    env: str
    target: float
    check_every: int
    budget: int  # The recipe's, which its schedules follow.
    num_envs: int
    recipe: dict


def falling(start):
    return lambda remaining: start * remaining


TASKS = {
    "ppo/CartPole": Task(
        "PPO",
        "CartPole-v1",
        475,
        2048,
        100_000,
        8,
        {
            "n_steps": 32,
            "batch_size": 256,
            "n_epochs": 20,
            "gamma": 0.98,
            "gae_lambda": 0.8,
            "learning_rate": falling(1e-3),
            "clip_range": falling(0.2),
        },
    ),
    "sac/Pendulum": Task("SAC", "Pendulum-v1", -200, 500, 20_000, 1, {"learning_rate": 1e-3}),
    "dqn/Acrobot": Task(
        "DQN",
        "Acrobot-v1",
        -100,
        2000,
        100_000,
        1,
        {
            "learning_rate": 6.3e-4,
            "batch_size": 128,
            "buffer_size": 50_000,
            "learning_starts": 0,
            "target_update_interval": 250,
            "train_freq": 4,
            "gradient_steps": 4,
            "exploration_fraction": 0.12,
            "exploration_final_eps": 0.1,
            "policy_kwargs": {"net_arch": [256, 256]},
        },
    ),
    "ppo/LunarLander": Task(
        "PPO",
        "LunarLander-v3",
        200,
        16_384,
        1_000_000,
        16,
        {"n_steps": 1024, "batch_size": 64, "n_epochs": 4, "gamma": 0.999, "gae_lambda": 0.98, "ent_coef": 0.01},
    ),
}


class Referee:
    """Keeps the time, and stops it while it evaluates. Every library meets the same episodes."""

    def __init__(self, task, limit):
        self.task, self.limit, self.envs = task, limit, gym.make_vec(task.env, EPISODES, "sync")
        self.checks, self.result = 0, {"seconds": math.inf}
        self.began = time.perf_counter()

    def is_over(self, timestep, predict):
        seconds = time.perf_counter() - self.began
        if seconds < self.limit and timestep // self.task.check_every > self.checks:
            self.checks = timestep // self.task.check_every
            if self.greedy_return(predict) >= self.task.target:
                self.result = {"seconds": round(seconds, 2), "steps": timestep}
            self.began = time.perf_counter() - seconds
        return seconds >= self.limit or "steps" in self.result

    def greedy_return(self, predict):
        (obs, _), running, total = self.envs.reset(seed=10**6), np.ones(EPISODES, bool), 0.0
        while running.any():
            obs, rewards, terminated, truncated, _ = self.envs.step(predict(obs))
            total += rewards[running].sum()
            running &= ~(terminated | truncated)
        return total / EPISODES


def train_ours(kerasrl, task, seed, referee):
    import keras

    def check(epoch, logs):
        agent.stop_training = referee.is_over(agent.timestep, agent.predict)

    agent, callback = getattr(kerasrl, task.algorithm)(seed=seed), keras.callbacks.LambdaCallback(on_epoch_end=check)
    with tempfile.TemporaryDirectory() as folder:
        agent.fit(
            task.env, task.budget, callbacks=callback, steps_per_epoch=task.check_every, log_dir=folder, verbose=0
        )


def train_peer(library, task, seed, referee):
    import torch
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.env_util import make_vec_env

    class Check(BaseCallback):
        def _on_step(self):
            return not self.over

        def _on_rollout_start(self):  # Just after an update.
            self.over = referee.is_over(self.model.num_timesteps, lambda x: model.predict(x, deterministic=True)[0])

    if task.algorithm == "PPO":  # Its small networks are faster so.
        torch.set_num_threads(1)
    model = getattr(library, task.algorithm)(
        "MlpPolicy", make_vec_env(task.env, task.num_envs), seed=seed, **task.recipe
    )
    model.learn(task.budget, Check())


def run(name, task, seed, limit):
    began = time.perf_counter()
    library = __import__("kerasrl") if name == "kerasrl" else import_peer(name)
    if name != "kerasrl":
        __import__("torch._dynamo")  # The first optimizer would import it.
    imported = time.perf_counter() - began
    referee = Referee(task, limit)
    (train_ours if name == "kerasrl" else train_peer)(library, task, seed, referee)
    return {**referee.result, "import": round(imported, 1)}


def run_apart(*arguments):
    command = [sys.executable, "-m", "benchmarks.time_to_target", "--run", *map(str, arguments)]
    return json.loads(subprocess.check_output(command, env={**os.environ, "KERAS_BACKEND": "tensorflow"}))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--limit", type=float, default=60, help="seconds")
    parser.add_argument("--run", nargs=4, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.run:
        library, task, seed, limit = arguments.run
        with contextlib.redirect_stdout(sys.stderr):
            result = run(library, TASKS[task], int(seed), float(limit))
        return print(json.dumps(result))
    print("| Task | Library | Median, s | Each seed | Import, s |\n|---|---|---|---|---|")
    for task in arguments.tasks:
        results = {library: [] for library in LIBRARIES}
        for seed in range(5):
            for library, runs in results.items():
                if sum(each["seconds"] == math.inf for each in runs) < 3:  # Three settle the median.
                    runs.append(run_apart(library, task, seed, arguments.limit))
        for library, runs in results.items():
            seconds = [each["seconds"] for each in runs]
            shown = [f"{x:.1f}" if x < math.inf else "not reached" for x in (statistics.median_high(seconds), *seconds)]
            imports = statistics.median(each["import"] for each in runs)
            print(f"| {task} | {library} | {shown[0]} | {', '.join(shown[1:])} | {imports:.1f} |", flush=True)
    return None


if __name__ == "__main__":
    main()
