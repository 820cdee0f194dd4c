import numpy as np
import pytest

from kerasrl import saving
from kerasrl.schedules import (
    ConstantSchedule,
    ExponentialSchedule,
    LinearSchedule,
    PiecewiseSchedule,
    PolynomialSchedule,
)
from kerasrl.utils.compiled import Compiled

POINTS = [(0, 50), (25, 100), (30, 200)]


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (ConstantSchedule(0.3), {0: 0.3, 99: 0.3}),
        (LinearSchedule(schedule_timesteps=100, final_p=0.1), {0: 1, 25: 0.775, 50: 0.55, 100: 0.1, 200: 0.1}),
        (PolynomialSchedule(100, 0.1), {25: 0.60625, 50: 0.325, 75: 0.15625, 200: 0.1}),
        (ExponentialSchedule(100), {25: 0.562341, 50: 0.316228, 100: 0.1, 200: 0.01}),
        (PiecewiseSchedule(POINTS, outside_value=14.5), {-1: 14.5, 5: 60, 25: 100, 27: 140, 29: 180, 30: 14.5}),
        (PiecewiseSchedule(POINTS), {-1: 50, 30: 200, 99: 200}),
        (PiecewiseSchedule([(0, 1), (5, 1), (5, 3), (9, 3)]), {4: 1, 5: 3}),
    ],
    ids=repr,
)
def test_values_on_numbers_in_compiled_code_and_after_saving(schedule, expected):
    values = pytest.approx(list(expected.values()), rel=1e-5)
    assert [schedule.value(t) for t in expected] == values
    assert Compiled(lambda batch: schedule(batch["t"]), [])({"t": np.array(list(expected))}).tolist() == values
    assert list(map(saving.decode(saving.encode(schedule)), expected)) == values


def test_own_interpolation():
    assert PiecewiseSchedule(POINTS, interpolation=lambda left, right, fraction: left)(29) == 100


def test_bad_arguments():
    with pytest.raises(ValueError, match="schedule_timesteps"):
        LinearSchedule(0, 0.1)
    with pytest.raises(ValueError, match="order of time"):
        PiecewiseSchedule([(5, 1), (0, 2)])
