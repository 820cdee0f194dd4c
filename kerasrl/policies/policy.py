"""The base class of all policies: their hooks, and the methods that call them."""

import contextlib
import copy
import dataclasses
import os
import socket
import types
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import keras
import numpy as np
from gymnasium import spaces
from keras import ops

from kerasrl import backend, saving
from kerasrl.policies import batches, checkpoints, networks
from kerasrl.policies.actor import Actor
from kerasrl.policies.connectors import CarryState, Connector, Pipelines, ToArrays, ToEnvUnits
from kerasrl.policies.distributions import ActionDistribution, default_distribution
from kerasrl.policies.export import export_policy
from kerasrl.policies.guard import python_state_frozen
from kerasrl.policies.layers import AppendLogStd
from kerasrl.policies.learner import Learner, Objective
from kerasrl.policies.normalizers import ObservationNormalizer, RewardNormalizer
from kerasrl.policies.optimizers import FlatAdam
from kerasrl.policies.views import ViewRequirement, Views
from kerasrl.saving.sizes import stop_if_measuring
from kerasrl.schedules import Schedule, value_at
from kerasrl.spaces import ActionCodec, ObservationCodec, same_space
from kerasrl.utils import nest
from kerasrl.utils.compiled import Compiled
from kerasrl.utils.configurable import overrides, register
from kerasrl.utils.gradients import Pairs
from kerasrl.utils.nest import Batch, Nest, Tensor
from kerasrl.utils.variables import get_values, preserved, seeded, set_values


@dataclasses.dataclass(slots=True)
class Clock:
    """The training steps taken. It is a plain object because assigning to a Keras model costs 10 µs."""

    timestep: int = 0


