import keras
import numpy as np
import pytest
from keras import ops

from kerasrl import backend
from kerasrl.policies.dense import Dense
from kerasrl.utils.compiled import Compiled


@pytest.mark.every_backend
@pytest.mark.parametrize(("rows", "inputs", "units"), [(7, 3, 5), (7, 5, 3), (7, 4, 1), (300, 64, 70), (300, 70, 64)])
def test_gradients_equal_the_worked_ones(rows, inputs, units):
    rng = np.random.default_rng(0)
    x, weights = (rng.standard_normal((rows, size), np.float32) for size in (inputs, units))
    source, layer = keras.Variable(x), Dense(units, "tanh", bias_initializer="random_normal")
    layer.build(x.shape)
    variables = [source, layer.kernel, layer.bias]

    def gradients(batch):
        def loss():
            return ops.sum(batch["weights"] * layer(ops.convert_to_tensor(source), training=True)), ()

        return tuple(backend.value_and_grad(loss, variables, variables)[2])

    kernel, bias = layer.get_weights()
    upstream = weights * (1 - np.tanh(x @ kernel + bias) ** 2)
    expected = (upstream @ kernel.T, x.T @ upstream, upstream.sum(0))
    for got, wanted in zip(Compiled(gradients, variables)({"weights": weights}), expected, strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-5 * rows / 7)
