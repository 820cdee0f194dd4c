"""What defaults depend on: the kind and the size of an env's observations."""

import gymnasium as gym

from kerasrl.replay import ReplayBuffer
from kerasrl.spaces import ObservationCodec, image_layout


def has_images(space: gym.Space) -> bool:
    return any(image_layout(leaf.space) for leaf in ObservationCodec(space).leaves)


def has_measurements(space: gym.Space) -> bool:
    return any(leaf.dtype.kind == "f" for leaf in ObservationCodec(space).leaves)


def has_many_states(space: gym.Space) -> bool:
    """Whether some Discrete leaf has so many values that a rollout meets each only a few times."""
    return any(getattr(leaf.space, "n", 0) > 100 for leaf in ObservationCodec(space).leaves if not leaf.shape)


def default_replay(space: gym.Space) -> ReplayBuffer:
    """A million transitions; 100,000 of images; and fewer where they would take over about 2 GB."""
    row_bytes = sum(leaf.size * leaf.dtype.itemsize for leaf in ObservationCodec(space).leaves)
    return ReplayBuffer(min(100_000, 3 * 10**9 // row_bytes) if has_images(space) else min(10**6, 10**9 // row_bytes))
