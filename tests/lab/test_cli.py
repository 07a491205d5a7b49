import json
import subprocess
import sys
import zipfile

import pandas as pd
import pytest
from typer.testing import CliRunner

from heterocell.cli import app

from service_support import caspase
from support import key_of

REQUEST = """
kind: simulation
model: decay.ant
cells_from: rates.csv
t_end: 1e0
readouts:
  no: {type: final, of: A}
metadata: {day: 2027-01-02}
"""


@pytest.fixture
def run(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HETEROCELL_URL", client.url)
    monkeypatch.setenv("HETEROCELL_API_KEY", key_of(client))

    def run(line, code=0, **options):
        outcome = CliRunner().invoke(app, line.split(), catch_exceptions=False, **options)
        assert outcome.exit_code == code, outcome.output
        return outcome.stdout if code == 0 else outcome.stderr

    return run


def test_a_request_runs_with_the_files_that_it_names(run, tmp_path):
    study = tmp_path / "study"
    study.mkdir()
    for name, text in (
        ("decay.ant", "A -> ; k * A; A = 1; k = 1"),
        ("rates.csv", "k\n0\n0"),
        ("run.yaml", REQUEST),
    ):
        (study / name).write_text(text)
    result = json.loads(run("submit study/run.yaml --json"))
    assert result["summary"]["no"]["mean"] == 1
    assert "readout  mean" in run(f"result {result['job']}")
    assert [job["id"] for job in json.loads(run("list --metadata day=2027-01-02 --json"))] == [
        result["job"]
    ]
    for name in ("cells.csv", "cells.parquet", "all.eln"):
        run(f"download {result['job']} {name}")
    assert (
        pd.read_csv("cells.csv")["no"].tolist()
        == pd.read_parquet("cells.parquet")["no"].tolist()
        == [1, 1]
    )
    assert zipfile.is_zipfile("all.eln")
    run(f"delete {result['job']}")


def test_an_upload_is_listed_with_its_text_made_harmless(run, tmp_path):
    (tmp_path / "\x1b[2Jwide.csv").write_text("wt;ko\n1,5;2\n")
    dataset = json.loads(run("upload \x1b[2Jwide.csv --names-to strain --values-to x --json"))
    assert (dataset["n_rows"], dataset["reading"]["decimal"]) == (2, ",")
    assert f"{dataset['id']}  \\x1b[2Jwide.csv" in run("list datasets --limit 1")


def test_exit_codes_tell_the_outcome(run, monkeypatch):
    job = run("submit - --no-wait", input=json.dumps(caspase(50_000_000))).strip()
    assert "still" in run(f"result {job} --timeout 0", code=5)
    assert run(f"cancel {job}") == "cancelled\n"
    assert "cancelled" in run(f"result {job}", code=1)
    assert "absent.yaml" in run("submit absent.yaml", code=2)
    assert "YAML" in run("submit -", code=2, input="kind: [")
    assert "Did you mean 'cells'" in run("submit -", code=3, input=json.dumps(caspase(1, cels=1)))
    monkeypatch.delenv("HETEROCELL_URL")
    assert "heterocell serve" in run("list", code=4)


def test_keys_are_made_and_revoked(run):
    secret = run("keys create visitors --access read").strip()
    assert run("list", env={"HETEROCELL_API_KEY": secret}).split() == [
        "id",
        "kind",
        "status",
        "progress",
        "created_at",
    ]
    [key] = json.loads(run("keys list --project visitors --json"))
    run(f"keys revoke {key['id']}")
    assert "revoked" in run("list", code=3, env={"HETEROCELL_API_KEY": secret})


def test_a_call_loads_neither_the_schemas_nor_the_optional_parts_of_httpx(run, tmp_path):
    (tmp_path / "x.csv").write_text("x\n1\n2\n")
    script = """if True:
        import atexit, sys
        from heterocell.cli import app
        atexit.register(lambda: print(*sys.modules))
        app(["result", sys.argv[1]])"""
    request = json.dumps({"kind": "transform", "dataset": "x.csv", "derive": {"y": "2 * x"}})
    job = json.loads(run("submit - --json", input=request))["job"]
    ran = subprocess.run([sys.executable, "-c", script, job], capture_output=True, check=True)
    printed = ran.stdout.decode().split()
    assert {job, "httpx"} <= set(printed)
    assert not {"heterocell.schemas.base", "rich", "click", "anyio", "trio"} & set(printed)
