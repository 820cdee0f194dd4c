"""The host actor, the acting methods and hooks, views and connectors."""

import keras
import numpy as np
import pytest
from gymnasium import spaces
from keras import layers, ops

import kerasrl
from kerasrl import DQN, PPO, SAC, TD3, backend
from kerasrl.agents import PPOPolicy
from kerasrl.policies import Categorical, Connector, ViewRequirement, batches
from kerasrl.policies.layers import Pixels
from kerasrl.utils.models import all_layers
from tests.helpers import (
    LINE,
    TWO,
    VECTOR,
    Scripted,
    built,
    counter,
    fit,
    numpy,
    randomize,
    same_weights,
    set_output,
    small,
    tensors,
)

MIXED = spaces.Dict(
    a=VECTOR, b=spaces.Tuple([spaces.Discrete(3, start=2), spaces.MultiDiscrete([2, 3])]), c=spaces.MultiBinary(2)
)


def own_network(*middle, outputs=2):
    return keras.Sequential([keras.Input((2,)), layers.Dense(6), *middle, layers.Dense(outputs, use_bias=False)])


def two_branches():
    x = keras.Input((2,))
    return keras.Model(x, layers.Dense(2)(x) + layers.Dense(2)(x))


def layer_used_twice():
    x, dense = keras.Input((2,)), layers.Dense(2)
    return keras.Model(x, dense(dense(x)))


def dropout_while_acting():
    x = keras.Input((2,))
    return keras.Model(x, layers.Dense(2)(layers.Dropout(0.0)(x, training=True)))


class Doubling(layers.Dense):
    def call(self, x):
        return 2 * super().call(x)


@pytest.mark.parametrize(
    ("make", "on_host"),
    [
        (lambda: built(DQN, MIXED, normalize_obs=True, num_quantiles=3), True),
        (lambda: built(PPO, MIXED, spaces.Tuple([TWO, VECTOR]), recurrent="lstm"), True),
        (lambda: built(PPO, recurrent="gru", encoder=own_network()), True),
        (lambda: built(SAC, MIXED, policy_obs_key="a", normalize_obs=True), True),
        *[
            (lambda norm=norm: built(TD3, norm_layer_type=norm), True)
            for norm in ("layer_norm", "static_layer_norm", "spectral_norm")
        ],
        (
            lambda: built(
                TD3, action_space=spaces.Box(1, 5, (2,)), actor=own_network(layers.ReLU(), layers.Dropout(0.5))
            ),
            True,
        ),
        (
            lambda: built(
                DQN, model=own_network(*map(layers.Activation, ("elu", "leaky_relu", "silu", "sigmoid", "tanh")))
            ),
            True,
        ),
        (lambda: built(DQN, model=own_network(layers.ReLU(max_value=0.1))), False),
        (lambda: built(DQN, model=own_network(Doubling(3))), False),
        (lambda: built(DQN, model=two_branches()), False),
        (lambda: built(DQN, model=layer_used_twice()), False),
        (lambda: built(DQN, model=dropout_while_acting()), False),
    ],
)
def test_the_actor_equals_the_network_on_random_weights(make, on_host):
    policy = make().policy
    randomize(policy)
    policy.observation_space.seed(0)
    inputs = batches.inputs_for(policy, [policy.observation_space.sample() for _ in range(5)])
    if policy.is_recurrent():
        inputs["state"] = tuple(np.random.default_rng(0).normal(size=(len(inputs["state"]), 5, 64)).astype(np.float32))
    distribution, state, _ = policy.acting.forward(inputs)
    expected = policy.acting.compute(tensors(inputs), explore=False)
    assert bool(policy.acting.host) == on_host
    for got, wanted in zip(
        (distribution.inputs, *(state or ())), (expected["outputs"], *expected["state"]), strict=True
    ):
        np.testing.assert_allclose(got, numpy(wanted), rtol=1e-4, atol=1e-5)


@pytest.mark.compiled_backends
@pytest.mark.skipif(not backend.compiles_for_cpu(), reason="NumPy's threads compete only with XLA's.")
def test_exploring_compiles_only_where_numpy_would_take_threads():
    policy = built(TD3, hidden_units=(256, 256)).policy
    obs = np.random.default_rng(0).normal(size=(9, 2)).astype("float32")
    for rows, explore, traces in ((7, True, 0), (9, False, 0), (8, True, 1), (9, True, 2)):
        outputs = policy.compute_actions(obs[:rows], explore=explore)[2]["action_dist_inputs"]
        np.testing.assert_allclose(outputs, numpy(policy(obs[:rows])), atol=1e-5)
        assert len(policy.acting.on_device.traces) == traces


