"""Each learning hook changes what fit does, and the learning methods agree with one another."""

import socket

import keras
import numpy as np
import pytest
from gymnasium import spaces
from keras import ops

import kerasrl
from kerasrl import DQN, TD3, Agent, Policy
from kerasrl.agents import DQNPolicy, TD3Policy
from kerasrl.policies import Gaussian, Independent, Objective, SquashedGaussian
from kerasrl.policies.optimizers import FlatAdam
from kerasrl.spaces import ActionCodec
from tests.helpers import (
    LINE,
    TWO,
    VECTOR,
    Recorder,
    Scripted,
    built,
    fit,
    numpy,
    same_weights,
    small,
    tensors,
    transitions,
)

pytestmark = pytest.mark.compiled_backends

BATCH = transitions(4, obs=np.eye(4, 2), actions=[[0.5]] * 4, rewards=[1.0] * 4)


class Slope(Policy):
    """The loss is 3 · x + 4 · y, so every gradient is known."""

    def make_model(self):
        self.x, self.y = (self.add_weight(shape=(), initializer="zeros") for _ in range(2))
        return super().make_model()

    def make_optimizer(self):
        return keras.optimizers.SGD(1.0)

    def loss(self, batch):
        return 3 * self.x + 4 * self.y


def trained(policy_class, **settings):
    agent = small(Agent, policy_class=policy_class, **settings)
    history = fit(agent, Scripted(), 16)  # Two updates.
    return [float(numpy(agent.policy.x)), float(numpy(agent.policy.y))], history


def test_statistics_come_before_clipping_and_the_update():
    class Reporting(Slope):
        def stats_fn(self, batch, aux):
            return {"x": self.x * 1, "rows": ops.sum(batch["weights"])}

        def grad_stats_fn(self, batch, grads_and_vars):
            return {"first_gradient": grads_and_vars[0][0]}

        def extra_learn_fetches_fn(self, batch, aux):
            return {"scalar": ops.ones(()), "column": batch["rewards"]}

    position, history = trained(Reporting, max_grad_norm=1.0)
    assert position == pytest.approx([-1.2, -1.6])
    assert [
        history[name][0] for name in ("x", "rows", "first_gradient", "grad_norm", "scalar", "loss")
    ] == pytest.approx([-0.3, 16, 3, 5, 1, -2.5])
    assert Reporting(VECTOR, TWO).learn_on_batch({"rewards": [1.0, 2.0]})["column"].tolist() == [1, 2]


def test_gradient_hooks_and_train_step():
    class Ascending(Slope):
        def compute_gradients_fn(self, loss_fn, variables):
            return super().compute_gradients_fn(lambda: -loss_fn(), variables)

        def apply_gradients_fn(self, optimizer, grads_and_vars):
            super().apply_gradients_fn(optimizer, [(g if v is self.x else None, v) for g, v in grads_and_vars])

        def train_step(self, batch):
            return {**super().train_step(batch), "mine": ops.ones(())}

    position, history = trained(Ascending)
    assert (position, history["mine"]) == ([6, 0], [1])


def test_several_objectives_with_a_list_of_optimizers():
    class Two(Slope):
        def make_objectives(self):
            return [Objective("x", self.loss, [self.x]), Objective("y", self.loss, [self.y], every=2)]

        def make_optimizer(self):
            return [keras.optimizers.SGD(1.0), keras.optimizers.SGD(0.5)]

    position, history = trained(Two)
    assert position == [-6, -2]
    assert "y_loss" in history


@pytest.mark.parametrize("off_policy", [False, True])
def test_postprocessing_and_global_variables(off_policy):
    trajectories, timesteps = [], []

    class Adding(Slope):
        def postprocess_trajectory(self, batch):
            trajectories.append(batch)
            return {**batch, "twice": 2 * batch["rewards"]}

        def on_global_var_update(self, global_vars):
            timesteps.append(global_vars["timestep"])
            super().on_global_var_update(global_vars)

        def stats_fn(self, batch, aux):
            return {"twice": ops.mean(batch["twice"])}

    class Bonus(kerasrl.callbacks.Callback):
        def postprocess_trajectory(self, batch):
            batch["rewards"] += 10

    agent = small(Agent, policy_class=Adding, **({"replay": kerasrl.replay.ReplayBuffer(99)} if off_policy else {}))
    history = fit(agent, Scripted, 32, num_envs=2, callbacks=Bonus())
    assert (history["twice"], history["episode_return"], timesteps) == ([22], [5], [16, 32])
    assert [len(batch["rewards"]) for batch in trajectories] == [5, 3, 5, 3, 2, 5, 1, 2, 5, 1]
    assert all(len(set(batch["env_index"])) == 1 for batch in trajectories)


@pytest.mark.skipif(keras.backend.backend() == "torch", reason="Nothing is compiled")
@pytest.mark.parametrize("write", [lambda policy: setattr(policy, "last", 1), lambda policy: policy.seen.append(1)])
def test_python_state_in_a_compiled_hook_is_an_error(write):
    class Forgetful(Slope):
        def make_model(self):
            self.seen = []
            return super().make_model()

        def loss(self, batch):
            write(self)
            return super().loss(batch)

    with pytest.raises(RuntimeError, match=r"changes self\.(last|seen) inside a compiled hook"):
        trained(Forgetful)


def test_a_network_made_too_late_is_an_error():
    class Late(Slope):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.extra = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])

    with pytest.raises(RuntimeError, match="make_model"):
        trained(Late)


def test_stock_fit_takes_a_dataset():
    policy = built(TD3).policy
    dataset = kerasrl.utils.try_import_tf()[1].data.Dataset.from_tensor_slices(BATCH).batch(3)
    assert np.isfinite(policy.fit(dataset, epochs=2, shuffle=False, verbose=0).history["actor_loss"]).all()
    assert policy.num_grad_updates == 4


