"""Builds the wheel, installs it in a new environment outside the checkout, and runs the README's script there."""

import re
import shutil
import subprocess
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

with tempfile.TemporaryDirectory() as name:
    folder = Path(name)

    def run(program, *arguments):
        subprocess.run([folder / "venv/bin" / program, *arguments], cwd=folder, check=True)

    shutil.copytree(ROOT, folder / "source", ignore=shutil.ignore_patterns(".*", "runs", "build", "*.egg-info"))
    venv.create(folder / "venv", with_pip=True)
    run("pip", "wheel", "-q", "--no-deps", "./source")
    run("pip", "install", "-q", "--no-compile", "-c", ROOT / "constraints.txt", *folder.glob("kerasrl-*.whl"))
    run("python", "-c", re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1])
    run("kerasrl", "evaluate", "ppo.keras", "CartPole-v1")
    assert list(folder.glob("venv/lib/*/site-packages/kerasrl/py.typed"))
