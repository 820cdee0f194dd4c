"""Envs as users write them: every form, near-miss types, masks, and broken ones."""

import functools

import ale_py
import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

import kerasrl
from kerasrl import DQN, PPO, SAC, TD3
from tests.helpers import LINE, TWO, VECTOR, Recorder, Scripted, counter, fit, same_weights, small

gym.register_envs(ale_py)


def info_at(t):
    return {"t": t, "action_mask": np.int8([t % 2 == 0, t % 2 == 1])}


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("kind", ["sync", "wrapped", "async"])
def test_every_autoreset_mode_gives_true_transitions(kind, mode):
    makers = [
        functools.partial(counter, 2, info=info_at),
        functools.partial(counter, 3, info=info_at, terminates=False),
    ]
    env = (
        AsyncVectorEnv(makers, autoreset_mode=mode, context="fork")
        if kind == "async"
        else SyncVectorEnv(makers, autoreset_mode=mode, copy=False)
    )
    SyncVectorEnv(makers, autoreset_mode=AutoresetMode.DISABLED)  # It shares the first one's metadata.
    if kind == "wrapped":
        env = gym.wrappers.vector.DictInfoToList(gym.wrappers.vector.TransformReward(env, lambda rewards: rewards))
    fit(agent := small(DQN, warmup_steps=100), env, 30, callbacks=[recorder := Recorder()], steps_per_epoch=30)
    env.close()
    stored = agent.replay.gather(agent.replay.latest_slots(99))
    assert len(agent.replay) == agent.timestep
    for column in (stored.get, recorder.column):
        for index, length in enumerate((2, 3)):
            rows = column("env_index") == index
            steps = np.arange(rows.sum()) % length
            assert column("obs")[rows, 0].tolist() == steps.tolist()
            assert column("next_obs")[rows, 0].tolist() == (steps + 1).tolist()
            assert column("actions")[rows].tolist() == (steps % 2).tolist()
            assert column("truncated" if index else "terminated")[rows].tolist() == (steps == length - 1).tolist()
    assert {
        (each["env"], each["episode_return"], each["episode_length"], each["info"]["t"]) for each in recorder.episodes
    } == {(0, 2, 2, 2), (1, 3, 3, 3)}


def test_a_registered_time_limit_cuts_episodes_as_its_wrapper_does():
    spec = EnvSpec("ShortPole-v0", gym.spec("CartPole-v1").entry_point, max_episode_steps=15)
    seen = []
    for source in (spec, lambda: gym.make(spec)):
        agent, recorder = small(PPO), Recorder()
        for _ in range(2):
            fit(agent, source, 200, num_envs=3, callbacks=[recorder])
        flags = [recorder.column(name).tolist() for name in ("terminated", "truncated")]
        seen.append([flags, agent.evaluate(source, 7, verbose=0)["returns"]])
        lengths = {episode["episode_length"] for episode in recorder.episodes}
        assert min(lengths) < max(lengths) == 15
    assert seen[0] == seen[1]


def test_native_cartpole():
    fit(small(PPO), gym.make_vec("CartPole-v1", 3), 300, callbacks=[recorder := Recorder()])
    assert (recorder.column("rewards") == 1).all()
    before, after = recorder.column("obs"), recorder.column("next_obs")
    assert recorder.episodes
    np.testing.assert_allclose(after[:, 0], before[:, 0] + 0.02 * before[:, 1], atol=1e-6)


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_native_atari(mode):
    env = ale_py.vector_env.AtariVectorEnv(
        "pong", 2, autoreset_mode=mode, max_num_frames_per_episode=100, img_height=12, img_width=12
    )
    fit(small(PPO, rollout_steps=32), env, 128, callbacks=[recorder := Recorder()])
    assert recorder.column("truncated").any()
    np.testing.assert_array_equal(recorder.column("obs")[:, 1:], recorder.column("next_obs")[:, :-1])


NESTED = spaces.Dict(
    inner=spaces.Dict(flags=spaces.MultiBinary(2), scalar=spaces.Box(0, 1, (), np.float64)),
    pair=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 3], start=[1, 5])]),
    counts=spaces.Box(0, 1000, (2, 2), np.int64),
)


@pytest.mark.parametrize(
    ("agent_class", "action_space"),
    [
        (DQN, spaces.MultiDiscrete([2, 3], start=[3, -1])),
        (PPO, spaces.Box(-np.inf, np.inf, (2,))),
        (TD3, spaces.Box(0, 3, (2, 2))),
    ],
)
def test_nested_observations_and_loose_types_give_one_result(agent_class, action_space):
    class Loose(gym.Wrapper):
        """Lists, Python scalars, another key order, one reused dict, and rewards and flags in other types."""

        def loosen(self, obs):
            self.reused = getattr(self, "reused", {})
            self.reused.update(reversed(kerasrl.utils.nest.apply(lambda x: np.asarray(x).tolist(), obs).items()))
            return self.reused

        def reset(self, **options):
            obs, info = self.env.reset(**options)
            return self.loosen(obs), info

        def step(self, action):
            obs, reward, terminated, truncated, info = self.env.step(action)
            return (self.loosen(obs), np.array([reward], np.float32), int(terminated), np.bool_(truncated), info)

    clean, loose = (small(agent_class, normalize_obs=True) for _ in range(2))
    fit(clean, Scripted(NESTED, action_space))
    fit(loose, Loose(Scripted(NESTED, action_space)))
    assert same_weights(clean, loose)
    assert clean.policy.acting.host
    clean.save("a.keras")
    obs = NESTED.sample()
    np.testing.assert_array_equal(kerasrl.load("a.keras").act(obs), clean.act(obs))


