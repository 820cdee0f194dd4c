import gc
import os
import signal
import tempfile
import zlib

import pytest

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with Ctrl-C ignored.
# Tests spend their time on compiling and on collecting garbage, not on running compiled code.
QUICK_COMPILING = [
    "--xla_backend_optimization_level=0",
    "--xla_llvm_disable_expensive_passes=true",
    "--xla_cpu_opt_preset=CPU_OPT_PRESET_FAST_COMPILE",
    "--xla_cpu_parallel_codegen_split_count=1",
    "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters=true",
]
os.environ.setdefault("XLA_FLAGS", " ".join(QUICK_COMPILING))
COMPILED_PROGRAMS = tempfile.TemporaryDirectory()  # Many tests, and their child processes, trace the same ones.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", COMPILED_PROGRAMS.name)
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
gc.set_threshold(100_000)
# On a GPU, tests share the memory with their child processes, and their hand-worked values need all of float32.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("JAX_DEFAULT_MATMUL_PRECISION", "highest")
SHARES = ("tensorflow", "jax", "jax")  # JAX compiles sooner, so that both finish together.


def pytest_addoption(parser):
    parser.addoption("--share", action="store_true", help="Run only this backend's share of the tests.")


def pytest_collection_modifyitems(config, items):
    """TensorFlow and JAX share the unmarked tests, and PyTorch gets none."""
    import keras  # Only now, as JAX reads the variables above on import. Child processes must round alike.

    def is_ours(item):
        backend, marks = keras.backend.backend(), {mark.name for mark in item.iter_markers()}
        if "every_backend" in marks or ("compiled_backends" in marks and backend != "torch"):
            return True
        return backend == (
            "tensorflow" if "on_tensorflow" in marks else SHARES[zlib.crc32(item.nodeid.encode()) % len(SHARES)]
        )

    if config.getoption("--share"):
        items[:] = filter(is_ours, items)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
