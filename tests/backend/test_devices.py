import os

import keras
import numpy as np
import pytest

import kerasrl
from kerasrl import DQN, PPO, TD3
from tests.helpers import built, env_for, fit, run_python, same_weights, small

needs_gpu = pytest.mark.skipif(not kerasrl.utils.get_gpu_devices(), reason="There is no GPU")

TWO_DEVICES = {
    "jax": """
import jax, keras
scope = keras.distribution.DataParallel(devices=keras.distribution.list_devices("cpu")).scope
count = lambda agent: len(agent.weights[-1].value.sharding.device_set)
""",
    "tensorflow": """
import tensorflow as tf
tf.config.set_visible_devices([], "GPU")
(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
scope = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope
count = lambda agent: agent.policy.devices.copies
""",
}


def train_each():
    """Plain SGD, so that a gradient that is summed, or clipped too early, shows in the weights."""
    agents = [small(DQN, max_grad_norm=0.1), small(PPO), small(TD3, policy_noise=0.0)]
    for agent in agents:
        agent.compile(keras.optimizers.SGD(0.01))
        fit(agent, env_for(type(agent)), 32)
        kerasrl.utils.multi_gpu_train_one_step(agent, agent.trainer.latest_batch, num_sgd_iter=2, sgd_minibatch_size=6)
    return agents


def flat_weights(agents):
    return np.concatenate([weight.ravel() for agent in agents for weight in agent.get_weights()])


SAVE_WEIGHTS = """
from tests.backend.test_devices import *
with scope():
    agents = train_each()
    fit(small(TD3), "Pendulum-v1", 32)
np.save("weights.npy", flat_weights(agents))
print(count(agents[0]))
"""


@pytest.mark.compiled_backends
def test_two_devices_give_the_update_of_one():
    code = TWO_DEVICES[keras.backend.backend()] + SAVE_WEIGHTS
    flags = os.environ["XLA_FLAGS"] + " --xla_force_host_platform_device_count=2"
    assert run_python(code, XLA_FLAGS=flags, JAX_PLATFORMS="cpu").split()[-1] == "2"
    np.testing.assert_allclose(np.load("weights.npy"), flat_weights(train_each()), atol=2e-5)


@pytest.mark.gpu
@needs_gpu
def test_the_gpu_holds_the_weights_and_agrees_with_the_cpu():
    run_python(
        "from contextlib import nullcontext as scope\ncount = id" + SAVE_WEIGHTS,
        CUDA_VISIBLE_DEVICES="",
        JAX_PLATFORMS="cpu",
    )
    agents = train_each()
    for agent in agents:
        for variable in agent.policy.trainable_variables:
            assert any(word in str(variable.value.device).lower() for word in ("gpu", "cuda"))
    np.testing.assert_allclose(np.load("weights.npy"), flat_weights(agents), atol=5e-3)


@pytest.mark.gpu
@needs_gpu
def test_on_a_gpu_convolutions_learn_in_one_call():
    from benchmarks.tasks import Catch

    assert np.isfinite(fit(agent := small(DQN), Catch)["loss"]).all()
    assert agent.policy.phases.loops


def test_only_small_networks_act_on_the_host():
    assert [bool(built(DQN, hidden_units=(width, width)).policy.acting.host) for width in (256, 1024)] == [True, False]


@pytest.mark.every_backend
@pytest.mark.parametrize(
    "agent_class", [kerasrl.A2C, kerasrl.CrossQ, kerasrl.DDPG, DQN, PPO, kerasrl.SAC, TD3, kerasrl.TQC]
)
def test_every_agent_trains_saves_and_loads(agent_class):
    fit(agent := small(agent_class), env_for(agent_class), 40)
    agent.save("a.keras")
    before, loaded = agent.get_weights(), kerasrl.load("a.keras")
    for each in (agent, loaded):
        fit(each, env_for(agent_class), 24)
    assert same_weights(agent, loaded)
    assert not same_weights(agent, before)
