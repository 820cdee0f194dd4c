"""Values that change with the number of environment steps. Every rate and coefficient takes one."""

import bisect
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops

from kerasrl.utils import checks
from kerasrl.utils.configurable import Configurable, register


def _is_tensor(t: Any) -> bool:
    return not isinstance(t, int | float) and (ops.is_tensor(t) or isinstance(t, keras.Variable))


def _fraction(t: Any, timesteps: float) -> Any:
    return (ops.cast(t, "float32") if _is_tensor(t) else float(t)) / timesteps


class Schedule(Configurable):
    """A function of the timestep. Subclasses write `value`."""

    def value(self, t: Any) -> Any:
        """The value after `t` environment steps: a float for a number, and a tensor for a tensor."""
        raise NotImplementedError(f"{type(self).__name__} must define value(t).")

    def __call__(self, t: Any) -> Any:
        return self.value(t)


@register
class ConstantSchedule(Schedule):
    """Always `value`."""

    def __init__(self, value: float) -> None:
        self.constant = float(checks.finite("value", value))

    def value(self, t: Any) -> Any:
        return ops.full_like(t, self.constant, dtype="float32") if _is_tensor(t) else self.constant


@register
class PolynomialSchedule(Schedule):
    """final + (initial − final) · (1 − t/T)^power, and `final_p` from T on.

    Args:
        schedule_timesteps: T, in environment steps.
        final_p: The value from T on.
        initial_p: The value at step 0.
        power: The exponent.
    """

    def __init__(self, schedule_timesteps: int, final_p: float, initial_p: float = 1.0, power: float = 2.0) -> None:
        self.schedule_timesteps = checks.positive("schedule_timesteps", schedule_timesteps)
        self.final_p = checks.finite("final_p", final_p)
        self.initial_p = checks.finite("initial_p", initial_p)
        self.power = checks.positive("power", power)

    def value(self, t: Any) -> Any:
        left = 1.0 - _fraction(t, self.schedule_timesteps)
        left = ops.maximum(left, 0.0) if _is_tensor(t) else max(left, 0.0)
        return self.final_p + (self.initial_p - self.final_p) * left**self.power


@register
class LinearSchedule(PolynomialSchedule):
    """A straight line from `initial_p` to `final_p` over `schedule_timesteps` environment steps, then flat."""

    def __init__(self, schedule_timesteps: int, final_p: float, initial_p: float = 1.0) -> None:
        super().__init__(schedule_timesteps, final_p, initial_p, power=1.0)


@register
class ExponentialSchedule(Schedule):
    """`initial_p`, multiplied by `decay_rate` over every `schedule_timesteps` environment steps, without end."""

    def __init__(self, schedule_timesteps: int, initial_p: float = 1.0, decay_rate: float = 0.1) -> None:
        self.schedule_timesteps = checks.positive("schedule_timesteps", schedule_timesteps)
        self.initial_p = checks.finite("initial_p", initial_p)
        self.decay_rate = float(checks.positive("decay_rate", decay_rate))

    def value(self, t: Any) -> Any:
        return self.initial_p * self.decay_rate ** _fraction(t, self.schedule_timesteps)


@register
class PiecewiseSchedule(Schedule):
    """Interpolates between points.

    Args:
        endpoints: `(timestep, value)` pairs in order of time. A repeated time makes a jump.
        interpolation: `f(left, right, fraction)`. The default is linear. Register yours to save it.
        outside_value: The value before the first time and from the last on. None holds the end values.
    """

    def __init__(
        self,
        endpoints: Sequence[tuple[float, float]],
        interpolation: Callable[[Any, Any, Any], Any] | None = None,
        outside_value: float | None = None,
    ) -> None:
        self.endpoints = [(float(time), float(value)) for time, value in endpoints]
        if not self.endpoints or any(a[0] > b[0] for a, b in itertools.pairwise(self.endpoints)):
            raise ValueError(f"endpoints must be (timestep, value) pairs in order of time, not {endpoints!r}.")
        self.interpolation = interpolation
        self.outside_value = outside_value

    def value(self, t: Any) -> Any:
        if not _is_tensor(t):
            return float(self._piece(bisect.bisect_right(self.endpoints, t, key=lambda point: point[0]), t))
        t = ops.cast(t, "float32")
        value = ops.full_like(t, self._piece(0, t))
        for index, (start, _) in enumerate(self.endpoints, 1):
            if index == len(self.endpoints) or start < self.endpoints[index][0]:
                value = ops.where(t >= start, self._piece(index, t), value)
        return value

    def _piece(self, index: int, t: Any) -> Any:
        """The value at `t`, which has `index` endpoints at or before it."""
        if index in (0, len(self.endpoints)):
            return self.endpoints[-1 if index else 0][1] if self.outside_value is None else self.outside_value
        (start, left), (end, right) = self.endpoints[index - 1 : index + 1]
        fraction = (t - start) / (end - start)
        return self.interpolation(left, right, fraction) if self.interpolation else left + fraction * (right - left)


Rate = float | Schedule
"""A number, or a schedule of one."""


def value_at(rate: Rate, timestep: int) -> float:
    """A number as it is, or a schedule's value at `timestep`."""
    return float(rate(timestep)) if isinstance(rate, Schedule) else rate


def or_schedule(check: checks.Check) -> checks.Check:
    """Widens the check of a number to schedules that start with such a number."""
    return checks.Check(
        f"{check.expects}, or a kerasrl.schedules object", lambda rate: check.accepts(value_at(rate, 0)), Schedule
    )


__all__ = [
    "ConstantSchedule",
    "ExponentialSchedule",
    "LinearSchedule",
    "PiecewiseSchedule",
    "PolynomialSchedule",
    "Schedule",
]
