"""The hooks that reinforcement learning adds to Keras's."""

from typing import Any

import keras

from kerasrl.utils.nest import Batch


class Callback(keras.callbacks.Callback):
    """A Keras callback that also hears of episodes and steps. `self.model` is the agent.

    An epoch is `steps_per_epoch` environment steps, and a train batch is one learning phase. During `fit`,
    the hooks here fire for training episodes only. A hook that is not overridden costs nothing.
    """

    def on_episode_start(self, env_index: int, logs: dict[str, Any]) -> None:
        """An env has been reset. `logs` has `timestep` and the reset's `info`."""

    def on_episode_end(self, env_index: int, logs: dict[str, Any]) -> None:
        """`logs` has `episode_return`, `episode_length`, `terminated`, `timestep` and the final `info`."""

    def before_compute_actions(self, timestep: int, explore: bool) -> None:
        """The policy is about to act in all the envs."""

    def on_step_end(self, timestep: int, transitions: Batch) -> None:
        """The envs have stepped. `transitions` has a row for each that really did, in the env's own units.

        Its columns are `obs`, `actions`, `rewards`, `next_obs`, `terminated`, `truncated`, `env_index` and
        `infos` (a list of dicts), and with masks also `action_mask` and `next_action_mask`.
        """

    def postprocess_trajectory(self, batch: Batch) -> Batch | None:
        """Edits consecutive rows of one episode before the policy does. Return the batch, or edit it in place."""
        return batch

    def on_learn_on_batch(self, batch: Batch) -> None:
        """Edits in place what a learning phase will use: a whole rollout, before advantages, or replay samples."""

    def on_train_abort(self, error: BaseException) -> None:
        """`fit` is ending on an exception, Ctrl-C included, and `on_train_end` will not be called."""

    def statistics(self) -> dict[str, float]:
        """Numbers that join each epoch's logs, before any callback reads them. Always return the same keys."""
        return {}

    def validation_twin(self) -> Callback | None:
        """A new callback to run in one round of validation. Its `statistics` are logged after `val_`."""
        return None
