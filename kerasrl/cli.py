"""The `kerasrl` command."""

import inspect
import re
import shlex
import statistics
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import gymnasium as gym
import numpy as np
import typer

import kerasrl
from kerasrl.agents.settings import Setting
from kerasrl.callbacks import Checkpoint, Video
from kerasrl.schedules import Schedule

AGENTS = {name.lower(): getattr(kerasrl, name) for name in ("PPO", "A2C", "DQN", "TD3", "DDPG", "SAC", "TQC", "CrossQ")}

app = typer.Typer(help="Reinforcement learning for Keras 3.", add_completion=False, pretty_exceptions_enable=False)
train_app = typer.Typer(help="Train an agent, as in: kerasrl train ppo CartPole-v1 --steps 100000")
app.add_typer(train_app, name="train")

Env = Annotated[str, typer.Argument(help="A Gymnasium id. my_module:MyEnv-v0 imports my_module first.")]
File = Annotated[Path, typer.Argument(help="A saved agent or policy, or a run folder.")]


def _train(
    agent_class: Any,
    env: Env,
    steps: Annotated[
        int, typer.Option(min=1, help="Environment steps in all, those of a resumed run included.")
    ] = 100_000,
    run_dir: Annotated[Path | None, typer.Option(help="The run's folder. Name it again to resume.")] = None,
    seeds: Annotated[int, typer.Option(min=1, help="Train this many times, from --seed upwards.")] = 1,
    num_envs: Annotated[int | None, typer.Option(min=1, help="Copies of the env.")] = None,
    episodes: Annotated[int, typer.Option(min=1, help="Greedy episodes to report on.")] = 20,
    **flags: Any,
) -> None:
    settings = {name: _parse(agent_class.declared[name], value) for name, value in flags.items() if value is not None}
    name = re.sub(r"[^\w-]", "-", f"{agent_class.__name__}_{env}_{time.strftime('%Y%m%d-%H%M%S')}")
    root, returns = run_dir or Path("runs", name), []
    for index in range(seeds):
        seeded = settings if seeds == 1 else {**settings, "seed": settings.get("seed", 0) + index}
        folder = root if seeds == 1 else root / f"seed-{seeded['seed']}"
        checkpoint = Checkpoint(folder)
        agent = (
            _resume(checkpoint.latest_path, agent_class, seeded)
            if checkpoint.latest_path.exists()
            else agent_class(**seeded)
        )
        if agent.timestep < steps:
            agent.fit(env, steps - agent.timestep, num_envs=num_envs, callbacks=checkpoint, log_dir=folder)
        returns.append(agent.evaluate(env, episodes)["episode_return"])
    if seeds > 1:
        means = np.random.default_rng(0).choice(returns, (10_000, seeds)).mean(1)
        low, high = np.percentile(means, [2.5, 97.5])
        print(
            f"Mean of {seeds} seeds: {statistics.fmean(returns):.2f} (95% bootstrap interval {low:.2f} to {high:.2f})"
        )
    print(f"Saved in {root}. To see the curves: tensorboard --logdir {shlex.quote(str(root))}")


def _resume(path: Path, agent_class: Any, settings: dict[str, Any]) -> Any:
    agent = kerasrl.load(path)
    if type(agent) is not agent_class:
        raise ValueError(f"{path.parent} holds a run of {type(agent).__name__}. Choose another --run-dir.")
    changed = {name: value for name, value in settings.items() if getattr(agent, name) != value}
    return kerasrl.load(path, **changed) if changed else agent


def _parse(declaration: Setting, value: Any) -> Any:
    if declaration.check.kind is not tuple:
        return value
    if not re.fullmatch(r"[\d, ]*", value):
        raise ValueError(f"{declaration.name} must be widths between commas, such as 64,64, but it is {value!r}.")
    return tuple(map(int, re.findall(r"\d+", value)))


def _add_train_command(name: str, agent_class: Any) -> None:
    """Gives each plain setting a flag, from its declaration."""

    def command(**arguments: Any) -> None:
        _train(agent_class, **arguments)

    parameters = list(inspect.signature(_train).parameters.values())[1:-1]
    for each in agent_class.declared.values():
        if kind := {tuple: str, Schedule: float}.get(each.check.kind, each.check.kind):
            shown = each.default not in (None, "") and str(each.default)
            option = typer.Option(help=each.doc, show_default=shown, rich_help_panel="Settings")
            annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
            parameters.append(
                inspect.Parameter(each.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            )
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    train_app.command(name, help=agent_class.__doc__.split("\n")[0])(command)


for _name, _agent_class in AGENTS.items():
    _add_train_command(_name, _agent_class)


def _open(path: Path) -> Any:
    """The agent in a file. A policy gets an agent around it."""
    model = kerasrl.load(path / "latest.keras" if path.is_dir() else path)
    return model if isinstance(model, kerasrl.Agent) else kerasrl.Agent.around(model)


@app.command()
def evaluate(
    file: File,
    env: Env,
    episodes: Annotated[int, typer.Option(min=1, help="Greedy episodes to play.")] = 10,
    seed: Annotated[int, typer.Option(min=0, help="Episode i starts from this seed plus i.")] = 0,
    video: Annotated[Path | None, typer.Option(help="Write the first episode to this .gif file.")] = None,
) -> None:
    """Play greedy episodes and print the return."""
    source: Any = env if video is None else lambda: gym.make(env, render_mode="rgb_array")
    _open(file).evaluate(source, episodes, seed=seed, callbacks=[Video(video)] if video else None)


@app.command()
def export(
    file: File,
    output: Annotated[Path, typer.Argument(help="A .onnx or .tflite file, or a folder for a SavedModel.")],
    format: Annotated[
        str | None, typer.Option(help="tf_saved_model, onnx or litert. The default follows the suffix.")
    ] = None,
) -> None:
    """Write a plain model from observations to greedy actions."""
    _open(file).export(output, format)
    print(f"Wrote {output}")


@app.command("inspect")
def show(file: File) -> None:
    """Print a file's settings, spaces and networks."""
    _open(file).summary()


def run(arguments: Sequence[str]) -> int:
    """Runs the command and returns its exit status. A mistake is reported without a traceback."""
    try:
        return app(list(arguments) or ["--help"], prog_name="kerasrl", standalone_mode=False) or 0
    except (ValueError, OSError, ImportError, MemoryError, FloatingPointError, gym.error.Error) as error:
        hint = " List the known ids with gymnasium.pprint_registry()." * isinstance(error, gym.error.UnregisteredEnv)
        print(f"Error: {str(error).splitlines()[0]}{hint}", file=sys.stderr)
        return 1
    except typer.TyperException as error:
        command = getattr(getattr(error, "ctx", None), "command_path", "kerasrl")
        print(f"Error: {error.format_message()}\nSee: {command} --help", file=sys.stderr)
        return 2
