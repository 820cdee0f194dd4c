"""Seconds from creating an agent to the end of its first update, and the process's peak memory by then.

    python -m benchmarks.startup

Each figure comes from one new process. The clock starts after the imports, and the memory includes them.
"""

import contextlib
import importlib
import os
import resource
import subprocess
import sys
import tempfile
import time

from benchmarks import speed
from benchmarks.peers import import_peer
from benchmarks.workloads import WORKLOADS

FIRST_UPDATE_AT = {"dqn": 104, "ppo1": 2048, "td3": 102}
RUNNERS = ["sb3", "sbx", "tensorflow", "jax"]


def measure(runner, name):
    work, steps, is_peer = WORKLOADS[name], FIRST_UPDATE_AT[name], runner in ("sb3", "sbx")
    if is_peer:
        import_peer(runner)
        importlib.import_module("torch._dynamo")  # The first optimizer would import it.
    else:
        importlib.import_module("kerasrl")
    began = time.perf_counter()
    if is_peer:
        speed.peer_model(work, runner).learn(steps)
    else:
        agent, options = speed.our_agent(work)
        agent.fit(work.env, steps, **options)
    return f"{time.perf_counter() - began:.1f} s, {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3:,.0f} MB"


def run_apart(runner, name):
    environment = {**os.environ, "KERAS_BACKEND": "jax" if runner == "jax" else "tensorflow"}
    command = [sys.executable, "-m", "benchmarks.startup", runner, name]
    return subprocess.check_output(command, env=environment, text=True).splitlines()[-1]


def main():
    if len(sys.argv) > 1:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            return print(measure(*sys.argv[1:]))
    print(f"| Workload | {' | '.join(RUNNERS)} |\n|{'---|' * (1 + len(RUNNERS))}")
    for name in FIRST_UPDATE_AT:
        print(f"| {name} | {' | '.join(run_apart(runner, name) for runner in RUNNERS)} |", flush=True)
    return None


if __name__ == "__main__":
    main()
