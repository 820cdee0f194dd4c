"""Computes actions for batches of inputs: in NumPy where it can, and else in one compiled call."""

import contextlib
import operator
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np

from kerasrl import backend
from kerasrl.policies.distributions import ActionDistribution
from kerasrl.policies.host import HostNetwork
from kerasrl.utils import nest
from kerasrl.utils.configurable import overrides
from kerasrl.utils.nest import Batch, Nest
from kerasrl.utils.variables import get_values, preserved

ACTION_HOOKS = ("action_distribution_fn", "action_sampler_fn", "extra_action_out_fn", "encode", "observe")


class Actor:
    """The acting side of a policy. `Policy.acting` holds it.

    Attributes:
        host: The network's NumPy form, or None. It runs on a copy of the weights: see `refresh`.
        custom: Whether the policy overrides an action hook.
    """

    def __init__(self, policy: Any, base: type) -> None:
        self.policy, self.codec = policy, policy.action_codec
        self.distribution_class = policy.distribution_class
        self.custom = any(overrides(policy, base, hook) for hook in ACTION_HOOKS)
        self.samples = overrides(policy, base, "action_sampler_fn")
        self.networks = [n for n in (policy.normalizer, policy.encoder, policy.memory, policy.model) if n is not None]
        self.views = tuple(policy.view_requirements)
        self.host = None
        if not (self.custom or policy.run_eagerly):
            self.host = HostNetwork.of(self.networks, policy.input_codec.zeros(1))
        self.read_weights = backend.reader(self.host.variables if self.host else [])
        self.seeds = policy.seed_variables
        self.on_device = policy.compiled_function(self._forward, writes=self.seeds if self.custom else ())
        self.weights: Sequence[np.ndarray] = []
        self.stamped: tuple[list[Any], Callable[..., Any]] | None = None  # The latest stamps, and their network.

    @property
    def variables(self) -> list[keras.Variable]:
        """The weights that `noise` can perturb."""
        return self.host.variables if self.host else self.policy.weights

    @property
    def shared_variables(self) -> list[keras.Variable]:
        """What another process needs of this policy in order to act as it does."""
        return self.policy.weights if self.custom else [v for network in self.networks for v in network.weights]

    def refresh(self, weights: Sequence[np.ndarray] | None = None) -> None:
        """Copies the weights for the host, as `assign` sends no notice. Learning returns them."""
        if self.host:
            self.weights = weights or [np.array(value) for value in self.read_weights()]
            self.on_host = self.host.bind(self.weights)

    def _live(self, host: HostNetwork) -> Callable[..., Any]:
        """The host network on the variables' present values."""
        if (stamps := backend.stamps(host.variables)) is None:
            return host.bind(self.read_weights())
        if self.stamped is None or not all(map(operator.is_, stamps, self.stamped[0], strict=True)):
            self.stamped = stamps, host.bind(get_values(host.variables))
        return self.stamped[1]

    @staticmethod
    def _is_crowding(host: HostNetwork, inputs: Batch) -> bool:
        """Whether NumPy would wake its threads. They spin on after a product, on the cores that the update needs."""
        return nest.count_rows(inputs["obs"]) > host.unthreaded_rows and backend.compiles_for_cpu()

    def forward(
        self, inputs: Batch, *, explore: bool = False, noise: dict[int, np.ndarray] | None = None, live: bool = False
    ) -> tuple[ActionDistribution, Nest, Batch]:
        """The NumPy distribution, the next recurrent state and the hooks' extra columns.

        Args:
            inputs: The columns that the observation pipeline returns.
            explore: Whether it acts for training. Without it, no random stream advances.
            noise: Added to the weights for this call, by index into `variables`.
            live: Read the variables now, in place of the copy from `refresh`.
        """
        if self.host and (noise or not (explore and self._is_crowding(self.host, inputs))):
            if noise:
                run = self.host.bind([w + noise[i] if i in noise else w for i, w in enumerate(self.weights)])
            else:
                run = self._live(self.host) if live else self.on_host
            obs = {name: inputs[name] for name in ("obs", *self.views)} if self.views else inputs["obs"]
            (outputs, state), extras = run(obs, inputs.get("state")), {}
        else:
            with preserved(self.seeds) if self.custom and not explore else contextlib.nullcontext():
                if noise:
                    result = self.on_device({"inputs": inputs, "noise": noise}, explore)
                else:
                    result = self.on_device.on_rows({"inputs": inputs}, explore)
            outputs, state, extras = result["outputs"], result["state"], result["extras"]
        distribution = self.distribution_class(outputs, self.codec, inputs.get("action_mask"))
        distribution.observed = inputs
        return distribution, state, extras

    def act(
        self, inputs: Batch, exploration: Any = None, timestep: int = 0, live: bool = False
    ) -> tuple[np.ndarray, ActionDistribution, Nest, Batch]:
        """Actions in the policy's units, then what `forward` returns. They are greedy without `exploration`."""
        distribution, state, extras = self.forward(inputs, explore=exploration is not None, live=live)
        if self.samples:
            actions = extras.pop("actions")
        elif exploration is None:
            return distribution.deterministic_sample(), distribution, state, extras
        else:
            actions, logp = exploration.get_exploration_action(
                action_distribution=distribution, timestep=timestep, explore=True
            )
            extras["action_logp"] = logp
        actions, shape = np.asarray(actions, self.codec.dtype), (len(distribution.inputs), *self.codec.shape)
        if actions.shape != shape:
            source = "action_sampler_fn" if self.samples else type(exploration).__name__
            raise ValueError(f"{source} returned actions of shape {actions.shape}. Return shape {shape}.")
        return actions, distribution, state, extras

    def _forward(self, arguments: Batch, explore: bool) -> Batch:
        if "noise" not in arguments:
            return self.compute(arguments["inputs"], explore)
        variables = self.variables
        values = {id(variable): (variable, variable.value) for variable in self.policy.variables}
        for index, noise in arguments["noise"].items():
            values[id(variables[index])] = (variables[index], variables[index] + noise)
        with keras.StatelessScope(list(values.values())):
            return self.compute(arguments["inputs"], explore)

    def compute(self, batch: Batch, explore: bool) -> Batch:
        """The forward pass on tensors, through the policy's hooks."""
        policy, mask, extras = self.policy, batch.get("action_mask"), {}
        features, state = policy.encode(batch, training=False)
        if self.samples:
            actions, logp, outputs, state = policy.action_sampler_fn(
                policy.model, features, state, explore=explore, action_mask=mask
            )
            extras = {"actions": actions} if logp is None else {"actions": actions, "action_logp": logp}
            if outputs is None:
                outputs, self.distribution_class = actions, ActionDistribution
        else:
            outputs, self.distribution_class, state = policy.action_distribution_fn(
                policy.model, features, state, training=False
            )
        outputs = keras.ops.cast(outputs, "float32")
        extras |= policy.extra_action_out_fn(batch, self.distribution_class(outputs, self.codec, mask))
        return {"outputs": outputs, "state": tuple(state or ()), "extras": extras}
