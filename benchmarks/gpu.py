"""Runs the GPU tests, then times kerasrl beside Stable-Baselines3 on the same card.

KERAS_BACKEND=jax python -m benchmarks.gpu

It needs pytest, stable-baselines3 and a CUDA build of PyTorch. Each library gets its own process.
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile

from benchmarks import speed

WORKLOADS = ["td3", "sac", "ppo16", "pixels"]


def measure(runner):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        calls = {name: speed.prepare(runner, name) for name in WORKLOADS}
        return {name: statistics.median(speed.rate(call) for _ in range(5)) for name, call in calls.items()}


def main():
    if len(sys.argv) > 1:
        return print(json.dumps(measure(sys.argv[1])))
    subprocess.run(["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"], check=True)
    environment = {**os.environ, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    tests = subprocess.run([sys.executable, "-m", "pytest", "-q", "-m", "gpu", "tests/backend"], env=environment)
    outputs = [
        subprocess.check_output([sys.executable, "-m", "benchmarks.gpu", runner], env=environment)
        for runner in ("kerasrl", "sb3:all")
    ]
    ours, theirs = (json.loads(output.splitlines()[-1]) for output in outputs)
    print("| Workload | SB3 | kerasrl |\n|---|---|---|")
    for name in WORKLOADS:
        print(f"| {name} | {theirs[name]:,.0f} | {ours[name]:,.0f} ({ours[name] / theirs[name]:.2f}×) |")
    return tests.returncode


if __name__ == "__main__":
    sys.exit(main())
