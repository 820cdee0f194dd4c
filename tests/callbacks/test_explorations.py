import keras
import numpy as np
import pytest
from gymnasium import spaces

import kerasrl
from kerasrl import DQN, PPO, TD3
from kerasrl.callbacks import (
    RE3,
    Curiosity,
    EpsilonGreedy,
    GaussianNoise,
    OrnsteinUhlenbeckNoise,
    ParameterNoise,
    Random,
    StochasticSampling,
)
from kerasrl.callbacks.exploration.curiosity import curiosity_loss
from kerasrl.callbacks.exploration.re3 import kth_neighbour_distances
from kerasrl.policies import Categorical, Deterministic
from kerasrl.policies.normalizers import merge_moments
from kerasrl.spaces import ActionCodec
from tests.helpers import LINE, TWO, Recorder, Scripted, built, fit, same_weights, small, tensors, transitions


def q_values(rows, mask=None):
    mask = mask and np.tile(np.array(mask, bool), (rows, 1))
    return Categorical(np.tile(np.float32([0, 0, np.log(5), 0]), (rows, 1)), ActionCodec(spaces.Discrete(4)), mask)


def centred(rows):
    return Deterministic(np.zeros((rows, 1), np.float32), ActionCodec(LINE))


def explore(exploration, distribution, timestep=0, explore=True):
    exploration.rng = exploration.__dict__.setdefault("seeded_rng", np.random.default_rng(0))
    return exploration.get_exploration_action(action_distribution=distribution, timestep=timestep, explore=explore)


def frequencies(actions):
    return np.bincount(actions, minlength=4) / len(actions)


def test_epsilon_greedy():
    exploration = EpsilonGreedy()
    for timestep, epsilon in {0: 1, 10_000: 0.905, 50_000: 0.525, 100_000: 0.05}.items():
        explore(exploration, q_values(1), timestep)
        assert exploration.get_state() == {"cur_epsilon": pytest.approx(epsilon), "last_timestep": timestep}
    assert frequencies(explore(EpsilonGreedy(epsilon_schedule=0.1), q_values(20_000))[0])[2] == pytest.approx(
        0.925, abs=0.01
    )


@pytest.mark.parametrize("make", [Random, EpsilonGreedy, lambda: StochasticSampling(random_timesteps=1)])
def test_random_actions_are_uniform_over_the_allowed_ones(make):
    assert frequencies(explore(make(), q_values(9000, [1, 0, 1, 1]))[0]) == pytest.approx(
        [1 / 3, 0, 1 / 3, 1 / 3], abs=0.02
    )
    assert set(explore(make(), q_values(50), explore=False)[0]) == {2}


def test_stochastic_sampling_gives_true_log_probabilities():
    actions, logp = explore(StochasticSampling(), q_values(9000))
    assert frequencies(actions) == pytest.approx([1 / 8, 1 / 8, 5 / 8, 1 / 8], abs=0.02)
    assert np.exp(logp) == pytest.approx(np.where(actions == 2, 5 / 8, 1 / 8))


def test_gaussian_noise():
    exploration = GaussianNoise()
    assert explore(exploration, centred(9000), 999)[0].std() == pytest.approx(3**-0.5, rel=0.03)
    assert exploration.scale == 1
    for timestep, scale in {1000: 1, 6000: 0.51, 11_000: 0.02}.items():
        assert explore(exploration, centred(9000), timestep)[0].std() == pytest.approx(0.1 * scale, rel=0.03)
    assert np.abs(explore(GaussianNoise(0, stddev=9.0), centred(50))[0]).max() == 1


def test_ornstein_uhlenbeck_noise_is_per_env_and_per_episode():
    exploration = OrnsteinUhlenbeckNoise(random_timesteps=0, final_scale=1.0)
    actions = np.array([explore(exploration, centred(5000))[0].ravel() for _ in range(50)])
    assert actions[-1].std() == pytest.approx(0.075933, rel=0.03)
    assert np.corrcoef(actions[-2:])[0, 1] == pytest.approx(0.85, abs=0.02)
    before = exploration.get_state()["ou_state"]
    explore(exploration, centred(5000), explore=False)
    exploration.on_episode_start(1, {})
    assert np.flatnonzero(exploration.ou_state != before).tolist() == [1]


@pytest.mark.parametrize(("epsilon", "count", "target"), [(1.0, 2, 0.693147), (0.1, 4, 0.077962), (0.01, 2, 0.005013)])
def test_parameter_noise_target(epsilon, count, target):
    agent = built(
        DQN,
        action_space=spaces.Discrete(count),
        exploration=ParameterNoise(sub_exploration=EpsilonGreedy(epsilon_schedule=epsilon)),
    )
    assert agent.exploration.target_distance() == pytest.approx(target, abs=1e-6)


def test_parameter_noise_adapts_both_ways():
    batch = transitions(8, obs=np.random.default_rng(0).normal(size=(8, 2)), env_index=[0] * 8)
    for stddev, factor in ((1e-9, 2.704814), (1e3, 1 / 2.704814)):
        exploration = built(TD3, exploration=ParameterNoise(stddev)).exploration
        for _ in range(100):
            exploration.postprocess_trajectory(batch)
        assert exploration.stddev / stddev == pytest.approx(factor)


