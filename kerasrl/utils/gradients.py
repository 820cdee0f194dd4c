"""Computing, clipping and summarising gradients. A gradient of None is passed over."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import keras
from keras import ops

from kerasrl import backend
from kerasrl.utils import checks
from kerasrl.utils.compiled import MAX_SHARED_SIZE
from kerasrl.utils.nest import Tensor

Pairs = list[tuple[Tensor, keras.Variable]]


def global_norm(tensors: Iterable[Any]) -> Tensor:
    """The root of the sum of all squares."""
    rows = [ops.reshape(ops.cast(ops.convert_to_tensor(x), "float32"), (1, -1)) for x in tensors if x is not None]
    if small := [row for row in rows if _is_small(row)]:
        rows = [ops.concatenate(small, axis=1), *(row for row in rows if not _is_small(row))]
    return ops.sqrt(sum((ops.matmul(row, ops.transpose(row))[0, 0] for row in rows), ops.zeros(())))


def _is_small(row: Tensor) -> bool:
    return row.shape[1] is None or row.shape[1] <= MAX_SHARED_SIZE


def _shrink(gradient: Any, norm: Tensor, max_norm: Any) -> Tensor:
    return None if gradient is None else ops.multiply(gradient, max_norm / ops.maximum(norm, max_norm))


def clip_gradient_norms(grads_and_vars: Iterable[tuple[Any, Any]], max_norm: float) -> Pairs:
    """Scales each gradient on its own to a norm of at most `max_norm`."""
    checks.positive("max_norm", max_norm)
    return [(_shrink(grad, global_norm([grad]), max_norm), variable) for grad, variable in grads_and_vars]


def clip_gradient_norms_fn(max_norm: float) -> Callable[[Pairs], Pairs]:
    """`clip_gradient_norms` as a function of the pairs alone."""
    return lambda grads_and_vars: clip_gradient_norms(grads_and_vars, max_norm)


def apply_grad_clipping(grads_and_vars: Iterable[tuple[Any, Any]], max_norm: Any) -> tuple[Pairs, Tensor]:
    """Scales all gradients together to a norm of at most `max_norm`, unless that is None.

    Returns the new pairs, and the global norm before clipping.
    """
    pairs = list(grads_and_vars)
    norm = global_norm(gradient for gradient, _ in pairs)
    if max_norm is not None:
        pairs = [(_shrink(gradient, norm, max_norm), variable) for gradient, variable in pairs]
    return pairs, norm


def minimize_and_clip(
    objective: Callable[[], Tensor], var_list: Sequence[keras.Variable], clip_val: float | None = 10.0
) -> Pairs:
    """The gradients of `objective()`, each clipped to the norm `clip_val`. Applies nothing."""
    _, _, gradients = backend.value_and_grad(lambda: (objective(), ()), var_list, var_list)
    pairs = list(zip(gradients, var_list, strict=True))
    return pairs if clip_val is None else clip_gradient_norms(pairs, clip_val)


def _summaries(values: Iterable[tuple[Any, keras.Variable]], suffix: str) -> dict[str, Tensor]:
    summaries = {}
    for value, variable in values:
        if value is not None:
            summaries[f"{variable.path}_{suffix}"] = ops.convert_to_tensor(value)
            summaries[f"{variable.path}_{suffix}_norm"] = global_norm([value])
    return summaries


def add_gradients_summaries(grads_and_vars: Iterable[tuple[Any, Any]]) -> dict[str, Tensor]:
    """`<path>_gradient` and `<path>_gradient_norm` per variable. From `grad_stats_fn`, the norms are logged."""
    return _summaries(grads_and_vars, "gradient")


def add_variables_summaries(grads_and_vars: Iterable[tuple[Any, Any]]) -> dict[str, Tensor]:
    """`<path>_value` and `<path>_value_norm` per variable. From `grad_stats_fn`, the norms are logged."""
    return _summaries(((variable, variable) for _, variable in grads_and_vars), "value")
