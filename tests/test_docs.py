"""The manual's snippets run, and what it links to and lists is there."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from heterocell.store.settings import Settings

from support import ROOT, key_of

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def snippets(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def with_snippets(language):
    pages = [page for page in PAGES if snippets(page, language)]
    return pytest.mark.parametrize("page", pages, ids=[page.name for page in pages])


@with_snippets("python")
def test_python_snippets_run(page, client, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HETEROCELL_URL", client.url)
    monkeypatch.setenv("HETEROCELL_API_KEY", key_of(client))
    Path("snippets.py").write_text("\n".join(snippets(page, "python")))
    runpy.run_path("snippets.py", {"client": client})
    assert capsys.readouterr().out or list(tmp_path.glob("*.*g"))


@with_snippets("sh")
def test_shell_snippets_run(page, client, tmp_path):
    environment = {
        "HETEROCELL_URL": client.url,
        "HETEROCELL_API_KEY": key_of(client),
        "no_proxy": "*",
    }
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = ["bash", "-euo", "pipefail", "-c", "\n".join(snippets(page, "sh"))]
    run = subprocess.run(
        command, cwd=tmp_path, env={**os.environ, **environment}, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout + run.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w-]", "", each.lower().replace(" ", "-")) for each in headings
            ]


def test_each_limit_is_documented_with_its_default():
    units = {"MiB": 2**20, "GiB": 2**30, "": 1}
    rows = re.findall(
        r"^\| `(MAX_\w+)` \| (\d+) ?(\w*) \|",
        (ROOT / "docs" / "deployment.md").read_text(),
        re.MULTILINE,
    )
    assert {name.lower(): int(size) * units[unit] for name, size, unit in rows} == {
        name: field.default
        for name, field in Settings.model_fields.items()
        if name.startswith("max_")
    }