@pytest.mark.parametrize(
    ("agent_class", "space"),
    [
        (PPO, spaces.Box(-1, 1, ())),
        (DQN, spaces.Box(0, 1, (7, 7, 3), np.uint8)),
        (DQN, spaces.Box(0, 255, (4, 84, 84), np.uint8)),
        (TD3, spaces.Dict(camera=spaces.Box(0, 1, (3, 20, 12)), joints=VECTOR)),
    ],
)
def test_scalars_and_images_train(agent_class, space):
    env = Scripted(space, LINE if agent_class is TD3 else TWO)
    history = fit(agent := small(agent_class, batch_size=2), env, 32)
    assert np.isfinite(history["loss"]).all()
    assert env.action_space.contains(agent.act(space.sample()))


def test_blackjack_trains():
    fit(agent := small(PPO), "Blackjack-v1")
    assert agent.predict([(14, 3, 0), (20, 10, 1)]).shape == (2,)


@pytest.mark.parametrize("agent_class", [DQN, PPO, SAC])
def test_taxi_masks_are_obeyed_everywhere(agent_class):
    class Strict(gym.Wrapper):
        def step(self, action):
            assert self.unwrapped.action_mask(self.unwrapped.s)[action]
            return self.env.step(action)

    env = Strict(gym.make("Taxi-v4", max_episode_steps=20))
    history = fit(agent := small(agent_class), env, 160)
    assert np.isfinite(history["loss"]).all()
    assert agent.policy.acting.host
    agent.evaluate(env, 2, verbose=0)
    agent.save("a.keras")
    for each in (agent, kerasrl.load("a.keras")):
        assert [each.act(0, mask=mask, explore=explore) for mask in np.eye(6) for explore in (False, True)][
            ::2
        ] == list(range(6))
        with pytest.raises(ValueError, match="trained with action masks"):
            each.act(0)


def test_a_mask_in_the_observation_may_be_empty_at_the_end():
    space = spaces.Dict(legal=spaces.MultiBinary(2), x=LINE)
    env = Scripted(space, observe=lambda t: {"legal": [0, t < 3], "x": [0.5]}, length=3)
    history = fit(agent := small(DQN, action_mask_key="legal"), env)
    assert set(env.actions) == {1}
    assert np.isfinite(history["loss"]).all()
    assert agent.act({"legal": [1, 0], "x": [0]}) == 0


def at_step_7(bad, good):
    return lambda t: bad if t == 7 else good


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"observe": at_step_7([0, np.nan], [0, 0])}, "observation holds nan"),
        ({"observe": at_step_7([0, 1e300], [0, 0])}, r"observation holds 1e\+300"),
        ({"observe": at_step_7([0, 0, 0], [0, 0])}, r"observation has shape \(3,\), but its space has shape \(2,\)"),
        ({"observe": at_step_7(None, [0, 0])}, "observation"),
        (
            {"observation_space": spaces.Dict(a=LINE), "observe": at_step_7({}, {"a": [0]})},
            r"observation\['a'\] is missing",
        ),
        ({"observation_space": spaces.Discrete(3), "observe": at_step_7(3, 0)}, r"observation holds 3.*Discrete\(3\)"),
        (
            {"observation_space": spaces.Box(0, 255, (1,), np.uint8), "observe": at_step_7([300], [0])},
            "observation holds 300",
        ),
        (
            {"observe": lambda t: [t / 8, 0], "reward": lambda obs, action: np.inf if obs[0] == 0.75 else 0},
            "reward is inf",
        ),
        (
            {"observe": lambda t: [t / 8, 0], "reward": lambda obs, action: None if obs[0] == 0.75 else 0},
            "reward is None",
        ),
        ({"info": at_step_7({"action_mask": [0, 0]}, {"action_mask": [1, 1]})}, "the action mask allows no action"),
        ({"info": at_step_7({}, {"action_mask": [1, 1]})}, "the action mask is missing"),
    ],
)
def test_bad_values_are_located_and_reach_nothing(options, message):
    envs = iter([Scripted(**options, length=5), Scripted(**options, length=9)])
    agent = small(DQN, normalize_obs=True, rollout_steps=4, warmup_steps=100)
    with pytest.raises(ValueError, match=f"Env 1, at step 7 of its episode.*{message}"):
        fit(agent, lambda: next(envs), num_envs=2)
    assert len(agent.replay) == agent.timestep == 12
    assert all(np.isfinite(weight).all() for weight in agent.get_weights())


def test_old_gym_envs_are_told_what_to_change():
    class OldStep(Scripted):
        def step(self, action):
            return self.obs, 0.0, False, {}

    class OldReset(Scripted):
        def reset(self, **options):
            return np.zeros(2)

    class Seedless(Scripted):
        def reset(self):
            return np.zeros(2)

    with pytest.raises(ValueError, match=r"Env 0, at its reset.*seed=None"):
        fit(small(PPO), Seedless)
    with pytest.raises(ValueError, match=r"Env 0, at step 1.*step returns 4 values.*terminated, truncated"):
        fit(small(PPO), OldStep)
    with pytest.raises(ValueError, match=r"Env 0, at step 1.*step returns 4 values"):
        fit(small(PPO), EnvSpec("Old-v0", OldStep, max_episode_steps=9))
    with pytest.raises(ValueError, match=r"Env 0, at its reset.*\(observation, info\)"):
        fit(small(PPO), OldReset)
