import json
import os
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
from gymnasium import spaces

from kerasrl import DQN, PPO, TD3
from kerasrl.policies import batches
from kerasrl.policies.export import _flat_names
from kerasrl.utils import nest
from tests.helpers import VECTOR, Scripted, built, fit, randomize, run_python, same_weights, small


def network(inputs=2, outputs=2):
    return keras.Sequential(
        [keras.Input((inputs,)), keras.layers.Flatten(), keras.layers.Dense(3, "relu"), keras.layers.Dense(outputs)]
    )


def write_weights(model, path, version):
    if version == 3:
        model.save_weights("new.weights.h5")
        return os.rename("new.weights.h5", path)
    with h5py.File(path, "w") as file:
        root = file.create_group("model_weights") if version == "2, whole model" else file
        root.attrs["layer_names"] = [np.bytes_(f"layer_{index}") for index in range(len(model.layers))]
        for index, layer in enumerate(model.layers):
            names = [f"layer_{index}{part}" for part in (("_W", "_b") if version == 1 else ("/kernel:0", "/bias:0"))][
                : len(layer.weights)
            ]
            group = root.create_group(f"layer_{index}")
            group.attrs["weight_names"] = np.array(names, "S")
            group.update(zip(names, layer.get_weights(), strict=True))
    return None


@pytest.mark.parametrize("version", [1, 2, "2, whole model", 3])
def test_old_weights_come_in_under_any_suffix(version):
    write_weights(source := network(), "old.h5f", version)
    policy = built(DQN, model=network()).policy
    policy.import_model_from_h5("old.h5f")
    assert same_weights(source, policy.model)
    assert same_weights(source, policy.target_model)
    with pytest.raises(ValueError, match="do not fit"):
        built(DQN, hidden_units=(5,)).policy.import_model_from_h5("old.h5f")


def test_keras_rl_actor_and_critic_pairs():
    write_weights(actor := network(2, 1), "ddpg_actor.h5f", 2)
    policy = built(TD3, hidden_units=(3,)).policy
    before = policy.get_weights()
    with pytest.raises(FileNotFoundError, match="ddpg_critic"):
        policy.import_model_from_h5("ddpg.h5f")
    assert same_weights(before, policy)
    write_weights(critic := network(3, 1), "ddpg_critic.h5f", 2)
    policy.import_model_from_h5("ddpg.h5f")
    assert same_weights(actor, policy.target_actor)
    assert all(same_weights(critic, each) for each in (*policy.critics, *policy.target_critics))


RUNTIMES = {
    "tf_saved_model": """
import tensorflow as tf
serve = tf.saved_model.load(path).signatures["serving_default"]
outputs = {name: value.numpy() for name, value in serve(**{name: tf.constant(x) for name, x in inputs.items()}).items()}
""",
    "onnx": """
import onnxruntime
session = onnxruntime.InferenceSession(path)
outputs = dict(zip([output.name for output in session.get_outputs()], session.run(None, inputs)))
""",
    "litert": """
from ai_edge_litert.interpreter import Interpreter
outputs = Interpreter(path).get_signature_runner()(**inputs)
""",
}


def exported_agents():
    """Agents, each with the masks that its env gives."""
    image = spaces.Box(0, 255, (7, 7, 3), np.uint8)
    nested = spaces.Dict(
        x=spaces.Box(999, 1001, (2,)), kind=spaces.Discrete(3, start=1), action_mask=spaces.MultiBinary(5), image=image
    )
    recurrent = small(PPO, recurrent="lstm", memory_units=4, rollout_steps=999)
    fit(
        recurrent,
        Scripted(
            action_space=spaces.Tuple([spaces.Discrete(3, start=-1), VECTOR]), info=lambda t: {"action_mask": [1, 1, 1]}
        ),
        1,
    )
    return [
        (
            built(
                TD3, spaces.Box(999, 1001, (2,)), spaces.Box(2, 9, (2,)), normalize_obs=True, hidden_units=(128, 128)
            ),
            None,
        ),
        (built(DQN, nested, spaces.MultiDiscrete([2, 3], start=[5, -1])), None),
        (recurrent, np.array([[1, 0, 0], [0, 1, 1], [0, 0, 1]], bool)),
    ]


@pytest.mark.parametrize(("format", "suffix"), [("tf_saved_model", ""), ("onnx", ".onnx"), ("litert", ".tflite")])
@pytest.mark.compiled_backends
def test_exports_run_without_kerasrl(format, suffix):
    if format == "litert" and keras.backend.backend() == "jax":
        with pytest.raises((ValueError, ImportError), match=r"(?i)litert"):
            built(DQN).export("a.tflite")
        return
    expected = []
    for index, (agent, masks) in enumerate(exported_agents()):
        randomize(agent.policy)
        if agent.observation_space.shape and agent.observation_space.low[0] > 0:
            agent.policy.normalizer.moments.assign([[1, 1], [1000, 1000], [99, 99]])
        agent.observation_space.seed(0)
        observations = [agent.observation_space.sample() for _ in range(3)]
        for obs in observations if isinstance(observations[0], dict) else ():
            obs["action_mask"][[0, 3]] = 1
        inputs = batches.inputs_for(agent.policy, observations, mask=masks)
        outputs = {"action": agent.predict(observations, mask=masks)}
        nest.apply(
            np.testing.assert_allclose,
            agent.act(observations[0], mask=None if masks is None else masks[0]),
            nest.take(outputs["action"], 0),
            nest.apply(lambda _: 1e-4, outputs["action"]),
        )
        if masks is None:
            inputs.pop("action_mask", None)
        else:
            outputs["next_state"] = agent.policy.acting.forward(inputs)[1]
        np.savez(f"{index}.npz", **dict(zip(_flat_names(inputs), nest.flatten(inputs), strict=True)))
        expected.append(dict(zip(_flat_names(outputs), nest.flatten(outputs), strict=True)))
        agent.export(f"model{index}{suffix}", format=format)
    code = f"""
import json, sys, numpy as np
sys.modules["kerasrl"] = sys.modules["gymnasium"] = None
for index in range(3):
    path, inputs = f"model{{index}}{suffix}", dict(np.load(f"{{index}}.npz"))
    exec({RUNTIMES[format]!r})
    print(json.dumps({{name: value.tolist() for name, value in outputs.items()}}))
"""
    for line, wanted in zip(run_python(code).splitlines()[-3:], expected, strict=True):
        got = json.loads(line)
        assert got.keys() == wanted.keys()
        for name in wanted:
            np.testing.assert_allclose(got[name], wanted[name], atol=1e-3)
    size = sum(path.stat().st_size for path in (Path(f"model0{suffix}"), *Path("model0").rglob("*")))
    assert size < 6 * 4 * 128 * 128  # The agent has twelve such kernels.


def test_export_spares_a_folder_of_other_files():
    Path("work").mkdir(), Path("work/notes.txt").touch()
    with pytest.raises(FileExistsError, match="other files"):
        built(DQN).export("work")
