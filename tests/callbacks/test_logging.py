from pathlib import Path

import keras
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import kerasrl
from kerasrl import DQN
from kerasrl.callbacks import InfoLogger, TensorBoard
from tests.helpers import Scripted, fit, small


def test_one_curve_on_environment_steps_across_fits_and_files():
    agent = small(DQN)
    first = fit(
        agent,
        "CartPole-v1",
        64,
        steps_per_epoch=32,
        log_dir="auto",
        validation_env="CartPole-v1",
        validation_episodes=1,
    )
    agent.save("a.keras")
    fit(agent, "CartPole-v1", 64, steps_per_epoch=16, log_dir="auto")  # The next fit goes back behind this one.
    fit(kerasrl.load("a.keras"), "CartPole-v1", 32, log_dir="auto", callbacks=TensorBoard(histograms=True))
    (folder,) = Path("runs").iterdir()
    events = EventAccumulator(str(folder)).Reload()
    assert folder.name.startswith("DQN_CartPole-v1_")
    assert [event.step for event in events.Scalars("loss/loss")] == [32, 64, 96]
    assert [event.value for event in events.Scalars("validation/return")] == first["val_episode_return"]
    assert {tag.split("/")[0] for tag in events.Tags()["scalars"]} == {
        "episode",
        "validation",
        "loss",
        "exploration",
        "speed",
    }
    assert {tag.split("/")[0] for tag in events.Tags()["histograms"]} == {"weights", "gradients", "actions"}
    assert b"gamma" in events.PluginTagToContent("hparams")["_hparams_/session_start_info"]


def test_an_env_id_stays_one_folder_name():
    fit(small(DQN), "gymnasium.envs:CartPole-v1", 1, log_dir="auto")
    assert [path.name[:30] for path in Path("runs").iterdir()] == ["DQN_gymnasium-envs-CartPole-v1"]


def test_info_keys_and_their_validation_twins_can_be_monitored():
    def info(t):
        return {"last": t, "sum": t, **({"mean": t} if t % 2 else {})}

    logger, stopper = (
        InfoLogger({name: name for name in ("last", "sum", "mean")}),
        keras.callbacks.EarlyStopping("val_info_sum", mode="max"),
    )
    history = fit(
        small(DQN),
        lambda: Scripted(info=info, length=4),
        99,
        num_envs=2,
        steps_per_epoch=16,
        validation_env=Scripted(info=info, length=2),
        callbacks=[stopper, logger],
    )
    assert {name: values[-1] for name, values in history.items() if "info" in name} == {
        "info_last": 4,
        "info_sum": 10,
        "info_mean": 2,
        "val_info_last": 2,
        "val_info_sum": 3,
        "val_info_mean": 1,
    }
    assert history["timestep"] == [16, 32]
    with pytest.raises(ValueError, match="'last', 'sum', 'mean'"):
        InfoLogger({"x": "max"})
