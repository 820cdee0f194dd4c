"""The work that `benchmarks.speed` times. kerasrl and the peers get the same networks, batches and updates."""

from collections.abc import Callable
from typing import Any, NamedTuple

from benchmarks import tasks


class Workload(NamedTuple):
    algorithm: str
    env: Any
    steps: int  # In each call of `fit`.
    ours: dict
    theirs: dict | None = None  # None where no peer has the feature.
    num_envs: int = 1
    operation: str = "fit"
    peer_algorithm: str | None = None
    peers: tuple[str, ...] = ("sb3", "sbx")
    objects: Callable[[Any], dict] = lambda library: {}  # Further arguments, made with kerasrl or with the peer.
    keeps_envs: bool = False  # Make them once, as the peers do, where making them is a large part of a short fit.
    rows: int = 1000  # In each call of `predict`.
    episodes: int = 10  # In each call of `evaluate`.
    stored: int = 0  # Transitions to put in replay, which `save` and `load` then include.
    plain: str | None = None  # The workload to compare with, where there is no peer.

    def but(self, ours=(), theirs=(), **changes):
        theirs = None if "plain" in changes else self.theirs | dict(theirs)
        return self._replace(ours=self.ours | dict(ours), theirs=theirs, **changes)


def widths(*units):
    """The same hidden layers, for kerasrl and for the peers."""
    return {"hidden_units": units}, {"policy_kwargs": {"net_arch": list(units)}}


RAW = {"normalize_obs": False, "normalize_reward": False}
REPLAY = {**RAW, "norm_layer_type": "none", "n_step": 1, "warmup_steps": 100}
NATURE = {**REPLAY, "batch_size": 32, "rollout_steps": 4, "updates_per_rollout": 1, "double": False, "dueling": False}

PIXELS = Workload(
    "DQN",
    tasks.Static,
    120,
    {**NATURE, "target_update_steps": 1000},
    {"policy": "CnnPolicy", "buffer_size": 10_000, "learning_starts": 100, "target_update_interval": 1000},
    peers=("sb3",),
)
DQN = Workload("DQN", "CartPole-v1", 4000, PIXELS.ours, {"learning_starts": 100, "target_update_interval": 1000})
DQN = DQN.but(*widths(64, 64))
PPO = Workload(
    "PPO",
    "CartPole-v1",
    6144,
    {**RAW, "learning_rate": 3e-4, "rollout_steps": 2048, "update_epochs": 10, "batch_size": 64},
    {"n_steps": 2048, "n_epochs": 10, "batch_size": 64},
).but(*widths(64, 64))
PPO16 = PPO.but(
    {"update_epochs": 4, "batch_size": 512},
    {"n_steps": 128, "n_epochs": 4, "batch_size": 512},
    num_envs=16,
    steps=32768,
)
TD3 = Workload(
    "TD3",
    "Pendulum-v1",
    400,
    {**REPLAY, "batch_size": 256, "rollout_steps": 1, "updates_per_rollout": 1},
    {"batch_size": 256, "learning_starts": 100},
).but(*widths(256, 256))
SAC = TD3.but({"actor_update_interval": 1}, algorithm="SAC", steps=200)
SHORT = PPO16._replace(steps=8192)


def own_network(layer):
    def arguments(kerasrl):
        import keras

        class Scale(keras.Layer):
            def call(self, x):
                return 2 * x

        middle = Scale() if layer == "custom" else keras.layers.LayerNormalization()
        dense = keras.layers.Dense
        layers = [keras.Input((4,)), dense(64, "relu"), middle, dense(64, "relu"), dense(2)]
        return {"model": keras.Sequential(layers), "hidden_units": None, "norm_layer_type": None}

    return arguments


def stock_callbacks(kerasrl):
    from keras import callbacks

    return {
        "callbacks": [
            callbacks.CSVLogger("log.csv"),
            callbacks.EarlyStopping("episode_return", patience=10**6),
            callbacks.ModelCheckpoint("best.keras", "episode_return", save_best_only=True),
            callbacks.ReduceLROnPlateau("episode_return", patience=10**6),
            callbacks.TerminateOnNaN(),
        ]
    }


