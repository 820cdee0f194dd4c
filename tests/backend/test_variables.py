import keras
import numpy as np
import pytest

from kerasrl import backend
from kerasrl.utils.compiled import Compiled
from kerasrl.utils.variables import get_values

pytestmark = pytest.mark.every_backend


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_a_reader_follows_eager_and_compiled_assignments(dtype):
    kernel = keras.Variable(np.float32([[1, 2], [3, 4]]))
    count = keras.Variable(7, dtype=dtype, trainable=False)
    read, copies = backend.reader([kernel, count]), get_values([kernel, count])
    assert [(value.tolist(), value.dtype) for value in read()] == [([[1, 2], [3, 4]], "float32"), (7, dtype)]

    def add(inputs):
        kernel.assign_add(inputs["step"])
        return inputs

    count.assign(8)
    Compiled(add, [kernel], [kernel])({"step": np.float32([10, 20])})
    assert [value.tolist() for value in read()] == [[[11, 22], [13, 24]], 8]
    assert [value.tolist() for value in copies] == [[[1, 2], [3, 4]], 7]


def test_a_reader_of_no_variables_gives_nothing():
    assert backend.reader([])() == []


@pytest.mark.parametrize("assigns", [False, True])
def test_a_compiled_function_leaves_a_variable_that_it_does_not_use_alive(assigns):
    spare, weight = keras.Variable(np.float32([0, 0])), keras.Variable(np.float32([1, 2]))
    spare.assign(weight.value)  # On JAX they now share a buffer.

    def scale(inputs):
        product = weight * inputs["factor"]
        if assigns:
            weight.assign(product)
        return product

    function = Compiled(scale, [spare, weight], [spare, weight])
    results = [function({"factor": np.float32([10])}).tolist() for _ in range(2)]
    assert results == [[10, 20], [100, 200] if assigns else [10, 20]]
    assert backend.read(spare).tolist() == [1, 2]
