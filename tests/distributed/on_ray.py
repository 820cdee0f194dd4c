"""Tests that need a running Ray. test_ray.py runs them in isolation."""

import os
import re
import signal
import time
from pathlib import Path

import numpy as np
import pytest
import ray

import kerasrl
from benchmarks.isolated_ray import start_ray
from kerasrl.distributed import RayCollector
from tests.helpers import ROOT, Recorder, Scripted, counter, fit, small


@pytest.fixture(scope="module", autouse=True)
def running_ray():
    start_ray(4)
    yield
    ray.shutdown()


def test_the_manuals_example_learns_cartpole():
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/scaling.md").read_text(), re.DOTALL)
    exec(next(block for block in blocks if "RayCollector" in block).replace("ray.init()", ""), namespace := {})
    assert namespace["agent"].evaluate("CartPole-v1", 20)["episode_return"] >= 475


def test_dead_and_hung_workers_are_replaced(tmp_path, caplog):
    def reward(obs, action):
        """The worker that finds an order carries it out, in mid-episode."""
        for name in ("die", "hang"):
            if obs[0] == 2 and (tmp_path / name).exists():
                try:
                    (tmp_path / name).unlink()
                except FileNotFoundError:
                    continue
                os.kill(os.getpid(), signal.SIGKILL) if name == "die" else time.sleep(999)
        return 1.0

    class Saboteur(Recorder):
        def on_epoch_begin(self, epoch, logs=None):
            if epoch in (1, 3):
                Path("die" if epoch == 1 else "hang").touch()

    agent, recorder = small(kerasrl.DQN, normalize_obs=True, rollout_steps=12), Saboteur()
    collector = RayCollector(num_workers=2, envs_per_worker=2, timeout=3)
    history = fit(
        agent, lambda: counter(5, reward=reward), 240, steps_per_epoch=48, collector=collector, callbacks=recorder
    )
    assert history["worker_restarts"] == [0, 1, 1, 2, 2]
    assert caplog.text.count("Replacing worker") == 2
    assert {(each["episode_return"], each["episode_length"]) for each in recorder.episodes} == {(5, 5)}
    assert {each["env"] for each in recorder.episodes} == {0, 1, 2, 3}
    assert len(agent.replay) == len(recorder.column("obs")) == agent.timestep
    rows = agent.replay.gather(agent.replay.latest_slots(999), 1.0, 3)
    np.testing.assert_array_equal(rows["next_obs"][:, 0], rows["obs"][:, 0] + rows["rewards"])
    assert history["epsilon"][-1] < 1
    assert agent.policy.normalizer.moments.numpy()[0, 0] == agent.timestep // 12 * 12


def test_repeated_failure_raises_the_envs_own_error():
    with pytest.raises(ZeroDivisionError):
        fit(
            small(kerasrl.PPO),
            lambda: Scripted(reward=lambda obs, action: 1 / 0),
            collector=RayCollector(1, max_restarts=1),
        )
