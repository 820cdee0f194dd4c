"""The agent: training, evaluating, acting and saving."""

import contextlib
import math
import os
import re
import time
import types
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np

from kerasrl.agents.base import AgentBase
from kerasrl.agents.loop import TrainingRun
from kerasrl.callbacks import Exploration, TensorBoard
from kerasrl.callbacks.hooks import Hooks, as_list
from kerasrl.callbacks.progress import ProgressBar, ProgressLines, resolve_verbosity
from kerasrl.policies import Policy
from kerasrl.rollout import Collector, Envs, open_envs
from kerasrl.rollout.evaluation import evaluation_copies, play
from kerasrl.rollout.sources import env_name
from kerasrl.utils.checks import whole
from kerasrl.utils.configurable import register


@register
class Agent(AgentBase):
    """Trains a policy on an env. With your own `policy_class` it is on-policy, or off-policy if given `replay`."""

    @property
    def timestep(self) -> int:
        """The environment steps of training so far."""
        return 0 if self.policy is None else self.policy.global_timestep

    def fit(
        self,
        env: Any,
        steps: int = 100_000,
        *,
        num_envs: int | None = None,
        callbacks: Any = None,
        log_dir: str | os.PathLike[str] | None = "auto",
        validation_env: Any = None,
        validation_episodes: int = 10,
        steps_per_epoch: int | None = None,
        collector: Any = None,
        verbose: int | str = "auto",
    ) -> keras.callbacks.History:
        """Trains for `steps` more environment steps. A later call goes on from there, in new episodes.

        Args:
            env: An id, an env, a vector env, or a function that returns an env. Yours is never closed.
            steps: Summed over the envs, and rounded up to one step of them all.
            num_envs: How many copies to make from an id or a function. The default is 1 with replay, else 8.
            callbacks: Keras callbacks. An `Exploration` among them becomes the agent's.
            log_dir: The folder for TensorBoard. "auto" is a new one under `runs/`, which later fits keep.
                None writes no files.
            validation_env: An env in any form, for greedy episodes after each epoch, on the same seeds.
            validation_episodes: How many.
            steps_per_epoch: Environment steps between logs, validations and checkpoints. The default is
                2,500 with replay, else 10,000.
            collector: Collects elsewhere, as `kerasrl.distributed.RayCollector` does.
            verbose: 0 is silent, 1 a bar, and 2 a line per epoch. "auto" draws a bar where it can.

        Returns:
            The logs of each epoch, in `.history`.
        """
        steps, episodes = whole(1)("steps", steps), whole(1)("validation_episodes", validation_episodes)
        num_envs = num_envs if num_envs is None else whole(1)("num_envs", num_envs)
        length = steps_per_epoch if steps_per_epoch is None else whole(1)("steps_per_epoch", steps_per_epoch)
        verbose, callbacks = resolve_verbosity(verbose), as_list(callbacks)
        if type(self).declared["policy_class"].default is Policy is self.policy_class:
            raise ValueError("Agent needs a policy_class that defines loss. Or use a ready agent, such as kerasrl.PPO.")

        if collector is not None and num_envs is not None:
            raise ValueError("The collector decides how many envs there are. Leave num_envs out.")
        make_collector = Collector if collector is None else collector.bind(env)

        def count_for(first_env: Any) -> int:
            self.build_for(first_env)
            return 1 if collector is not None else self.default_num_envs()

        with contextlib.ExitStack() as stack:
            envs = stack.enter_context(open_envs(env, num_envs, count_for))
            self.build_for(envs)
            length = length or (10_000 if self.replay is None else 2_500)
            self.env, name = envs.source, env if isinstance(env, str) else env_name(envs.source)
            stack.callback(setattr, self, "env", None)
            stack.callback(self.reset_states)
            self.log_dir = self._choose_log_dir(log_dir, name)
            params = {
                "verbose": verbose,
                "steps": length,
                "epochs": self.trainer.counters["epochs"] + math.ceil(steps / length),
                "end_step": self.timestep + steps,
                "env_name": name,
                "log_dir": log_dir,
                "validation": validation_env is not None,
            }
            run = TrainingRun(self, self._all_callbacks(callbacks, log_dir is not None, verbose), params)
            if validation_env is not None:
                others = stack.enter_context(self._open_for_evaluation(validation_env, episodes))
                if envs.instances() & others.instances():
                    raise ValueError(
                        "validation_env is the env being trained on, whose episodes it would cut. Make a second one."
                    )
                run.validation = others, episodes
            run.run(envs, make_collector)
        return self.history

    def _all_callbacks(self, given: list[Any], logging: bool, verbose: int) -> list[Any]:
        """The exploration, the user's callbacks, then those that report what the others have logged."""
        explorations = [callback for callback in given if isinstance(callback, Exploration)]
        if len(explorations) > 1:
            raise ValueError("fit takes one Exploration. To combine two, pass one as the other's sub_exploration.")
        for exploration in explorations:
            self._adopt(exploration)
        boards = [each for each in given if isinstance(each, TensorBoard)] or [TensorBoard()] * logging
        self.history = next(
            (each for each in given if isinstance(each, keras.callbacks.History)), keras.callbacks.History()
        )
        reporting = [*boards, *([ProgressBar() if verbose == 1 else ProgressLines()] if verbose else []), self.history]
        return [
            *self.exploration.parts(),
            *(each for each in given if each not in explorations + reporting),
            *reporting,
        ]

    def _choose_log_dir(self, log_dir: Any, env: str) -> Path | None:
        if log_dir != "auto":
            return log_dir and Path(log_dir).expanduser()
        if self.run_name is None:
            self.run_name = f"{type(self).__name__}_{env}_{time.strftime('%Y%m%d-%H%M%S')}_{uuid.uuid4().hex[:4]}"
        # The name may come from an env id or a file, and must stay one folder under runs/.
        return Path("runs", re.sub(r"[^\w-]", "-", self.run_name))

    @contextlib.contextmanager
    def _open_for_evaluation(self, env: Any, episodes: int) -> Iterator[Envs]:
        with open_envs(env, None, lambda _: evaluation_copies(env, episodes)) as envs:
            self.build_for(envs)
            yield envs

    def evaluate(
        self,
        env: Any,
        episodes: int = 10,
        *,
        seed: int | None = None,
        max_episode_steps: int | None = None,
        callbacks: Any = None,
        verbose: int | str = "auto",
    ) -> dict[str, Any]:
        """Plays greedy episodes. No training state changes.

        Args:
            env: In any form that `fit` takes.
            episodes: How many.
            seed: Episode i starts from the seed `seed + i`. The default is fixed for each agent.
            max_episode_steps: Stops an episode. The default is 100,000 steps, with a warning.
            callbacks: They get the episode and step hooks, `on_test_begin` and `on_test_end`.
            verbose: 0 is silent; otherwise it prints the result.

        Returns:
            The means `episode_return` and `episode_length`, `episode_return_std`, and the list `returns`.
        """
        episodes, verbose = whole(1)("episodes", episodes), resolve_verbosity(verbose)
        hooks = Hooks(as_list(callbacks))
        limit = max_episode_steps if max_episode_steps is None else whole(1)("max_episode_steps", max_episode_steps)
        if any(isinstance(callback, Exploration) for callback in hooks.callbacks):
            raise ValueError("evaluate is greedy and takes no Exploration. To explore, call act(..., explore=True).")
        with self._open_for_evaluation(env, episodes) as envs, contextlib.ExitStack() as stack:
            stack.callback(setattr, self, "env", self.env)
            self.env = envs.source
            for callback in hooks.callbacks:
                callback.set_model(self)
            hooks.call("on_test_begin", {})
            seed = self.evaluation_seed if seed is None else whole(0)("seed", seed)
            results = play(envs, self.policy, hooks, episodes, seed, limit) | hooks.statistics()
            hooks.call("on_test_end", {name: value for name, value in results.items() if name != "returns"})
        if verbose:
            print(
                f"Return over {episodes} episodes: {results['episode_return']:.2f} "
                f"± {results['episode_return_std']:.2f}"
            )
        return results

    def act(self, observation: Any, *, mask: Any = None, explore: bool = False, reward: float = 0.0) -> Any:
        """One action, a member of the action space. It remembers the episode: call `reset_states` between them.

        Args:
            observation: As the env gave it.
            mask: The allowed actions, unless the observation holds them.
            explore: Let the exploration choose, in place of the greedy action.
            reward: The reward that came with the observation, for a policy that views earlier rewards.
        """
        self._require_built()
        return self.session.act(observation, mask, explore, reward)

    def predict(self, observations: Any, *, mask: Any = None) -> Any:
        """Greedy actions for a list or a batch of observations, each taken as the start of an episode."""
        self._require_built()
        return self.session.predict(observations, mask)

    def reset_states(self) -> None:
        """Makes the next `act` the first of an episode."""
        if self.policy is not None:
            self.session.reset()

    def set_weights(self, weights: Any) -> None:
        self._require_built()
        self.policy.set_weights(weights)

    def summary(self, print_fn: Any = print) -> None:
        """Prints the settings, the spaces and the networks."""
        width = max(map(len, self.declared))
        lines = [
            f"  {name:{width}}  {getattr(value, '__name__', value)}"
            for name, value in self.settings().items()
            if value is not None
        ]
        print_fn("\n".join([f"{type(self).__name__} after {self.timestep:,} steps", *lines]))
        for network in self.policy.layers if self.policy is not None else ():
            if isinstance(network, keras.Model) and network.trainable and network.weights:
                network.summary(print_fn=lambda text, **_: print_fn(text))

    def save(self, filepath: str | os.PathLike[str], include_replay: bool = True, *, overwrite: bool = True) -> None:
        """Writes all training state to a `.keras` or `.h5` file, atomically. `kerasrl.load` reads it."""
        state = self.file_state()
        self._write(filepath, (".keras", ".h5"), state if include_replay else {**state, "replay": None}, overwrite)

    def export(self, filepath: str | os.PathLike[str], format: str | None = None) -> None:
        """Writes a plain model from raw observations to the greedy action, in the env's units.

        Args:
            filepath: A file, or a folder for a SavedModel.
            format: "tf_saved_model", "onnx" or "litert". The default follows the suffix: `.onnx`, `.tflite`.
        """
        self._require_built()
        self.policy.export_model(filepath, format)

    def file_state(self) -> dict[str, Any]:
        self._require_built()
        return {
            "policy": self.policy.training_state(),
            "agent": {**self.trainer.get_state(), "evaluation_seed": self.evaluation_seed, "run_name": self.run_name},
            "replay": None if self.replay is None else self.replay.get_state(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        if "agent" not in state:
            raise ValueError("This file holds only a policy. Load it with agent.policy.load_weights.")
        observation_space, action_space = state["policy"]["spaces"]
        self.build_for(types.SimpleNamespace(observation_space=observation_space, action_space=action_space))
        before = self.policy.training_state()
        self.policy.set_state(state["policy"])
        try:
            if self.replay is not None:
                self.replay.set_state(state["replay"] or {"added": 0, "size": 0})
        except BaseException:
            self.policy.set_state(before)
            raise
        self.trainer.set_state(state["agent"])
        self.evaluation_seed = state["agent"]["evaluation_seed"]
        if state["agent"]["run_name"]:
            in_auto_folder = self.run_name is not None and self.log_dir == self._choose_log_dir("auto", "")
            self.run_name = state["agent"]["run_name"]
            self.log_dir = self._choose_log_dir("auto", "") if in_auto_folder else self.log_dir
        self.reset_states()

    def apply_overrides(self, overrides: dict[str, Any]) -> None:
        if overrides.get("learning_rate") is not None:
            self.learning_rate = overrides["learning_rate"]
        if "rollout_steps" in overrides:
            self.trainer.counters["phases"] = self.timestep // self.rollout_steps
        if "seed" in overrides:
            streams = np.random.SeedSequence(overrides["seed"]).spawn(2)
            for rng, stream in zip((self.trainer.rng, self.policy.rng), streams, strict=True):
                rng.bit_generator.state = np.random.default_rng(stream).bit_generator.state
