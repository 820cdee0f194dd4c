"""An agent's settings, and the parts that are built from them."""

import copy
import math
import types
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self, dataclass_transform

import gymnasium as gym
import keras
import numpy as np

from kerasrl import saving
from kerasrl.agents.defaults import default_replay
from kerasrl.agents.off_policy import OffPolicyTrainer
from kerasrl.agents.on_policy import OnPolicyTrainer
from kerasrl.agents.session import ActingSession
from kerasrl.agents.settings import Chosen, Setting, declare, setting
from kerasrl.agents.trainer import Trainer
from kerasrl.callbacks import EpsilonGreedy, Exploration, GaussianNoise, StochasticSampling
from kerasrl.policies import Policy
from kerasrl.replay import ReplayBuffer
from kerasrl.rollout.sources import require_spaces
from kerasrl.schedules import Rate, Schedule, or_schedule
from kerasrl.utils import checks
from kerasrl.utils.checks import Check, flag, fraction, instance_of, non_negative, one_of, positive, whole, widths
from kerasrl.utils.models import default_dtype

REPLAY_SETTINGS = ("replay", "warmup_steps", "updates_per_rollout", "n_step", "tau")
ON_POLICY_SETTINGS = ("update_epochs", "gae_lambda")
PARTS = ("observation_space", "action_space", "exploration", "replay", "policy_class")

