"""Resident memory of replay, of saving and loading it, and of a long run.

python -m benchmarks.memory
"""

import contextlib
import subprocess
import sys
import tempfile
import threading
import time

import psutil

import kerasrl
from benchmarks.tasks import Static
from kerasrl.replay import ReplayBuffer


@contextlib.contextmanager
def watching(label):
    """Prints what the block added to resident memory, and how far it went above that on the way."""
    process, done, began = psutil.Process(), threading.Event(), time.perf_counter()
    samples = [process.memory_info().rss]

    def sample():
        while not done.wait(0.002):
            samples.append(process.memory_info().rss)

    (thread := threading.Thread(target=sample)).start()
    yield
    done.set()
    thread.join()
    end, seconds = process.memory_info().rss, time.perf_counter() - began
    print(
        f"{label}: adds {(end - samples[0]) / 1e6:,.0f} MB, "
        f"peaks at {(max(*samples, end) - samples[0]) / 1e6:,.0f} MB, {seconds:.1f} s",
        flush=True,
    )


def main():
    if len(sys.argv) > 1:
        with watching(f"Loading {sys.argv[1].rsplit('/')[-1]}"):
            agent = kerasrl.load(sys.argv[1])
        return
    quiet = {"log_dir": None, "verbose": 0}
    agent = kerasrl.DQN(replay=ReplayBuffer(5000))
    agent.fit("CartPole-v1", 10_000, **quiet)
    with watching("50,000 more steps with a full replay"):
        agent.fit("CartPole-v1", 50_000, **quiet)
    agent = kerasrl.DQN(replay=ReplayBuffer(140_000), warmup_steps=140_000)
    agent.fit(Static, 16, **quiet)
    with watching("100,000 steps of 4×84×84"):
        agent.fit(Static, 100_000, steps_per_epoch=100_000, **quiet)
    agent.fit(Static, 39_000, steps_per_epoch=100_000, **quiet)
    with tempfile.TemporaryDirectory() as folder:
        for name in ("1GB.keras", "1GB.h5"):
            with watching(f"Saving {name}"):
                agent.save(f"{folder}/{name}")
            subprocess.run([sys.executable, "-m", "benchmarks.memory", f"{folder}/{name}"], check=True)


if __name__ == "__main__":
    main()
