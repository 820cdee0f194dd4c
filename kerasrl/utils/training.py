"""Training steps for use outside `Agent.fit`, and the minibatch order that `fit` shares with them."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from kerasrl import backend
from kerasrl.utils import checks, nest
from kerasrl.utils.compiled import Compiled
from kerasrl.utils.glue import convert_to_numpy
from kerasrl.utils.gradients import Pairs, add_gradients_summaries
from kerasrl.utils.nest import Batch, Tensor


def minibatch_rows(rng: np.random.Generator, rows: int, count: int, size: int, length: int = 1) -> np.ndarray:
    """Row numbers `[count, size]` for one shuffled pass, made of runs of `length` consecutive rows.

    No row comes twice before every row has come once. Runs wrap around from the last row to the first.
    """
    starts = np.resize(rng.permutation(math.ceil(rows / length)) * length, (count, size // length, 1))
    return ((starts + np.arange(length)) % rows).reshape(count, size).astype(np.int32)


def train_one_step(
    algorithm: Any, batch: Batch, *, num_sgd_iter: int = 1, sgd_minibatch_size: int = 0
) -> dict[str, Any]:
    """Trains an agent's policy, or a policy, on `batch`.

    Args:
        algorithm: An `Agent` or a `Policy`.
        batch: Training columns.
        num_sgd_iter: Reshuffled passes over the batch.
        sgd_minibatch_size: Rows per update, or 0 for all. A short last minibatch is kept.

    Returns:
        Means over the updates, NaN ignored. `min_*` and `max_*` are extremes, and `td_error` is joined.
    """
    policy = getattr(algorithm, "policy", algorithm)
    rows, length = nest.count_rows(batch), policy.get_batch_divisibility_req()
    size = math.ceil((checks.whole(0)("sgd_minibatch_size", sgd_minibatch_size) or rows) / length) * length
    if checks.whole(1)("num_sgd_iter", num_sgd_iter) == 1 and size >= rows:
        return policy.learn_on_batch(batch)
    results = []
    for _ in range(num_sgd_iter):
        padded = math.ceil(rows / length) * length
        order = minibatch_rows(policy.rng, rows, 1, padded, length)[0]
        results += [policy.learn_on_batch(nest.take(batch, order[i : i + size])) for i in range(0, padded, size)]
    return combine_results(results, extremes=True)


def multi_gpu_train_one_step(
    algorithm: Any, batch: Batch, *, num_sgd_iter: int = 1, sgd_minibatch_size: int = 0
) -> dict[str, Any]:
    """Like `train_one_step`, but all the updates are one call, and a short last minibatch is dropped.

    Each minibatch is spread over the devices of the distribution or strategy that the policy was built under.
    """
    policy = getattr(algorithm, "policy", algorithm)
    rows, length = nest.count_rows(batch), policy.get_batch_divisibility_req()
    size = min(rows, checks.whole(0)("sgd_minibatch_size", sgd_minibatch_size) or rows)
    passes = range(checks.whole(1)("num_sgd_iter", num_sgd_iter))
    order = np.concatenate([minibatch_rows(policy.rng, rows, rows // size, size, length) for _ in passes])
    return policy.phases.learn(convert_to_numpy(batch), len(order), order)


def combine_results(results: list[dict[str, Any]], extremes: bool = False) -> dict[str, Any]:
    """Joins the arrays of several updates, and averages their scalars. A key may be missing from some."""
    columns = {name: [each[name] for each in results if name in each] for result in results for name in result}
    return {name: _combine(name, values, extremes) for name, values in columns.items()}


def _combine(name: str, values: list[Any], extremes: bool) -> Any:
    if np.ndim(values[0]):
        return np.concatenate(values)
    if not extremes:
        return sum(values) / len(values)
    reduce: Any = np.nanmin if name.startswith("min_") else np.nanmax if name.startswith("max_") else np.nanmean
    return float(reduce(values))


def create_train_step(
    loss: Callable[..., Tensor],
    optimizer: keras.Optimizer,
    variables_to_train: Sequence[keras.Variable] | keras.Layer | Callable[[], Sequence[keras.Variable]],
    *,
    global_step: keras.Variable | None = None,
    total_loss_fn: Callable[[Tensor], Tensor] | None = None,
    transform_grads_fn: Callable[[Pairs], Pairs] | None = None,
    summarize_gradients: bool = False,
    check_numerics: bool = True,
    other_variables: Sequence[keras.Variable] = (),
) -> Callable[..., Any]:
    """A reusable compiled step: `step(*arrays)` makes one update and returns `loss(*arrays)`.

    Args:
        loss: From tensors to a loss.
        optimizer: Applies the gradients.
        variables_to_train: A layer or model, a list of variables, or a function that returns one.
        global_step: A variable that counts the updates.
        total_loss_fn: Reduces the loss to a scalar. The default is the sum.
        transform_grads_fn: Edits the (gradient, variable) pairs, as `clip_gradient_norms_fn(1.0)` does.
        summarize_gradients: Return `(loss, add_gradients_summaries(...))`.
        check_numerics: On a loss that is not finite, change nothing and raise FloatingPointError.
        other_variables: What else `loss` reads or assigns. JAX would treat an unlisted one as a constant.
    """
    if not callable(loss):
        raise ValueError(f"loss must be a function that computes the loss, but it is {loss!r}.")
    if isinstance(variables_to_train, keras.Layer):
        other_variables = [*other_variables, *variables_to_train.variables]
        variables_to_train = variables_to_train.trainable_variables
    variables = list(variables_to_train() if callable(variables_to_train) else variables_to_train)
    if not optimizer.built:
        optimizer.build(variables)
    counters = [] if global_step is None else [global_step]
    state = list({id(v): v for v in [*variables, *other_variables, *optimizer.variables, *counters]}.values())

    def update(inputs: Batch) -> dict[str, Any]:
        def total() -> tuple[Tensor, Tensor]:
            value = loss(*inputs["arrays"])
            return (total_loss_fn or ops.sum)(value), value

        total_loss, value, gradients = backend.value_and_grad(total, variables, state)
        pairs = list(zip(gradients, variables, strict=True))
        pairs = transform_grads_fn(pairs) if transform_grads_fn else pairs

        def apply() -> None:
            optimizer.apply_gradients(pairs)
            for counter in counters:
                counter.assign_add(1)

        accepted = ops.logical_or(ops.isfinite(total_loss), not check_numerics)
        backend.branch(accepted, apply, state)
        summaries = add_gradients_summaries(pairs) if summarize_gradients else {}
        return {"loss": value, "accepted": accepted, "summaries": summaries}

    compiled = Compiled(update, state, state)

    def step(*arrays: Any) -> Any:
        result = compiled({"arrays": keras.tree.map_structure(ops.convert_to_numpy, arrays)})
        if not result["accepted"]:
            raise FloatingPointError(f"The loss is {result['loss']}, so no update was made. Check its inputs.")
        return (result["loss"], result["summaries"]) if summarize_gradients else result["loss"]

    return step


def warn_if_infinite_kl_divergence(policy: Any, kl: Any) -> None:
    """Warns if `kl` is infinite. Call it outside compiled code."""
    if math.isinf(float(kl)):
        warnings.warn(
            f"The KL divergence of {type(policy).__name__} is infinite: an action's probability has reached 0. "
            "Lower learning_rate, or raise entropy_coef.",
            RuntimeWarning,
            stacklevel=2,
        )
