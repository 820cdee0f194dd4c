"""Greedy returns after training, for every seed.

    python -m benchmarks.learning [pattern ...]     # runs what has no result yet, such as "ppo/*"
    python -m benchmarks.learning --report          # prints the table and draws the curves

Each finished run is appended to results/learning.jsonl, with its learning curve.
"""

import argparse
import fnmatch
import json
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import keras

import kerasrl
from benchmarks import tasks
from kerasrl import A2C, DDPG, DQN, PPO, SAC, TD3, TQC, CrossQ, callbacks, replay

RESULTS = Path(__file__).parent / "results" / "learning.jsonl"

BLIND = {"n_step": 1, "gamma": 0.9, "batch_size": 16, "target_update_steps": 100, "learning_rate": 1e-4}
BLIND |= {"hidden_units": (32,), "dueling": False}
TD3_PAPER = {"hidden_units": (400, 300), "batch_size": 100, "warmup_steps": 10_000, "rollout_steps": 2}
TD3_PAPER |= {"norm_layer_type": "none", "normalize_obs": False}
SMALL_TD3 = {"hidden_units": (64, 64), "normalize_obs": True, "n_step": 3}


class Case(NamedTuple):
    agent: type
    env: Any
    steps: int
    target: float | None
    episodes: int = 100
    seeds: int = 3
    settings: Callable[[], dict] = dict
    instance: bool = False


def compared(name, case, **variants):
    """The case with each variant's settings."""
    return {f"{name}/{variant}": case._replace(settings=settings) for variant, settings in variants.items()}


CASES = {
    "ppo/CartPole": Case(PPO, "CartPole-v1", 100_000, 475),
    "ppo/CartPole-instance": Case(PPO, "CartPole-v1", 100_000, 475, instance=True),
    "dqn/CartPole": Case(DQN, "CartPole-v1", 100_000, 475),
    "dqn/CartPole-instance": Case(DQN, "CartPole-v1", 100_000, 475, instance=True),
    "td3/Pendulum": Case(TD3, "Pendulum-v1", 15_000, -180),
    "td3/Pendulum-instance": Case(TD3, "Pendulum-v1", 15_000, -180, instance=True),
    "ppo/Blackjack": Case(PPO, "Blackjack-v1", 100_000, -0.08, 20_000),
    "dqn/Blackjack": Case(DQN, "Blackjack-v1", 100_000, -0.08, 20_000),
    "ppo/FrozenLake": Case(PPO, "FrozenLake-v1", 200_000, 0.65, 1000),
    "dqn/FrozenLake": Case(DQN, "FrozenLake-v1", 100_000, 0.65, 1000),
    "ppo/Taxi": Case(PPO, "Taxi-v4", 300_000, 7, 1000),
    "dqn/Taxi": Case(DQN, "Taxi-v4", 100_000, 7, 1000),
    "ppo/Catch": Case(PPO, tasks.Catch, 50_000, 0.9),
    "dqn/Catch": Case(DQN, tasks.Catch, 30_000, 0.9),
    **compared(
        "hidden-velocities",
        Case(PPO, tasks.hidden_velocities, 150_000, 450),
        lstm=lambda: {"recurrent": "lstm"},
        gru=lambda: {"recurrent": "gru"},
        plain=dict,
    ),
    "ppo/Acrobot": Case(PPO, "Acrobot-v1", 200_000, -100),
    "ppo/Pendulum": Case(PPO, "Pendulum-v1", 300_000, -200),
    "ppo/LunarLander": Case(PPO, "LunarLander-v3", 1_000_000, 200),
    "ppo/HalfCheetah": Case(PPO, "HalfCheetah-v5", 1_000_000, 3000, 10),
    "dqn/Acrobot": Case(DQN, "Acrobot-v1", 100_000, -100),
    "dqn/MountainCar": Case(DQN, "MountainCar-v0", 300_000, -130),
    "dqn/LunarLander": Case(DQN, "LunarLander-v3", 300_000, 200),
    "a2c/CartPole": Case(A2C, "CartPole-v1", 300_000, 475),
    **{
        f"{agent.__name__.lower()}/Pendulum": Case(agent, "Pendulum-v1", 15_000, -180)
        for agent in (SAC, TQC, CrossQ, DDPG)
    },
    "td3/HalfCheetah": Case(TD3, "HalfCheetah-v5", 100_000, 5000, 10),
    "sac/HalfCheetah": Case(SAC, "HalfCheetah-v5", 100_000, 5000, 10),
    "crossq/HalfCheetah": Case(CrossQ, "HalfCheetah-v5", 100_000, 7500, 10),
    "crossq/Hopper": Case(CrossQ, "Hopper-v5", 200_000, 2500, 10),
    "paper/td3-HalfCheetah": Case(TD3, "HalfCheetah-v5", 1_000_000, 9600, 10, 1, lambda: TD3_PAPER),
    **compared(
        "MountainCarContinuous",
        Case(TD3, "MountainCarContinuous-v0", 30_000, 90, 20, 5),
        ou=lambda: {
            **SMALL_TD3,
            "exploration": callbacks.OrnsteinUhlenbeckNoise(
                ou_sigma=0.3, ou_base_scale=0.5, random_timesteps=0, final_scale=0.3
            ),
        },
        plain=lambda: SMALL_TD3,
    ),
    **compared(
        "large-lake",
        Case(PPO, tasks.large_lake, 100_000, 1, 1, 5),
        curiosity=lambda: {"exploration": callbacks.Curiosity(eta=0.001)},
        re3=lambda: {"exploration": callbacks.RE3(beta=0.005, k_nn=3)},
        plain=dict,
    ),
    **compared(
        "chain",
        Case(DQN, tasks.Chain, 20_000, 10, 1, 5),
        parameter_noise=lambda: {
            "norm_layer_type": "layer_norm",
            "exploration": callbacks.ParameterNoise(random_timesteps=0),
        },
        epsilon_greedy=lambda: {"norm_layer_type": "layer_norm"},
    ),
    **compared(
        "cliffwalk",
        Case(DQN, tasks.Cliffwalk, 20_000, 1, 1, 5),
        prioritized=lambda: {**BLIND, "exploration": callbacks.Random(), "replay": replay.PrioritizedReplayBuffer()},
        uniform=lambda: {**BLIND, "exploration": callbacks.Random()},
    ),
    **compared(
        "bit-flip",
        Case(DQN, tasks.BitFlip, 60_000, 0.9),
        hindsight=lambda: {"n_step": 1, "gamma": 0.9, "replay": replay.HindsightReplayBuffer()},
        uniform=lambda: {"n_step": 1, "gamma": 0.9},
    ),
}


