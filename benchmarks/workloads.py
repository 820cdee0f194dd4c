"""The work that `benchmarks.speed` times. kerasrl and the peers get the same networks, batches and updates."""

import math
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
        theirs = None if changes.get("plain", self.plain) else self.theirs | dict(theirs)
        return self._replace(ours=self.ours | dict(ours), theirs=theirs, **changes)

    def wide(self, units):
        """With two hidden layers of that width, and a memory of it if there is one."""
        ours, theirs = {"hidden_units": (units, units)}, {"net_arch": [units, units]}
        if "recurrent" in self.ours:
            ours["memory_units"] = units
            theirs |= {"lstm_hidden_size": units, "shared_lstm": True, "enable_critic_lstm": False}
        return self.but(ours, {"policy_kwargs": theirs})

    def batched(self, rows):
        return self.but({"batch_size": rows}, {"batch_size": rows})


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
DQN = DQN.wide(64)
PPO = Workload(
    "PPO",
    "CartPole-v1",
    6144,
    {**RAW, "learning_rate": 3e-4, "rollout_steps": 2048, "update_epochs": 10, "batch_size": 64},
    {"n_steps": 2048, "n_epochs": 10, "batch_size": 64},
).wide(64)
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
).wide(256)
SAC = TD3.but({"actor_update_interval": 1}, algorithm="SAC", steps=200)
SHORT = PPO16._replace(steps=8192)
OWN_LAYERS = ("layer-norm", "custom-layer")


def larger(work):
    """DQN with 512×512 and batches of 256, or an on-policy agent with 256×256."""
    work = work.wide(512).batched(256) if work.algorithm == "DQN" else work.wide(256)
    phase = work.ours["rollout_steps"]
    return work._replace(steps=phase * math.ceil(work.steps / 5 / phase), plain=work.plain and f"{work.plain}-large")


def smaller(work):
    """An actor-critic agent with 32×32 and batches of 32."""
    return work.wide(32).batched(32)._replace(steps=1000 * work.num_envs, plain=work.plain and f"{work.plain}-small")


def own_network(layer, units):
    def arguments(kerasrl):
        import keras

        class Scale(keras.Layer):
            def call(self, x):
                return 2 * x

        middle = Scale() if layer == "custom-layer" else keras.layers.LayerNormalization()
        dense = keras.layers.Dense
        layers = [keras.Input((4,)), dense(units, "relu"), middle, dense(units, "relu"), dense(2)]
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
SMALL = {
    "a2c": Workload("A2C", "CartPole-v1", 16_000, {**RAW, "rollout_steps": 80}, {}, 16, peers=("sb3",)),
    "dqn16": DQN.but({"rollout_steps": 16}, {"train_freq": 1}, num_envs=16, steps=16_000),
    "dqn256": DQN.but({"rollout_steps": 256}, {"train_freq": 1}, num_envs=256, steps=32_768, keeps_envs=True),
    "ppo256": PPO16.but({"rollout_steps": 8192}, {"n_steps": 32}, num_envs=256, keeps_envs=True),
    "dict": SHORT.but((), {"policy": "MultiInputPolicy"}, env=tasks.BitFlip, peers=("sb3",)),
    "masks": SHORT.but(env=tasks.masked_taxi, peer_algorithm="MaskablePPO", peers=("sb3",), keeps_envs=True),
    "lstm": SHORT.but(
        {"recurrent": "lstm"}, {"policy": "MlpLstmPolicy"}, peer_algorithm="RecurrentPPO", peers=("sb3",)
    ).wide(64),
    "hindsight": DQN.but(
        (), {"policy": "MultiInputPolicy"}, env=tasks.BitFlip, steps=1000, objects=hindsight, peers=("sb3",)
    ),
    "prioritized-10k": prioritized(10_000),
    "prioritized-1M": prioritized(1_000_000),
    "five-callbacks": DQN.but(plain="dqn", objects=stock_callbacks),
    "parameter-noise": exploring(DQN, "dqn", "ParameterNoise"),
    "random": exploring(DQN, "dqn", "Random"),
    "curiosity": exploring(SHORT, "ppo16", "Curiosity"),
    "re3": exploring(SHORT, "ppo16", "RE3"),
}
LARGE = {
    "td3-16": TD3.but({"rollout_steps": 16}, num_envs=16, steps=3200),
    "ddpg": TD3.but(algorithm="DDPG"),
    "tqc": SAC.but(algorithm="TQC"),
    "crossq": TD3.but({"actor_update_interval": 3}, algorithm="CrossQ", steps=120),
    "ou-noise": exploring(TD3, "td3", "OrnsteinUhlenbeckNoise"),
}
FITS = {
    **SMALL,
    **{f"{name}-large": larger(work) for name, work in {"dqn": DQN, "ppo1": PPO, "ppo16": PPO16, **SMALL}.items()},
    **LARGE,
    **{f"{name}-small": smaller(work) for name, work in {"td3": TD3, "sac": SAC, **LARGE}.items()},
    **{name: DQN.but(plain="dqn", objects=own_network(name, 64)) for name in OWN_LAYERS},
    **{f"{name}-large": larger(DQN.but(plain="dqn", objects=own_network(name, 512))) for name in OWN_LAYERS},
    "pixels": PIXELS,
    "pixels-small": PIXELS.but(env=lambda: tasks.Static(64), steps=200),
}
CALLS = {
    "act-256": TD3.but(operation="act"),
    **{name: PPO.but(operation=name, steps=2048) for name in ("predict", "evaluate", "save", "load")},
    "export": PPO.but(operation="export", steps=2048, plain="save"),
    "predict-large": TD3.but(operation="predict", rows=100_000),
    "evaluate-large": TD3.but(operation="evaluate", episodes=97),
    **{f"{name}-large": TD3.but(operation=name, stored=1_000_000) for name in ("save", "load")},
    "export-large": TD3.but(operation="export", plain="export"),
}
WORKLOADS = HEADLINE | FITS | CALLS
