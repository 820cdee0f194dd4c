"""The half of a policy that subclasses override: its networks, and its hooks on tensors."""

import contextlib
import dataclasses
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import keras
import numpy as np
from gymnasium import spaces
from keras import ops

from kerasrl import backend, saving
from kerasrl.policies import batches, networks
from kerasrl.policies.actor import Actor
from kerasrl.policies.connectors import CarryState, Connector, Pipelines, ToArrays, ToEnvUnits
from kerasrl.policies.constants import Constants
from kerasrl.policies.copies import clone
from kerasrl.policies.distributions import ActionDistribution, default_distribution
from kerasrl.policies.guard import python_state_frozen
from kerasrl.policies.initializers import RandomOrthogonal
from kerasrl.policies.layers import AppendLogStd
from kerasrl.policies.learner import Learner, Objective
from kerasrl.policies.normalizers import ObservationNormalizer, RewardNormalizer
from kerasrl.policies.optimizers import FlatAdam
from kerasrl.policies.phases import Phases
from kerasrl.policies.views import ViewRequirement, Views
from kerasrl.saving.sizes import stop_if_measuring
from kerasrl.spaces import ActionCodec, ObservationCodec
from kerasrl.utils import nest
from kerasrl.utils.compiled import Compiled
from kerasrl.utils.gradients import Pairs
from kerasrl.utils.models import all_layers, building
from kerasrl.utils.nest import Batch, Nest, Tensor


@dataclasses.dataclass(slots=True)
class Clock:
    """The training steps taken. It is a plain object because assigning to a Keras model costs 10 µs."""

    timestep: int = 0


