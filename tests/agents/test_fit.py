"""The loop's promises."""

import inspect
import math
import re
from typing import TYPE_CHECKING

import gymnasium as gym
import keras
import numpy as np
import pytest
from gymnasium import spaces

import kerasrl
from kerasrl import DQN, PPO, TD3, Agent
from kerasrl.policies.phases import Phases
from kerasrl.schedules import LinearSchedule
from kerasrl.utils import nest
from tests.helpers import (
    LINE,
    Recorder,
    Scripted,
    built,
    counter,
    env_for,
    fit,
    numpy,
    run_python,
    same_weights,
    small,
    transitions,
)

AGENTS = [DQN, PPO, TD3]


@pytest.mark.parametrize("agent_class", AGENTS)
def test_only_the_seed_decides_what_is_learned(agent_class):
    env, global_stream = env_for(agent_class), np.random.get_state()[1].tolist()
    plain, watched, other = (small(agent_class, seed=seed, normalize_obs=True) for seed in (0, 0, 1))
    fit(plain, env, 104)
    at_104 = []
    callbacks = [
        kerasrl.callbacks.TensorBoard(histograms=True),
        Recorder(),
        keras.callbacks.LambdaCallback(
            on_epoch_end=lambda _, logs: logs["timestep"] == 104 and at_104.extend(watched.get_weights())
        ),
    ]
    history = fit(
        watched,
        env,
        128,
        steps_per_epoch=8,
        validation_env=env,
        validation_episodes=1,
        callbacks=callbacks,
        log_dir="logs",
        verbose=1,
    )
    assert same_weights(plain, at_104)
    assert {len(values) for values in history.values()} == {16}
    assert history.keys() >= {
        "timestep",
        "episode_return",
        "episode_length",
        "loss",
        "learning_rate",
        "steps_per_second",
        "val_episode_return",
        "grad_norm",
    }
    assert history["episode_return"][0] == -math.inf
    assert not np.isnan(list(history.values())).any()
    assert global_stream == np.random.get_state()[1].tolist()
    other.build_for(gym.make(env))
    assert not same_weights(other, built(agent_class, other.observation_space, other.action_space, normalize_obs=True))


SINGLE_UPDATES = {"rollout_steps": 1, "updates_per_rollout": 1}


@pytest.mark.parametrize(
    ("agent_class", "settings", "most_at_once"),
    [
        pytest.param(
            TD3, {"norm_layer_type": "layer_norm", "actor_update_interval": 3}, 3, marks=pytest.mark.compiled_backends
        ),
        pytest.param(kerasrl.SAC, {}, 2, marks=pytest.mark.compiled_backends),
        (TD3, {"normalize_obs": True}, 1),
        (TD3, {"tau": LinearSchedule(40, 0.1, 0.9)}, 1),
        (TD3, {"replay": lambda: kerasrl.replay.PrioritizedReplayBuffer(100)}, 1),
    ],
)
def test_updates_wait_for_the_actors_only_where_nothing_can_tell(agent_class, settings, most_at_once, monkeypatch):
    plain, watched = (
        small(agent_class, **SINGLE_UPDATES, **{k: v() if k == "replay" else v for k, v in settings.items()})
        for _ in range(2)
    )
    seen, counts = [], []
    watcher = keras.callbacks.LambdaCallback(on_batch_end=lambda _, logs: seen.append(watched.policy.num_grad_updates))
    fit(watched, "Pendulum-v1", 40, callbacks=watcher)
    assert seen == list(range(1, 26))
    learn = Phases.learn
    monkeypatch.setattr(Phases, "learn", lambda self, batch, n, *rest: counts.append(n) or learn(self, batch, n, *rest))
    fit(plain, "Pendulum-v1", 40, steps_per_epoch=11, verbose=1)
    assert max(counts) == most_at_once
    assert plain.policy.num_grad_updates == 25
    assert same_weights(plain, watched)


def test_a_crash_loses_no_update_that_was_waiting():
    def reward(obs, action):
        return 1 / (21 - len(env.actions))

    agent, env = small(TD3, **SINGLE_UPDATES), Scripted(action_space=LINE, reward=reward)
    with pytest.raises(ZeroDivisionError):
        fit(agent, env)
    assert agent.policy.num_grad_updates == 5


