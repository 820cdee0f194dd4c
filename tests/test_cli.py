import os
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import kerasrl
from kerasrl import cli
from tests.helpers import fit, small

TRAIN = "train dqn CartPole-v1 --hidden-units 8,4 --no-double --learning-rate 0.01 --warmup-steps 16 --episodes 1"


def run(line):
    return cli.run(line.split())


def test_train_resume_evaluate_export_inspect(capsys, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    assert run(f"{TRAIN} --run-dir run --steps 64") == run(f"{TRAIN} --run-dir run --steps 96") == 0
    agent = kerasrl.load("run/latest.keras")
    assert (agent.timestep, len(agent.replay), agent.hidden_units, agent.double, agent.learning_rate) == (
        96,
        96,
        (8, 4),
        False,
        0.01,
    )
    assert (
        run("evaluate run/best.keras CartPole-v1 --video a.gif") == run("export run a.onnx") == run("inspect run") == 0
    )
    assert Image.open("a.gif").n_frames > 3
    assert Path("a.onnx").exists()
    assert "DQN after 96 steps" in capsys.readouterr().out


def test_several_seeds(capsys):
    assert run(f"{TRAIN} --steps 16 --seeds 2") == 0
    assert sorted(path.parent.name for path in Path("runs").glob("*/*/latest.keras")) == ["seed-0", "seed-1"]
    assert "95% bootstrap interval" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("line", "fix"),
    [
        ("train pop CartPole-v1", "ppo"),
        ("train ppo CartPol-v1", "CartPole"),
        ("train ppo CartPole-v1 --gama 1", "--gamma"),
        ("train ppo CartPole-v1 --gamma 2", "from 0 to 1"),
        ("train ppo CartPole-v1 --hidden-units big", "64,64"),
        ("train ppo nowhere:Env-v0", "nowhere"),
        ("train td3 CartPole-v1", "Use PPO"),
        ("inspect absent.keras", "No such file"),
        (f"inspect {__file__}", "not a kerasrl file"),
    ],
)
def test_a_mistake_takes_two_lines_at_most(line, fix, capsys):
    assert run(line) != 0
    message = capsys.readouterr().err
    assert fix in message
    assert len(message.splitlines()) <= 2


def test_the_installed_command_finds_your_env_and_prints_no_noise():
    Path("mine.py").write_text(
        "import gymnasium\n"
        "gymnasium.register('Mine-v0', 'gymnasium.envs.classic_control:CartPoleEnv', max_episode_steps=500)"
    )
    command = [
        Path(sys.executable).with_name("kerasrl"),
        "train",
        "ppo",
        "mine:Mine-v0",
        "--steps",
        "64",
        "--rollout-steps",
        "64",
    ]
    result = subprocess.run(
        command,
        capture_output=True,
        text=True,
        env={k: v for k, v in os.environ.items() if k != "TF_CPP_MIN_LOG_LEVEL"},
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert "tensorboard --logdir runs/PPO_mine-Mine-v0" in result.stdout


def test_validation_videos_and_plots(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setenv("MPLBACKEND", "Agg")
    env = gym.make("CartPole-v1", render_mode="rgb_array", max_episode_steps=4)
    history = fit(
        small(kerasrl.DQN),
        "CartPole-v1",
        64,
        steps_per_epoch=16,
        validation_env=env,
        validation_episodes=2,
        callbacks=kerasrl.callbacks.Video(every=2),
        log_dir="logs",
    )
    assert [image.step for image in EventAccumulator("logs").Reload().Images("validation/video")] == [16, 48, 64]
    assert kerasrl.plot([history, history], "loss").lines[-1].get_ydata().tolist() == history["loss"]
