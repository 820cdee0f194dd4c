import tracemalloc

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.tasks import BitFlip
from kerasrl import DQN
from kerasrl.replay import HindsightReplayBuffer, PrioritizedReplayBuffer, ReplayBuffer
from kerasrl.utils import nest
from tests.helpers import fit, small, transitions


@pytest.mark.parametrize("earlier", [0, 3])
def test_n_step_stops_at_a_truncation_also_after_wrapping(earlier):
    replay = ReplayBuffer(4)
    if earlier:
        replay.add(transitions(earlier, terminated=[True] * earlier))
    replay.add(
        transitions(3, rewards=[1.0, 2, 100], truncated=[False, True, False], next_obs=[[1.0, 1], [2, 2], [3, 3]])
    )
    batch = replay.gather(replay.latest_slots(3), gamma=0.5, n_step=3)
    assert (batch["rewards"].tolist(), batch["discounts"].tolist()) == ([2, 2, 100], [0.25, 0.5, 0.5])
    assert batch["next_obs"][:, 0].tolist() == [2, 2, 3]


@settings(derandomize=True, database=None, max_examples=80, deadline=None)
@given(
    st.lists(st.tuples(st.integers(0, 2), st.sampled_from("....TC")), min_size=1, max_size=40),
    st.integers(1, 20),
    st.integers(1, 4),
    st.integers(1, 30),
)
def test_replay_equals_a_naive_list_also_after_saving(steps, capacity, n_step, chunk):
    count, (envs, ends) = len(steps), map(np.array, zip(*steps, strict=True))
    numbers = np.arange(count, dtype=np.float32)
    rows = transitions(
        count,
        rewards=numbers,
        next_obs=np.c_[numbers, numbers],
        env_index=envs,
        terminated=ends == "T",
        truncated=ends == "C",
    )
    original, replay = ReplayBuffer(capacity), ReplayBuffer(capacity)
    for start in range(0, count, chunk):
        original.add(nest.take(rows, slice(start, start + chunk)))
    replay.set_state(original.get_state())
    batch = replay.gather(replay.latest_slots(count), 0.5, n_step)
    assert len(replay) == min(count, capacity)
    for place, first in enumerate(range(count - len(replay), count)):
        path = [row for row in range(first, count) if envs[row] == envs[first]][:n_step]
        path = path[: next((i + 1 for i, row in enumerate(path) if ends[row] != "."), n_step)]
        assert batch["rewards"][place] == sum(0.5**i * row for i, row in enumerate(path))
        assert batch["discounts"][place] == 0.5 ** len(path) * (ends[path[-1]] != "T")
        assert batch["next_obs"][place, 0] == path[-1]


def stacked_frames(count, side, channels_last=False):
    """Transitions of two envs in turn, stacked as Gymnasium does, in episodes that are truncated."""
    rng, stacks = np.random.default_rng(0), {}
    for row in range(count):
        env, frames = row % 2, rng.integers(256, size=(2, 1, side, side), dtype=np.uint8)
        obs = stacks.pop(env) if env in stacks else frames[0].repeat(4, 0)
        following, over = np.concatenate([obs[1:], frames[1]]), rng.random() < 0.02
        if not over:
            stacks[env] = following
        pair = (np.moveaxis(x, 0, -1)[None] if channels_last else x[None] for x in (obs, following))
        yield transitions(**dict(zip(("obs", "next_obs"), pair, strict=True)), truncated=[over], env_index=[env])


@pytest.mark.parametrize("channels_last", [False, True])
def test_shared_frames_equal_a_naive_buffer(channels_last):
    rows, replays = list(stacked_frames(300, 8, channels_last)), [ReplayBuffer(200), ReplayBuffer(200)]
    for replay in replays:
        replay.build(spaces.Box(0, 255, rows[0]["obs"].shape[1:], np.uint8))
    for row in rows:
        replays[0].add(row)
    replays[1].set_state(replays[0].get_state())
    for replay in replays:
        batch = replay.gather(replay.latest_slots(200))
        for name in ("obs", "next_obs"):
            np.testing.assert_array_equal(batch[name], nest.concatenate(rows[100:])[name], strict=True)


def test_each_atari_frame_is_stored_once_and_memory_is_flat_when_full():
    replay = ReplayBuffer(2000)
    replay.build(spaces.Box(0, 255, (4, 84, 84), np.uint8))
    tracemalloc.start()
    for row in stacked_frames(5000, 84):
        replay.add(row)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert 7056 < held / 2000 < 8500


def test_a_replay_too_large_is_refused_before_the_first_step():
    agent = small(DQN, replay=ReplayBuffer(10**13))
    with pytest.raises(MemoryError, match=r"needs 640,000.0 GB.*capacity="):
        fit(agent, "CartPole-v1")
    assert agent.timestep == 0


def test_priorities_set_frequencies_and_weights():
    replay = PrioritizedReplayBuffer(2000, alpha=0.5, beta=1.0, epsilon=1e-20)
    replay.add(transitions(1500))
    errors = np.zeros(1500)
    errors[[3, 700, 1499]] = 1, -4, 25
    replay.update_priorities(np.arange(1500), errors)
    batch = replay.sample(20_000, np.random.default_rng(0))
    slots, first, counts = np.unique(batch["slots"], return_index=True, return_counts=True)
    assert slots.tolist() == [3, 700, 1499]
    assert counts / 20_000 == pytest.approx([1 / 8, 2 / 8, 5 / 8], abs=0.01)
    assert batch["weights"][first] == pytest.approx([1, 0.5, 0.2])
    replay.add(transitions())
    assert replay.priorities[1500] == 5


@settings(derandomize=True, database=None, max_examples=40, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 1), st.sampled_from("...C")), min_size=1, max_size=20), st.integers(1, 9))
def test_hindsight_goals_come_from_later_in_the_episode_also_after_wrapping_and_saving(steps, capacity):
    count, (envs, ends) = len(steps), map(np.array, zip(*steps, strict=True))
    numbers = np.arange(count, dtype=np.float32)[:, None]
    obs = {"achieved_goal": numbers, "desired_goal": numbers * 0 - 1}
    rows = {**transitions(count, env_index=envs, truncated=ends == "C"), "obs": obs}
    rows["next_obs"] = {**obs, "achieved_goal": numbers + 100}
    episodes = [(env, steps[:row].count((env, "C"))) for row, env in enumerate(envs)]
    held = range(max(0, count - capacity), count)
    original, loaded = (HindsightReplayBuffer(capacity, relabel_share=1.0) for _ in range(2))
    original.start(BitFlip())
    loaded.start(BitFlip())
    for start in range(0, count, 3):
        original.add(nest.take(rows, slice(start, start + 3)))
    loaded.set_state(original.get_state())
    for replay in (original, loaded):
        batch = replay.sample(2000, np.random.default_rng(0))
        start, goal = batch["obs"]["achieved_goal"][:, 0], batch["obs"]["desired_goal"][:, 0] - 100
        assert set(zip(start.tolist(), goal.tolist(), strict=True)) == {
            (row, later) for row in held for later in range(row, count) if episodes[row] == episodes[later]
        }
        assert (batch["rewards"] == (goal == start)).all()
        assert ((batch["discounts"] == 0) == (goal == start)).all()


def test_hindsight_trains_and_names_what_it_needs():
    assert np.isfinite(fit(small(DQN, n_step=1, replay=HindsightReplayBuffer(100)), lambda: BitFlip(3))["loss"][-1])
    with pytest.raises(ValueError, match="achieved_goal"):
        fit(small(DQN, replay=HindsightReplayBuffer(100)), "CartPole-v1")