@pytest.mark.parametrize("middle", [layers.Dense, Doubling], ids=["host", "device"])
def test_predict_keeps_rows_and_masks_in_step_across_its_blocks(middle):
    agent, rng = (
        built(DQN, action_space=spaces.Discrete(3), model=own_network(middle(4), outputs=3)),
        np.random.default_rng(0),
    )
    obs, allowed = rng.normal(size=(2051, 2)).astype("float32"), np.arange(3) != rng.integers(3, size=(2051, 1))
    wanted = np.where(allowed, numpy(agent.policy(obs)), -np.inf).argmax(1)
    np.testing.assert_array_equal(agent.predict(obs, mask=allowed), wanted)


@pytest.mark.compiled_backends
@pytest.mark.parametrize("hook", ["on_train_batch_end", "on_batch_end"])
def test_act_and_training_see_assignments(hook):
    agent, env = (
        built(DQN, dueling=False, learning_rate=0.0, exploration=kerasrl.callbacks.EpsilonGreedy(0, 0)),
        Scripted(),
    )
    for action in (0, 1):
        agent.policy.model.weights[-1].assign(100 * np.eye(2)[action])
        assert agent.act([0, 0]) == agent.predict([[0, 0]]) == action
    flip = keras.callbacks.LambdaCallback(**{hook: lambda *_: set_output(agent.policy.model, [1, 0])})
    fit(agent, env, 32, callbacks=flip)
    assert env.actions == [1] * 16 + [0] * 16


@pytest.mark.compiled_backends
def test_batch_norm_and_dropout_train_but_do_not_act():
    model = own_network(layers.BatchNormalization(), layers.Dropout(0.5))
    agent = small(DQN, model=model, target_update_steps=64, warmup_steps=0)
    fit(agent, Scripted(), 64)
    assert numpy(model.layers[1].moving_mean).any()
    assert same_weights(agent.policy.model, agent.policy.target_model)
    before, obs = kerasrl.saving.encode(agent.file_state()), np.random.default_rng(0).normal(size=(50, 2))
    assert agent.predict(obs).tolist() == agent.predict(obs).tolist() == numpy(model(obs)).argmax(1).tolist()
    assert kerasrl.saving.encode(agent.file_state()) == before


def test_own_actor_and_critic_speak_the_envs_units():
    obs, action = keras.Input((2,)), keras.Input((1,))
    critic = keras.Model(
        [obs, action],
        layers.Dense(1, kernel_initializer=keras.initializers.GlorotUniform(seed=1))(
            layers.Concatenate()([obs, action])
        ),
    )
    agent = built(
        TD3, action_space=spaces.Box(10, 20, (1,)), actor=(actor := keras.Sequential([layers.Dense(1)])), critic=critic
    )
    assert not same_weights(*agent.policy.critics)
    set_output(actor, 12)
    critic.set_weights([np.float32([[0], [0], [1]]), np.zeros(1)])
    assert agent.act([0, 0]) == pytest.approx(12)
    zeros = tensors(np.zeros((1, 2), np.float32))
    assert numpy(agent.policy.q_values(agent.policy.critics[:1], zeros, agent.policy(zeros))).item() == pytest.approx(
        12
    )


def test_a_subclassed_network_gets_a_target():
    class Net(keras.Model):
        def __init__(self, **options):
            super().__init__(**options)
            self.dense = Doubling(2)

        def call(self, x):
            return self.dense(x)

    fit(agent := small(DQN, model=Net(), target_update_steps=16), Scripted())
    assert len(agent.policy.target_weights) == 2
    assert same_weights(agent.policy.model, agent.policy.target_model)


def test_a_network_that_does_not_fit_names_both_shapes():
    model = keras.Sequential([keras.Input((16, 9, 4)), layers.Conv2D(2, 3), layers.Flatten(), layers.Dense(2)])
    assert built(DQN, spaces.Box(0, 255, (16, 9, 4), np.uint8), model=model).act(np.zeros((16, 9, 4))) in (0, 1)
    with pytest.raises(ValueError, match=r"takes \(None, 16, 9, 4\), but it is given \(None, 2\)"):
        built(DQN, model=model)
    with pytest.raises(ValueError, match=r"returns \(None, 3\), but it must return \(None, 2\)"):
        built(DQN, model=own_network(outputs=3))


