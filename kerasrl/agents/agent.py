"""The agent: its settings, its parts and the methods that users call."""

import contextlib
import copy
import math
import os
import re
import time
import types
import uuid
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self, dataclass_transform

import gymnasium as gym
import keras
import numpy as np

from kerasrl import saving
from kerasrl.agents.loop import TrainingRun
from kerasrl.agents.session import ActingSession
from kerasrl.agents.settings import Chosen, Setting, declare, setting
from kerasrl.agents.trainer import OffPolicyTrainer, OnPolicyTrainer, Trainer
from kerasrl.callbacks import EpsilonGreedy, Exploration, StochasticSampling, TensorBoard
from kerasrl.callbacks.hooks import Hooks, as_list
from kerasrl.callbacks.progress import Progress, resolve_verbosity
from kerasrl.policies import Policy
from kerasrl.replay import ReplayBuffer
from kerasrl.rollout import Collector, Envs, open_envs
from kerasrl.rollout.evaluation import evaluation_copies, play
from kerasrl.rollout.sources import env_name, require_spaces
from kerasrl.schedules import Rate, Schedule, or_schedule
from kerasrl.spaces import ObservationCodec, image_layout
from kerasrl.utils import checks
from kerasrl.utils.checks import (
    Check,
    flag,
    fraction,
    instance_of,
    non_negative,
    one_of,
    positive,
    whole,
    widths,
)
from kerasrl.utils.configurable import register

REPLAY_SETTINGS = ("replay", "warmup_steps", "updates_per_rollout", "n_step", "tau")
ON_POLICY_SETTINGS = ("update_epochs", "gae_lambda")
PARTS = ("observation_space", "action_space", "exploration", "replay", "policy_class")

a_space = instance_of(gym.Space, "a gymnasium space")
a_network = instance_of(keras.Layer, "a Keras model")
an_activation = Check(
    "the name of a Keras activation",
    lambda name: isinstance(name, str) and hasattr(keras.activations, name),
    str,
)
a_policy_class = Check(
    "a subclass of kerasrl.Policy", lambda value: isinstance(value, type) and issubclass(value, Policy)
)


def has_images(space: gym.Space) -> bool:
    return any(image_layout(leaf.space) for leaf in ObservationCodec(space).leaves)


