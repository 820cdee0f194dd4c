"""Opens what users pass as `env`: an id, an env, a vector env, or a function that returns one."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import gymnasium as gym

from kerasrl.rollout.envs import Envs, SerialEnvs, TimedEnvs
from kerasrl.rollout.vector import VectorEnvs
from kerasrl.spaces import same_space


def is_instance(env: Any) -> bool:
    """Whether `env` is an env object, and not a way to make one."""
    return not isinstance(env, type) and hasattr(env, "step") and hasattr(env, "reset")


def env_name(env: Any) -> str:
    """An env's id, or else the name of its class."""
    spec = getattr(env, "spec", None)
    return spec.id if spec else type(getattr(env, "unwrapped", env)).__name__


@contextlib.contextmanager
def open_envs(source: Any, count: int | None = None, default_count: Any = lambda env: 1) -> Iterator[Envs]:
    """Yields the envs, and afterwards closes those that it made.

    Args:
        source: The `env` argument.
        count: The number of envs that the user asked for.
        default_count: From the first env made, the number to make if `count` is None.
    """
    with contextlib.ExitStack() as owned:
        registered = isinstance(source, str | gym.envs.registration.EnvSpec)
        # The collector makes its own checks.
        make = functools.partial(gym.make, source, disable_env_checker=True) if registered else source

        def make_one() -> Any:
            env = make() if callable(make) else make
            if not is_instance(env):
                raise TypeError(
                    f"env must be an id, a Gymnasium env, a vector env or a function that returns one, not {env!r}."
                )
            if hasattr(env, "close") and not any(env is other for other in made):
                owned.callback(env.close)
            return env

        made: list[Any] = []
        made.append(source if is_instance(source) else make_one())
        if isinstance(made[0], gym.vector.VectorEnv):
            envs: Envs = VectorEnvs(made[0])
        else:
            if not all(
                isinstance(getattr(made[0], name, None), gym.Space) for name in ("observation_space", "action_space")
            ):
                raise TypeError("The env needs an observation_space and an action_space from gymnasium.spaces.")
            cores = {id(getattr(made[0], "unwrapped", made[0]))}
            for _ in range(0 if is_instance(source) else (count or default_count(made[0])) - 1):
                env = make_one()
                if (core := id(getattr(env, "unwrapped", env))) in cores:
                    break  # As `lambda: env` does. Stepping one env as several would mix their episodes.
                require_spaces(env, made[0], "The envs that the function returns differ")
                made.append(env)
                cores.add(core)
            envs = TimedEnvs(made) if registered and TimedEnvs.accepts(made[0]) else SerialEnvs(made)
        if count not in (None, len(envs.every)):
            raise ValueError(
                f"num_envs is {count}, but env gives {len(envs.every)}. Leave num_envs out, or pass an id or a "
                "function that makes a new env each time."
            )
        yield envs


def require_spaces(env: Any, expected: Any, problem: str = "The env does not fit the agent") -> None:
    """Raises unless `env` has the spaces of `expected`."""
    for name in ("observation_space", "action_space"):
        if not same_space(getattr(env, name), getattr(expected, name)):
            raise ValueError(
                f"{problem}: its {name} is {getattr(env, name)}, not {getattr(expected, name)}. "
                "Use the same env and wrappers throughout, or create a new agent."
            )