@pytest.mark.parametrize(("high", "dtype"), [(255, np.uint8), (1, np.uint8), (255, np.float32)])
def test_the_brightest_pixel_reaches_every_network_as_one(high, dtype):
    policy = built(TD3, spaces.Box(0, high, (3, 7, 7), dtype), normalize_obs=True).policy
    scalers = [layer for layer in all_layers(policy) if isinstance(layer, Pixels)]
    assert len(scalers) == 6
    for scaler in scalers:
        np.testing.assert_allclose(
            numpy(scaler(policy.observe({"obs": np.full((1, 3, 7, 7), high, dtype)}))), np.ones((1, 7, 7, 3)), rtol=1e-6
        )


def test_a_privileged_critic():
    space = spaces.Dict(seen=LINE, secret=spaces.Box(-1, 1, (3,)))
    fit(agent := small(TD3, policy_obs_key="seen", value_obs_key="secret", normalize_obs=True), Scripted(space, LINE))
    assert [network.weights[0].shape[0] for network in (agent.policy.actor, agent.policy.critics[0])] == [1, 4]


def test_the_normaliser_holds_population_statistics_of_collected_observations():
    agent = small(TD3, normalize_obs=True, warmup_steps=99, rollout_steps=4)
    fit(agent, counter(4, action_space=LINE), 8)
    agent.evaluate(counter(50, action_space=LINE), 1, verbose=0)
    assert numpy(agent.policy.observe({"obs": np.float32([[101.5]])})).item() == pytest.approx(100 / 1.25**0.5)
    assert agent.replay.columns["obs"][:4, 0].tolist() == [0, 1, 2, 3]


def test_compute_actions_and_likelihoods():
    policy = built(PPO, action_space=spaces.Box(0, 4, (1,)), recurrent="gru").policy
    randomize(policy)
    obs = np.float32([[0.1, 0.2], [0.3, 0.4], [0.5, 0.6]])
    actions, states, extras = policy.compute_actions(obs)
    assert (policy.num_state_tensors(), states[0].shape, policy.global_timestep) == (1, (3, 64), 0)
    assert policy.compute_log_likelihoods(actions, obs) == pytest.approx(extras["action_logp"], abs=1e-5)
    assert policy.compute_log_likelihoods(2 + 2 * actions, obs, actions_normalized=False) == pytest.approx(
        np.log(extras["action_prob"]), abs=1e-5
    )
    greedy = policy.compute_actions_from_input_dict({"obs": obs, "state": tuple(states)}, explore=False)[0]
    assert policy.compute_single_action(obs[1], [states[0][1]], explore=False)[0] == pytest.approx(greedy[1], abs=1e-5)
    assert policy.maybe_add_time_dimension(tensors({"x": np.ones((32, 5))}))["x"].shape == (2, 16, 5)


def test_unrolled_memory_equals_acting_across_episodes():
    fit(
        agent := small(
            PPO, recurrent="lstm", learning_rate=0.0, normalize_obs=False, rollout_steps=48, sequence_length=8
        ),
        lambda: Scripted(length=5),
        48,
        num_envs=2,
    )
    randomize(agent.policy)
    assert fit(agent, lambda: Scripted(length=5), 96, num_envs=2)["kl"][-1] < 1e-7
    batch = agent.trainer.latest_batch
    assert not batch["state"][0][1:][batch["terminated"][:-1]].any()
    assert batch["state"][0].any()


class Keeping(PPOPolicy):
    def postprocess_trajectory(self, batch):
        self.latest = lambda: batch
        return batch


def test_action_distribution_fn_and_extra_outputs_change_fit():
    class Insisting(Keeping):
        def action_distribution_fn(self, model, obs_batch, state_batches, *, training=False):
            return model(obs_batch) + ops.array([0.0, 50.0]), Categorical, state_batches

        def extra_action_out_fn(self, batch, action_distribution):
            return {"doubled": 2 * batch["obs"]}

    history = fit(agent := small(PPO, policy_class=Insisting), env := Scripted())
    assert set(env.actions) == {1}
    assert history["entropy"][-1] < 1e-6
    np.testing.assert_array_equal(agent.policy.latest()["doubled"], 2 * agent.policy.latest()["obs"])


