"""Keras's own callbacks have their real effect."""

import csv
from pathlib import Path

import numpy as np
import pytest
from keras import callbacks
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import kerasrl
from kerasrl import DQN, TD3
from kerasrl.schedules import LinearSchedule
from tests.helpers import LINE, Scripted, fit, numpy, same_weights, small

pytestmark = pytest.mark.compiled_backends


def scoring(agent, *returns):
    """A validation env whose return in epoch i is returns[i]."""
    return Scripted(length=1, reward=lambda obs, action: returns[agent.timestep // 16 - 1])


def test_checkpoints_early_stopping_csv_and_lambda():
    agent, weights = small(DQN), []
    stock = [
        callbacks.LambdaCallback(on_epoch_end=lambda *_: weights.append(agent.get_weights())),
        callbacks.ModelCheckpoint("best.keras", "val_episode_return", save_best_only=True),
        callbacks.ModelCheckpoint("{epoch}.weights.h5", save_weights_only=True),
        callbacks.EarlyStopping("val_episode_return", patience=2, restore_best_weights=True),
        callbacks.CSVLogger("log.csv"),
    ]
    fit(
        agent,
        Scripted(),
        999,
        steps_per_epoch=16,
        validation_env=scoring(agent, 1, 5, 2, 3, 9),
        callbacks=callbacks.CallbackList(stock),
    )
    assert agent.timestep == 64
    assert same_weights(weights[1], agent)
    assert same_weights(weights[1], kerasrl.load("best.keras"))
    agent.load_weights("3.weights.h5")
    assert same_weights(weights[2], agent)
    assert [float(row["val_episode_return"]) for row in csv.DictReader(Path("log.csv").read_text().splitlines())] == [
        1,
        5,
        2,
        3,
    ]


def test_backup_and_restore_ends_where_it_first_meant_to():
    def crash(epoch, logs):
        if epoch == 2:
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        fit(
            small(DQN),
            Scripted(),
            64,
            steps_per_epoch=16,
            callbacks=[callbacks.BackupAndRestore("backup"), callbacks.LambdaCallback(on_epoch_begin=crash)],
        )
    history = fit(
        agent := small(DQN), Scripted(), 64, steps_per_epoch=16, callbacks=[callbacks.BackupAndRestore("backup")]
    )
    assert (history["timestep"], agent.history.epoch, len(agent.replay)) == ([48, 64], [2, 3], 64)
    assert not Path("backup").exists()


def test_learning_rate_callbacks_and_tensorboard_reach_actor_and_critic():
    agent, weights = small(TD3), []
    stock = [
        callbacks.LearningRateScheduler(lambda epoch, rate: 0.0 if epoch else 0.01),
        callbacks.LambdaCallback(
            on_epoch_end=lambda *_: weights.append([numpy(v) for v in agent.policy.trainable_weights])
        ),
        callbacks.TensorBoard("board", histogram_freq=1),
    ]
    fit(agent, Scripted(action_space=LINE), 48, steps_per_epoch=16, callbacks=stock)
    assert same_weights(weights[0], weights[2])
    tags = EventAccumulator("board/train").Reload().Tags()["tensors"]
    assert "epoch_episode_return" in tags
    assert any(tag.endswith("kernel/histogram") for tag in tags)
    agent.learning_rate = 0.08
    fit(
        agent,
        Scripted(action_space=LINE),
        48,
        steps_per_epoch=16,
        callbacks=callbacks.ReduceLROnPlateau("episode_return", 0.5, patience=1),
    )
    assert [float(numpy(each.learning_rate)) for each in agent.optimizer.optimizers] == pytest.approx([0.02, 0.02])


def test_terminate_on_nan():
    class Broken(kerasrl.agents.DQNPolicy):
        def loss(self, batch):
            return super().loss(batch)[0] * np.nan

    fit(agent := small(DQN, policy_class=Broken), Scripted(), 999, callbacks=callbacks.TerminateOnNaN())
    assert agent.timestep == 16


@pytest.mark.parametrize(
    ("callback", "settings", "message"),
    [
        (callbacks.EarlyStopping(), {}, "'val_loss', which is not logged.*validation_env"),
        (
            callbacks.ModelCheckpoint("a.keras", "episode_reward", save_best_only=True),
            {},
            "Did you mean 'episode_return'",
        ),
        (callbacks.EarlyStopping("q_value"), {}, "Pass mode="),
        (callbacks.LearningRateScheduler(lambda epoch: 0.1), {"learning_rate": LinearSchedule(9, 0.1)}, "Keep one"),
    ],
)
def test_a_callback_that_cannot_work_fails_before_the_first_step(callback, settings, message):
    with pytest.raises(ValueError, match=message):
        fit(small(DQN, **settings), env := Scripted(), callbacks=callback)
    assert not env.actions
