"""The dense layer of the default networks.

A kernel's gradient is xᵀ·upstream. On the CPU, XLA sends such a product to a thread pool, which costs more than
a small one takes. Really transposing the narrower factor makes it a plain product.
"""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from kerasrl import backend
from kerasrl.utils.configurable import register
from kerasrl.utils.nest import Tensor

MAX_TRANSPOSED_SIZE = 32_768
BLOCK_SIZE = 8192
MIN_BLOCK_ROWS = 128


@register
class Dense(keras.layers.Dense):
    """Keras's layer, with a quicker way to the same gradients for a small batch on the CPU."""

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        rows = inputs.shape[0] if len(inputs.shape) == 2 else None
        is_small = isinstance(rows, int) and rows * min(inputs.shape[1], self.units) <= MAX_TRANSPOSED_SIZE
        if not (training and is_small and self.compute_dtype == "float32" and backend.compiles_for_cpu()):
            return super().call(inputs)
        # TensorFlow's custom gradients refuse variables, which `convert_to_tensor` would leave as they are.
        return self.activation(_affine(inputs, self.kernel * 1.0, self.bias * 1.0))


@ops.custom_gradient
def _affine(x: Tensor, kernel: Tensor, bias: Tensor) -> tuple[Tensor, Callable[[Tensor], Any]]:
    def gradients(upstream: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        of_x = ops.matmul(upstream, ops.transpose(kernel))
        if x.shape[1] <= upstream.shape[1]:
            return of_x, *_product_and_sum(x, upstream)
        return of_x, ops.transpose(_product_and_sum(upstream, x)[0]), ops.sum(upstream, axis=0)

    return ops.matmul(x, kernel) + bias, gradients


def _product_and_sum(left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """leftᵀ·right, and the sum of right's rows. The row of ones keeps XLA from folding the transpose away."""
    # A tall batch goes in blocks that fit the fastest cache, and whose products stay on one thread.
    rows = max(MIN_BLOCK_ROWS, BLOCK_SIZE // left.shape[1])
    blocks = [(left[start : start + rows], right[start : start + rows]) for start in range(0, left.shape[0], rows)]
    products = [ops.matmul(ops.concatenate([ops.transpose(a), ops.ones((1, a.shape[0]))]), b) for a, b in blocks]
    both = sum(products[1:], products[0])
    return both[:-1], both[-1]
