"""TD3 on HalfCheetah. It needs gymnasium[mujoco]. Kill it and run it again, and it goes on. Pass --quick to try it."""

import sys

import kerasrl

quick = "--quick" in sys.argv
agent = kerasrl.TD3(seed=0)
agent.fit(
    "HalfCheetah-v5",
    5040 if quick else 100_000,
    validation_env="HalfCheetah-v5",
    validation_episodes=1 if quick else 5,
    steps_per_epoch=10_000,
    callbacks=[kerasrl.callbacks.Checkpoint("runs/cheetah")],
)
kerasrl.Agent.around(kerasrl.load("runs/cheetah/best.keras")).evaluate("HalfCheetah-v5", 1 if quick else 10)