@pytest.mark.parametrize("activation", ["relu", "gelu"], ids=["host", "device"])
def test_parameter_noise_lasts_an_episode_and_leaves_the_weights_clean(activation):
    def make():
        return Scripted(action_space=spaces.Discrete(9), observe=lambda t: [0.5, -0.5])

    exploration = ParameterNoise(sub_exploration=EpsilonGreedy(0, 0))
    agent = built(
        DQN,
        action_space=spaces.Discrete(9),
        learning_rate=0.0,
        normalize_obs=False,
        activation=activation,
        norm_layer_type="layer_norm",
        exploration=exploration,
    )
    before = agent.get_weights()
    fit(agent, make, 82, num_envs=2, callbacks=[recorder := Recorder()])
    episodes = recorder.column("actions")[:80].reshape(8, 5, 2)
    assert (episodes == episodes[:, :1]).all()
    assert (episodes[..., 0] != episodes[..., 1]).any()
    assert len(set(episodes[:, 0, 0])) > 1
    assert same_weights(before, agent)
    assert len(exploration.noise[0]) == 4  # Two kernels and two biases, and nothing of the layer norm.


def test_re3_by_hand():
    points = np.array([[0.0], [1], [3], [7]])
    assert [kth_neighbour_distances(points, k).tolist() for k in (1, 2, 50)] == [
        [1, 1, 2, 4],
        [3, 2, 3, 6],
        [7, 6, 4, 7],
    ]
    assert merge_moments(RE3().moments, np.array([[1.0], [2], [3]]))[1] == pytest.approx(1.99993, abs=1e-5)
    identity = keras.Sequential([keras.Input((2,)), keras.layers.Identity()])
    exploration = built(
        DQN, normalize_obs=False, exploration=RE3(encoder=identity, k_nn=1, beta_schedule="linear_decay")
    ).exploration
    exploration.phases = 10
    exploration.on_learn_on_batch(batch := transitions(4, next_obs=points * [1, 0]))
    assert batch["rewards"] == pytest.approx(0.069736 * np.log1p(np.array([1, 1, 2, 4]) / 1.5**0.5), rel=1e-3)


def test_curiosity_by_hand():
    loss, parts = curiosity_loss(
        *tensors(tuple(map(np.float32, ([[1, 2], [9, 9]], [[0, 0]] * 2, np.log([0.5, 0.1]), [1, 0])))), 0.2
    )
    assert [float(parts["error"][0]), float(loss)] == pytest.approx([2.5, 1.054518])


def test_curiosity_fades_for_the_familiar():
    exploration = built(PPO, exploration=Curiosity(8, lr=3e-3)).exploration
    familiar, new = (
        transitions(obs=[[1.0, 0]], next_obs=[next_obs], actions=[0]) for next_obs in ([0.0, 1], [-1.0, -1])
    )
    bonuses = [exploration.postprocess_trajectory(dict(familiar))["rewards"].item() for _ in range(60)]
    assert 0 < bonuses[-1] < bonuses[0] / 10
    assert exploration.postprocess_trajectory(new)["rewards"].item() > 10 * bonuses[-1]


@pytest.mark.parametrize("make", [lambda: Curiosity(4, None, (4,), (4,)), lambda: RE3(4)], ids=["curiosity", "re3"])
@pytest.mark.parametrize(("agent_class", "action_space"), [(PPO, spaces.Tuple([TWO, LINE])), (DQN, TWO), (TD3, LINE)])
def test_a_bonus_reaches_learning_and_not_the_returns(make, agent_class, action_space):
    agent = small(agent_class, normalize_reward=False)
    history = fit(agent, Scripted(action_space=action_space, reward=lambda obs, action: 0.0), 32, callbacks=make())
    assert agent.trainer.latest_batch["rewards"].min() > 0
    assert history["intrinsic_reward"][0] > 0
    assert history["episode_return"] == [0]


@pytest.mark.parametrize(
    "make",
    [Random, GaussianNoise, ParameterNoise, lambda: StochasticSampling(5), lambda: RE3(sub_exploration=Random())],
)
def test_ppo_refuses_strategies_without_log_probabilities(make):
    with pytest.raises(ValueError, match="true log-probability"):
        built(PPO, action_space=LINE, exploration=make())


def test_an_exploration_among_the_callbacks_is_adopted_and_keeps_its_state():
    agent, env = small(TD3, warmup_steps=999), Scripted(action_space=LINE)
    fit(agent, env, 8, callbacks=ParameterNoise())
    adapted, seen = agent.exploration.stddev, []
    note = keras.callbacks.LambdaCallback(on_train_begin=lambda _: seen.append(agent.exploration.stddev))
    fit(agent, env, 8, callbacks=[ParameterNoise(), note])
    fit(agent, env, 8, callbacks=[ParameterNoise(0.5), note])
    assert seen == [adapted, 0.5]
    assert adapted != 1
    with pytest.raises(ValueError, match="another agent"):
        fit(small(TD3), env, callbacks=agent.exploration)


def test_the_next_step_obeys_a_callback_that_sets_epsilon():
    class Calming(kerasrl.callbacks.Callback):
        def before_compute_actions(self, timestep, explore):
            self.model.exploration.epsilon = float(timestep < 20)

    env = Scripted(action_space=spaces.Discrete(9), observe=lambda t: [0, 0])
    assert fit(small(DQN, warmup_steps=99, normalize_obs=False), env, 40, callbacks=Calming())["epsilon"] == [0]
    assert len(set(env.actions[:20])) > len(set(env.actions[20:])) == 1
