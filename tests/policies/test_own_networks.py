"""Users' networks with parts that a plain copy of config and weights would get wrong."""

import keras
import numpy as np
import pytest
from keras import layers

import kerasrl
from kerasrl import DQN, PPO, TD3
from tests.helpers import LINE, Scripted, built, fit, numpy, same_weights

X = np.array([[9, 5], [3, 1]], np.float32)


def adapted(mean=5.0):
    """It maps x to (x − mean) / 2."""
    (layer := layers.Normalization()).adapt(np.array([[mean - 2] * 2, [mean + 2] * 2], np.float32))
    return keras.Sequential([keras.Input((2,)), layer, layers.Dense(2, kernel_initializer="identity")])


@pytest.mark.every_backend
def test_an_adapted_normalization_reaches_the_target_and_survives_loading():
    (original := built(DQN, model=adapted())).save("a.keras")
    for agent in (original, kerasrl.load("a.keras"), keras.saving.load_model("a.keras")):
        for network in (agent.policy.model, agent.policy.target_model):
            np.testing.assert_allclose(numpy(network(X)), [[2, 0], [-1, -2]], atol=1e-6)


@pytest.mark.compiled_backends
def test_compiled_functions_follow_loaded_statistics():
    def q_values():
        return agent.policy.compute_actions(X, explore=False)[2]["action_dist_inputs"]

    built(DQN, model=adapted()).save_weights("a.weights.h5")
    fit(agent := built(DQN, model=adapted(mean=1.0), learning_rate=0.0), Scripted(), 32)
    np.testing.assert_allclose(q_values(), [[4, 2], [1, 0]], atol=1e-6)
    agent.load_weights("a.weights.h5")
    np.testing.assert_allclose(q_values(), [[2, 0], [-1, -2]], atol=1e-6)


class Subclassed(keras.Model):
    def __init__(self, **options):
        super().__init__(**options)
        self.inner = adapted()

    def call(self, x):
        return self.inner(x)


@pytest.mark.compiled_backends
@pytest.mark.parametrize("make", [adapted, Subclassed])
def test_adapting_after_training_reaches_compiled_functions_and_the_target(make):
    def outputs():
        learned = agent.policy.learn_on_batch(batch)
        return agent.policy.compute_actions(X, explore=False)[2]["action_dist_inputs"], learned["td_error"]

    agent = built(DQN, model=(model := make()), learning_rate=0.0, gamma=1.0)
    batch = {"obs": X, "next_obs": X, "actions": [1, 1], "rewards": [0.0, 0.0], "terminated": [False, False]}
    outputs()
    getattr(model, "inner", model).layers[0].adapt(np.array([[0, 0], [2, 2]], np.float32))
    q_values, errors = outputs()
    np.testing.assert_allclose(q_values, [[8, 4], [2, 0]], atol=1e-5)
    np.testing.assert_allclose(np.abs(errors), [4, 2], atol=1e-5)


def test_an_explorations_adapted_encoder_survives_loading():
    built(PPO, exploration=kerasrl.callbacks.RE3(encoder=adapted())).save("a.keras")
    np.testing.assert_allclose(numpy(kerasrl.load("a.keras").exploration.encoder(X)), [[2, 0], [-1, -2]], atol=1e-6)


def test_further_critics_keep_frozen_layers_and_draw_the_others_anew():
    inputs, base = [keras.Input((2,)), keras.Input((1,))], adapted()
    base.set_weights([*base.get_weights()[:-1], np.array([7, 7])])
    base.trainable = False
    critic = keras.Model(inputs, layers.Dense(1)(layers.Concatenate()([base(inputs[0]), inputs[1]])))
    second = built(TD3, critic=critic).policy.critics[1].get_layer(critic.name)
    np.testing.assert_allclose(numpy(second.get_layer(base.name)(X)), [[9, 7], [6, 5]], atol=1e-6)
    assert not same_weights(second.layers[-1], critic.layers[-1])


def doubled(x):
    return 2 * x


