import json
import os
import pickle
import resource
import zipfile
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
from gymnasium import spaces

import kerasrl
from kerasrl import DQN, PPO
from kerasrl.saving import encode
from kerasrl.utils.models import default_dtype
from tests.helpers import Scripted, built, fit, run_python, same_weights, small
from tests.saving import resume

FORMATS = Path(__file__).parent / "formats"


def state_of(agent):
    return encode(agent.file_state())


@pytest.fixture(scope="module")
def agent():
    fit(agent := small(DQN), Scripted(), 40)
    return agent


def test_resuming_in_a_new_process_is_exact():
    agents = {
        f"{name}{('.keras', '.h5')[index % 2]}": resume.train(make())
        for index, (name, make) in enumerate(resume.CASES.items())
    }
    for name, each in agents.items():
        each.save(name)
    run_python(
        f"import kerasrl\nfrom tests.saving.resume import train\n"
        f"for name in {list(agents)}: train(kerasrl.load(name)).save(name)"
    )
    assert [name for name, each in agents.items() if state_of(resume.train(each)) != state_of(kerasrl.load(name))] == []


def test_a_setting_turned_off_stays_off():
    built(PPO, max_grad_norm=None, action_mask_key=None).save("a.keras")
    loaded = kerasrl.load("a.keras")
    assert (loaded.policy.config["max_grad_norm"], loaded.action_mask_key) == (None, None)


@pytest.mark.parametrize(("saved", "present"), [("mixed_float16", "float32"), ("float32", "mixed_float16")])
def test_a_file_keeps_its_dtype_policy(saved, present):
    with default_dtype(saved):
        (original := built(DQN)).save("agent.keras"), original.policy.export_checkpoint("policy")
    with default_dtype(present):
        policies = [kerasrl.load("agent.keras").policy, kerasrl.Policy.from_checkpoint("policy")]
        assert keras.config.dtype_policy().name == present
    assert [policy.model.layers[2].dtype_policy.name for policy in policies] == [saved] * 2


def test_an_optimizer_given_to_the_policy_is_saved_with_the_agent():
    (original := built(DQN)).policy.compile(keras.optimizers.SGD(0.25))
    original.save("a.keras")
    assert kerasrl.load("a.keras").optimizer.get_config() == original.optimizer.get_config()


def test_every_format_holds_everything_without_pickle(agent, monkeypatch):
    for name in ("dump", "dumps", "load", "loads"):
        monkeypatch.setattr(pickle, name, None)
    agent.save("a.keras"), agent.save(Path("new folder/ü.h5")), agent.save_weights("a.weights.h5")
    keras.saving.save_model(agent, "stock.keras")
    (fresh := small(DQN)).load_weights("a.weights.h5")
    copies = [
        fresh,
        keras.saving.load_model("a.keras", safe_mode=True),
        *map(kerasrl.load, ("a.keras", "new folder/ü.h5", "stock.keras")),
    ]
    assert all(state_of(copy) == state_of(agent) for copy in copies)
    assert copies[1].get_config() == agent.get_config()


def test_without_replay_an_agent_warms_up_again(agent):
    agent.save("a.keras", include_replay=False)
    loaded = kerasrl.load("a.keras", warmup_steps=30, learning_rate=0.5, exploration=kerasrl.callbacks.Random())
    assert fit(loaded, Scripted(), 24)["learning_rate"] == [0.5]
    assert (len(loaded.replay), loaded.policy.num_grad_updates) == (24, agent.policy.num_grad_updates)


def test_the_policy_file_is_small_and_keeps_the_normaliser():
    env = Scripted(spaces.Box(999, 1001, (2,)), spaces.Box(-1, 1, (1,)))
    fit(trained := small(PPO, hidden_units=(128, 128)), env)
    trained.save("agent.keras"), trained.policy.save("policy.keras")
    assert os.path.getsize("policy.keras") < os.path.getsize("agent.keras") / 2
    (fresh := built(PPO, env.observation_space, env.action_space, hidden_units=(128, 128), seed=1)).policy.load_weights(
        "policy.keras"
    )
    assert fresh.act([1000, 1000.5]) == trained.act([1000, 1000.5])
    assert fresh.timestep == 0
    assert same_weights(keras.saving.load_model("policy.keras"), trained)
    with pytest.raises(ValueError, match=r"agent.policy.load_weights"):
        fresh.load_weights("policy.keras")


@pytest.mark.parametrize(("agent_class", "setting"), [(DQN, "model"), (PPO, "encoder")])
def test_a_network_that_was_compiled_with_a_loss_of_its_own_builds_and_loads(agent_class, setting):
    def unregistered_loss(wanted, got):
        return (wanted - got) ** 2

    inner, x = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)]), keras.Input((2,))
    outer = keras.Model(x, inner(x))
    for network in (inner, outer):
        network.compile("adam", unregistered_loss)
    (original := built(agent_class, **{setting: outer})).save("a.keras")
    assert same_weights(kerasrl.load("a.keras"), original)
    assert inner.compiled and outer.compiled


class Unlisted(keras.layers.Dense):
    pass


class UnlistedPolicy(kerasrl.agents.DQNPolicy):
    pass


class UnlistedExploration(kerasrl.callbacks.Random):
    pass


