"""A calibration through the command line, as tables, and as the archive that a LIMS gets."""

import json
import zipfile

import yaml
from typer.testing import CliRunner

from heterocell.cli import app

from support import key_of


def test_a_request_with_files_gives_tables_plots_and_a_population(
    studies, client, tmp_path, monkeypatch
):
    def run(*arguments):
        environment = {"HETEROCELL_URL": client.url, "HETEROCELL_API_KEY": key_of(client)}
        outcome = CliRunner().invoke(app, arguments, env=environment)
        assert outcome.exit_code == 0, outcome.output
        return outcome.stdout

    monkeypatch.chdir(tmp_path)
    studies.frame("data_tracks").write_csv("tracks.csv")
    (tmp_path / "model.xml").write_text(studies.sbml("model"))
    request = studies.calibration("tracks", "tracks.csv") | {"model": "model.xml", "seed": 1}
    (tmp_path / "fit.yaml").write_text(yaml.safe_dump(request, sort_keys=False))
    job = run("submit", "fit.yaml", "--no-wait").strip()
    level = {"level": {"type": "final", "of": "x"}}
    early = client.simulate(
        "model.xml", population=job, set={"dose": 5}, cells=100, t_end=1, readouts=level
    )
    assert "size" in next(early.records())
    fit = client.result(job)
    assert "k.cv" in run("result", job)
    population = fit.table("population")
    assert population[["subpopulation", "name"]].to_numpy().tolist() == [["all", "k"], ["all", "g"]]
    assert fit.table("correlations").loc[0].tolist()[:2] == ["all", "k, g"]
    assert fit.table("data").loc[0, ["measure", "exact"]].tolist() == ["level", 640]
    assert len(fit.data()) == fit.n_observations
    run("download", job, "fit.eln")
    with zipfile.ZipFile("fit.eln") as archive:
        names = {name.rpartition("/")[2]: name for name in archive.namelist()}
        assert json.loads(archive.read(names["result.json"]))["n_observations"] == 80
    assert {"population.csv", "bands-level.png", "cells-level.png"} <= names.keys()