def test_a_delayed_loss_is_averaged_over_the_updates_that_had_it():
    together, apart = (built(TD3, actor_update_interval=3) for _ in range(2))
    batch = transitions(7, actions=[[0.5]] * 7, obs=np.linspace(-1, 1, 14, dtype="float32").reshape(7, 2))
    singles = [apart.policy.learn_on_batch(nest.take(batch, [row])) for row in range(7)]
    assert [row for row, logs in enumerate(singles) if "actor_loss" in logs] == [2, 5]
    expected = (singles[2]["actor_loss"] + singles[5]["actor_loss"]) / 2
    assert together.policy.phases.learn(batch, 7)["actor_loss"] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("agent_class", AGENTS)
def test_compiled_equals_eager(agent_class):
    compiled, eager = (small(agent_class, **({"policy_noise": 0.0} if agent_class is TD3 else {})) for _ in range(2))
    eager.compile(run_eagerly=True)
    for agent in (compiled, eager):
        fit(agent, env_for(agent_class), 32)
    assert compiled.policy.num_grad_updates == eager.policy.num_grad_updates > 0
    for first, second in zip(compiled.get_weights(), eager.get_weights(), strict=True):
        np.testing.assert_allclose(first, second, atol=1e-4)


@pytest.mark.parametrize("agent_class", AGENTS)
@pytest.mark.compiled_backends
def test_schedules_and_a_second_fit_trace_nothing(agent_class):
    traces, falling = [], LinearSchedule(200, 0.001, 0.01)

    class Counting(agent_class.declared["policy_class"].default):
        def stats_fn(self, batch, aux):
            traces.append(None)
            return {"coefficient": self.coefficient("mine")}

    agent = small(agent_class, policy_class=Counting, learning_rate=falling, policy_config={"mine": falling})
    fit(agent, env_for(agent_class), 40)
    count = len(traces)
    history = fit(agent, env_for(agent_class), 56, steps_per_epoch=8)
    assert len(traces) == count or keras.backend.backend() == "torch"
    assert [history["coefficient"][-1], history["learning_rate"][-1]] == pytest.approx([falling(96)] * 2)


@pytest.mark.parametrize(
    ("agent_class", "settings", "updates"),
    [(DQN, {"rollout_steps": 4, "updates_per_rollout": 1, "warmup_steps": 0}, 24), (PPO, {"batch_size": 8}, 24)],
)
def test_updates_per_step_do_not_depend_on_num_envs(agent_class, settings, updates):
    for num_envs in (1, 3, 32):
        fit(agent := small(agent_class, **settings), "CartPole-v1", 95, num_envs=num_envs)
        assert agent.timestep == math.ceil(95 / num_envs) * num_envs
        if agent.timestep == 96:
            assert agent.policy.num_grad_updates == updates


def test_a_second_fit_truncates_the_open_episode_and_uses_new_seeds():
    agent, env = small(DQN, n_step=3), counter(100)
    seeds = []
    for _ in range(2):
        fit(agent, env, 5)
        seeds.append(env.np_random_seed)
    rows = agent.replay.gather(agent.replay.latest_slots(10), 1.0, 3)
    assert len(agent.replay) == agent.timestep == 10
    assert rows["rewards"].tolist() == [3, 3, 3, 2, 1] * 2
    assert rows["truncated"][4]
    assert seeds[0] != seeds[1]


def test_only_envs_that_fit_made_are_closed():
    mine, made = Scripted(), []
    agent = small(PPO, rollout_steps=64)
    fit(agent, mine, 4)
    fit(agent, lambda: made.append(Scripted()) or made[-1], 4, num_envs=2)
    assert not mine.closed
    assert [env.closed for env in made] == [True, True]
    fit(agent, lambda: mine, 3)  # One env, however often it is asked for.
    assert agent.timestep == 11


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_after_an_exception_the_agent_acts_saves_and_fits(error):
    def reward(obs, action):
        if len(env.actions) == 50:
            raise error
        return 1.0

    agent, env, ended = small(DQN), Scripted(reward=reward), []
    with pytest.raises(error):
        fit(
            agent, lambda: env, 100, callbacks=keras.callbacks.LambdaCallback(on_train_end=ended.append), log_dir="logs"
        )
    assert (agent.timestep, env.closed, ended) == (49, True, [])
    assert agent.act([0, 0]) in (0, 1)
    agent.save("a.keras")
    fit(agent, env, 15)
    assert len(agent.replay) == 64


