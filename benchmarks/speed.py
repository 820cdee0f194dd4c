"""Steady-state steps per second of kerasrl, Stable-Baselines3 and SBX on the same work.

    python -m benchmarks.speed [workload ...]

Each library has its own process. They take short turns, so that a change in the machine's speed meets
them all, and a ratio is the median over the rounds. The peers run on one core and on all cores, and the
fastest of the four counts. kerasrl runs on all cores, with TensorBoard logging on.
"""

import argparse
import contextlib
import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time

from benchmarks.peers import import_peer
from benchmarks.tasks import Static

SECONDS = 0.4
PPO = {"hidden_units": (64, 64), "learning_rate": 3e-4, "normalize_obs": False, "normalize_reward": False}
OFF_POLICY = {"normalize_obs": False, "norm_layer_type": "none", "n_step": 1, "warmup_steps": 100}
CRITICS = {**OFF_POLICY, "hidden_units": (256, 256), "batch_size": 256, "rollout_steps": 1}
PEER_CRITICS = {"batch_size": 256, "learning_starts": 100, "policy_kwargs": {"net_arch": [256, 256]}}

# Algorithm, env, number of envs, steps per timed call, kerasrl's settings, the peers' settings.
WORKLOADS = {
    "dqn": (
        "DQN",
        "CartPole-v1",
        1,
        4000,
        {
            **OFF_POLICY,
            "hidden_units": (64, 64),
            "batch_size": 32,
            "rollout_steps": 4,
            "updates_per_rollout": 1,
            "double": False,
            "dueling": False,
            "target_update_steps": 1000,
        },
        {
            "batch_size": 32,
            "train_freq": 4,
            "learning_starts": 100,
            "target_update_interval": 1000,
            "policy_kwargs": {"net_arch": [64, 64]},
        },
    ),
    "ppo1": (
        "PPO",
        "CartPole-v1",
        1,
        6144,
        {**PPO, "rollout_steps": 2048, "update_epochs": 10, "batch_size": 64},
        {"n_steps": 2048, "n_epochs": 10, "batch_size": 64, "policy_kwargs": {"net_arch": [64, 64]}},
    ),
    "ppo16": (
        "PPO",
        "CartPole-v1",
        16,
        65536,
        {**PPO, "rollout_steps": 2048, "update_epochs": 4, "batch_size": 512},
        {"n_steps": 128, "n_epochs": 4, "batch_size": 512, "policy_kwargs": {"net_arch": [64, 64]}},
    ),
    "td3": ("TD3", "Pendulum-v1", 1, 240, CRITICS, PEER_CRITICS),
    "td3x8": (
        "TD3",
        "Pendulum-v1",
        1,
        240,
        {**CRITICS, "rollout_steps": 8},
        {**PEER_CRITICS, "train_freq": 8, "gradient_steps": 8},
    ),
    "sac": ("SAC", "Pendulum-v1", 1, 200, {**CRITICS, "actor_update_interval": 1}, PEER_CRITICS),
    "pixels": (
        "DQN",
        Static,
        1,
        120,
        {**OFF_POLICY, "rollout_steps": 4, "double": False, "dueling": False, "target_update_steps": 1000},
        {"policy": "CnnPolicy", "buffer_size": 10_000, "learning_starts": 100, "target_update_interval": 1000},
    ),
}
RUNNERS = ["tensorflow", "jax", "sb3:1", "sb3:all", "sbx:1", "sbx:all"]


def rate(call, count):
    """How many of `count` units per second."""
    calls, began = 0, time.perf_counter()
    while (seconds := time.perf_counter() - began) < SECONDS:
        call()
        calls += 1
    return calls * count / seconds


def prepare(runner, workload, folder):
    """A call to time, already compiled, and the units of work in it."""
    import gymnasium as gym

    algorithm, env, num_envs, steps, ours, theirs = WORKLOADS["ppo1" if workload == "act" else workload]
    observation = gym.make("CartPole-v1").reset(seed=0)[0]
    if ":" not in runner:
        import kerasrl

        agent = getattr(kerasrl, algorithm)(seed=0, **ours)
        train = functools.partial(agent.fit, env, steps, num_envs=num_envs, log_dir=folder, verbose=0)
        act = functools.partial(agent.act, observation)
    else:
        library = import_peer(runner[:3])
        import torch
        from stable_baselines3.common.env_util import make_vec_env

        torch.set_num_threads(len(os.sched_getaffinity(0)))
        model = getattr(library, algorithm)(
            env=make_vec_env(env, num_envs), seed=0, **{"policy": "MlpPolicy", **theirs}
        )
        train = functools.partial(model.learn, steps, reset_num_timesteps=False)
        act = functools.partial(model.predict, observation, deterministic=True)
    train()
    train()
    return (act, 1) if workload == "act" else (train, steps)


def serve(runner):
    """Answers each workload's name on standard input with its rate."""
    if runner.endswith(":1"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as folder:
        prepared = functools.cache(lambda name: prepare(runner, name, folder))
        for line in sys.stdin:
            with contextlib.redirect_stdout(sys.stderr):
                result = rate(*prepared(line.strip()))
            print(result, flush=True)


def ask(process, workload):
    print(workload, file=process.stdin, flush=True)
    return float(process.stdout.readline() or sys.exit("A runner failed. Is '.[benchmarks,jax]' installed?"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["dqn", "ppo1", "ppo16", "td3", "td3x8", "sac", "act"])
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--serve", choices=RUNNERS, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        return serve(arguments.serve)
    with contextlib.ExitStack() as stack:
        processes = {}
        for runner in RUNNERS:
            command = [sys.executable, "-m", "benchmarks.speed", "--serve", runner]
            environment = {**os.environ, "KERAS_BACKEND": "jax" if runner == "jax" else "tensorflow"}
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            processes[runner] = stack.enter_context(subprocess.Popen(command, env=environment, **pipes))
        print("| Workload | SB3 | SBX | TensorFlow | JAX |\n|---|---|---|---|---|")
        for name in arguments.workloads:
            rounds = [{runner: ask(processes[runner], name) for runner in RUNNERS} for _ in range(arguments.rounds)]
            median = {runner: statistics.median(each[runner] for each in rounds) for runner in RUNNERS}
            fastest = max(RUNNERS[2:], key=median.get)
            cells = [f"{max(median[f'{peer}:1'], median[f'{peer}:all']):,.0f}" for peer in ("sb3", "sbx")]
            for backend in RUNNERS[:2]:
                ratio = statistics.median(each[backend] / each[fastest] for each in rounds)
                cells.append(f"{median[backend]:,.0f} ({ratio:.2f}×)")
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
    return None


if __name__ == "__main__":
    main()
