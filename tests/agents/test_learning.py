"""Probe envs whose true values and best actions are known."""

import keras
import numpy as np
import pytest
from gymnasium import spaces

from benchmarks.tasks import Catch
from kerasrl import A2C, DQN, PPO, SAC, TD3, TQC, CrossQ
from kerasrl.schedules import LinearSchedule
from tests.helpers import LINE, TWO, Recorder, Scripted, fit, numpy, small, tensors

ONE_STATE = {"observation_space": LINE, "observe": lambda t: np.ones(1, np.float32)}


@pytest.mark.parametrize(("terminates", "length", "value"), [(False, 5, 10), (True, 1, 1)])
@pytest.mark.parametrize("agent_class", [DQN, PPO, TD3])
def test_a_time_limit_is_not_a_terminal(agent_class, terminates, length, value):
    options = {DQN: {"tau": 0.5}, TD3: {"tau": 0.5}, PPO: {}}[agent_class]
    rate = LinearSchedule(4000, 1e-3, 3e-2)
    agent = small(agent_class, gamma=0.9, learning_rate=rate, normalize_obs=False, normalize_reward=False, **options)
    fit(
        agent,
        Scripted(action_space=LINE if agent_class is TD3 else TWO, length=length, terminates=terminates, **ONE_STATE),
        4000,
        steps_per_epoch=4000,
    )
    policy, obs = agent.policy, tensors(np.ones((1, 1), np.float32))
    estimate = {
        DQN: lambda: policy(obs),
        PPO: lambda: policy.state_values({"obs": obs}),
        TD3: lambda: policy.q_values(policy.critics, obs, policy(obs)),
    }
    assert numpy(estimate[agent_class]()) == pytest.approx(value, rel=0.05)


@pytest.mark.parametrize(
    "agent_class", [*(pytest.param(each, marks=pytest.mark.every_backend) for each in (DQN, PPO)), A2C, SAC]
)
def test_discrete_spaces_with_a_start(agent_class):
    env = Scripted(
        spaces.Discrete(3, start=5),
        spaces.Discrete(3, start=-1),
        reward=lambda obs, action: float(action == obs - 6),
        length=1,
    )
    fit(agent := small(agent_class, learning_rate=1e-2), env, 2400)
    assert agent.predict([5, 6, 7]).tolist() == [-1, 0, 1]


@pytest.mark.parametrize("agent_class", [TD3, PPO, SAC, TQC, CrossQ])
def test_lopsided_float64_bounds(agent_class):
    box = spaces.Box(np.array([0.0, -10]), np.array([5.0, -2]), dtype=np.float64)
    env = Scripted(
        spaces.Box(-1, 1, (1,), np.float64),
        box,
        reward=lambda obs, action: -np.square(action - [1, -9]).sum() / 4,
        length=1,
    )
    options = (
        {"rollout_steps": 64, "update_epochs": 4}
        if agent_class is PPO
        else {"warmup_steps": 320, "updates_per_rollout": 16}
    )
    fit(
        agent := small(agent_class, hidden_units=(32, 32), batch_size=64, learning_rate=3e-3, **options),
        env,
        6400 if agent_class is PPO else 3200,
    )
    early = np.array(env.actions[:64])
    assert ((early < [2.5, -6]).any(0) & (early > [2.5, -6]).any(0)).all()
    assert agent.act([0.0]) == pytest.approx([1, -9], abs=0.5)


def test_mixed_actions():
    space = spaces.Dict(
        move=spaces.Box(0, 4, ()),
        parts=spaces.Tuple([spaces.MultiDiscrete([2, 3], start=[4, -1]), spaces.MultiBinary(2)]),
    )

    def reward(obs, action):
        return -abs(action["move"] - 3) + (action["parts"][0] == [5, -1]).sum() + (action["parts"][1] == [1, 0]).sum()

    fit(
        agent := small(PPO, rollout_steps=64, learning_rate=5e-3),
        Scripted(action_space=space, reward=reward, length=1),
        3200,
    )
    assert reward(None, agent.act([0, 0])) > 3.5


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_memory_recalls_a_cue_under_masks(kind):
    class Recall(Scripted):
        def next_obs(self):
            if self.t == 0:
                self.cue = self.np_random.integers(2)
            self.obs = self.cue if self.t == 0 else 2 + (self.t == 3)
            return self.obs

    def make():
        env = Recall(spaces.Discrete(4), spaces.Discrete(3), info=lambda t: {"action_mask": [1, 1, 0]}, length=4)
        env.reward = lambda obs, action: float(obs == 3 and action == env.cue)
        return env

    agent = small(
        PPO,
        recurrent=kind,
        memory_units=16,
        sequence_length=8,
        rollout_steps=256,
        batch_size=64,
        update_epochs=4,
        learning_rate=5e-3,
    )

    def stop_once_solved(epoch, logs):  # At this rate, a solved task's noisy advantages can undo the solution.
        agent.stop_training = logs["val_episode_return"] == 1

    callbacks = [recorder := Recorder(), keras.callbacks.LambdaCallback(on_epoch_end=stop_once_solved)]
    fit(agent, make, 8192, steps_per_epoch=1024, validation_env=make, validation_episodes=20, callbacks=callbacks)
    assert recorder.column("actions").max() == 1
    assert agent.evaluate(make, 20, verbose=0)["episode_return"] == 1
    for cue in (0, 1):
        agent.reset_states()
        assert [agent.act(obs, mask=[1, 1, 0]) for obs in (cue, 2, 2, 3)][-1] == cue


def test_default_ppo_learns_cartpole():
    fit(agent := PPO(seed=0), "CartPole-v1", 100_000)
    assert agent.evaluate("CartPole-v1", verbose=0)["episode_return"] >= 475


def test_ppo_learns_from_pixels():
    fit(agent := PPO(seed=0), Catch, 20_000)
    assert agent.evaluate(Catch, 50, verbose=0)["episode_return"] > 0
