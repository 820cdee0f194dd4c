"""Steady-state speed of kerasrl, Stable-Baselines3 (with sb3-contrib) and SBX on the same work.

    python -m benchmarks.speed [--all | workload ...]

Each library has its own process. They take short turns, so that a change in the machine's speed meets
them all, and a ratio is the median over the rounds. The peers run on one core and on all cores, and the
fastest of the four counts. kerasrl runs on all cores, with TensorBoard logging on.
"""

import argparse
import contextlib
import copy
import functools
import importlib
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time

import gymnasium as gym
import numpy as np

from benchmarks.peers import import_peer
from benchmarks.workloads import HEADLINE, WORKLOADS

SECONDS = 0.4
PEERS = ["sb3:1", "sb3:all", "sbx:1", "sbx:all"]


def rate(call):
    """Units of work per second. `call` returns how many it did."""
    units, began = 0, time.perf_counter()
    while (seconds := time.perf_counter() - began) < SECONDS:
        units += call()
    return units / seconds


def counted(units, function, *arguments, **options):
    def call():
        function(*arguments, **options)
        return units

    return call


def our_agent(work):
    """The agent, and the options of its `fit`."""
    import kerasrl

    settings = {name: value for name, value in (work.ours | work.objects(kerasrl)).items() if value is not None}
    options = {"num_envs": work.num_envs, "callbacks": settings.pop("callbacks", None), "verbose": 0}
    return getattr(kerasrl, work.algorithm)(seed=0, **settings), options


def peer_model(work, name):
    library = import_peer(name)
    import torch
    from stable_baselines3.common.env_util import make_vec_env

    torch.set_num_threads(len(os.sched_getaffinity(0)))
    algorithm = work.peer_algorithm or work.algorithm
    peer = getattr(library, algorithm, None) or getattr(importlib.import_module("sb3_contrib"), algorithm)
    settings = {"policy": "MlpPolicy", **copy.deepcopy(work.theirs), **work.objects(library)}  # SBX edits them.
    return peer(env=make_vec_env(work.env, work.num_envs), seed=0, **settings)


def our_calls(work):
    import kerasrl
    from kerasrl.utils import nest

    agent, options = our_agent(work)
    env = work.env
    if work.keeps_envs:
        env = itertools.cycle([env() if callable(env) else gym.make(env) for _ in range(work.num_envs)]).__next__
    (fit := counted(work.steps, agent.fit, env, work.steps, **options))()
    if work.stored:
        agent.replay.add(nest.pad_rows(nest.take(agent.replay.columns, slice(len(agent.replay))), work.stored))
    agent.save("agent.keras")
    observation = agent.observation_space.sample()
    return {
        "fit": fit,
        "act": counted(1, agent.act, observation),
        "predict": counted(work.rows, agent.predict, np.array([observation] * work.rows)),
        "evaluate": lambda: work.episodes * agent.evaluate(work.env, work.episodes, verbose=0)["episode_length"],
        "save": counted(1, agent.save, "agent.keras"),
        "load": counted(1, kerasrl.load, "agent.keras"),
        "export": counted(1, agent.export, "exported"),
    }


def peer_calls(work, name):
    model = peer_model(work, name)
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    (fit := counted(work.steps, model.learn, work.steps, reset_num_timesteps=False))()
    observation = model.observation_space.sample()

    def evaluate():
        envs = make_vec_env(work.env, 10)  # As many as kerasrl makes.
        return sum(evaluate_policy(model, envs, work.episodes, return_episode_rewards=True)[1])

    def save():
        model.save("agent.zip")
        if work.stored:  # A peer writes its whole buffer, filled or not, and that holds a million rows.
            model.save_replay_buffer("replay.pkl")

    def load():
        loaded = model.load("agent.zip")
        if work.stored:
            loaded.load_replay_buffer("replay.pkl")

    if work.operation == "load":
        save()
    return {
        "fit": fit,
        "act": counted(1, model.predict, observation, deterministic=True),
        "predict": counted(work.rows, model.predict, np.array([observation] * work.rows), deterministic=True),
        "evaluate": evaluate,
        "save": counted(1, save),
        "load": counted(1, load),
    }


def prepare(runner, name):
    """The call to time, already compiled. It writes into the working directory."""
    work = WORKLOADS[name]
    call = (peer_calls(work, runner[:3]) if runner in PEERS else our_calls(work))[work.operation]
    call()
    return call


def serve(runner):
    """Answers each workload's name on standard input with its rate."""
    if runner.endswith(":1"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        prepared = functools.lru_cache(2)(functools.partial(prepare, runner))
        for line in sys.stdin:
            with contextlib.redirect_stdout(sys.stderr):
                result = rate(prepared(line.strip()))
            print(result, flush=True)


def ask(processes, turns):
    """The rate of each `(runner, workload)`. The runners work at the same time."""
    for runner, name in turns:
        print(name, file=processes[runner].stdin, flush=True)
    lines = [processes[runner].stdout.readline() for runner, _ in turns]
    return [float(line or sys.exit("A runner failed. Is '.[benchmarks,jax]' installed?")) for line in lines]


def compare(name, processes, backends, count):
    """The cells of one row: each peer's rate, then each backend's with its ratio."""
    work = WORKLOADS[name]
    peers = [(runner, name) for runner in PEERS if work.theirs is not None and runner[:3] in work.peers]
    turns = [*peers, *((backend, each) for backend in backends for each in filter(None, [name, work.plain]))]
    ask(processes, turns)  # They build and compile together, and are then timed one by one.
    rounds = [{turn: ask(processes, [turn])[0] for turn in turns} for _ in range(count)]
    median = {turn: statistics.median(each[turn] for each in rounds) for turn in turns}
    fastest = [max((median[turn] for turn in peers if turn[0][:3] == peer), default=0) for peer in ("sb3", "sbx")]
    cells = [f"{speed:,.0f}" if speed else "" for speed in fastest]
    for backend in backends:
        other = max(peers, key=median.get, default=(backend, work.plain))
        ratio = statistics.median(each[backend, name] / each[other] for each in rounds)
        cells.append(f"{median[backend, name]:,.0f} ({ratio:.2f}×{f' {work.plain}' if work.plain else ''})")
    return cells


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(HEADLINE), help=", ".join(WORKLOADS))
    parser.add_argument("--all", action="store_true")
    parser.add_argument("--backends", default="tensorflow,jax")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        return serve(arguments.serve)
    backends = arguments.backends.split(",")
    with contextlib.ExitStack() as stack:
        processes = {}
        for runner in backends + PEERS:
            command = [sys.executable, "-m", "benchmarks.speed", "--serve", runner]
            environment = {**os.environ, "KERAS_BACKEND": runner if runner in backends else "tensorflow"}
            environment["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # They share the GPU, if there is one.
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            processes[runner] = stack.enter_context(subprocess.Popen(command, env=environment, **pipes))
        print(f"| Workload | SB3 | SBX | {' | '.join(backends)} |\n|{'---|' * (3 + len(backends))}")
        for name in WORKLOADS if arguments.all else arguments.workloads:
            print(f"| {name} | {' | '.join(compare(name, processes, backends, arguments.rounds))} |", flush=True)
    return None


if __name__ == "__main__":
    main()