a_space = instance_of(gym.Space, "a gymnasium space")
a_network = instance_of(keras.Layer, "a Keras model")
an_activation = Check(
    "the name of a Keras activation", lambda name: isinstance(name, str) and hasattr(keras.activations, name), str
)
a_policy_class = Check(
    "a subclass of kerasrl.Policy", lambda value: isinstance(value, type) and issubclass(value, Policy)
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


class AgentBase(_Declaring):
    """Declares the common settings, builds the policy, trainer and exploration, and keeps the config."""

    observation_space: gym.Space | None = setting(default=None, check=a_space, doc="The default is the first env's.")
    action_space: gym.Space | None = setting(default=None, check=a_space, doc="The default is the first env's.")
    seed: int | None = setting(default=None, check=whole(0), doc="Makes a run repeatable. The default is random.")
    gamma: Rate = setting(default=0.99, check=or_schedule(fraction), doc="The discount per step.")
    learning_rate: Rate = setting(default=3e-4, check=or_schedule(non_negative), doc="Adam's step size.")
    batch_size: int = setting(default=None, check=whole(1), doc="Transitions per update.")
    rollout_steps: int = setting(default=None, check=whole(1), doc="Environment steps between learning phases.")
    hidden_units: tuple[int, ...] = setting(default=(64, 64), check=widths, doc="The widths of the hidden layers.")
    activation: str = setting(default="tanh", check=an_activation, doc="The hidden layers' activation.")
    norm_layer_type: str = setting(
        default="none",
        check=one_of("none", "layer_norm", "static_layer_norm", "spectral_norm"),
        doc="none, layer_norm, static_layer_norm (no learned scale or offset) or spectral_norm.",
    )
    normalize_obs: bool = setting(default=False, check=flag, doc="Standardise Box observations by running statistics.")
    normalize_reward: bool = setting(default=False, check=flag, doc="Scale rewards by the running size of returns.")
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
        default=None, check=instance_of(dict, "a dict"), doc="Entries to add to the policy's config, for your subclass."
    )
    replay: ReplayBuffer | None = setting(
        default=None,
        check=instance_of(ReplayBuffer, "a kerasrl.replay object"),
        doc="Stores transitions to learn from.",
    )
    warmup_steps: int = setting(default=1000, check=whole(0), doc="Transitions in replay before learning starts.")
    updates_per_rollout: int = setting(default=None, check=whole(1), doc="Updates in each learning phase.")
    n_step: int = setting(default=1, check=whole(1), doc="Rewards summed before bootstrapping.")
    tau: Rate | None = setting(
        default=0.005, check=or_schedule(fraction), doc="How far targets move toward their networks in one soft update."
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
        return {"rollout_steps": rollout_steps, "updates_per_rollout": 1, "batch_size": 256, "update_epochs": 1}

    def check_settings(self, chosen: Chosen) -> None:
        """Raises if one setting would silence another."""
        chosen.refuse_together("replay", ON_POLICY_SETTINGS)
        if type(self).declared.keys() >= {"replay", "update_epochs"} and "replay" not in chosen.explicit:
            for name in chosen.explicit.intersection(REPLAY_SETTINGS) - {"tau"}:
                raise ValueError(f"{name} needs a replay. Pass replay=kerasrl.replay.ReplayBuffer().")
        for name in (chosen.values["policy_config"] or {}).keys() & chosen.declared.keys():
            raise ValueError(f"{name} is a setting of the agent. Pass it as {name}=..., not in policy_config.")

    def default_exploration(self) -> Exploration:
        """The exploration to use if none is given."""
        warmup = 0 if self.replay is None else self.warmup_steps
        if self.policy.is_stochastic:
            return StochasticSampling(warmup)
        if self.policy.action_codec.continuous:
            return GaussianNoise(random_timesteps=warmup, stddev=0.1, final_scale=1.0)
        return EpsilonGreedy(warmup_timesteps=warmup, epsilon_timesteps=10_000)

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
        values = {name: each.default for name, each in AgentBase.declared.items()} | dict(given) | chosen.values
        values |= {"observation_space": observation_space, "action_space": action_space}
        values |= {name: value for name, value in cls.defaults(values).items() if values[name] is None}
        return {name: value for name, value in values.items() if name not in PARTS} | (values["policy_config"] or {})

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
            name: value for name, value in self.defaults(values).items() if name in values and values[name] is None
        }
        if "replay" in values and "gae_lambda" not in values and values["replay"] is None:
            values["replay"] = default_replay(spaces[0])
        policy = values["policy_class"](*spaces, self.complete_config(*spaces, values))
        if self.compile_arguments.values:
            policy.compile(**self.compile_arguments.values)
        return self._assemble(policy, values)

    def _assemble(self, policy: Policy, values: dict[str, Any]) -> None:
        rng = np.random.default_rng(np.random.SeedSequence(values["seed"]).spawn(1)[0])
        replay = values.get("replay")
        self.trainer: Trainer = (
            OnPolicyTrainer(policy, rng) if replay is None else OffPolicyTrainer(policy, rng, replay)
        )
        self.evaluation_seed = 2**30 + int(rng.integers(2**29))  # Training's seeds are lower.
        if values["exploration"] is not None:
            values["exploration"].attach(policy)
        self.chosen.values, self.policy = values, policy
        if values["exploration"] is None:
            self._adopt(self.default_exploration())
        self.session = ActingSession(policy)
        self.built = True

    @classmethod
    def around(cls, policy: Policy) -> Self:
        """An agent that acts, evaluates and exports with a policy from `kerasrl.load`."""
        agent = cls(policy_class=type(policy))
        agent.chosen.values |= {name: value for name, value in policy.config.items() if name in agent.declared}
        agent.chosen.values |= {"observation_space": policy.observation_space, "action_space": policy.action_space}
        agent._assemble(policy, agent.chosen.values)
        return agent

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

    def _require_built(self) -> None:
        if self.policy is None:
            raise ValueError(
                "The agent has no networks yet. Call fit first, or create it with observation_space and action_space."
            )

    @property
    def optimizer(self) -> Any:
        """The policy's, where Keras's callbacks look for it."""
        return None if self.policy is None else self.policy.optimizer

    @keras.Model.trainable.getter
    def trainable(self) -> bool:
        """The policy's, which a file restores. TensorFlow skips an assignment that seems to change nothing."""
        return super().trainable if getattr(self, "policy", None) is None else self.policy.trainable

    def compile(self, optimizer: Any = None, run_eagerly: bool = False, jit_compile: bool | str = "auto") -> None:
        """Optional. On a trained agent it starts the optimizers afresh.

        Args:
            optimizer: One Keras optimizer, cloned for each role, or a dict by role ("actor", "critic").
            run_eagerly: Run the hooks as plain Python, for debugging.
            jit_compile: Use XLA. "auto" does wherever it can run, on the CPU too.
        """
        if optimizer is not None and "learning_rate" in self.chosen.explicit and not isinstance(optimizer, str):
            raise ValueError("Both learning_rate and the optimizer given to compile set the learning rate. Keep one.")
        arguments = {"optimizer": optimizer, "run_eagerly": run_eagerly, "jit_compile": jit_compile}
        if self.policy is None:
            self.compile_arguments.values = arguments
        else:
            self.policy.compile(**arguments)

    # Settings

    def settings(self) -> dict[str, Any]:
        """The value of every constructor argument, with the defaults that building chose."""
        return dict(self.chosen.values)

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(getattr(type(self), name, None), Setting):
            self._change_setting(name, value)
        else:
            super().__setattr__(name, value)

    def _change_setting(self, name: str, value: Any) -> None:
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
            is_rate = chosen.declared[name].check.kind is Schedule and name in self.policy.learner.coefficient_names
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

    def get_config(self) -> dict[str, Any]:
        dtype = None if self.policy is None else self.policy.dtype_policy.name
        return saving.encode({**self.chosen.values, "explicit": sorted(self.chosen.explicit), "dtype": dtype})

    @classmethod
    def from_config(cls, config: dict[str, Any], safe_mode: bool = True, **overrides: Any) -> Self:
        config = saving.decode(
            {name: value for name, value in config.items() if name not in overrides}, safe_mode=safe_mode
        )
        explicit, dtype = config.pop("explicit", config), config.pop("dtype", None)
        spaces = {name: {**config, **overrides}.pop(name, None) for name in ("observation_space", "action_space")}
        given = {
            name: value for name, value in config.items() if name in explicit or name not in cls.declared
        } | overrides
        agent = cls(**{name: value for name, value in given.items() if name not in spaces})
        # What was a default then stays as it was, whatever the default is now.
        agent.chosen.values |= {
            name: agent.chosen.check(name, value)
            for name, value in config.items()
            if name not in given and name not in spaces
        }
        if all(space is not None for space in spaces.values()):
            with default_dtype(dtype):
                agent.build_for(types.SimpleNamespace(**spaces))
        return agent

    def get_compile_config(self) -> dict[str, Any]:
        return saving.encode(self.compile_arguments.values) if self.policy is None else self.policy.get_compile_config()

    def compile_from_config(self, config: dict[str, Any]) -> None:
        if self.policy is None:
            self.compile_arguments.values = saving.decode(config)
        else:
            self.policy.compile_from_config(config)


def _same_config(first: Exploration, second: Exploration) -> bool:
    """Whether the arguments are equal. Networks are told apart by their shapes alone, as their names vary."""

    def plain(value: Any) -> Any:
        if isinstance(value, keras.Layer):
            return [weight.shape for weight in value.weights]
        if isinstance(value, Exploration):
            return type(value), {name: plain(each) for name, each in value.get_config().items()}
        return saving.encode(value)

    return plain(first) == plain(second)