@pytest.mark.parametrize(
    ("unlisted", "settings"),
    [
        (Unlisted, lambda: {"model": keras.Sequential([keras.Input((2,)), Unlisted(2)])}),
        (UnlistedPolicy, lambda: {"policy_class": UnlistedPolicy}),
        (UnlistedExploration, lambda: {"exploration": UnlistedExploration()}),
    ],
)
def test_an_unregistered_class_is_named(unlisted, settings):
    (original := built(DQN, **settings())).save("a.h5")
    with pytest.raises(ValueError, match=f"class {unlisted.__name__}, .*register_keras_serializable.*custom_objects"):
        kerasrl.load("a.h5")
    assert same_weights(kerasrl.load("a.h5", {unlisted.__name__: unlisted}), original)


@pytest.mark.filterwarnings("ignore:The object being serialized includes a `lambda`")
@pytest.mark.parametrize(
    ("name", "load"), [("a.keras", kerasrl.load), ("a.h5", kerasrl.load), ("a.keras", keras.saving.load_model)]
)
def test_a_lambda_is_refused_unless_trusted(name, load):
    built(
        DQN,
        model=keras.Sequential([keras.Input((2,)), keras.layers.Lambda(lambda x: x + 1, (2,)), keras.layers.Dense(2)]),
    ).save(name)
    with pytest.raises((ValueError, TypeError), match="safe_mode"):
        load(name)
    assert kerasrl.load(name, safe_mode=False).act([0, 0]) in (0, 1)


def edit_manifest(path, edit):
    with h5py.File(path, "r+") as file:
        manifest = json.loads(file["vars/manifest"][()].tobytes())
        edit(manifest, file)
        del file["vars/manifest"]
        file["vars/manifest"] = np.frombuffer(json.dumps(manifest).encode(), np.uint8)


def corrupt_last_array(manifest, file):
    file[f"vars/{len(manifest['checksums']) - 1}"][0] += 1


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("a.keras", lambda path: os.truncate(path, 9000), "cut short"),
        ("a.h5", lambda path: os.truncate(path, 9000), "cut short"),
        ("a.h5", lambda path: Path(path).write_text("hello"), "not a kerasrl file"),
        (
            "a.keras",
            lambda path: keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)]).save(path),
            "did not write this file",
        ),
        (
            "a.h5",
            lambda path: edit_manifest(path, lambda manifest, _: manifest.update(format_version=99)),
            "version 99.*Upgrade",
        ),
        ("a.h5", lambda path: edit_manifest(path, corrupt_last_array), "damaged"),
    ],
)
def test_a_bad_file_gives_a_clear_error_and_changes_nothing(agent, name, spoil, message):
    agent.save(name)
    spoil(name)
    fit(other := small(DQN, seed=1, warmup_steps=99), Scripted(), 4) if "damaged" in message else (
        other := built(DQN, seed=1)
    )
    before = state_of(other)
    for load in (kerasrl.load, other.load_weights):
        with pytest.raises(ValueError, match=message):
            load(name)
    assert state_of(other) == before


@pytest.mark.parametrize("edit", [{"hidden_units": [10**6, 10**6]}, {"action_space": encode(spaces.Discrete(10**10))}])
def test_a_size_that_the_data_cannot_back_is_refused(agent, edit):
    agent.save("a.keras")
    with zipfile.ZipFile("a.keras") as source, zipfile.ZipFile("b.keras", "w") as target:
        config = json.loads(source.read("config.json"))
        config["config"] |= edit
        target.writestr("config.json", json.dumps(config))
        target.writestr("model.weights.h5", source.read("model.weights.h5"))
    with pytest.raises(ValueError, match="more weights than"):
        kerasrl.load("b.keras")


@pytest.mark.parametrize("name", ["a.keras", "a.h5"])
def test_a_full_disk_leaves_the_old_file_whole(agent, name):
    agent.save(name)
    before, limits = Path(name).read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            agent.save(name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert Path(name).read_bytes() == before
    assert os.listdir() == [name]


def test_fifty_kills_during_saves(agent):
    # The writers are forked with the state in hand, as fifty imports of Keras would take minutes.
    agent.save("a.keras"), agent.save("a.h5")
    code = """
import os, random, shutil, signal, time, keras, kerasrl
from kerasrl.saving.files import write_file
agent = kerasrl.load("a.keras")
config, state = keras.saving.serialize_keras_object(agent), agent.file_state()
random.seed(0)
for kill in range(50):
    name = "a.keras" if kill % 2 else "a.h5"
    if not (writer := os.fork()):
        while True:
            write_file(name, config, state)
    time.sleep(random.uniform(0.01, 0.08))
    os.kill(writer, signal.SIGKILL)
    os.waitpid(writer, 0)
    shutil.copy(name, f"after-{kill}-{name}")
"""
    run_python(code)
    assert len(list(Path().glob(".kerasrl-partial-*"))) > 25
    for path in (paths := list(Path().glob("after-*"))):
        assert kerasrl.load(path).timestep == 40
    assert len(paths) == 50


@pytest.mark.every_backend
@pytest.mark.parametrize("name", ["v1.keras", "v1.h5", "v1.weights.h5", "v1.policy.keras"])
def test_files_of_format_1_open_on_every_backend(name):
    expected = json.loads((FORMATS / "v1.json").read_text())
    if name.endswith(".weights.h5"):
        (loaded := kerasrl.TD3.from_config(expected["config"])).load_weights(FORMATS / name)
    else:
        loaded = kerasrl.load(FORMATS / name)
    policy = getattr(loaded, "policy", loaded)
    assert policy.compute_single_action([1, 0, 0.5], explore=False)[0].item() == pytest.approx(
        expected["action"], abs=1e-5
    )
    if loaded is not policy:
        assert (loaded.timestep, len(loaded.replay), policy.num_grad_updates) == (40, 40, 8)
        assert np.isfinite(fit(loaded, "Pendulum-v1", 8)["loss"]).all()
