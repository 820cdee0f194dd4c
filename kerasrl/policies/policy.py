"""The half of a policy that callers use, on NumPy: acting, learning and state."""

import copy
import os
import socket
import types
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np

from kerasrl import backend, saving
from kerasrl.policies import batches, checkpoints
from kerasrl.policies.export import export_policy
from kerasrl.policies.hooks import PolicyHooks
from kerasrl.schedules import Schedule, value_at
from kerasrl.spaces import same_space
from kerasrl.utils import nest
from kerasrl.utils.configurable import overrides, register
from kerasrl.utils.models import default_dtype, freezable_parts, set_trainable
from kerasrl.utils.nest import Batch
from kerasrl.utils.variables import get_values, preserved, set_values


@register
class Policy(PolicyHooks):
    """Networks, normalisers, losses and optimizers. A new algorithm overrides `loss`, and often little else.

    Hooks that take tensors are compiled: write them in `keras.ops`, and keep their state in weights.
    docs/policies.md lists the columns of a batch.

    Args:
        observation_space: The env's.
        action_space: The env's.
        config: The agent's settings and `policy_config`. A missing setting takes the agent's default.

    Attributes:
        model: The network that acts, from the output of `encode` to the inputs of `distribution_class`.
        encoder: An optional network before `model`, which other heads can share.
        memory: An optional recurrent layer between the two.
        input_space: The space of what `observe` returns.
        seed_generator: The `seed` for `keras.random` inside hooks.
        rng: A NumPy generator for the host.
    """

    # Acting. Actions are in the policy's units; `action_codec.decode` gives the env's.

    def compute_actions(
        self,
        obs_batch: Any,
        state_batches: Sequence[Any] | None = None,
        prev_action_batch: Any = None,
        prev_reward_batch: Any = None,
        info_batch: Sequence[dict[str, Any]] | None = None,
        *,
        mask: Any = None,
        explore: bool | None = None,
        timestep: int | None = None,
    ) -> tuple[np.ndarray, list[np.ndarray], Batch]:
        """`(actions, next states, extras)` for raw observations. It remembers nothing, and explores by default."""
        inputs = batches.inputs_for(
            self, obs_batch, state_batches, prev_action_batch, prev_reward_batch, info_batch, mask
        )
        return self.compute_actions_from_input_dict(inputs, explore, timestep)

    def compute_actions_from_input_dict(
        self, input_dict: Batch, explore: bool | None = None, timestep: int | None = None
    ) -> tuple[np.ndarray, list[np.ndarray], Batch]:
        """The same from columns, as a training batch has them: `obs`, and any views, `state` and `action_mask`."""
        exploration = None if explore is False else self.exploration or batches.Sampler(self.rng)
        timestep = self.global_timestep if timestep is None else timestep
        self.acting.refresh()
        if exploration is not None:
            exploration.before_compute_actions(timestep, True)
        actions, distribution, state, extras = self.acting.act(
            batches.input_columns(self, input_dict), exploration, timestep
        )
        logp = np.zeros(len(actions), np.float32) if extras.get("action_logp") is None else extras["action_logp"]
        extras |= {"action_logp": logp, "action_prob": np.exp(logp), "action_dist_inputs": distribution.inputs}
        return actions, list(state or ()), extras

    def compute_single_action(
        self,
        obs: Any,
        state: Sequence[Any] | None = None,
        *,
        prev_action: Any = None,
        prev_reward: Any = None,
        info: dict[str, Any] | None = None,
        mask: Any = None,
        explore: bool | None = None,
        timestep: int | None = None,
    ) -> tuple[Any, list[np.ndarray], Batch]:
        """`compute_actions` without the batch axis."""
        rows: Any = [None if value is None else [value] for value in (prev_action, prev_reward, info, mask)]
        states = state and [np.asarray(part)[None] for part in state]
        result = self.compute_actions([obs], states, *rows[:3], mask=rows[3], explore=explore, timestep=timestep)
        action, state, extras = nest.take(result, 0)
        return action, list(state or ()), extras

    def compute_log_likelihoods(
        self,
        actions: Any,
        obs_batch: Any,
        state_batches: Sequence[Any] | None = None,
        prev_action_batch: Any = None,
        prev_reward_batch: Any = None,
        *,
        mask: Any = None,
        actions_normalized: bool = True,
    ) -> np.ndarray:
        """Log-probabilities `[B]`. With `actions_normalized=False`, the actions are in the env's units."""
        if self.acting.samples and not overrides(self, Policy, "action_distribution_fn"):
            raise ValueError("A policy with action_sampler_fn needs action_distribution_fn too, to give likelihoods.")
        inputs = batches.inputs_for(self, obs_batch, state_batches, prev_action_batch, prev_reward_batch, None, mask)
        codec = self.action_codec
        inputs["actions"] = np.asarray(actions, codec.dtype) if actions_normalized else codec.encode(actions)
        return self._likelihoods.on_rows(inputs)

    # Learning

    def training_batch(self, transitions: Batch) -> Batch:
        """A batch to learn from, made of transitions in the env's units, as `on_step_end` gets them."""
        return batches.from_transitions(self, transitions)

    def compute_values(self, batch: Batch) -> np.ndarray:
        """`state_values`, on arrays."""
        return self._values(batch)

    def learn_on_batch(self, batch: Batch) -> dict[str, Any]:
        """Makes one update. Returns its statistics, with `td_error` and the extra fetches."""
        return self.phases.learn(batches.arrays(batch))

    def learn_on_batch_from_replay_buffer(self, replay: Any) -> dict[str, Any]:
        """Samples one batch and learns from it. An empty replay gives an empty dict."""
        if not len(replay):
            return {}
        batch = self.scale_rewards(self.sample_replay(replay, self.config["batch_size"], self.rng))
        slots = batch.pop("slots")
        results = self.learn_on_batch(batch)
        replay.update_priorities(slots, results.get("td_error"))
        return results

    def sample_replay(self, replay: Any, rows: int, rng: np.random.Generator) -> Batch:
        """Rows of `replay`, with this policy's `gamma` and `n_step`."""
        gamma, n_step = self.current("gamma"), self.config["n_step"]
        return replay.sample(rows, rng, gamma=gamma, n_step=n_step, timestep=self.clock.timestep)

    def scale_rewards(self, batch: Batch) -> Batch:
        """The batch with its rewards normalised, if `normalize_reward` is set."""
        if self.reward_normalizer is None:
            return batch
        return {**batch, "rewards": self.reward_normalizer.normalize(batch["rewards"])}

    def compute_gradients(self, batch: Batch) -> tuple[list[np.ndarray], dict[str, Any]]:
        """Clipped gradients of all objectives, aligned with `trainable_variables`, and statistics."""
        with preserved(self.non_trainable_weights):
            result = self.learner.gradients(batches.arrays(batch))
        return list(result["gradients"]), {name: x if x.ndim else float(x) for name, x in result["logs"].items()}

    def apply_gradients(self, gradients: Sequence[np.ndarray | None]) -> None:
        """Completes the update that `compute_gradients` began."""
        if len(gradients) != len(self.trainable_variables):
            raise ValueError(f"Give {len(self.trainable_variables)} gradients, one for each trainable variable.")
        self.learner.apply({"gradients": {i: np.asarray(g) for i, g in enumerate(gradients) if g is not None}})
        self.acting.refresh()

    def load_batch_into_buffer(self, batch: Batch, buffer_index: int = 0) -> int:
        """Keeps a copy of `batch` for `learn_on_loaded_batch`, and returns its number of rows."""
        self._loaded.batches[buffer_index] = nest.apply(np.array, batches.arrays(batch))
        return self.get_num_samples_loaded_into_buffer(buffer_index)

    def get_num_samples_loaded_into_buffer(self, buffer_index: int = 0) -> int:
        """The number of rows that `load_batch_into_buffer` has kept."""
        return nest.count_rows(self._loaded.batches[buffer_index]) if buffer_index in self._loaded.batches else 0

    def learn_on_loaded_batch(self, offset: int = 0, buffer_index: int = 0) -> dict[str, Any]:
        """One update on up to `batch_size` loaded rows, from `offset` on."""
        if not 0 <= offset < (rows := self.get_num_samples_loaded_into_buffer(buffer_index)):
            raise ValueError(
                f"Buffer {buffer_index} has {rows} rows, and none at {offset}. Call load_batch_into_buffer."
            )
        window = slice(offset, offset + self.config["batch_size"])
        return self.learn_on_batch(nest.take(self._loaded.batches[buffer_index], window))

    # State

    @property
    def num_grad_updates(self) -> int:
        """Updates of the main loss so far."""
        return int(backend.read(self.learner.updates))

    @property
    def global_timestep(self) -> int:
        """Environment steps of training so far."""
        return self.clock.timestep

    @property
    def seed_variables(self) -> list[keras.Variable]:
        """The states of the random streams inside the networks, such as dropout's."""
        weights = {id(weight) for weight in self.weights}
        return list({id(v): v for v in self.variables if id(v) not in weights}.values())

    def current(self, name: str) -> float:
        """The present value of a number or a schedule in `config`, on the host."""
        return value_at(self.config[name], self.clock.timestep)

    def set_coefficient(self, name: str, value: float | Schedule) -> None:
        """Replaces a number or a schedule in `config`. The next update obeys it."""
        self.config = types.MappingProxyType({**self.config, name: value})
        self.learner.set_coefficients(self.global_timestep, constants_too=True)
        if name == "learning_rate":
            self.optimizer.learning_rate = self.current(name)

    @property
    def target_weights(self) -> list[keras.Variable]:
        """The weights of all the networks that `make_target` made."""
        return [target for target, _ in self._targets.pairs]

    def sync_targets(self) -> None:
        """Makes each target network a copy of its source."""
        if self._targets.pairs:
            targets, sources = zip(*self._targets.pairs, strict=True)
            set_values(targets, get_values(sources))
        self.layer_constants.refresh()

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        set_values(self.weights, weights)
        self.layer_constants.refresh()
        self.acting.refresh()

    def reset_connectors(self, env_id: int) -> None:
        """Clears what the pipelines know of one env. `fit` does so as each episode starts."""
        self.connectors.reset(env_id)

    def restore_connectors(self, state: Mapping[str, Any]) -> None:
        """Restores the pipelines from a result of `get_state`."""
        self.connectors.set_state(state["connectors"])

    def get_connector_metrics(self) -> dict[str, dict[str, float]]:
        """Mean milliseconds of each stage, by pipeline. Timing starts with the first call of this method."""
        if self.connectors.timings is None:
            self.connectors.timings = {}
        return self.connectors.metrics()

    def get_exploration_state(self) -> dict[str, Any]:
        """The exploration's `get_state()`."""
        return self.exploration.get_state() if self.exploration else {}

    def apply(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Returns `function(policy, *args, **kwargs)`."""
        return function(self, *args, **kwargs)

    def get_host(self) -> str:
        """This machine's name."""
        return socket.gethostname()

    def file_state(self) -> dict[str, Any]:
        spaces = (self.observation_space, self.action_space)
        return {
            "policy": {"spaces": spaces, "weights": get_values(self.weights), "connectors": self.connectors.get_state()}
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.set_state({name: state["policy"][name] for name in ("spaces", "weights", "connectors")})

    def training_state(self) -> dict[str, Any]:
        """Everything that training changes: weights, optimizers, counters, random streams and exploration."""
        parts, optimized = freezable_parts(self), {id(part): trainable for part, trainable in self.learner.trainable}
        return self.file_state()["policy"] | {
            "trainable": [part.trainable for part in parts],
            "optimized": [optimized.get(id(part), part.trainable) for part in parts],
            "seeds": get_values(self.seed_variables),
            "optimizers": get_values(self.learner.saved_variables),
            "timestep": self.global_timestep,
            "rng": self.rng.bit_generator.state,
            "exploration": (type(self.exploration).__name__, self.get_exploration_state()),
        }

    def get_state(self) -> dict[str, Any]:
        """`training_state`, with what `from_state` needs to build the policy."""
        spec = [type(self), self.get_config(), self.get_compile_config(), saving.encode(self.exploration)]
        return {**self.training_state(), "policy_spec": spec}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """The inverse of `get_state`. On an error nothing changes."""
        for mine, saved in zip((self.observation_space, self.action_space), state["spaces"], strict=True):
            if not same_space(mine, saved):
                raise ValueError(f"This state is for the space {saved}, not {mine}. Load it with kerasrl.load.")
        before = self.training_state()
        try:
            self._set_state(state)
        except BaseException:
            self._set_state(before)
            raise

    def _set_state(self, state: Mapping[str, Any]) -> None:
        self.set_weights(state["weights"])
        self.restore_connectors(state)
        if "optimizers" in state:
            set_trainable(self, state["optimized"])  # The slots are for these. A freeze may have come since.
            self.follow_freezing()
            set_trainable(self, state["trainable"])
            set_values(self.seed_variables, state["seeds"], "random streams")
            set_values(self.learner.saved_variables, state["optimizers"], "optimizer slots")
            self.clock.timestep, self.rng.bit_generator.state = state["timestep"], state["rng"]
            self.learner.set_coefficients(self.global_timestep)
            if self.exploration is not None and state["exploration"][0] == type(self.exploration).__name__:
                self.exploration.set_state(copy.deepcopy(state["exploration"][1]))

    @staticmethod
    def from_state(state: Mapping[str, Any]) -> Policy:
        """A new policy, from a result of `get_state`."""
        if "policy_spec" not in state:
            raise ValueError("This state has no policy_spec. Pass a result of policy.get_state().")
        policy_class, config, compile_config, exploration = state["policy_spec"]
        policy = policy_class.from_config(config)
        policy.compile_from_config(compile_config)
        if exploration is not None:
            saving.decode(exploration).attach(policy)
        policy.set_state(state)
        return policy

    def get_config(self) -> dict[str, Any]:
        spaces = {"observation_space": self.observation_space, "action_space": self.action_space}
        return saving.encode({**spaces, "config": self.config, "dtype": self.dtype_policy.name})

    @classmethod
    def from_config(cls, config: dict[str, Any], safe_mode: bool = True, **overrides: Any) -> Self:
        config = saving.decode(config, safe_mode=safe_mode)
        with default_dtype(config["dtype"]):
            return cls(config["observation_space"], config["action_space"], {**config["config"], **overrides})

    def get_compile_config(self) -> dict[str, Any]:
        return saving.encode(vars(self.given))

    def compile_from_config(self, config: dict[str, Any]) -> None:
        if config != self.get_compile_config():
            self.compile(**saving.decode(config))

    def export_checkpoint(self, directory: str | os.PathLike[str], *, policy_state: Any = None) -> None:
        """Writes `directory/policy.keras`, with all of `get_state()`, or of `policy_state`."""
        checkpoints.write(self, Path(directory), policy_state or self.get_state())

    @staticmethod
    def from_checkpoint(path: str | os.PathLike[str], custom_objects: dict[str, Any] | None = None) -> Policy:
        """The policy in a folder that `export_checkpoint` wrote, or in any file that `save` wrote."""
        return checkpoints.read(Path(path), custom_objects, Policy.from_state)

    def export_model(self, path: str | os.PathLike[str], format: str | None = None) -> None:
        """Writes a plain model from raw observations to greedy actions. See `Agent.export`."""
        export_policy(self, path, format)

    def export(self, filepath: str | os.PathLike[str], format: str | None = None) -> None:
        """The same as `export_model`."""
        self.export_model(filepath, format)

    def importable_networks(self) -> dict[str, keras.Model]:
        """The networks that `import_model_from_h5` fills, by the suffix of their file's stem."""
        return {"": self.config.get("model") or self.model}

    def import_model_from_h5(self, path: str | os.PathLike[str]) -> None:
        """Reads plain Keras 1, 2 or 3 weights, by the order of layers, and syncs the targets.

        For an actor and a critic, `x.h5f` also stands for keras-rl's pair `x_actor.h5f` and `x_critic.h5f`.
        """
        checkpoints.import_networks(self, Path(path).expanduser())
        self.sync_targets()
        self.acting.refresh()