def hindsight(library):
    if library.__name__ == "kerasrl":
        return {"replay": library.replay.HindsightReplayBuffer()}
    return {"replay_buffer_class": library.HerReplayBuffer}


def exploring(base, plain, name):
    return base.but(plain=plain, objects=lambda kerasrl: {"exploration": getattr(kerasrl.callbacks, name)()})


def prioritized(capacity):
    return DQN.but(plain="dqn", objects=lambda kerasrl: {"replay": kerasrl.replay.PrioritizedReplayBuffer(capacity)})


HEADLINE = {
    "dqn": DQN,
    "ppo1": PPO,
    "ppo16": PPO16,
    "td3": TD3,
    "td3x8": TD3.but({"rollout_steps": 8, "updates_per_rollout": 8}, {"train_freq": 8, "gradient_steps": 8}),
    "sac": SAC,
    "act": PPO.but(operation="act", steps=2048),
}
WORKLOADS = HEADLINE | {
    "a2c": Workload("A2C", "CartPole-v1", 16_000, {**RAW, "rollout_steps": 80}, {}, 16, peers=("sb3",)),
    "ddpg": TD3.but(algorithm="DDPG"),
    "tqc": SAC.but(algorithm="TQC"),
    "crossq": TD3.but({"actor_update_interval": 3}, algorithm="CrossQ", steps=120),
    "td3-small": TD3.but(*widths(32, 32), steps=1000).but({"batch_size": 32}, {"batch_size": 32}),
    "dqn-large": DQN.but(*widths(512, 512), steps=800).but({"batch_size": 256}, {"batch_size": 256}),
    "dqn16": DQN.but({"rollout_steps": 16}, {"train_freq": 1}, num_envs=16, steps=16_000),
    "ppo256": PPO16.but({"rollout_steps": 8192}, {"n_steps": 32}, num_envs=256, keeps_envs=True),
    "dict": SHORT.but((), {"policy": "MultiInputPolicy"}, env=tasks.BitFlip, peers=("sb3",)),
    "masks": SHORT.but(env=tasks.masked_taxi, peer_algorithm="MaskablePPO", peers=("sb3",), keeps_envs=True),
    "lstm": SHORT.but(
        {"recurrent": "lstm"},
        {
            "policy": "MlpLstmPolicy",
            "policy_kwargs": {
                "net_arch": [64, 64],
                "lstm_hidden_size": 64,
                "shared_lstm": True,
                "enable_critic_lstm": False,
            },
        },
        peer_algorithm="RecurrentPPO",
        peers=("sb3",),
    ),
    "pixels": PIXELS,
    "hindsight": DQN.but(
        (), {"policy": "MultiInputPolicy"}, env=tasks.BitFlip, steps=1000, objects=hindsight, peers=("sb3",)
    ),
    "layer-norm": DQN.but(plain="dqn", objects=own_network("norm")),
    "custom-layer": DQN.but(plain="dqn", objects=own_network("custom")),
    "prioritized-10k": prioritized(10_000),
    "prioritized-1M": prioritized(1_000_000),
    "five-callbacks": DQN.but(plain="dqn", objects=stock_callbacks),
    "parameter-noise": exploring(DQN, "dqn", "ParameterNoise"),
    "ou-noise": exploring(TD3, "td3", "OrnsteinUhlenbeckNoise"),
    "curiosity": exploring(SHORT, "ppo16", "Curiosity"),
    "re3": exploring(SHORT, "ppo16", "RE3"),
    "act-256": TD3.but(operation="act"),
    **{name: PPO.but(operation=name, steps=2048) for name in ("predict", "evaluate", "save", "load")},
    "export": PPO.but(operation="export", steps=2048, plain="save"),
    "predict-large": TD3.but(operation="predict", rows=100_000),
    "evaluate-large": TD3.but(operation="evaluate", episodes=97),
    **{f"{name}-large": TD3.but(operation=name, stored=1_000_000) for name in ("save", "load")},
    "export-large": TD3.but(operation="export", plain="export"),
}