@register
class Policy(saving.SavableModel):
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

    complete_config: ClassVar[Callable[..., dict[str, Any]]]
    """Checks a config and adds its defaults. The agent class that names this policy provides it."""
    needs_logp: ClassVar[bool] = False
    """Whether the loss relies on `action_logp` being the true log-probability of each action."""
    is_stochastic: ClassVar[bool] = True
    """Whether sampling its distribution is a way to explore. It is not for Q values or a deterministic actor."""
    joint_actions: ClassVar[bool] = False
    """Whether several discrete choices are treated as one."""
    observation_clip: ClassVar[float | None] = 10.0
    """The largest size of a normalised observation."""
    target_update_interval = 1
    """Updates between calls of `update_targets`."""

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(name="policy", autocast=False)
        del self.loss  # Keras sets it to None, which hides the method.
        self._keras_attributes = frozenset([*vars(self), "_jax_state", "_jax_state_synced"])
        self.observation_space, self.action_space = observation_space, action_space
        self.observation_codec = ObservationCodec(observation_space)
        self.action_codec = ActionCodec(action_space, self.joint_actions)
        self.config = types.MappingProxyType(
            type(self).complete_config(observation_space, action_space, config or {})
        )
        self.clock, self.rng = Clock(), np.random.default_rng(self.config["seed"])
        self.distribution_class: type[ActionDistribution] = default_distribution(self.action_codec)
        self.exploration: Any = None
        self.encoder: Any = None
        self.memory: Any = None
        self.model: Any = None
        self._targets: Any = types.SimpleNamespace(pairs=[])
        self._loaded: Any = types.SimpleNamespace(batches={})
        with seeded(self.config["seed"]):
            self._build_parts()
        stop_if_measuring(self)
        self.built = True
        self.sync_targets()
        self.compile()

    def _build_parts(self) -> None:
        stages = self.make_connectors()
        reader = ToArrays(self.observation_codec, self.action_codec, self.config["action_mask_key"])
        observation, space = [reader, *stages.get("observation", ())], self.observation_space
        for stage in observation:
            space = stage.transform_space(space)
        self.batch_observation_space = space
        self.view_requirements = types.MappingProxyType(dict(self.init_view_requirements()))
        if self.view_requirements:
            observation.append(views := Views(self.view_requirements, space, self.action_codec))
            space = spaces.Dict({"obs": space, **views.spaces})
        self.input_space, self.input_codec = space, ObservationCodec(space)
        self.seed_generator = keras.random.SeedGenerator()
        normalizer = (
            ObservationNormalizer.of(space, clip=self.observation_clip)
            if self.config["normalize_obs"]
            else None
        )
        self.normalizer = normalizer if normalizer and normalizer.places else None
        self.reward_normalizer = RewardNormalizer() if self.config["normalize_reward"] else None
        if (model := self.make_model()) is not None:
            self.model = model
        if self.is_recurrent():
            observation.append(CarryState(self.get_initial_state()))
        self.connectors = Pipelines(observation, [*stages.get("action", ()), ToEnvUnits(self.action_codec)])
        if self.model is not None and not self.model.built:
            self.action_distribution(
                nest.apply(networks.symbolic, batches.placeholder_inputs(self, 1)), training=False
            )
        for layer in self.layers:
            networks.require_built(layer)

    # Building

    def make_model(self) -> keras.Model | None:
        """Creates the networks as attributes, once, and returns the one that acts."""
        obs = self.symbolic_observations()
        features = networks.features(obs, self.input_space, self.config["encoder"])
        return keras.Model(obs, self.stochastic_head(features), name="actor")

    def symbolic_observations(self) -> Nest:
        """`keras.Input`s like what `observe` returns."""
        return networks.symbolic_observations(self.input_space, self.normalizer)

    def stochastic_head(self, features: Tensor, **options: Any) -> Tensor:
        """The inputs of the default distribution, which starts out near uniform. `options` go to `mlp`."""
        codec, small = self.action_codec, lambda: keras.initializers.Orthogonal(0.01)
        size = sum(codec.choices) + codec.continuous
        x = networks.mlp(
            features, self.config["hidden_units"], size, self.config, output_initializer=small, **options
        )
        return AppendLogStd(codec.continuous, -0.5)(x) if codec.continuous else x

    def make_target(self, network: keras.Model) -> keras.Model:
        """A frozen copy of `network` that `update_targets` moves toward it. Call it in `make_model`."""
        target = networks.clone(networks.require_built(network))
        target.trainable = False
        self._targets.pairs += zip(target.weights, network.weights, strict=True)
        return target

    def make_objectives(self) -> Sequence[Objective]:
        """The losses and what each trains. The default is `loss`, for every trainable variable."""
        return [Objective("main", self.loss, self.trainable_variables)]

    def make_optimizer(self) -> Any:
        """One optimizer, cloned for each objective, or a list or a dict by role. `compile` can replace it."""
        return FlatAdam(self.current("learning_rate"))

    def make_connectors(self) -> Mapping[str, Sequence[Connector]]:
        """Your own stages, under the keys "observation" and "action"."""
        return {}

    def init_view_requirements(self) -> Mapping[str, ViewRequirement]:
        """Further inputs, by column name. `observe` then returns a dict of them and `obs`."""
        return {}

    def compile(
        self, optimizer: Any = None, run_eagerly: bool = False, jit_compile: bool | str = "auto"
    ) -> None:
        """Starts new optimizers, and chooses how hooks run. "auto" is XLA if every layer allows it."""
        allowed = all(layer.supports_jit for layer in networks.all_layers(self))
        xla = not run_eagerly and (allowed if jit_compile == "auto" else bool(jit_compile))
        updates = self.num_grad_updates if self.compiled else 0
        super().compile(optimizer=None, run_eagerly=run_eagerly, jit_compile=xla)
        self.given = types.SimpleNamespace(
            optimizer=optimizer, run_eagerly=run_eagerly, jit_compile=jit_compile
        )
        self.learner = Learner(self, self.make_optimizer() if optimizer is None else optimizer)
        self.optimizer = self.learner.optimizer
        self.acting = Actor(self, Policy)
        self._values = self.compiled_function(self._both_values)
        self._likelihoods = self.compiled_function(
            lambda b: self.action_distribution(b, training=False).logp(b["actions"])
        )
        self.learner.updates.assign(updates)
        self.learner.set_coefficients(self.global_timestep, constants_too=True)
        self.acting.refresh()

    def compiled_function(
        self, function: Callable[..., Nest], variables: Any = None, writes: Any = ()
    ) -> Compiled:
        """`function` of a batch of tensors as a function of NumPy arrays, compiled as the hooks are."""

        def guarded(*arguments: Any) -> Nest:
            with (
                contextlib.nullcontext()
                if self.run_eagerly
                else python_state_frozen(self, self._keras_attributes)
            ):
                return function(*arguments)

        if variables is None:
            variables = [*self.variables, *([self.learner.coefficients] if self.compiled else [])]
        return Compiled(guarded, variables, writes, eager=self.run_eagerly, xla=self.jit_compile)

    # Acting: hooks and helpers on tensors

    def observe(self, batch: Batch, prefix: str = "") -> Nest:
        """The normalised observations of a batch; with `prefix="next_"`, the next ones."""
        obs = batch[prefix + "obs"]
        if self.view_requirements:
            obs = {"obs": obs, **{name: batch[prefix + name] for name in self.view_requirements}}
        return obs if self.normalizer is None else self.normalizer(obs)

    def encode(self, batch: Batch, prefix: str = "", training: bool = True) -> tuple[Nest, Nest]:
        """`observe`, then `encoder` and `memory` if there are any. Returns the features and the state."""
        features, state = self.observe(batch, prefix), batch.get(prefix + "state", ())
        if self.encoder is not None:
            features = self.encoder(features, training=training)
        if self.memory is not None and training and "first" in batch:
            steps = self.maybe_add_time_dimension({"x": features, "state": state, "first": batch["first"]})
            features = self.memory.unroll(steps["x"], steps["state"], steps["first"])
            features = ops.reshape(features, (-1, features.shape[-1]))
        elif self.memory is not None:
            features, state = self.memory(features, state)
        return features, state

    def action_distribution_fn(
        self, model: keras.Model, obs_batch: Nest, state_batches: Nest, *, training: bool = False
    ) -> tuple[Tensor, type[ActionDistribution], Nest]:
        """The forward pass, from the output of `encode` to `(inputs, distribution class, next state)`."""
        return model(obs_batch, training=training), self.distribution_class, state_batches

    def action_sampler_fn(
        self, model: keras.Model, obs_batch: Nest, state_batches: Nest, *, explore: bool, action_mask: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Nest]:
        """Override it to replace the exploration. Returns `(actions, logp, inputs or None, next state)`."""
        raise NotImplementedError

    def extra_action_out_fn(self, batch: Batch, action_distribution: ActionDistribution) -> Batch:
        """Further outputs of each acting call, `[B, ...]`. They become columns of training batches."""
        return {}

    def action_distribution(
        self, batch: Batch, prefix: str = "", *, training: bool = True, encoded: Any = None
    ) -> ActionDistribution:
        """The masked distribution for a batch, for use in a loss. `encoded` reuses a result of `encode`."""
        features, state = encoded or self.encode(batch, prefix, training)
        inputs, distribution_class, _ = self.action_distribution_fn(
            self.model, features, state, training=training
        )
        return distribution_class(
            ops.cast(inputs, "float32"), self.action_codec, batch.get(prefix + "action_mask")
        )

    def call(self, obs: Nest) -> Tensor:
        """The distribution's inputs, for raw observations."""
        return self.action_distribution({"obs": obs}, training=False).inputs

    def get_initial_state(self) -> list[np.ndarray]:
        """The recurrent state at the start of an episode, without a batch axis."""
        return (
            [np.zeros(self.memory.units, np.float32) for _ in range(self.memory.count)] if self.memory else []
        )

    def num_state_tensors(self) -> int:
        """The number of arrays in the recurrent state."""
        return len(self.get_initial_state())

    def is_recurrent(self) -> bool:
        """Whether the policy carries state between steps."""
        return self.num_state_tensors() > 0

    def get_batch_divisibility_req(self) -> int:
        """Minibatches are made of runs of this many consecutive rows. For `memory` it is the sequence length."""
        return self.config["sequence_length"] if self.memory else 1

    def maybe_add_time_dimension(self, input_dict: Batch, seq_lens: Any = None) -> Batch:
        """For a recurrent policy, `[B·T, ...]` as `[B, T, ...]`. B is `len(seq_lens)` if that is given."""
        if not self.is_recurrent():
            return input_dict
        leading = (-1, self.get_batch_divisibility_req()) if seq_lens is None else (len(seq_lens), -1)
        return {
            name: column
            if name in ("state_in", "seq_lens")
            else nest.apply(lambda x: ops.reshape(x, (*leading, *x.shape[1:])), column)
            for name, column in input_dict.items()
        }

    # Acting on NumPy. Actions are in the policy's units; `action_codec.decode` gives the env's.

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
        logp = (
            np.zeros(len(actions), np.float32) if extras.get("action_logp") is None else extras["action_logp"]
        )
        extras |= {
            "action_logp": logp,
            "action_prob": np.exp(logp),
            "action_dist_inputs": distribution.inputs,
        }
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
        result = self.compute_actions(
            [obs], states, *rows[:3], mask=rows[3], explore=explore, timestep=timestep
        )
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
            raise ValueError(
                "A policy with action_sampler_fn needs action_distribution_fn too, to give likelihoods."
            )
        inputs = batches.inputs_for(
            self, obs_batch, state_batches, prev_action_batch, prev_reward_batch, None, mask
        )
        codec = self.action_codec
        inputs["actions"] = np.asarray(actions, codec.dtype) if actions_normalized else codec.encode(actions)
        return self._likelihoods.on_rows(inputs)

    # Learning: hooks on tensors

    def loss(self, batch: Batch) -> Any:
        """A scalar, or `(scalar, aux)`. Scalars in `aux` are logged, and `aux["td_error"]` sets priorities."""
        raise NotImplementedError(f"{type(self).__name__} must define loss(batch).")

    def state_values(self, batch: Batch, prefix: str = "") -> Tensor:
        """The baseline of on-policy advantages, `[B]`. With the default, 0, they are discounted returns."""
        return ops.zeros_like(batch["rewards"])

    def compute_gradients_fn(
        self, loss_fn: Callable[[], Tensor], variables: Sequence[keras.Variable]
    ) -> Pairs:
        """The `(gradient, variable)` pairs of `loss_fn()`."""
        return self.learner.differentiate(loss_fn, variables)

    def stats_fn(self, batch: Batch, aux: Batch) -> dict[str, Tensor]:
        """Scalars that join the logs."""
        return {}

    def grad_stats_fn(self, batch: Batch, grads_and_vars: Pairs) -> dict[str, Tensor]:
        """Scalars that join the logs, from the gradients before clipping."""
        return {}

    def extra_learn_fetches_fn(self, batch: Batch, aux: Batch) -> dict[str, Tensor]:
        """Tensors of any shape for `learn_on_batch` to return. Scalars also join the logs."""
        return {}

    def apply_gradients_fn(self, optimizer: keras.Optimizer, grads_and_vars: Pairs) -> None:
        """Updates the variables, from clipped gradients."""
        if pairs := [pair for pair in grads_and_vars if pair[0] is not None]:
            optimizer.apply_gradients(pairs)

    def update_targets(self) -> None:
        """Moves each target weight a fraction `tau` toward its network's; all the way if `tau` is None."""
        for target, source in self._targets.pairs:
            if self.config["tau"] is None or "float" not in source.dtype:
                target.assign(source.value)
            else:
                target.assign(target + self.coefficient("tau") * (source - target))

    def coefficient(self, name: str) -> Tensor:
        """The present value of a number or a schedule in `config`, as a tensor."""
        if name not in self.learner.coefficient_names:
            raise KeyError(f"config[{name!r}] is not a number or a schedule. Set it in policy_config.")
        return self.learner.coefficients.value[self.learner.coefficient_names.index(name)]

    def train_step(self, *arguments: Any) -> Any:
        """One update on a batch: `loss`, `compute_gradients_fn`, statistics, clipping, `apply_gradients_fn`."""

        def step(data: Any) -> dict[str, Tensor]:
            with (
                contextlib.nullcontext()
                if self.run_eagerly
                else python_state_frozen(self, self._keras_attributes)
            ):
                return self.learner.step(batches.complete(self, data))

        return backend.stock_train_step(self, step, arguments)

    @property
    def non_trainable_variables(self) -> list[keras.Variable]:
        """With the learner's, because Keras's own `fit` carries only these lists on JAX."""
        listed = {id(variable) for variable in self.optimizer.variables} if self.compiled else set()
        extra = [v for v in self.learner.variables if id(v) not in listed] if self.compiled else []
        return [*super().non_trainable_variables, *extra]

    # Learning on NumPy

    def postprocess_trajectory(self, batch: Batch) -> Batch:
        """Edits or adds columns of consecutive rows of one episode, before advantages and replay."""
        return batch

    def on_global_var_update(self, global_vars: Mapping[str, int]) -> None:
        """Called before each learning phase with the `timestep`. Schedules advance here."""
        self.clock.timestep = global_vars.get("timestep", self.clock.timestep)
        if "num_grad_updates" in global_vars:
            self.learner.updates.assign(global_vars["num_grad_updates"])
        self.learner.set_coefficients(self.clock.timestep)

    def training_batch(self, transitions: Batch) -> Batch:
        """A batch to learn from, made of transitions in the env's units, as `on_step_end` gets them."""
        return batches.from_transitions(self, transitions)

    def compute_values(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """`state_values` of the observations, and of the next ones."""
        return self._values(batch)

    def _both_values(self, batch: Batch) -> tuple[Tensor, Tensor]:
        return self.state_values(batch), self.state_values(batch, "next_")

    def learn_on_batch(self, batch: Batch) -> dict[str, Any]:
        """Makes one update. Returns its statistics, with `td_error` and the extra fetches."""
        return self.learner.learn(batches.arrays(batch))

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
        return list(result["gradients"]), {
            name: x if x.ndim else float(x) for name, x in result["logs"].items()
        }

    def apply_gradients(self, gradients: Sequence[np.ndarray | None]) -> None:
        """Completes the update that `compute_gradients` began."""
        if len(gradients) != len(self.trainable_variables):
            raise ValueError(
                f"Give {len(self.trainable_variables)} gradients, one for each trainable variable."
            )
        self.learner.apply(
            {"gradients": {i: np.asarray(g) for i, g in enumerate(gradients) if g is not None}}
        )
        self.acting.refresh()

    def load_batch_into_buffer(self, batch: Batch, buffer_index: int = 0) -> int:
        """Keeps a copy of `batch` for `learn_on_loaded_batch`, and returns its number of rows."""
        self._loaded.batches[buffer_index] = nest.apply(np.array, batches.arrays(batch))
        return self.get_num_samples_loaded_into_buffer(buffer_index)

    def get_num_samples_loaded_into_buffer(self, buffer_index: int = 0) -> int:
        """The number of rows that `load_batch_into_buffer` has kept."""
        return (
            nest.count_rows(self._loaded.batches[buffer_index]) if buffer_index in self._loaded.batches else 0
        )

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

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        set_values(self.weights, weights)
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
            "policy": {
                "spaces": spaces,
                "weights": get_values(self.weights),
                "connectors": self.connectors.get_state(),
            }
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.set_state({name: state["policy"][name] for name in ("spaces", "weights", "connectors")})

    def training_state(self) -> dict[str, Any]:
        """Everything that training changes: weights, optimizers, counters, random streams and exploration."""
        return self.file_state()["policy"] | {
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
                raise ValueError(
                    f"This state is for the space {saved}, not {mine}. Load it with kerasrl.load."
                )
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
            set_values(self.seed_variables, state["seeds"], "random streams")
            set_values(self.learner.saved_variables, state["optimizers"], "optimizer slots")
            self.clock.timestep, self.rng.bit_generator.state = state["timestep"], state["rng"]
            self.learner.set_coefficients(self.global_timestep)
            if self.exploration is not None and state["exploration"][0] == type(self.exploration).__name__:
                self.exploration.set_state(copy.deepcopy(state["exploration"][1]))

    @staticmethod
    def from_state(state: Mapping[str, Any]) -> "Policy":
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
        return saving.encode({**spaces, "config": self.config})

    @classmethod
    def from_config(cls, config: dict[str, Any], safe_mode: bool = True, **overrides: Any) -> Self:
        config = saving.decode(config, safe_mode=safe_mode)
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
    def from_checkpoint(
        path: str | os.PathLike[str], custom_objects: dict[str, Any] | None = None
    ) -> "Policy":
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
