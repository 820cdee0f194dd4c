"""Runs a module on a local Ray that cannot reach outside.

Ray asks cloud metadata addresses at start, unless ~/ray_bootstrap_config.yaml exists, and it prefers a
non-loopback address. So the module runs with a temporary HOME, in a network namespace with only loopback.
This was read from the source of Ray 2.61; read it again for another version.
"""

import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

UNSHARE = ["unshare", "--net"] + ["--map-root-user"] * (os.geteuid() != 0)


def can_isolate():
    return bool(shutil.which("unshare")) and subprocess.run([*UNSHARE, "true"], capture_output=True).returncode == 0


def run_isolated(*arguments):
    """Runs Python with these arguments, and returns the finished process."""
    with tempfile.TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        environment = {
            **os.environ,
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "PYTHONPATH": str(Path(__file__).parents[1]),
        }
        return subprocess.run([*UNSHARE, sys.executable, *arguments], env=environment, capture_output=True, text=True)


def start_ray(num_cpus):
    """In a process that `run_isolated` started: brings loopback up, and starts Ray."""
    if [name for _, name in socket.if_nameindex()] != ["lo"] or not Path(
        "~/ray_bootstrap_config.yaml"
    ).expanduser().exists():
        raise RuntimeError("Start this through run_isolated.")
    with socket.socket() as handle:
        fcntl.ioctl(handle, 0x8914, struct.pack("16sH14x", b"lo", 0x1))  # SIOCSIFFLAGS, IFF_UP
    import ray

    ray.init(address="local", num_cpus=num_cpus, include_dashboard=False, object_store_memory=200_000_000)