def default_replay(space: gym.Space) -> ReplayBuffer:
    """A million transitions; 100,000 of images; and fewer where they would take over about 2 GB."""
    row_bytes = sum(leaf.size * leaf.dtype.itemsize for leaf in ObservationCodec(space).leaves)
    return ReplayBuffer(
        min(100_000, 3 * 10**9 // row_bytes) if has_images(space) else min(10**6, 10**9 // row_bytes)
    )


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(setting,))
class _Declaring(saving.SavableModel):
    """Turns the `setting`s of each subclass into its constructor's arguments, for editors too."""

    declared: ClassVar[dict[str, Setting]]

    def __init_subclass__(cls, without: Collection[str] = (), **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        declare(cls, without)
        if "policy_class" in vars(cls):
            policy_class = cls.declared["policy_class"].default
            if "complete_config" not in vars(policy_class):
                policy_class.complete_config = cls.complete_config


@register
class Agent(_Declaring):
    """Trains a policy on an env. With your own `policy_class` it is on-policy, or off-policy if given `replay`."""

    observation_space: gym.Space | None = setting(
        default=None, check=a_space, doc="The default is the first env's."
    )
    action_space: gym.Space | None = setting(
        default=None, check=a_space, doc="The default is the first env's."
    )
    seed: int | None = setting(
        default=None, check=whole(0), doc="Makes a run repeatable. The default is random."
    )
    gamma: Rate = setting(default=0.99, check=or_schedule(fraction), doc="The discount per step.")
    learning_rate: Rate = setting(default=3e-4, check=or_schedule(non_negative), doc="Adam's step size.")
    batch_size: int = setting(default=None, check=whole(1), doc="Transitions per update.")
    rollout_steps: int = setting(
        default=None, check=whole(1), doc="Environment steps between learning phases."
    )
    hidden_units: tuple[int, ...] = setting(
        default=(64, 64), check=widths, doc="The widths of the hidden layers."
    )
    activation: str = setting(default="tanh", check=an_activation, doc="The hidden layers' activation.")
    norm_layer_type: str = setting(
        default="none",
        check=one_of("none", "layer_norm", "static_layer_norm", "spectral_norm"),
        doc="none, layer_norm, static_layer_norm (no learned scale or offset) or spectral_norm.",
    )
    normalize_obs: bool = setting(
        default=False, check=flag, doc="Standardise Box observations by running statistics."
    )
    normalize_reward: bool = setting(
        default=False, check=flag, doc="Scale rewards by the running size of returns."
    )
    max_grad_norm: Rate | None = setting(
        default=None, check=or_schedule(positive), doc="Clips each loss's gradients to this global norm."
    )
    encoder: keras.Model | None = setting(
        default=None, check=a_network, doc="Your model from observations to features."
    )
    exploration: Exploration = setting(
        default=None,
        check=instance_of(Exploration, "an Exploration, such as EpsilonGreedy()"),
        doc="Chooses the actions of training.",
    )
    action_mask_key: str | None = setting(
        default="action_mask",
        check=checks.text,
        doc="The key of the mask, in a Dict observation or else in info. None ignores masks.",
    )
    policy_class: type[Policy] = setting(default=Policy, check=a_policy_class, doc="The policy to build.")
    policy_config: dict[str, Any] | None = setting(
        default=None,
        check=instance_of(dict, "a dict"),
        doc="Entries to add to the policy's config, for your subclass.",
    )
    replay: ReplayBuffer | None = setting(
        default=None,
        check=instance_of(ReplayBuffer, "a kerasrl.replay object"),
        doc="Stores transitions to learn from.",
    )
    warmup_steps: int = setting(
        default=1000, check=whole(0), doc="Transitions in replay before learning starts."
    )
    updates_per_rollout: int = setting(default=None, check=whole(1), doc="Updates in each learning phase.")
    n_step: int = setting(default=1, check=whole(1), doc="Rewards summed before bootstrapping.")
    tau: Rate | None = setting(
        default=0.005,
        check=or_schedule(fraction),
        doc="How far targets move toward their networks in one soft update.",
    )
    update_epochs: int = setting(default=None, check=whole(1), doc="Passes over each rollout.")
    gae_lambda: Rate = setting(
        default=1.0, check=or_schedule(fraction), doc="From 0, one-step advantages, to 1, Monte Carlo ones."
    )

    def __init__(self, **settings: Any) -> None:
        super().__init__(name=type(self).__name__.lower())
        self.chosen = Chosen(type(self), settings)
        self.check_settings(self.chosen)
        self.policy: Any = None
        self.optimizer: Any = None
        self.env: Any = None
        self.log_dir: Path | None = None
        self.run_name: str | None = None
        self.train_function = None  # Keras's TensorBoard callback reads it.
        self.compile_arguments = types.SimpleNamespace(values={})  # Not a dict, which Keras would track.
        if self.observation_space is not None and self.action_space is not None:
            self.build_for(self)

    # What an algorithm may override

    @classmethod
    def defaults(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """Values for the settings left at None. They may depend on the spaces and settings in `values`."""
        rollout_steps = values["rollout_steps"] or (2048 if values.get("replay") is None else 4)
        return {
            "rollout_steps": rollout_steps,
            "updates_per_rollout": 1,
            "batch_size": 256,
            "update_epochs": 1,
        }

    def check_settings(self, chosen: Chosen) -> None:
        """Raises if one setting would silence another."""
        chosen.refuse_together("replay", ON_POLICY_SETTINGS)
        if type(self).declared.keys() >= {"replay", "update_epochs"} and "replay" not in chosen.explicit:
            for name in chosen.explicit.intersection(REPLAY_SETTINGS) - {"tau"}:
                raise ValueError(f"{name} needs a replay. Pass replay=kerasrl.replay.ReplayBuffer().")
        for name in (chosen.values["policy_config"] or {}).keys() & chosen.declared.keys():
            raise ValueError(
                f"{name} is a setting of the agent. Pass it as {name}=..., not in policy_config."
            )

    def default_exploration(self) -> Exploration:
        """The exploration to use if none is given."""
        warmup = 0 if self.replay is None else self.warmup_steps
        return (
            StochasticSampling(warmup)
            if self.policy.is_stochastic
            else EpsilonGreedy(warmup_timesteps=warmup)
        )

    def default_num_envs(self) -> int:
        """How many envs `fit` makes from an id or a function."""
        return 1 if self.replay is not None else math.gcd(8, self.rollout_steps)

    # Building

    @classmethod
    def complete_config(
        cls, observation_space: gym.Space, action_space: gym.Space, given: Mapping[str, Any]
    ) -> dict[str, Any]:
        """A policy's config: `given`, checked, with this agent's defaults for the rest."""
        chosen = Chosen(cls, {name: value for name, value in given.items() if name in cls.declared})
        values = {name: each.default for name, each in Agent.declared.items()} | dict(given) | chosen.values
        values |= {"observation_space": observation_space, "action_space": action_space}
        values |= {name: value for name, value in cls.defaults(values).items() if values[name] is None}
        return {name: value for name, value in values.items() if name not in PARTS} | (
            values["policy_config"] or {}
        )

    def build_for(self, env: Any) -> None:
        """Creates the policy and the other parts for the spaces of `env`, or checks that they fit it."""
        if self.policy is not None:
            return require_spaces(env, self.policy)
        values = dict(self.chosen.values)
        for name in ("observation_space", "action_space"):
            values[name] = getattr(env, name) if values[name] is None else values[name]
        require_spaces(env, types.SimpleNamespace(**values))
        spaces = values["observation_space"], values["action_space"]
        values |= {
            name: value
            for name, value in self.defaults(values).items()
            if name in values and values[name] is None
        }
        if "replay" in values and "gae_lambda" not in values and values["replay"] is None:
            values["replay"] = default_replay(spaces[0])
        policy = values["policy_class"](*spaces, self.complete_config(*spaces, values))
        if self.compile_arguments.values:
            policy.compile(**self.compile_arguments.values)
        rng = np.random.default_rng(np.random.SeedSequence(values["seed"]).spawn(1)[0])
        replay = values.get("replay")
        self.trainer: Trainer = (
            OnPolicyTrainer(policy, rng) if replay is None else OffPolicyTrainer(policy, rng, replay)
        )
        self.evaluation_seed = 2**30 + int(rng.integers(2**29))  # Training's seeds are lower.
        if values["exploration"] is not None:
            values["exploration"].attach(policy)
        self.chosen.values, self.policy, self.optimizer = values, policy, policy.optimizer
        if values["exploration"] is None:
            self._adopt(self.default_exploration())
        self.session = ActingSession(policy)
        self.built = True
        return None

    def _adopt(self, exploration: Exploration) -> None:
        """Makes `exploration` the agent's. If it equals the present one, it takes over that one's state."""
        present = self.policy.exploration
        if exploration is not present:
            stream = self.policy.rng.bit_generator.state
            exploration.attach(self.policy)
            if type(present) is type(exploration) and _same_config(present, exploration):
                exploration.set_state(present.get_state())
                self.policy.rng.bit_generator.state = stream
        self.chosen.values["exploration"] = exploration

    def change_setting(self, name: str, value: Any) -> None:
        """What assigning a setting does: it takes effect, or raises."""
        chosen, value = copy.copy(self.chosen), self.chosen.check(name, value)
        chosen.values, chosen.explicit = dict(chosen.values), set(chosen.explicit)
        chosen.set(name, value)
        if (
            name == "learning_rate"
            and self.compile_arguments.values.get("optimizer") is not None
            and self.policy is None
        ):
            raise ValueError("compile was given an optimizer, which has its own learning rate. Set that one.")
        self.check_settings(chosen)
        if self.policy is not None:
            is_rate = (
                chosen.declared[name].check.kind is Schedule and name in self.policy.learner.coefficient_names
            )
            if name == "exploration" and value is not None:
                self._adopt(value)
            elif is_rate and value is not None:
                self.policy.set_coefficient(name, value)
            else:
                raise AttributeError(
                    f"{name} cannot change once the agent is built. Create a new agent, or save this one and call "
                    f"kerasrl.load(path, {name}=...)."
                )
        self.chosen = chosen

    def compile(
        self, optimizer: Any = None, run_eagerly: bool = False, jit_compile: bool | str = "auto"
    ) -> None:
        """Optional. On a trained agent it starts the optimizers afresh.

        Args:
            optimizer: One Keras optimizer, cloned for each role, or a dict by role ("actor", "critic").
            run_eagerly: Run the hooks as plain Python, for debugging.
            jit_compile: Use XLA. "auto" does wherever it can run, on the CPU too.
        """
        if (
            optimizer is not None
            and "learning_rate" in self.chosen.explicit
            and not isinstance(optimizer, str)
        ):
            raise ValueError(
                "Both learning_rate and the optimizer given to compile set the learning rate. Keep one."
            )
        arguments = {"optimizer": optimizer, "run_eagerly": run_eagerly, "jit_compile": jit_compile}
        if self.policy is not None:
            self.policy.compile(**arguments)
            self.optimizer = self.policy.optimizer
        self.compile_arguments.values = arguments

    @property
    def timestep(self) -> int:
        """The environment steps of training so far."""
        return 0 if self.policy is None else self.policy.global_timestep

    def settings(self) -> dict[str, Any]:
        """The value of every constructor argument, with the defaults that building chose."""
        return dict(self.chosen.values)

    def _require_built(self) -> None:
        if self.policy is None:
            raise ValueError(
                "The agent has no networks yet. Call fit first, or create it with observation_space and action_space."
            )

    # Training and acting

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
            raise ValueError(
                "Agent needs a policy_class that defines loss. Or use a ready agent, such as kerasrl.PPO."
            )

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
            run.run(envs, Collector if collector is None else collector.bind(env))
        return self.history

    def _all_callbacks(self, given: list[Any], logging: bool, verbose: int) -> list[Any]:
        """The exploration, the user's callbacks, then those that report what the others have logged."""
        explorations = [callback for callback in given if isinstance(callback, Exploration)]
        if len(explorations) > 1:
            raise ValueError(
                "fit takes one Exploration. To combine two, pass one as the other's sub_exploration."
            )
        for exploration in explorations:
            self._adopt(exploration)
        boards = [each for each in given if isinstance(each, TensorBoard)] or [TensorBoard()] * logging
        self.history = next(
            (each for each in given if isinstance(each, keras.callbacks.History)), keras.callbacks.History()
        )
        reporting = [*boards, *([Progress(verbose)] if verbose else []), self.history]
        return [
            *self.exploration.parts(),
            *(each for each in given if each not in explorations + reporting),
            *reporting,
        ]

    def _choose_log_dir(self, log_dir: Any, env: str) -> Path | None:
        if log_dir != "auto":
            return log_dir and Path(log_dir).expanduser()
        if self.run_name is None:
            self.run_name = (
                f"{type(self).__name__}_{env}_{time.strftime('%Y%m%d-%H%M%S')}_{uuid.uuid4().hex[:4]}"
            )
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
        episodes, verbose, hooks = (
            whole(1)("episodes", episodes),
            resolve_verbosity(verbose),
            Hooks(as_list(callbacks)),
        )
        limit = (
            max_episode_steps
            if max_episode_steps is None
            else whole(1)("max_episode_steps", max_episode_steps)
        )
        if any(isinstance(callback, Exploration) for callback in hooks.callbacks):
            raise ValueError(
                "evaluate is greedy and takes no Exploration. To explore, call act(..., explore=True)."
            )
        with self._open_for_evaluation(env, episodes) as envs, contextlib.ExitStack() as stack:
            stack.callback(setattr, self, "env", self.env)
            self.env = envs.source
            for callback in hooks.callbacks:
                callback.set_model(self)
            hooks.call("on_test_begin", {})
            results = play(
                envs,
                self.policy,
                hooks,
                episodes,
                self.evaluation_seed if seed is None else whole(0)("seed", seed),
                limit,
            )
            results |= hooks.statistics()
            hooks.call("on_test_end", {name: value for name, value in results.items() if name != "returns"})
        if verbose:
            print(
                f"Return over {episodes} episodes: {results['episode_return']:.2f} ± {results['episode_return_std']:.2f}"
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

    # Saving

    def save(
        self, filepath: str | os.PathLike[str], include_replay: bool = True, overwrite: bool = True
    ) -> None:
        """Writes all training state to a `.keras` or `.h5` file, atomically. `kerasrl.load` reads it."""
        state = self.file_state()
        self._write(
            filepath, (".keras", ".h5"), state if include_replay else {**state, "replay": None}, overwrite
        )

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
            "agent": {
                **self.trainer.get_state(),
                "evaluation_seed": self.evaluation_seed,
                "run_name": self.run_name,
            },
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

    def get_config(self) -> dict[str, Any]:
        return saving.encode({**self.chosen.values, "explicit": sorted(self.chosen.explicit)})

    @classmethod
    def from_config(cls, config: dict[str, Any], safe_mode: bool = True, **overrides: Any) -> Self:
        config = saving.decode(
            {name: value for name, value in config.items() if name not in overrides}, safe_mode=safe_mode
        )
        explicit = config.pop("explicit", config)
        spaces = {
            name: {**config, **overrides}.pop(name, None) for name in ("observation_space", "action_space")
        }
        given = {
            name: value for name, value in config.items() if name in explicit or name not in cls.declared
        } | overrides
        agent = cls(**{name: value for name, value in given.items() if name not in spaces})
        # What was a default then stays as it was, whatever the default is now.
        agent.chosen.values |= {
            name: agent.chosen.check(name, value)
            for name, value in config.items()
            if name not in given and value is not None
        }
        if all(space is not None for space in spaces.values()):
            agent.build_for(types.SimpleNamespace(**spaces))
        return agent

    def get_compile_config(self) -> dict[str, Any]:
        return saving.encode(self.compile_arguments.values)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        explicit, self.chosen.explicit = (
            self.chosen.explicit,
            set(),
        )  # A rate assigned after `compile` is no conflict.
        self.compile(**saving.decode(config))
        self.chosen.explicit = explicit


def _same_config(first: Exploration, second: Exploration) -> bool:
    """Whether the arguments are equal. Networks are told apart by their shapes alone, as their names vary."""

    def plain(value: Any) -> Any:
        if isinstance(value, keras.Layer):
            return [weight.shape for weight in value.weights]
        if isinstance(value, Exploration):
            return type(value), {name: plain(each) for name, each in value.get_config().items()}
        return saving.encode(value)

    return plain(first) == plain(second)