def test_a_loss_must_be_a_scalar():
    class Unreduced(Slope):
        def loss(self, batch):
            return batch["rewards"] * self.x

    with pytest.raises(ValueError, match=r"scalar.*ops.mean"):
        trained(Unreduced)


def test_every_way_to_make_one_update_agrees():
    policies = [TD3Policy(VECTOR, LINE, {"seed": 0, "hidden_units": (4,), "batch_size": 4}) for _ in range(5)]
    before = policies[1].get_weights()
    loss = policies[0].learn_on_batch(BATCH)["loss"]
    gradients, statistics = policies[1].compute_gradients(BATCH)
    assert same_weights(before, policies[1])
    policies[1].apply_gradients(gradients)
    with pytest.raises(ValueError, match="load_batch_into_buffer"):
        policies[2].learn_on_loaded_batch()
    assert (
        policies[2].load_batch_into_buffer(kerasrl.utils.nest.concatenate([transitions(2, actions=[[0.0]] * 2), BATCH]))
        == 6
    )
    losses = [
        statistics["loss"],
        policies[2].learn_on_loaded_batch(offset=2)["loss"],
        policies[3].train_on_batch(BATCH, return_dict=True)["loss"],
        policies[4].fit(BATCH, batch_size=4, shuffle=False, verbose=0).history["loss"][0],
    ]
    assert losses == pytest.approx([loss] * 4)
    for policy in policies:
        assert policy.num_grad_updates == 1
        for got, wanted in zip(policy.get_weights(), policies[0].get_weights(), strict=True):
            np.testing.assert_allclose(got, wanted, atol=1e-6)


def test_stock_fit_learns_offline_from_recorded_transitions():
    env = Scripted(action_space=spaces.Discrete(3, start=4), reward=lambda obs, action: float(action == 5), length=1)
    fit(agent := small(DQN, warmup_steps=999, learning_rate=0.02), env, 200, callbacks=[recorder := Recorder()])
    recorded = {name: recorder.column(name) for name in ("obs", "actions", "rewards", "next_obs", "terminated")}
    agent.policy.fit(agent.policy.training_batch(recorded), batch_size=50, epochs=15, verbose=0)
    assert set(agent.predict(recorded["obs"])) == {5}
    assert agent.policy.num_grad_updates == 60
    assert agent.policy.learn_on_batch_from_replay_buffer(agent.replay)["td_error"].shape == (16,)
    assert agent.policy.learn_on_batch_from_replay_buffer(kerasrl.replay.ReplayBuffer()) == {}


def test_state_round_trips_through_from_state_and_checkpoints():
    fit(agent := small(DQN, policy_class=DQNPolicy), Scripted())
    agent.policy.export_checkpoint("checkpoint")
    agent.save("agent.h5")
    copies = [
        Policy.from_state(agent.policy.get_state()),
        Policy.from_checkpoint("checkpoint"),
        Policy.from_checkpoint("agent.h5"),
    ]
    for policy in copies:
        assert kerasrl.saving.encode(policy.training_state()) == kerasrl.saving.encode(agent.policy.training_state())
        assert policy.get_exploration_state()["last_timestep"] == 63
    with pytest.raises(ValueError, match="policy_spec"):
        Policy.from_state({})
    with pytest.raises(ValueError, match="is for the space"):
        built(DQN, LINE).policy.set_state(agent.policy.get_state())
    assert agent.policy.apply(lambda policy, suffix: policy.get_host() + suffix, "!") == socket.gethostname() + "!"


def test_flat_adam_equals_keras_adam():
    shapes = (2, 3), (3,), (200, 200)
    rng, results = np.random.default_rng(0), []
    gradients = [[rng.normal(size=shape).astype(np.float32) for shape in shapes] for _ in range(4)]
    for optimizer in (FlatAdam(0.1), keras.optimizers.Adam(0.1, epsilon=1e-8)):
        variables = [keras.Variable(np.ones(shape, np.float32)) for shape in shapes]
        optimizer.build(variables)
        for step, count in zip(gradients, (3, 1, 3, 2), strict=True):
            optimizer.apply(list(tensors(step[:count])), variables[:count])
        results.append(np.concatenate([numpy(variable).ravel() for variable in variables]))
    np.testing.assert_allclose(*results, atol=1e-5)


@pytest.mark.parametrize("convert", [np.float32, lambda x: tensors(np.float32(x))])
def test_distributions_by_hand_on_host_and_device(convert):
    normal, wider = (Gaussian(convert([[1, log_std]]), ActionCodec(LINE)) for log_std in (0, np.log(2)))
    squashed = SquashedGaussian(convert([[0, 0]]), ActionCodec(LINE))
    mixed = Independent(
        convert([[0, 0, 5, 1, 0]]),
        ActionCodec(spaces.Tuple([LINE, spaces.Discrete(3)])),
        np.array([[True, True, False]]),
    )
    got = [
        normal.logp(convert([[3]])),
        normal.entropy(),
        normal.kl(wider),
        squashed.logp(convert([[np.tanh(1)]])),
        mixed.logp(convert([[1, 3]])),
        mixed.entropy(),
    ]
    assert [numpy(x).item() for x in got] == pytest.approx(
        [-2.918939, 1.418939, 0.318147, -0.551377, -3.612086, 2.112086], abs=1e-5
    )


def test_regularisers_of_your_network_count():
    model = keras.Sequential(
        [
            keras.Input((2,)),
            keras.layers.Dense(2, kernel_initializer="ones", kernel_regularizer=keras.regularizers.L2(0.5)),
        ]
    )
    assert built(DQN, model=model).policy.learn_on_batch(transitions(actions=[0], terminated=[True]))["loss"] == 2
