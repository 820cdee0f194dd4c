"""A hyper-parameter search that prunes weak trials. It needs optuna. Pass --quick to try it."""

import sys

import keras
import optuna

import kerasrl

quick = "--quick" in sys.argv


def objective(trial):
    def report(epoch, logs):
        trial.report(logs["val_episode_return"], logs["timestep"])
        if trial.should_prune():
            raise optuna.TrialPruned

    agent = kerasrl.PPO(
        learning_rate=trial.suggest_float("learning_rate", 1e-4, 1e-2, log=True),
        gamma=1 - trial.suggest_float("one_minus_gamma", 1e-3, 1e-1, log=True),
        seed=trial.number,
    )
    history = agent.fit(
        "Pendulum-v1",
        1024 if quick else 60_000,
        validation_env="Pendulum-v1",
        callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=report)],
        log_dir=None,
        verbose=0,
    )
    return history.history["val_episode_return"][-1]


study = optuna.create_study(
    direction="maximize", pruner=optuna.pruners.MedianPruner(n_startup_trials=1 if quick else 4)
)
study.optimize(objective, n_trials=2 if quick else 20)
print("Best:", study.best_params, study.best_value)
