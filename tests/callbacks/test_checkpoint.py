import signal
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import kerasrl
from kerasrl.callbacks import Checkpoint
from tests.helpers import Scripted, fit, same_weights, small


def script(stop_at=None, number=None):
    """Its validation return peaks in the first epoch."""
    agent = small(kerasrl.DQN)

    def reward(obs, action):
        if agent.timestep == stop_at:
            signal.raise_signal(number)
        return 1.0

    validation = Scripted(length=1, reward=lambda obs, action: -agent.timestep)
    fit(
        agent,
        Scripted(reward=reward),
        96,
        steps_per_epoch=32,
        log_dir="auto",
        validation_env=validation,
        callbacks=Checkpoint("run"),
    )
    return agent


@pytest.mark.parametrize(("number", "error"), [(signal.SIGTERM, SystemExit), (signal.SIGINT, KeyboardInterrupt)])
def test_the_same_script_goes_on_after_a_signal(number, error):
    handler = signal.getsignal(number)
    with pytest.raises(error):
        script(40, number)
    assert signal.getsignal(number) == handler
    assert kerasrl.load("run/latest.keras").timestep == 40
    best = kerasrl.load("run/best.keras")
    agent = script()
    assert agent.timestep == len(agent.replay) == 96
    assert same_weights(best, kerasrl.load("run/best.keras"))
    assert not same_weights(best, agent)
    (folder,) = Path("runs").iterdir()
    assert [event.step for event in EventAccumulator(str(folder)).Reload().Scalars("loss/loss")] == [32, 64, 96]
    assert same_weights(script(), agent)


def test_a_checkpoint_that_does_not_fit_is_left_alone():
    script()
    before = Path("run/latest.keras").read_bytes()
    with pytest.raises(ValueError, match="shapes"):
        fit(small(kerasrl.DQN, hidden_units=(3,)), Scripted(), callbacks=Checkpoint("run"))
    assert Path("run/latest.keras").read_bytes() == before