def run(case, seed):
    agent = case.agent(seed=seed, **case.settings())
    env = gym.make(case.env) if case.instance else case.env
    history = agent.fit(env, case.steps, steps_per_epoch=case.steps // 20, log_dir=None, verbose=0).history
    return {
        "seed": seed,
        "return": round(agent.evaluate(env, case.episodes, verbose=0)["episode_return"], 3),
        "backend": keras.backend.backend() + (" on a GPU" if kerasrl.utils.get_gpu_devices() else ""),
        "timestep": history["timestep"],
        "episode_return": [round(value, 2) for value in history["episode_return"]],
    }


def finished():
    rows = [json.loads(line) for line in RESULTS.read_text().splitlines()] if RESULTS.exists() else []
    return {name: sorted((row for row in rows if row["case"] == name), key=lambda row: row["seed"]) for name in CASES}


def report():
    from matplotlib import pyplot

    results = {name: rows for name, rows in finished().items() if rows}
    print("| Case | Steps | Target | Median | Each seed | Backend |\n|---|---|---|---|---|---|")
    figure, axes = pyplot.subplots(-(-len(results) // 5), 5, figsize=(17, 0.55 * len(results)), layout="constrained")
    for axis in axes.flat[len(results) :]:
        axis.set_visible(False)
    for axis, (name, rows) in zip(axes.flat, results.items(), strict=False):
        returns, backends = ([row["return"] for row in rows], ", ".join(sorted({row["backend"] for row in rows})))
        each = ", ".join(f"{value:.4g}" for value in returns)
        print(
            f"| {name} | {CASES[name].steps:,} | {CASES[name].target:g} | {statistics.median(returns):.4g} "
            f"| {each} | {backends} |"
        )
        kerasrl.plot(rows, axis=axis).set(title=name, xlabel="", ylabel="")
    figure.savefig(Path(__file__).parents[1] / "docs" / "images" / "learning.png", dpi=70)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--seed", type=int, help="only this one, to share a case between processes")
    parser.add_argument("--report", action="store_true")
    arguments = parser.parse_args()
    if arguments.report:
        return report()
    for name in (name for pattern in arguments.patterns for name in fnmatch.filter(CASES, pattern)):
        seeds = range(CASES[name].seeds) if arguments.seed is None else [arguments.seed]
        for seed in sorted(set(seeds) - {row["seed"] for row in finished()[name]}):
            row = {"case": name, **run(CASES[name], seed)}
            with RESULTS.open("a") as file:
                file.write(json.dumps(row) + "\n")
            print(name, seed, row["return"], flush=True)
    return None


if __name__ == "__main__":
    main()
