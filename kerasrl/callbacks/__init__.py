"""Keras callbacks for reinforcement learning, the explorations among them."""

from kerasrl.callbacks.callback import Callback
from kerasrl.callbacks.checkpoint import Checkpoint
from kerasrl.callbacks.exploration.base import Exploration
from kerasrl.callbacks.exploration.curiosity import Curiosity
from kerasrl.callbacks.exploration.noise import GaussianNoise, OrnsteinUhlenbeckNoise
from kerasrl.callbacks.exploration.parameter_noise import ParameterNoise
from kerasrl.callbacks.exploration.re3 import RE3
from kerasrl.callbacks.exploration.sampling import EpsilonGreedy, Random, StochasticSampling
from kerasrl.callbacks.info import InfoLogger
from kerasrl.callbacks.tensorboard import TensorBoard
from kerasrl.callbacks.video import Video

__all__ = [
    "RE3",
    "Callback",
    "Checkpoint",
    "Curiosity",
    "EpsilonGreedy",
    "Exploration",
    "GaussianNoise",
    "InfoLogger",
    "OrnsteinUhlenbeckNoise",
    "ParameterNoise",
    "Random",
    "StochasticSampling",
    "TensorBoard",
    "Video",
]
