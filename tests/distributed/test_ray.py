from pathlib import Path

import pytest

import kerasrl
from benchmarks.isolated_ray import can_isolate, run_isolated
from tests.helpers import fit


@pytest.mark.on_tensorflow  # On JAX, each worker would import both frameworks.
@pytest.mark.skipif(not can_isolate(), reason="Ray starts only in a network namespace, and none can be made")
def test_on_a_real_ray():
    result = run_isolated("-m", "pytest", "-q", "-p", "no:cacheprovider", str(Path(__file__).with_name("on_ray.py")))
    assert result.returncode == 0, result.stdout[-6000:]


def test_kerasrl_does_not_start_ray():
    with pytest.raises(RuntimeError, match=r"ray.init\(\)"):
        fit(kerasrl.PPO(), "CartPole-v1", collector=kerasrl.distributed.RayCollector())
