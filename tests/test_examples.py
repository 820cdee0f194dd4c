"""Every example, and every Python block of the manual, runs."""

import re
import runpy
import sys

import pytest

import kerasrl
from tests.helpers import ROOT

# tests/distributed runs the block in scaling.md, on a Ray that cannot reach outside.
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in page.read_text() and page.stem != "scaling"
]


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_example(path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [str(path), "--quick"])
    runpy.run_path(str(path))
    assert re.search(r"Return over|Profit|Best:|Served action: (\d). The agent's: \1", capsys.readouterr().out)


def test_reinforce_is_short():
    assert len((ROOT / "examples/reinforce.py").read_text().splitlines()) < 40


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_page(page, monkeypatch):
    full_fit, namespace = kerasrl.Agent.fit, {"__name__": "page"}
    monkeypatch.setattr(
        kerasrl.Agent, "fit", lambda self, env, steps=1, **options: full_fit(self, env, min(steps, 1040), **options)
    )
    monkeypatch.setenv("MPLBACKEND", "Agg")
    for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(block, namespace)
    assert len(namespace) > 2


def test_each_equivalent_in_the_migration_guide_runs():
    text = (ROOT / "docs/migrating.md").read_text().split("## One-line equivalents")[1]
    exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], namespace := {})
    rows = re.findall(r"^\| `.* \| `(.*)` \|$", text, re.MULTILINE)
    assert len(rows) == text.count("\n| `") > 20
    for line in rows:
        exec(line, namespace)
