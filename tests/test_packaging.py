import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile

import pytest

from support import ROOT, key_of

FOLDERS = ("heterocell", "migrations", "schemas", "service", "workers")


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    for folder in (*FOLDERS, "client"):
        shutil.copytree(
            ROOT / folder,
            source / folder,
            symlinks=True,
            ignore=shutil.ignore_patterns("__pycache__"),
        )
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, source)
    return source


@pytest.fixture(scope="module")
def wheel(source):
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation"],
        cwd=source,
        check=True,
        capture_output=True,
    )
    return next(source.glob("dist/*.whl"))


def test_the_wheel_holds_every_source_file(wheel):
    sources = {
        f"heterocell/{path.relative_to(ROOT).as_posix().removeprefix('heterocell/')}"
        for folder in FOLDERS
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert {
        name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name
    } == sources


@pytest.mark.study
def test_the_demo_runs_from_the_wheel_outside_the_checkout(wheel, tmp_path):
    venv.create(tmp_path / "env")
    python = tmp_path / "env" / "bin" / "python"
    install = ["install", "--quiet", "--no-deps", "--no-index", wheel]
    subprocess.run([sys.executable, "-m", "pip", "--python", python, *install], check=True)
    # The dependencies of this environment, but not its link to the checkout.
    [packages] = (tmp_path / "env").glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    run = subprocess.run(
        [python.with_name("heterocell"), "demo"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        env={**os.environ, "COLUMNS": "120"},
    )
    assert run.returncode == 0, run.stderr
    assert all(text in run.stdout for text in ("100,000", "km8+km10", "censored"))
    # The cells that the fit calls survivors do survive a run that is ten times as long.
    shares = re.search(r"([\d.]+)% of the cells never die.*?([\d.]+)%", run.stdout, re.DOTALL)
    assert float(shares[1]) == pytest.approx(float(shares[2]), abs=2)
    assert list(tmp_path.glob("heterocell-plots/*.png"))


def test_the_sdk_loads_no_numerics_and_no_server():
    script = "import sys; from heterocell import Client; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "httpx" in loaded
    assert not {"numpy", "pandas", "polars", "fastapi", "sqlalchemy", "celery"} & set(loaded)


def test_the_light_client_asks_for_the_same_versions():
    whole, light = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        for folder in (ROOT, ROOT / "client")
    )
    assert light["version"] == whole["version"]
    wanted = {*light["dependencies"], *light["optional-dependencies"]["frames"]}
    assert wanted <= set(whole["dependencies"])


def test_the_light_client_runs_the_tutorial_in_a_clean_environment(source, client, tmp_path):
    venv.create(tmp_path / "env")
    python = tmp_path / "env" / "bin" / "python"
    pip = [sys.executable, "-m", "pip", "--python", python]
    install = ["install", "--quiet", "--constraint", ROOT / "requirements.lock", source / "client"]
    subprocess.run([*pip, *install], check=True)
    [packages] = (tmp_path / "env").glob("lib/*/site-packages")
    assert len(list(packages.glob("*.dist-info"))) < 25
    assert not list(packages.glob("numpy*"))
    environment = {"HETEROCELL_URL": client.url, "HETEROCELL_API_KEY": key_of(client)}

    def run(*command):
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    tutorial = (ROOT / "docs" / "tutorial.md").read_text()
    snippets = re.findall(r"^```python\n(.*?)^```", tutorial, re.DOTALL | re.MULTILINE)
    # A module that is None cannot be imported, as on Windows.
    start = "import sys; sys.modules.update(dict.fromkeys(['pwd', 'grp', 'resource', 'termios']))"
    start += "\nimport heterocell; client = heterocell.Client()"
    studied = run(python, "-c", "\n".join([start, *snippets]))
    assert studied.returncode == 0, studied.stderr
    assert "km8+km10" in studied.stdout
    command = python.with_name("heterocell")
    assert "simulation" in run(command, "list", "jobs").stdout
    assert "serve" not in run(command, "--help").stdout.split()
    refused = run(python, "-c", "import heterocell\nwith heterocell.local(): pass")
    assert "This is the light client" in refused.stderr
