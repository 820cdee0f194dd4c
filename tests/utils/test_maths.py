import keras
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from kerasrl import backend, utils
from kerasrl.utils.maths import quantile_huber_loss
from tests.helpers import numpy, tensors

LOWEST = np.finfo(np.float32).min

pytestmark = pytest.mark.every_backend


@pytest.mark.parametrize(
    ("compute", "expected"),
    [
        (lambda: utils.huber_loss([0.5, 1, -2, 3]), [0.125, 0.5, 1.5, 2.5]),
        (lambda: utils.huber_loss(3.0, delta=2.0), 4),
        (lambda: utils.l2_loss([3, 4]), 12.5),
        (lambda: utils.explained_variance([1, 2, 3, 4], [1, 2, 3, 5]), 0.85),
        (lambda: utils.explained_variance([[1, 2, 3, 4]], [[1, 2, 3, 5]]), 0.85),
        (lambda: utils.explained_variance([1, 1], [0, 5]), -1),
        (lambda: utils.softmax([1, 2, 3]), [0.090031, 0.244728, 0.665241]),
        (lambda: utils.softmax([0, 1000]), [1e-6, 1]),
        (lambda: utils.softmax_cross_entropy_with_logits([[1, 2, 3]], [[0, 0, 1]]), [0.407606]),
        (lambda: utils.relu([-2, 3], alpha=0.1), [-0.2, 3]),
        (lambda: utils.sigmoid(0.0), 0.5),
        (lambda: utils.sigmoid(0.25, derivative=True), 0.1875),
        (lambda: utils.fc([[1, 2]], [[1], [10]], [0.5]), [[21.5]]),
        (lambda: utils.reduce_mean_ignore_inf([[1, -np.inf, 3], [LOWEST, 5, 7]], axis=1), [2, 6]),
        (lambda: utils.sequence_mask([1, 2], dtype="float32"), [[1, 0], [1, 1]]),
        (lambda: utils.sequence_mask([1, 0], 3, time_major=True), [[1, 0], [0, 0], [0, 0]]),
        (lambda: utils.one_hot([-1, 1], spaces.Discrete(3, start=-1)), [[1, 0, 0], [0, 0, 1]]),
        (lambda: utils.one_hot([[1, 7]], spaces.MultiDiscrete([2, 3], start=[0, 5])), [[0, 1, 0, 0, 1]]),
        (lambda: utils.one_hot([0, 2], on_value=3, off_value=-1), [[3, -1, -1], [-1, -1, 3]]),
        (lambda: utils.one_hot([False]), [[1, 0]]),
        (lambda: utils.zero_logps_from_actions({"a": np.ones((3, 2))}), [0, 0, 0]),
        (lambda: utils.global_norm([[3, 4], None, [12]]), 13),
        (lambda: utils.global_norm([[90], np.ones((200, 200)), [120]]), 250),
        # Levels 1/4 and 3/4, errors +2 and −2, whose Huber loss is 1.5.
        (lambda: quantile_huber_loss(*tensors((np.float32([[0, 4]]), np.float32([[2]])))), [0.375]),
    ],
)
def test_hand_worked_values(compute, expected):
    np.testing.assert_allclose(numpy(compute()), expected, rtol=2e-5)


def test_lstm():
    outputs, (c, h) = utils.lstm([[[1], [1]]], [[0.1, 0.2, 0.3, 0.4], [0.5, 0.6, 0.7, 0.8]])
    np.testing.assert_allclose(
        [*numpy(outputs).ravel(), *numpy(c)[0], *numpy(h)[0]], [0.061814, 0.124103, 0.20615, 0.124103], atol=1e-6
    )


def test_one_hot_refuses_what_it_cannot_encode():
    for indices, space in (([-1], 3), ([3], 3), ([0], spaces.Box(0, 1))):
        with pytest.raises(ValueError, match="one_hot"):
            utils.one_hot(indices, space)


def test_flattening_sorts_keys_and_keeps_time():
    inputs = {"b": np.array([[1, 0]]), "a": np.array([[[0.5], [0.25]]])}
    flat = utils.flatten_inputs_to_1d_tensor(inputs, {"b": spaces.Discrete(2), "a": spaces.Box(0, 1)}, time_axis=True)
    assert numpy(flat).tolist() == [[[0.5, 0, 1], [0.25, 1, 0]]]


@pytest.mark.parametrize(("terminated", "returns"), [(False, [2.5, 3, 100]), (True, [1.5, 1, 100])])
def test_advantages_stop_at_an_episodes_end(terminated, returns):
    discounts, last = np.array([0.5, 0.5 * (not terminated), 0.5]), np.array([False, True, True])
    assert (
        utils.generalized_advantages(
            np.array([1, 1, 100]), discounts, np.zeros(3), np.array([0, 4, 0]), last, 1
        ).tolist()
        == returns
    )


@settings(derandomize=True, database=None, max_examples=40, deadline=None)
@given(st.lists(st.integers(1, 6), min_size=1, max_size=5), st.floats(0, 1))
def test_advantages_equal_the_textbook_sum(lengths, gae_lambda):
    rng, ends = np.random.default_rng(0), np.cumsum(lengths)
    rewards, values, next_values = rng.normal(size=(3, ends[-1]))
    last = np.isin(np.arange(ends[-1]), ends - 1)
    discounts = 0.9 * ~(last & (rng.random(ends[-1]) < 0.5))
    errors = rewards + discounts * next_values - values
    expected = [
        sum((0.9 * gae_lambda) ** (k - t) * errors[k] for k in range(t, ends[ends > t][0])) for t in range(ends[-1])
    ]
    np.testing.assert_allclose(
        utils.generalized_advantages(rewards, discounts, values, next_values, last, gae_lambda), expected, atol=1e-5
    )


def test_the_quantile_loss_has_hubers_gradient():
    quantiles = keras.Variable(np.float32([[0, 4]]))  # At the levels 1/4 and 3/4.
    targets, shares = tensors((np.float32([[0.5, 3.5, 9]]), np.float32([[0.5, 0.5, 0]])))
    loss, _, (gradient,) = backend.value_and_grad(
        lambda: (quantile_huber_loss(quantiles * 1.0, targets, shares)[0], ()), [quantiles], [quantiles]
    )
    assert float(loss) == (0.125 + 3 + 3 + 0.125) / 16
    assert numpy(gradient).tolist() == [[-(0.5 + 1) / 16, (1 + 0.5) / 16]]