def test_evaluation_changes_nothing_and_ignores_the_envs_form():
    fit(agent := small(PPO), "CartPole-v1")
    before = kerasrl.saving.encode(agent.file_state())
    forms = [
        "CartPole-v1",
        gym.make("CartPole-v1"),
        *(gym.make_vec("CartPole-v1", 4, "sync", {"autoreset_mode": mode}) for mode in gym.vector.AutoresetMode),
    ]
    results = [agent.evaluate(env, 6, seed=3, callbacks=[recorder := Recorder()], verbose=0) for env in forms]
    assert all(result == results[0] for result in results)
    assert len(set(results[0]["returns"])) > 1
    assert len(recorder.starts) == len(recorder.episodes) == 6
    assert kerasrl.saving.encode(agent.file_state()) == before


def test_episodes_that_do_not_divide_among_the_copies_are_each_played_once():
    agent, recorder = small(PPO), Recorder()
    together = agent.evaluate("CartPole-v1", 13, callbacks=recorder, verbose=0)
    assert together == agent.evaluate(gym.make("CartPole-v1"), 13, verbose=0)
    assert sorted(recorder.starts) == sorted([*range(7), *range(6)])


def test_an_endless_evaluation_episode_stops(monkeypatch):
    monkeypatch.setattr(kerasrl.rollout.evaluation, "EPISODE_STEP_LIMIT", 50)
    agent, env = built(DQN), Scripted(length=math.inf)
    with pytest.warns(UserWarning, match="after 50 steps.*max_episode_steps"):
        assert agent.evaluate(env, 2, verbose=0)["returns"] == [50, 50]
    assert agent.evaluate(env, 1, max_episode_steps=7, verbose=0)["episode_length"] == 7


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: PPO(lr=0.1), "Did you mean learning_rate"),
        (lambda: PPO(tau=0.1), "no argument 'tau'"),
        (lambda: PPO(gamma=2), "gamma must be a number from 0 to 1"),
        (lambda: DQN(tau=0.1, target_update_steps=5), "both tau and target_update_steps"),
        (lambda: DQN(model=keras.Sequential(), hidden_units=(3,)), "both model and hidden_units"),
        (lambda: TD3(critics_in_actor_loss="mean"), "'first', 'min'"),
        (lambda: TD3(num_critics=0), "at least 1"),
        (lambda: Agent(n_step=3), "needs a replay"),
        (lambda: PPO(learning_rate=0.1).compile(keras.optimizers.SGD()), "Keep one"),
        (lambda: fit(Agent(), "CartPole-v1"), "policy_class"),
        (lambda: fit(DQN(), "Pendulum-v1"), "discrete actions.*Use TD3"),
        (lambda: fit(TD3(), "CartPole-v1"), "Use PPO or DQN"),
        (lambda: built(TD3, action_space=spaces.Box(np.float32([0, 0]), np.float32([1, np.inf]))), "dimension 1"),
        (lambda: built(TD3, policy_obs_key="x"), "key of a Dict"),
        (lambda: built(DQN, action_space=spaces.MultiDiscrete([20] * 3)), "8,000 combinations"),
        (lambda: fit(built(DQN), "CartPole-v1"), "does not fit the agent"),
        (lambda: fit(DQN(), Scripted(), num_envs=2), "num_envs is 2"),
        (lambda: fit(DQN(), 3), "env must be an id"),
        (lambda: fit(DQN(), "CartPole-v1", 0), "steps must be"),
        (lambda: fit(DQN(), env := Scripted(), validation_env=env), "Make a second one"),
        (lambda: fit(PPO(exploration=kerasrl.callbacks.EpsilonGreedy()), "CartPole-v1"), "true log-probability"),
        (lambda: DQN().act([0]), "Call fit first"),
    ],
)
def test_mistakes_name_their_fix(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


def test_assigning_a_setting_takes_effect_or_raises():
    agent = small(PPO)
    agent.hidden_units = (5,)
    fit(agent, "CartPole-v1", 16)
    assert agent.policy.model.weights[0].shape == (4, 5)
    agent.learning_rate, before = 0.0, agent.policy.model.get_weights()
    fit(agent, "CartPole-v1", 32)
    assert same_weights(before, agent.policy.model)
    with pytest.raises(AttributeError, match=r"kerasrl.load\(path, batch_size"):
        agent.batch_size = 4


@pytest.mark.parametrize(
    ("space", "passes"),
    [
        (spaces.Discrete(100), 10),
        (spaces.Dict(place=spaces.Discrete(101), bits=spaces.MultiBinary([2, 2])), 2),
        (spaces.MultiBinary(200), 10),
        (spaces.Dict(place=spaces.Discrete(101), speed=spaces.Box(0, 1)), 10),
    ],
)
def test_ppo_makes_fewer_passes_over_a_large_table_of_states(space, passes):
    assert PPO(observation_space=space, action_space=spaces.Discrete(2)).update_epochs == passes


def test_settings_show_in_help():
    assert inspect.signature(TD3).parameters["policy_noise"].default == 0.2
    assert "update_epochs" not in inspect.signature(TD3).parameters
    assert "policy_noise: The deviation" in TD3.__doc__


def test_annotations_may_name_what_only_type_checkers_import():
    if TYPE_CHECKING:
        from numbers import Real

    class Annotated(DQN):
        best: Real

    class Lazy(kerasrl.callbacks.Random):
        def __init__(self, effort: Real):
            super().__init__()

    def double(x: Real):
        return 2 * x

    assert Annotated.declared == DQN.declared
    assert Lazy(3).get_config() == {"effort": 3}
    assert kerasrl.utils.Future(double, 1)(4) == 8


def test_compile_gives_each_role_its_optimizer():
    agent = built(TD3)
    agent.compile({"actor": keras.optimizers.SGD(0.0), "critic": keras.optimizers.RMSprop(0.01)})
    actor, critic = agent.policy.actor.get_weights(), agent.policy.critics[0].get_weights()
    fit(agent, Scripted(action_space=LINE))
    assert same_weights(actor, agent.policy.actor)
    assert not same_weights(critic, agent.policy.critics[0])
    agent.save("a.keras")
    assert [type(each).__name__ for each in kerasrl.load("a.keras").optimizer.optimizers] == ["RMSprop", "SGD"]


def test_target_kl_ends_a_phase_early():
    fit(agent := small(PPO, update_epochs=50, learning_rate=0.05, target_kl=1e-3), "CartPole-v1", 16)
    assert 1 < agent.policy.num_grad_updates < 50


@pytest.mark.parametrize("settings", [{"updates_per_rollout": 1}, {"updates_per_rollout": 4}])
def test_hard_target_copies_count_environment_steps(settings):
    agent, synced = small(DQN, target_update_steps=48, warmup_steps=0, **settings), []
    note = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda *_: synced.append(same_weights(agent.policy.model, agent.policy.target_model))
    )
    fit(agent, "CartPole-v1", 96, callbacks=note)
    assert synced == [False, False, True] * 2


