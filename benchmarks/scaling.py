"""Steps per second on Ray with an env that sleeps 5 ms a step, and what a round costs the driver.

python -m benchmarks.scaling
"""

import statistics
import sys
import time

import gymnasium as gym

from benchmarks.isolated_ray import run_isolated, start_ray


def slow_cartpole():
    return gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda reward: time.sleep(0.005) or reward)


def measure():
    import kerasrl
    from kerasrl.utils import nest

    def train(env, workers, rollout_steps):
        agent, collector = kerasrl.PPO(seed=0, rollout_steps=rollout_steps), kerasrl.distributed.RayCollector(workers)
        logs = agent.fit(
            env, 4 * rollout_steps, steps_per_epoch=rollout_steps, collector=collector, log_dir=None, verbose=0
        ).history
        return agent, {
            name: statistics.median(values[1:]) for name, values in logs.items()
        }  # The first epoch compiles.

    start_ray(4)
    speeds = {workers: train(slow_cartpole, workers, 1024) for workers in (1, 4)}
    one, four = (logs["steps_per_second"] for _, logs in speeds.values())
    print(f"1 worker: {one:.0f} steps/s. 4 workers: {four:.0f}, {four / one:.2f}×")
    agent, logs = speeds[4]
    print(f"Learning: {1e6 * logs['learning_time_share'] / logs['steps_per_second']:.1f} µs a step")
    waiting = 1 - sum(logs[f"{name}_time_share"] for name in ("env", "acting", "learning"))
    print(f"Handing over: {1e3 * waiting * 1024 / logs['steps_per_second'] / 4:.2f} ms a worker and round")
    print(f"Weights: {sum(variable.numpy().nbytes for variable in agent.policy.acting.shared_variables):,} bytes")
    row = kerasrl.policies.batches.placeholder_transitions(agent.policy, 1)
    print(f"A row: {sum(leaf.nbytes for leaf in nest.flatten(row))} bytes")


if __name__ == "__main__":
    if "--inside" in sys.argv:
        measure()
    else:
        result = run_isolated("-m", "benchmarks.scaling", "--inside")
        print(result.stderr if result.returncode else result.stdout)
