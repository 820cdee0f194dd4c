import numpy as np
import pytest

from kerasrl.policies.initializers import FanInUniform, FanMeanUniform, RandomOrthogonal
from kerasrl.utils.models import building
from tests.helpers import numpy


def draw(make, shape, seed=0):
    with building(seed):
        return numpy(make()(shape))


@pytest.mark.every_backend
@pytest.mark.parametrize(
    ("make", "shape", "limit"),
    [
        (FanInUniform, (300, 40), 0.1),
        (lambda: FanInUniform(2**0.5), (5, 5, 24, 20), 0.1),
        (FanMeanUniform, (50, 100), 0.2),
    ],
)
def test_uniform_kernels_fill_their_limits(make, shape, limit):
    kernel = draw(make, shape)
    assert (kernel.shape, kernel.dtype) == (shape, np.float32)
    assert (kernel.min(), kernel.max(), kernel.std()) == pytest.approx((-limit, limit, limit / 3**0.5), rel=0.02)


@pytest.mark.parametrize("shape", [(3, 8), (8, 3), (5, 5)])
def test_orthogonal_kernels_have_the_gain_and_no_favoured_sign(shape):
    kernels = np.array([draw(lambda: RandomOrthogonal(2.0), shape, seed) for seed in range(100)])
    np.testing.assert_allclose(np.linalg.svd(kernels, compute_uv=False), 2.0, rtol=1e-5)
    assert 30 < (kernels[:, 0, 0] > 0).sum() < 70


def test_the_seed_decides_a_kernel_and_a_clone_has_its_own():
    np.testing.assert_array_equal(draw(FanInUniform, (4, 4)), draw(FanInUniform, (4, 4)))
    twin = FanInUniform.from_config((original := FanInUniform(2.0)).get_config())
    assert twin.gain == 2.0
    assert not np.array_equal(numpy(original((4, 4))), numpy(twin((4, 4))))