@pytest.mark.filterwarnings("ignore:The object being serialized includes a `lambda`")
@pytest.mark.parametrize("activation", [doubled, lambda x: 2 * x], ids=["function", "lambda"])
def test_an_unregistered_activation_reaches_the_target(activation):
    model = keras.Sequential([keras.Input((2,)), layers.Dense(2, activation, kernel_initializer="identity")])
    np.testing.assert_allclose(numpy(built(DQN, model=model).policy.target_model(X)), 2 * X)


def resumes_exactly(agent, env):
    agent.save("a.keras")
    loaded = kerasrl.load("a.keras")
    for each in (agent, loaded):
        fit(each, env, 32)
    return same_weights(agent, loaded)


@pytest.mark.parametrize("trunk", [lambda: layers.Dense(2), adapted], ids=["layer", "model"])
def test_a_trunk_that_actor_and_critic_share_is_one_after_loading(trunk):
    shared, obs, action = trunk(), keras.Input((2,)), keras.Input((1,))
    actor = keras.Sequential([keras.Input((2,)), shared, layers.Dense(1, "tanh")])
    critic = keras.Model([obs, action], layers.Dense(1)(layers.Concatenate()([shared(obs), action])))
    assert resumes_exactly(built(TD3, actor=actor, critic=critic), Scripted(action_space=LINE))
    keras.saving.save_model(kerasrl.load("a.keras"), "stock.keras")
    loaded = keras.saving.load_model("stock.keras")
    assert loaded.actor.weights[0] is loaded.critic.weights[0]


@pytest.mark.parametrize("part", ["encoder", "critic"])
def test_freezing_and_thawing_take_effect_and_are_saved(part):
    fit(agent := built(PPO, encoder=adapted()), Scripted(), 32)
    network = getattr(agent.policy, part)
    for network.trainable in (False, True):
        before = network.get_weights()
        assert resumes_exactly(agent, Scripted())
        assert same_weights(network, before) != network.trainable


@pytest.mark.on_tensorflow
@pytest.mark.parametrize("part", [lambda agent: agent.policy.critic, lambda agent: agent], ids=["critic", "agent"])
def test_what_was_frozen_when_saved_thaws_again_with_its_optimizer_state(part):
    fit(agent := built(PPO), Scripted(), 32)
    optimizer, part(agent).trainable = agent.optimizer, False
    agent.save("a.keras")
    loaded = kerasrl.load("a.keras")
    assert not part(loaded).trainable
    for each in (agent, loaded):
        part(each).trainable = True
        fit(each, Scripted(), 32)
    assert agent.optimizer is optimizer
    assert same_weights(agent, loaded)


def test_each_roles_own_optimizer_is_the_one_that_trains():
    agent, decaying = built(TD3), keras.optimizers.AdamW(1e-3, weight_decay=500.0)
    decaying.exclude_from_weight_decay(var_names=["bias"])
    agent.compile({"actor": keras.optimizers.Adam(), "critic": decaying})
    (last := agent.policy.critics[0].layers[-1]).bias.assign([5.0])
    fit(agent, Scripted(action_space=LINE), 32)
    assert int(numpy(decaying.iterations)) == agent.policy.num_grad_updates > 0
    assert numpy(last.bias) == pytest.approx(5, abs=0.1)


def test_a_callback_can_freeze_the_whole_actor():
    def freeze(epoch, logs):
        agent.policy.actor.trainable = False

    agent = built(TD3)
    actor, critic = agent.policy.actor.get_weights(), agent.policy.critics[0].get_weights()
    fit(agent, Scripted(action_space=LINE), 32, callbacks=keras.callbacks.LambdaCallback(on_epoch_begin=freeze))
    assert same_weights(agent.policy.actor, actor)
    assert not same_weights(agent.policy.critics[0], critic)


def test_thawing_a_whole_agent_keeps_its_rate_and_leaves_the_target_frozen():
    agent = built(DQN)
    learning = [id(weight) for weight in agent.policy.model.weights]
    agent.optimizer.learning_rate = 0.25
    for agent.trainable in (False, True):
        before = agent.policy.model.get_weights()
        assert fit(agent, Scripted(), 32)["learning_rate"] == [0.25]
        assert same_weights(agent.policy.model, before) != agent.trainable
    assert list(map(id, agent.policy.learner.main.variables)) == learning
