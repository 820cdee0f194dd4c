import signal
import sys
import types

import keras
import numpy as np
import pytest
from keras import ops

import kerasrl
from kerasrl import utils
from kerasrl.utils.interrupts import uninterrupted, watching_signals
from kerasrl.utils.training import minibatch_rows
from tests.helpers import built, numpy, tensors, transitions

pytestmark = pytest.mark.compiled_backends


def gradients_of(pairs):
    return np.concatenate([numpy(gradient) for gradient, _ in pairs if gradient is not None])


def test_clipping_per_tensor_and_globally():
    pairs = [(tensors(np.float32([3, 4])), "a"), (None, "b"), (tensors(np.float32([12])), "c")]
    for clipped in (utils.clip_gradient_norms(pairs, 1), utils.clip_gradient_norms_fn(1)(pairs)):
        assert gradients_of(clipped) == pytest.approx([0.6, 0.8, 1])
        assert clipped[1] == (None, "b")
    clipped, norm = utils.apply_grad_clipping(pairs, 1.0)
    assert gradients_of(clipped) == pytest.approx([0.230769, 0.307692, 0.923077], abs=1e-6)
    assert float(norm) == 13


def test_minimize_and_clip_applies_nothing():
    weight = keras.Variable([3.0, 4.0], name="w")
    pairs = utils.minimize_and_clip(lambda: utils.l2_loss(weight), [weight], 1.0)
    assert gradients_of(pairs) == pytest.approx([0.6, 0.8])
    assert float(utils.add_gradients_summaries(pairs)["w_gradient_norm"]) == pytest.approx(1)
    assert float(utils.add_variables_summaries(pairs)["w_value_norm"]) == 5


def test_a_train_step_is_reusable_and_refuses_nan():
    weight, count = keras.Variable([0.0]), keras.Variable(0, dtype="int32", trainable=False)
    step = utils.create_train_step(
        lambda target: ops.square(weight - target),
        keras.optimizers.SGD(0.5),
        [weight],
        global_step=count,
        transform_grads_fn=utils.clip_gradient_norms_fn(2.0),
    )
    assert [step(np.float32([3])).item() for _ in range(3)] == [9, 4, 1]
    with pytest.raises(FloatingPointError):
        step(np.float32([np.nan]))
    assert (numpy(weight).item(), numpy(count).item()) == (3, 3)
    with pytest.raises(ValueError, match="function"):
        utils.create_train_step(1.0, keras.optimizers.SGD(), [weight])


def test_train_one_step_keeps_the_short_minibatch():
    agent = built(kerasrl.DQN)
    results = utils.train_one_step(agent, transitions(5, actions=[0] * 5), num_sgd_iter=2, sgd_minibatch_size=3)
    assert agent.policy.num_grad_updates == 4
    assert results["td_error"].shape == (10,)


def test_a_pass_covers_each_row_once_in_runs():
    rows = minibatch_rows(np.random.default_rng(0), 24, 3, 8, length=4)
    assert sorted(rows.ravel()) == list(range(24))
    assert (np.diff(rows.reshape(-1, 4)) == 1).all()


def test_infinite_kl_warns():
    utils.warn_if_infinite_kl_divergence(None, np.nan)
    with pytest.warns(RuntimeWarning, match="infinite"):
        utils.warn_if_infinite_kl_divergence(None, np.inf)


def test_futures():
    def triple(a, b, c=0):
        return a, b, c

    assert utils.Future(triple, 1, 2, c=3)() == (1, 2, 3)
    assert utils.Future(triple, 1, b=2, c=3)(8, 9) == (8, 9, 3)
    assert utils.future_in_eager_mode(triple)(1, 2, c=3)(c=4) == (1, 2, 4)

    class Adder:
        base = 10

        def add(self, x):
            return self.base + x

    assert utils.Future(Adder.add, Adder(), 1)(5) == 15
    with pytest.raises(ValueError, match="instance"):
        utils.Future(Adder.add)
    with pytest.raises(TypeError):
        utils.future_in_eager_mode(3)


def test_conversions():
    result = utils.np_function(output_dtypes=np.float32)(lambda x, axis: x.cumsum(axis))(ops.array([1, 2]), axis=0)
    assert ops.is_tensor(result)
    assert numpy(result).tolist() == [1, 3]
    converted = utils.convert_to_numpy({"t": ops.ones(1), "f": np.ones(1), "i": (np.ones(1, np.int64),), "s": "text"})
    assert [converted["t"].dtype, converted["f"].dtype, converted["i"][0].dtype, converted["s"]] == [
        "float32",
        "float32",
        "int32",
        "text",
    ]
    assert not utils.make_action_immutable(np.ones(1)).flags.writeable
    assert isinstance(utils.make_action_immutable({}), types.MappingProxyType)


def test_optional_imports(monkeypatch):
    assert utils.try_import_tf()[2] == 2
    for name in ("tensorflow", "torch", "tensorflow_probability"):
        monkeypatch.setitem(sys.modules, name, None)
    assert (utils.try_import_tf(), utils.try_import_torch(), utils.try_import_tfp()) == ((None,) * 3, (None,) * 2, None)
    with pytest.raises(ImportError, match="pip install torch"):
        utils.try_import_torch(error=True)


def test_ctrl_c_waits_for_the_end_of_an_update():
    done, handler = [], signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt), watching_signals(), uninterrupted:
        signal.raise_signal(signal.SIGINT)
        done.append(True)
    assert done
    assert signal.getsignal(signal.SIGINT) is handler