class PolicyHooks(saving.SavableModel):
    """Builds a policy's parts, and gives each hook its default. `Policy` adds the methods that callers use."""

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
        self, observation_space: spaces.Space, action_space: spaces.Space, config: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(name="policy", autocast=False)
        del self.loss  # Keras sets it to None, which hides the method.
        self._keras_attributes = frozenset([*vars(self), "_jax_state", "_jax_state_synced"])
        self.observation_space, self.action_space = observation_space, action_space
        self.observation_codec = ObservationCodec(observation_space)
        self.action_codec = ActionCodec(action_space, self.joint_actions)
        self.config = types.MappingProxyType(type(self).complete_config(observation_space, action_space, config or {}))
        self.devices = backend.current_devices()
        self.clock, self.rng = Clock(), np.random.default_rng(self.config["seed"])
        self.distribution_class: type[ActionDistribution] = default_distribution(self.action_codec)
        self.exploration: Any = None
        self.encoder: Any = None
        self.memory: Any = None
        self.model: Any = None
        self._targets: Any = types.SimpleNamespace(pairs=[])
        self.layer_constants = Constants()
        self._loaded: Any = types.SimpleNamespace(batches={})
        with building(self.config["seed"]):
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
            ObservationNormalizer.of(space, clip=self.observation_clip) if self.config["normalize_obs"] else None
        )
        self.normalizer = normalizer if normalizer and normalizer.places else None
        self.reward_normalizer = RewardNormalizer() if self.config["normalize_reward"] else None
        if (model := self.make_model()) is not None:
            self.model = model
        if self.is_recurrent():
            observation.append(CarryState(self.get_initial_state()))
        self.connectors = Pipelines(observation, [*stages.get("action", ()), ToEnvUnits(self.action_codec)])
        if self.model is not None and not self.model.built:
            self.action_distribution(nest.apply(networks.symbolic, batches.placeholder_inputs(self, 1)), training=False)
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
        codec, small = self.action_codec, lambda: RandomOrthogonal(0.01)
        size = sum(codec.choices) + codec.continuous
        x = networks.mlp(features, self.config["hidden_units"], size, self.config, output_initializer=small, **options)
        return AppendLogStd(codec.continuous, -0.5)(x) if codec.continuous else x

    def make_target(self, network: keras.Model) -> keras.Model:
        """A frozen copy of `network` that `update_targets` moves toward it. Call it in `make_model`."""
        target = clone(networks.require_built(network))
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

    def compile(self, optimizer: Any = None, run_eagerly: bool = False, jit_compile: bool | str = "auto") -> None:
        """Starts new optimizers, and chooses how hooks run. "auto" is XLA if every layer allows it."""
        allowed = self.devices.copies == 1 and all(layer.supports_jit for layer in all_layers(self))
        xla = not run_eagerly and (allowed if jit_compile == "auto" else bool(jit_compile))
        updates = self.num_grad_updates if self.compiled else 0
        super().compile(optimizer=None, run_eagerly=run_eagerly, jit_compile=xla)
        self.given = types.SimpleNamespace(optimizer=optimizer, run_eagerly=run_eagerly, jit_compile=jit_compile)
        self.layer_constants.watch(self)
        self.learner = Learner(self, self.make_optimizer() if optimizer is None else optimizer)
        self.phases, self.optimizer = Phases(self, self.learner), self.learner.optimizer
        self.acting = Actor(self, PolicyHooks)
        self._values = self.compiled_function(self.state_values)
        self._likelihoods = self.compiled_function(
            lambda b: self.action_distribution(b, training=False).logp(b["actions"])
        )
        self.learner.updates.assign(updates)
        self.learner.set_coefficients(self.global_timestep, constants_too=True)
        self.acting.refresh()

    def follow_freezing(self) -> None:
        """Compiles again if layers have been frozen or thawed, as the optimizers are for the weights that learn."""
        for target, _ in self._targets.pairs:
            target.trainable = False  # Thawing a whole policy reaches them too.
        if any(part.trainable != was for part, was in self.learner.trainable):
            rates = {role: each.learning_rate for role, each in self.learner.optimizers.items()}
            self.compile(**vars(self.given))
            for role, rate in rates.items():
                if isinstance(rate, keras.Variable):  # A callback may have moved it. A schedule gives a tensor.
                    self.learner.optimizers[role].learning_rate = rate

    def compiled_function(self, function: Callable[..., Nest], variables: Any = None, writes: Any = ()) -> Compiled:
        """`function` of a batch of tensors as a function of NumPy arrays, compiled as the hooks are."""

        def guarded(*arguments: Any) -> Nest:
            with contextlib.nullcontext() if self.run_eagerly else python_state_frozen(self, self._keras_attributes):
                return function(*arguments)

        if variables is None:
            variables = [*self.variables, *([self.learner.coefficients] if self.compiled else [])]
        constants = self.layer_constants.present
        return Compiled(guarded, variables, writes, eager=self.run_eagerly, xla=self.jit_compile, constants=constants)

    # Acting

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
        inputs, distribution_class, _ = self.action_distribution_fn(self.model, features, state, training=training)
        return distribution_class(ops.cast(inputs, "float32"), self.action_codec, batch.get(prefix + "action_mask"))

    def call(self, obs: Nest) -> Tensor:
        """The distribution's inputs, for raw observations."""
        return self.action_distribution({"obs": obs}, training=False).inputs

    def get_initial_state(self) -> list[np.ndarray]:
        """The recurrent state at the start of an episode, without a batch axis."""
        return [np.zeros(self.memory.units, np.float32) for _ in range(self.memory.count)] if self.memory else []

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

    # Learning

    def postprocess_trajectory(self, batch: Batch) -> Batch:
        """Edits or adds columns of consecutive rows of one episode, before advantages and replay."""
        return batch

    def on_global_var_update(self, global_vars: Mapping[str, int]) -> None:
        """Called before each learning phase with the `timestep`. Schedules advance here."""
        self.clock.timestep = global_vars.get("timestep", self.clock.timestep)
        if "num_grad_updates" in global_vars:
            self.learner.updates.assign(global_vars["num_grad_updates"])
        self.learner.set_coefficients(self.clock.timestep)

    def loss(self, batch: Batch) -> Any:
        """A scalar, or `(scalar, aux)`. Scalars in `aux` are logged, and `aux["td_error"]` sets priorities."""
        raise NotImplementedError(f"{type(self).__name__} must define loss(batch).")

    def state_values(self, batch: Batch) -> Tensor:
        """The baseline of on-policy advantages, `[B]`. With the default, 0, they are discounted returns.

        `batch` has only the columns with a `next_` twin, such as `obs`, as next observations are valued here too.
        """
        return ops.zeros(nest.count_rows(batch))

    def compute_gradients_fn(self, loss_fn: Callable[[], Tensor], variables: Sequence[keras.Variable]) -> Pairs:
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
            backend.apply_gradients(optimizer, pairs)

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
            with contextlib.nullcontext() if self.run_eagerly else python_state_frozen(self, self._keras_attributes):
                return self.learner.step(batches.complete(self, data))

        return backend.stock_train_step(self, step, arguments)

    @property
    def non_trainable_variables(self) -> list[keras.Variable]:
        """With the learner's, because Keras's own `fit` carries only these lists on JAX."""
        listed = {id(variable) for variable in self.optimizer.variables} if self.compiled else set()
        extra = [v for v in self.learner.variables if id(v) not in listed] if self.compiled else []
        return [*super().non_trainable_variables, *extra]
