"""Each loss against values worked by hand."""

import math

import keras
import numpy as np
import pytest
from gymnasium import spaces

import kerasrl
from kerasrl import A2C, DDPG, DQN, PPO, SAC, TD3, TQC, CrossQ
from tests.helpers import built, counter, fit, numpy, same_weights, set_output, small, tensors, transitions

pytestmark = pytest.mark.every_backend


def loss_of(policy, batch, name="loss"):
    result = getattr(policy, name)(tensors(policy.training_batch(batch)))
    return float(result[0] if isinstance(result, tuple) else result)


def set_outputs(networks, biases):
    for network, bias in zip(networks, biases, strict=True):
        set_output(network, bias)


@pytest.mark.parametrize(
    ("double", "columns", "target"),
    [
        (False, {}, 50),
        (True, {}, 0.5),
        (False, {"next_action_mask": [[1, 0]]}, 0.5),
        (True, {"next_action_mask": [[0, 1]]}, 50),
        (True, {"next_action_mask": [[0, 0]], "terminated": [True]}, 0),
    ],
)
def test_dqn(double, columns, target):
    policy = built(DQN, gamma=0.5, double=double, dueling=False, huber_delta=1.0).policy
    set_outputs([policy.model, policy.target_model], [[3, 2], [1, 100]])
    assert loss_of(policy, transitions(actions=[1], **columns)) == abs(2 - target) - 0.5


def test_dueling_head():
    policy = built(DQN).policy
    set_output(policy.model, [10, 1, 3])
    assert numpy(policy(np.zeros((1, 2), np.float32))).tolist() == [[9, 11]]


def test_quantile_dqn():
    policy = built(DQN, gamma=0.5, dueling=False, num_quantiles=2).policy
    set_outputs([policy.q_network, policy.target_model], [[0, 4, 0, 1], [4, 4, 9, 9]])
    assert loss_of(policy, transitions(actions=[0])) == 0.375


@pytest.mark.parametrize(("terminated", "expected"), [(False, 0.5008), (True, 8.5)])
def test_td3_critics(terminated, expected):
    policy = built(TD3).policy
    set_outputs([*policy.critics, *policy.target_critics], [2.5, 3.5, 2, 3])
    batch = transitions(actions=[[0.0]], rewards=[1.0], terminated=[terminated], truncated=[True])
    assert loss_of(policy, batch, "critic_loss") == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("critics", "expected"), [("first", -1.5), ("min", -1)])
def test_td3_actor(critics, expected):
    policy = built(TD3, critics_in_actor_loss=critics, critic_hidden_units=(), normalize_obs=False).policy
    for critic, kernel in zip(policy.critics, ([1, 2, 0], [0, 5, 0]), strict=True):
        critic.set_weights([np.float32(kernel)[:, None], np.zeros(1)])
    assert loss_of(policy, transitions(2, obs=np.eye(2), actions=[[0.0]] * 2), "actor_loss") == expected


def test_ddpg_has_one_critic():
    policy = built(DDPG).policy
    set_outputs([*policy.critics, *policy.target_critics], [2.5, 2])
    assert loss_of(policy, transitions(actions=[[0.0]], rewards=[1.0])) == pytest.approx(0.48**2, rel=1e-5)


@pytest.mark.parametrize("together", [False, True])
def test_td3_delays_the_actor_and_all_targets(together):
    policy = built(TD3, num_critics=3, actor_update_interval=3).policy
    networks = [policy.critics[2], policy.actor, policy.target_actor, policy.target_critics[2]]
    for expected in ([True, False, False, False], [True] * 4):
        before, batch = (
            [network.get_weights() for network in networks],
            transitions(2, obs=np.eye(2), actions=[[0.5]] * 2, rewards=[1.0] * 2),
        )
        if together:
            policy.phases.learn(batch, 2)
        else:
            policy.learn_on_batch(batch), policy.learn_on_batch(batch)
        assert [not same_weights(*pair) for pair in zip(before, networks, strict=True)] == expected


def test_soft_updates():
    policy = built(TD3, learning_rate=0.0, tau=0.005).policy
    set_outputs([policy.critics[0], policy.target_critics[0]], [1, 0])
    policy.phases.learn(transitions(200, actions=[[0.0]] * 200), 200)
    assert policy.target_critics[0].get_weights()[-1] == pytest.approx(0.394230, abs=1e-5)


def test_target_noise_differs_between_updates_and_calls():
    policy = built(TD3, learning_rate=0.0).policy
    batch = transitions(4, actions=[[0.0]] * 4, rewards=[1.0] * 4)
    assert len({*policy.phases.learn(batch, 4)["td_error"], *policy.phases.learn(batch, 4)["td_error"]}) == 8


def on_policy_loss(policy):
    set_outputs([policy.model, policy.critic], [0, 1])
    batch = transitions(2, actions=[0, 1], action_logp=np.log([0.25, 1]), advantages=[3.0, -1], value_targets=[3.0, 1])
    return loss_of(policy, batch)