def test_action_sampler_fn_replaces_the_exploration():
    class Sampling(kerasrl.agents.DQNPolicy):
        def action_sampler_fn(self, model, obs_batch, state_batches, *, explore, action_mask):
            actions = keras.random.randint((obs_batch.shape[0],), 2, 4, seed=self.seed_generator)
            return actions if explore else 0 * actions, None, None, state_batches

    fit(agent := small(DQN, policy_class=Sampling), env := Scripted(action_space=spaces.Discrete(4)))
    assert set(env.actions) == {2, 3}
    assert agent.act([0, 0]) == 0
    with pytest.raises(ValueError, match="action_distribution_fn too"):
        agent.policy.compute_log_likelihoods([0], [[0, 0]])


class Viewing(Keeping):
    def init_view_requirements(self):
        return {
            "frames": ViewRequirement("obs", "-2:0"),
            "prev_actions": ViewRequirement("actions"),
            "prev_rewards": ViewRequirement("rewards"),
        }


def test_views_reach_learning_and_acting():
    def make():
        return counter(4, action_space=spaces.Discrete(5), reward=lambda obs, action: 10.0 + obs[0])

    fit(
        agent := small(PPO, policy_class=Viewing, rollout_steps=24),
        make,
        24,
        num_envs=3,
        validation_env=make,
        validation_episodes=1,
        steps_per_epoch=6,
    )
    batch = agent.policy.latest()
    assert batch["frames"][..., 0].tolist() == [[0, 0, 0], [0, 0, 1], [0, 1, 2], [1, 2, 3]]
    assert batch["next_frames"][-1, :, 0].tolist() == [2, 3, 4]
    assert batch["prev_rewards"].tolist() == [0, 10, 11, 12]
    assert batch["prev_actions"].tolist() == [0, *batch["actions"][:-1]]
    assert agent.policy.acting.host
    assert agent.policy.model.weights[0].shape[0] == 1 + 3 + 5 + 1
    outputs = [
        agent.policy.compute_actions([[1.0]], None, [action], [0.0])[2]["action_dist_inputs"] for action in (0, 3)
    ]
    assert not np.array_equal(*outputs)
    agent.act([1.0]), agent.act([2.0], reward=7.0)
    history = agent.session.pipelines.stages["observation"][-1].history
    assert (history["obs"].ravel()[:3].tolist(), history["rewards"][0, -1]) == ([0, 1, 2], 7)


class RunningSum(Connector):
    def __init__(self):
        self.sums, self.rows = {}, 0

    def reset(self, env_index):
        self.sums[env_index] = 0

    def __call__(self, batch, context):
        self.rows += len(context.envs)
        for env, obs in zip(context.envs.tolist(), batch["obs"], strict=True):
            self.sums[env] = self.sums[env] + obs
        return {**batch, "obs": np.stack([self.sums[env] for env in context.envs.tolist()])}

    def get_state(self):
        return {"rows": self.rows}

    def set_state(self, state):
        self.rows = state["rows"]


class AlwaysOne(Connector):
    def __call__(self, batch, context):
        return {"actions": np.ones_like(batch["actions"])}


class Connected(Keeping):
    def make_connectors(self):
        return {"observation": [RunningSum()], "action": [AlwaysOne()]}


def test_connectors_are_reset_saved_and_timed():
    agent, env = built(PPO, counter(4).observation_space, policy_class=Connected), counter(4)
    agent.policy.get_connector_metrics()
    fit(agent, env, 16)
    assert agent.policy.latest()["next_obs"].ravel().tolist() == [1, 3, 6, 10]
    assert set(env.actions) == {1}
    metrics = agent.policy.get_connector_metrics()
    assert {name: list(stages) for name, stages in metrics.items()} == {
        "observation": ["ToArrays_ms", "RunningSum_ms"],
        "action": ["AlwaysOne_ms", "ToEnvUnits_ms"],
    }
    state = agent.policy.get_state()
    agent.evaluate(env, 1, verbose=0), agent.act([0.0])
    agent.save("a.keras")
    loaded = kerasrl.load("a.keras", {"Connected": Connected})
    assert loaded.policy.connectors.stateful[0].rows == state["connectors"]["observation"][1]["rows"] > 16
    with pytest.raises(ValueError, match="RunningSum"):
        agent.export("model")
