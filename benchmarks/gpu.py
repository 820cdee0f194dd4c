"""Runs the GPU tests, then times kerasrl beside the peers on the same card.

KERAS_BACKEND=jax python -m benchmarks.gpu

It needs pytest, the extra `benchmarks`, and CUDA builds of JAX and PyTorch.
"""

import os
import subprocess
import sys

WORKLOADS = ["td3", "td3x8", "ppo16", "pixels"]

if __name__ == "__main__":
    backend = os.environ.get("KERAS_BACKEND", "tensorflow")
    subprocess.run(["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"], check=True)
    for arguments in (
        ["pytest", "-q", "-m", "gpu", "tests/backend"],
        ["benchmarks.speed", "--backends", backend, "--rounds", "3", *WORKLOADS],
    ):
        subprocess.run([sys.executable, "-m", *arguments], check=True)
