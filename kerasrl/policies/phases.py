"""Runs a learning phase, of any number of updates, in one compiled call."""

import functools
import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from keras import ops

from kerasrl import backend
from kerasrl.policies.learner import Learner
from kerasrl.utils import nest
from kerasrl.utils.compiled import Packing
from kerasrl.utils.models import all_layers
from kerasrl.utils.nest import Batch, Tensor
from kerasrl.utils.training import combine_results
from kerasrl.utils.variables import preserved

MAX_GROUP_SIZE = 12


class Phases:
    """Loops a policy's `train_step` over minibatches. `Policy.phases` holds it."""

    def __init__(self, policy: Any, learner: Learner) -> None:
        self.policy, self.learner = policy, learner
        self.run, self.move_targets = learner.compiled(self._run), learner.compiled(self._move_targets)
        # On the CPU, XLA's convolutions are up to 17 times slower inside a loop or a branch.
        convolves = any("Conv" in type(layer).__name__ for layer in all_layers(policy))
        slow_in_loops = convolves and backend.compiles_for_cpu()
        self.loops = backend.loop is not None and not (policy.run_eagerly or policy.devices.copies > 1 or slow_in_loops)
        # A phase of one update knows what is due, so it needs no branch, and writes fewer variables.
        self.intervals = {*(objective.every for objective in learner.objectives), policy.target_update_interval}

    @functools.cached_property
    def group_size(self) -> int:
        """Only each update whose number is a multiple of this changes how the policy acts."""
        trained = [(id(variable), each.every) for each in self.learner.objectives for variable in each.variables]
        acting = set(map(id, self.policy.acting.shared_variables))
        if not (self.loops and acting <= dict(trained).keys()):  # Running statistics may move at any time.
            return 1
        return math.gcd(MAX_GROUP_SIZE, *(every for variable, every in trained if variable in acting))

    def _run(self, inputs: Batch, room: int, due: Collection[int] | None = None) -> Batch:
        rows, count = inputs.pop("rows", None), inputs.pop("update_count", room)
        if rows is None and room > 1:
            inputs = nest.apply(lambda column: ops.reshape(column, (room, -1, *column.shape[1:])), inputs)
        packings = []

        def update(index: Tensor) -> Tensor:
            batch = inputs
            if rows is not None:
                batch = nest.apply(functools.partial(ops.take, indices=rows[index], axis=0), inputs)
            elif room > 1:
                batch = nest.apply(lambda column: column[index], inputs)
            self.learner.due = due
            try:
                logs = self.policy.devices.run(self.policy.train_step, batch)
                outputs = {"logs": logs, "fetches": self.learner.fetches}
            finally:
                self.learner.due, self.learner.fetches = None, {}
            outputs = nest.apply(lambda value: ops.cast(value, "float32"), outputs)
            packings.append(Packing(outputs))
            return packings[-1].pack_tensors(nest.flatten(outputs))[0]

        results = update(0)[None] if room == 1 else backend.loop(update, count, room, self.learner.state)
        outputs = packings[-1].unpack([results], (room,))
        # The names travel as one key, so that the values can travel as one table.
        outputs["logs"] = {tuple(outputs["logs"]): ops.stack(list(outputs["logs"].values()), axis=1)}
        outputs["updates"] = self.learner.updates
        if host := self.policy.acting.host:
            outputs["weights"] = host.variables
        return outputs

    def learn(self, batch: Batch, count: int = 1, rows: np.ndarray | None = None) -> dict[str, Any]:
        """Makes `count` updates in one call: on equal parts of `batch`, or on its `rows[i]` for each i.

        Returns the statistics' means as floats, and the updates' `td_error` and other arrays, joined.
        """
        if not self.loops and (count > 1 or rows is not None):
            rows = np.arange(nest.count_rows(batch)).reshape(count, -1) if rows is None else rows
            return combine_results([self.learn(nest.take(batch, part)) for part in rows])
        inputs = batch if rows is None else {**batch, "rows": rows}
        if rows is None and count <= (room := self.group_size) > 1:
            # Any part of a group runs the same program, so how updates are grouped cannot change the rounding.
            inputs = nest.pad_rows(batch, nest.count_rows(batch) // count * room)
            outputs = self.run({**inputs, "update_count": np.array(count, np.int32)}, room)
        else:
            outputs = self.run(inputs, count) if count > 1 or self.intervals == {1} else self._update_once(inputs)
        self.policy.acting.refresh(outputs.get("weights"))
        ((names, table),) = outputs["logs"].items()
        results = self._means(names, table[:count], outputs["updates"])
        for name, values in outputs["fetches"].items():
            results[name] = values[:count].reshape(-1, *values.shape[2:])
        return results

    def _means(self, names: Sequence[str], table: np.ndarray, last_update: np.ndarray) -> dict[str, Any]:
        """Of each column of statistics, over the updates in which its objective ran."""
        columns = dict(zip(names, table[::-1].T.tolist(), strict=True))
        for objective in self.learner.objectives:
            for name in columns.keys() & self.learner.latest_names.get(objective.role, ()):
                columns[name] = columns[name][int(last_update) % objective.every :: objective.every]
        return {name: sum(column) / len(column) for name, column in columns.items() if column}

    def _update_once(self, inputs: Batch) -> Batch:
        if self.learner.latest:  # Only a delayed objective needs the count beforehand, which takes a device call.
            number = self.policy.num_grad_updates + 1
            due = frozenset([every for every in self.intervals if every > 1 and number % every == 0])
            if any(objective.every in due for objective in self.learner.objectives):
                return self.run(inputs, 1, due)
        outputs, every = self.run(inputs, 1, frozenset()), self.policy.target_update_interval
        if every > 1 and int(outputs["updates"]) % every == 0:  # The targets alone are not worth another trace.
            self.move_targets({"unused": np.zeros(1, np.float32)})
        return outputs

    def _move_targets(self, inputs: Batch) -> Batch:
        self.policy.update_targets()
        return inputs

    def rehearse(self, batch: Batch, count: int = 1, rows: np.ndarray | None = None) -> dict[str, Any]:
        """What `learn` would report if every objective were due. Nothing changes."""
        with preserved(self.learner.state):
            self.learner.updates.assign(math.lcm(*(objective.every for objective in self.learner.objectives)) - 1)
            results = self.learn(batch, count, rows)
        self.policy.acting.refresh()
        return results
