import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile

import pytest

from support import ROOT

FOLDERS = ("heterocell", "migrations", "schemas", "service", "workers")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    for folder in FOLDERS:
        shutil.copytree(
            ROOT / folder,
            source / folder,
            symlinks=True,
            ignore=shutil.ignore_patterns("__pycache__"),
        )
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, source)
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
