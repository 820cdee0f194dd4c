import json

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from kerasrl.policies.distributions import default_distribution
from kerasrl.rollout.envs import split_actions
from kerasrl.spaces import ActionCodec, BadValue, ObservationCodec, from_json, image_layout, to_json
from kerasrl.utils import nest

shapes = st.lists(st.integers(1, 3), max_size=2).map(tuple)
leaves = st.one_of(
    st.builds(spaces.Discrete, st.integers(1, 5), start=st.integers(-3, 3)),
    st.builds(spaces.MultiBinary, st.sampled_from([1, 3, (2, 2)])),
    st.sampled_from([([2, 3], [-1, 4]), ([[2, 2], [3, 1]], [[0, 1], [2, 3]])]).map(
        lambda pair: spaces.MultiDiscrete(pair[0], start=pair[1])
    ),
    st.builds(
        lambda bounds, shape, dtype: spaces.Box(*bounds, shape, dtype),
        st.sampled_from([(-1, 1), (0.1, 0.7), (2, 2), (-np.inf, np.inf), (0, np.inf), (-np.inf, -3)]),
        shapes,
        st.sampled_from([np.float16, np.float32, np.float64]),
    ),
    st.builds(
        lambda shape, dtype: spaces.Box(1, 9, shape, dtype), shapes, st.sampled_from([np.uint8, np.int16, np.int64])
    ),
)
any_space = st.recursive(
    leaves,
    lambda children: (
        st.lists(children, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("cab"), children, min_size=1).map(spaces.Dict)
    ),
    max_leaves=5,
)
seeded = settings(derandomize=True, database=None, max_examples=80, deadline=None)


@seeded
@given(any_space)
def test_spaces_survive_json(space):
    assert to_json(from_json(json.loads(json.dumps(to_json(space))))) == to_json(space)


@seeded
@given(any_space)
def test_observations_keep_their_values_as_arrays_or_as_lists(space):
    space.seed(0)
    samples, codec = [space.sample() for _ in range(3)], ObservationCodec(space)
    for given_samples in (samples, [nest.apply(lambda x: np.asarray(x).tolist(), sample) for sample in samples]):
        stacked = codec.stack(given_samples)
        for row, sample in enumerate(samples):
            nest.apply(
                lambda got, wanted: np.testing.assert_allclose(got, wanted, rtol=1e-6), nest.take(stacked, row), sample
            )


@seeded
@given(any_space)
def test_actions_round_trip_and_lie_in_the_space(space):
    space.seed(0)
    codec, rng = ActionCodec(space), np.random.default_rng(0)
    batch = nest.apply(lambda *values: np.array(values), space.sample(), space.sample())
    nest.apply(
        lambda got, wanted: np.testing.assert_allclose(got, wanted, atol=2e-3), codec.decode(codec.encode(batch)), batch
    )
    kind = default_distribution(codec)
    distribution = kind(rng.normal(0, 2, (4, kind.size(codec))).astype(np.float32), codec)
    for actions in (distribution.sample(rng), distribution.deterministic_sample(), distribution.uniform_sample(rng)):
        assert all(map(space.contains, split_actions(codec.decode(actions), space, 4)))


def test_float32_max_bounds_count_as_none():
    huge = np.finfo(np.float32).max
    assert ActionCodec(spaces.Box(-huge, huge, (1,))).decode(np.float32([[3]])).item() == 3


@pytest.mark.parametrize(
    "space", [spaces.Text(5), spaces.Sequence(spaces.Discrete(2)), spaces.Graph(spaces.Box(0, 1), None)]
)
def test_unsupported_spaces_are_named(space):
    with pytest.raises(
        ValueError, match=rf"observation\['x'\] is a {type(space).__name__} space.*TransformObservation"
    ):
        ObservationCodec(spaces.Dict(x=space))


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((84, 84, 4), 0),
        ((4, 84, 84), 1),
        ((7, 7, 3), 0),
        ((16, 9, 4), 0),
        ((10, 7, 7), 1),
        ((84, 84), 0),
        ((4, 64, 64, 3), 1),
        ((3, 3, 2), None),
    ],
)
def test_image_layouts(shape, axis):
    assert getattr(image_layout(spaces.Box(0, 255, shape, np.uint8)), "height_axis", None) == axis


def test_masks_flat_nested_and_joint():
    space = spaces.MultiDiscrete([2, 3])
    flat = [[True, False, False, True, True]]
    assert ActionCodec(space).read_masks([(np.int8([1, 0]), np.int8([0, 1, 1]))]).tolist() == flat
    assert ActionCodec(space, joint=True).read_masks(flat).tolist() == [[False, True, True, False, False, False]]
    with pytest.raises(BadValue, match="allows no action"):
        ActionCodec(space).read_masks([[1, 1, 0, 0, 0]])
    assert ActionCodec(space).read_masks([[0] * 5, None], ended=np.array([True, True])).all()
