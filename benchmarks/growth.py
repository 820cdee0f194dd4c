"""Whether a step's cost, or the memory, grows over ten times the usual 100,000 steps.

python -m benchmarks.growth
"""

import contextlib
import statistics
import tempfile

import keras
import psutil

from benchmarks import speed
from benchmarks.workloads import WORKLOADS

STEPS = 1_000_000


def measure(name):
    """For each epoch, its steps a second and the resident megabytes at its end."""
    work, sizes, process = WORKLOADS[name], [], psutil.Process()
    agent, options = speed.our_agent(work)
    watch = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: sizes.append(process.memory_info().rss / 1e6))
    history = agent.fit(work.env, STEPS, steps_per_epoch=STEPS // 100, **options | {"callbacks": watch})
    return history.history["steps_per_second"], sizes


def main():
    print("| Workload | Steps a second, first tenth | Last tenth | MB added after the first tenth |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name in ("ppo16", "dqn16"):
            rates, sizes = measure(name)
            first, last = statistics.median(rates[:10]), statistics.median(rates[-10:])
            print(f"| {name} | {first:,.0f} | {last:,.0f} | {sizes[-1] - sizes[9]:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