def test_ppo():
    # Ratios 2 and 1/2 are clipped to 1.2 and 0.8, on advantages standardised to 1 and −1.
    assert on_policy_loss(built(PPO, entropy_coef=0.1, clip_ratio=0.2).policy) == pytest.approx(
        -0.2 + 0.5 * 2 - 0.1 * math.log(2)
    )


def test_a2c():
    assert on_policy_loss(built(A2C, entropy_coef=0.0).policy) == pytest.approx(math.log(2) + 0.5 * 2)


def test_discrete_sac_and_its_temperature():
    policy = built(
        SAC, action_space=spaces.Discrete(2), gamma=0.5, initial_temperature=1.0, actor_update_interval=1
    ).policy
    set_outputs([policy.model, *policy.critics, *policy.target_critics], [0, [1, 0], [2, 4], [2, 8], [4, 6]])
    batch, target = transitions(actions=[0], rewards=[1.0]), 1 + 0.5 * (4 + math.log(2))
    assert loss_of(policy, batch) == pytest.approx((1 - target) ** 2 + (2 - target) ** 2)
    assert loss_of(policy, batch, "actor_loss") == pytest.approx(-0.5 - math.log(2))
    policy.learn_on_batch(batch)
    assert float(policy.temperature) < 1  # The entropy is above its target.


@pytest.fixture
def no_noise(monkeypatch):
    """Every sample is the mean, so a standard normal's log-probability is −ln(2π)/2."""
    monkeypatch.setattr(keras.random, "normal", lambda shape, **_: keras.ops.zeros(shape))
    return 0.5 * math.log(math.tau)


def test_continuous_sac(no_noise):
    policy = built(SAC, gamma=0.5, initial_temperature=0.5).policy
    set_outputs([policy.model, *policy.critics, *policy.target_critics], [0, 1, 2, 4, 6])
    batch, target = transitions(actions=[[0.0]], rewards=[1.0]), 1 + 0.5 * (4 + 0.5 * no_noise)
    assert loss_of(policy, batch) == pytest.approx((1 - target) ** 2 + (2 - target) ** 2)
    assert loss_of(policy, batch, "actor_loss") == pytest.approx(-1 - 0.5 * no_noise)


@pytest.mark.compiled_backends
@pytest.mark.parametrize(
    ("dropped", "next_quantiles", "expected"),
    [(1, [[50, 90], [2, 2]], 0.375), (1, [[2, 2], [2, 2]], 0.375), (0, [[2, 2], [4, 4]], (0.375 + 0.4375) / 2)],
    ids=["highest", "ties", "none"],
)
def test_tqc_drops_the_highest_pooled_quantiles(no_noise, dropped, next_quantiles, expected):
    policy = built(TQC, gamma=1.0, initial_temperature=1.0, num_quantiles=2, dropped_quantiles=dropped).policy
    set_outputs([policy.model, *policy.critics, *policy.target_critics], [0, [0, 4], [0, 4], *next_quantiles])
    assert loss_of(policy, transitions(actions=[[0.0]], rewards=[-no_noise])) == pytest.approx(expected)


def test_crossq_bootstraps_from_its_own_critics(no_noise):
    policy = built(CrossQ, gamma=0.5, initial_temperature=1.0).policy
    set_outputs([policy.model, *policy.critics], [0, 2, 4])
    assert loss_of(policy, transitions(actions=[[0.0]], rewards=[-0.5 * no_noise])) == pytest.approx(1 + 9)
    assert not policy.target_weights


@pytest.mark.parametrize("length", [1, 7, 1000])
@pytest.mark.parametrize("terminates", [True, False])
def test_value_targets_use_the_value_of_each_true_next_observation(length, terminates):
    class Counting(kerasrl.agents.PPOPolicy):
        def state_values(self, batch):
            return 3 + batch["obs"][:, 0]

    agent = small(PPO, policy_class=Counting, rollout_steps=60, gamma=0.5, gae_lambda=0.0, normalize_reward=False)
    fit(agent, lambda: counter(length, terminates=terminates), 60, num_envs=3)
    batch = agent.trainer.latest_batch
    steps = batch["obs"][:, 0] + 1
    expected = 1 + 0.5 * (3 + steps) * ~(terminates & (steps == length))
    np.testing.assert_allclose(batch["value_targets"], expected)


def test_value_targets_follow_a_hook_that_edits_next_observations():
    class Editing(kerasrl.agents.PPOPolicy):
        def state_values(self, batch):
            return batch["obs"][:, 0]

        def postprocess_trajectory(self, batch):
            return {**batch, "next_obs": np.full_like(batch["next_obs"], 100)}

    agent = small(PPO, policy_class=Editing, rollout_steps=20, gamma=0.5, gae_lambda=0.0, normalize_reward=False)
    fit(agent, counter(1000), 20)
    np.testing.assert_allclose(agent.trainer.latest_batch["value_targets"], 51)
