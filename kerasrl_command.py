"""Starts the `kerasrl` command. It lies outside the package so that it can quiet TensorFlow before its import."""

import os
import sys


def main() -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # Its notice ignores that level, and XLA has its own kernels.
    stderr = os.dup(2)
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        from kerasrl import cli
    finally:
        os.dup2(stderr, 2)
    sys.path.append(os.getcwd())  # For env ids such as my_module:MyEnv-v0.
    sys.exit(cli.run(sys.argv[1:]))