def test_output(capsys):
    agent = small(DQN)
    fit(agent, "CartPole-v1", 32)
    assert capsys.readouterr().out == ""
    fit(agent, "CartPole-v1", 32, steps_per_epoch=16, verbose="auto")
    first, *lines = capsys.readouterr().out.split("\n")
    assert f"with {keras.backend.backend()} on" in first
    assert len(lines) == 3
    assert all("return" in line and "steps/s" in line and "\r" not in line for line in lines[:2])
    fit(agent, "CartPole-v1", 32, verbose=1)
    assert re.search(r"96.*return \d.*steps/s.*left", capsys.readouterr().out.split("\r")[-1])
    agent.summary()
    assert re.search(r"Discrete\(2\).*gamma.*q_network", capsys.readouterr().out, re.DOTALL)


@pytest.mark.skipif(keras.backend.backend() != "jax", reason="It is about the JAX backend")
@pytest.mark.compiled_backends
def test_jax_needs_no_tensorflow():
    code = """
import sys
sys.modules["tensorflow"] = None
import kerasrl
kerasrl.PPO(rollout_steps=128).fit("CartPole-v1", 128, log_dir="logs").model.save("a.keras")
print(kerasrl.load("a.keras").timestep)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
print(EventAccumulator("logs").Reload().Scalars("loss/loss")[0].step)
"""
    assert run_python(code).split()[-2:] == ["128", "128"]


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16"])
@pytest.mark.compiled_backends
def test_mixed_precision_learns(policy):
    keras.config.set_dtype_policy(policy)
    try:
        env = Scripted(spaces.Discrete(2), reward=lambda obs, action: float(action == obs), length=1)
        fit(agent := small(DQN, learning_rate=1e-2), env, 800)
    finally:
        keras.config.set_dtype_policy("float32")
    assert agent.policy.model.layers[2].compute_dtype == policy.removeprefix("mixed_")
    assert numpy(agent.policy(np.int32([0, 1]))) == pytest.approx(np.eye(2), abs=0.1)
