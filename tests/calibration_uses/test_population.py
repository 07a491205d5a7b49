"""A simulation draws the cells that a calibration has found."""

import numpy as np
import pytest

from heterocell.schemas.jobs import REQUESTS
from heterocell.schemas.problems import InvalidInputError
from heterocell.workers.contract import kind_named

LEVEL = {"level": {"type": "final", "of": "x"}}


def request_for(studies, name, **fields):
    studies[name]
    cells = {} if "cells_from" in fields else {"cells": 20_000}
    usual = {"kind": "simulation", "model": "model", "t_end": 3, "readouts": LEVEL}
    return {**usual, "population": f"job_{name}", **cells, **fields}


def simulated(studies, name, **fields):
    return studies.run(request_for(studies, name, **fields))[1]["dataset"]


def spread(values):
    return pytest.approx((np.exp(values.log().mean()), np.sqrt(np.expm1(values.log().var()))), 0.03)


def test_subpopulations_and_constants_are_the_calibrated_ones(studies):
    fit = studies["flow"]
    doses = {"by name": {"set": {"u": 7}}, "by column": {"set": {"dose": 0.2}}}
    cells = simulated(studies, "flow", conditions=doses)
    for (name,), own in cells.group_by("subpopulation"):
        found = fit.population[name]["k"]
        assert (found.median, found.cv) == spread(own["k"])
        assert len(own) / len(cells) == pytest.approx(fit.weights[name], abs=0.01)
    g = fit.parameters["g"].estimate
    assert cells["u"].unique().sort().to_list() == [0.2, 7]
    expected = cells["k"] * cells["u"] * -np.expm1(-3 * g) / g
    assert cells["level"].to_numpy() == pytest.approx(expected.to_numpy(), rel=1e-3)


def test_covariates_come_from_the_measured_cells_or_from_a_table(studies):
    fit = studies["tracks"]
    a, cv = (fit.parameters[name].estimate for name in ("a", "k.cv"))
    drawn = simulated(studies, "tracks", set={"u": 1})
    assert set(drawn["size"]) == set(studies.frame("data_tracks")["size"])
    rho = np.corrcoef((drawn["k"] / drawn["size"]).log(), drawn["g"].log())[0, 1]
    assert rho == pytest.approx(fit.correlations["all"][0].rho, abs=0.02)
    tabled = simulated(studies, "tracks", cells_from="sizes", where="size > 5")
    assert (a, cv) == spread(drawn["k"] / drawn["size"])
    assert tabled["k"].median() == pytest.approx(10 * a, rel=0.03)
    expected = 2 * tabled["k"] * -np.expm1(-3 * tabled["g"]) / tabled["g"]
    assert tabled["level"].to_numpy() == pytest.approx(expected.to_numpy(), rel=1e-3)
    assert (3 * a, cv) == spread(simulated(studies, "tracks", set={"dose": 1, "size": 3})["k"])


def test_the_request_overrides_around_the_calibrated_values(studies):
    fit = studies["flow"]
    wider = {"k": {"cv": 0.6}, "g": {"cv": 0.1}, "spare": {"cv": 0.2}}
    only = {"high": {"weight": 1}}
    cells = simulated(studies, "flow", set={"u": 1}, vary=wider, subpopulations=only)
    assert (fit.population["high"]["k"].median, 0.6) == spread(cells["k"])
    assert (fit.parameters["g"].estimate, 0.1) == spread(cells["g"])
    assert spread(cells["spare"]) == (2, 0.2)
    alike = simulated(studies, "tracks", set={"u": 1, "k": 2, "g": 1}, cells=3)
    assert alike["level"].to_list() == pytest.approx([2 * -np.expm1(-3)] * 3, rel=1e-3)


def test_the_measured_cells_can_be_simulated_again(studies):
    studies["flow"]
    own = studies.frame("job_flow")
    cells = simulated(studies, "flow", cells_from="job_flow")
    assert cells.select("k", "subpopulation").equals(own.select("k", "subpopulation"))
    assert cells["cell_given"].to_list() == own["cell"].to_list()
    g = studies["flow"].parameters["g"].estimate
    expected = own["k"] * own["dose"] * -np.expm1(-3 * g) / g
    assert cells["level"].to_numpy() == pytest.approx(expected.to_numpy(), rel=1e-3)


def test_interventions_are_kept_until_the_request_has_its_own(studies):
    kept, tables = studies.run(request_for(studies, "fates", t_end=100, cells=50))
    assert "interventions_kept" in [each.code for each in kept.warnings]
    assert tables["dataset"]["level"].max() < 1e-3
    cells = simulated(studies, "fates", t_end=100, cells=50, interventions=[])
    assert (cells["level"] / cells["k"]).to_numpy() == pytest.approx(2, rel=1e-3)


@pytest.mark.parametrize("cells", [{"set": {"u": 1}}, {"cells_from": "sizes"}])
def test_sensitivity_splits_the_variance_between_a_covariate_and_the_rest(studies, cells):
    sizes = studies.frame(cells.get("cells_from", "data_tracks"))["size"].log()
    rest = np.log1p(studies["tracks"].parameters["k.cv"].estimate ** 2)
    readouts = {"log_k": {"type": "final", "of": "log(k)"}}
    request = request_for(studies, "tracks", kind="sensitivity", readouts=readouts, **cells)
    indices = studies.run({**request, "cells": 2048})[0].indices["log_k"]
    share = sizes.var(ddof=0) / (sizes.var(ddof=0) + rest)
    firsts = {name: each.first for name, each in indices.items()}
    assert firsts.pop("g + k") == pytest.approx(1 - share, abs=0.02)
    assert list(firsts.values()) == pytest.approx([share], abs=0.02)


@pytest.mark.parametrize("name", ["flow", "tracks"])
def test_it_can_be_submitted_before_the_calibration_has_ended(studies, name, monkeypatch):
    request = request_for(studies, name, set={"u": 1}, vary={"g": {"cv": 0.1}}, cells=5)
    expected = studies.run(request)[1]["dataset"].columns
    monkeypatch.setattr(studies, "result", lambda job: None)
    job = kind_named("simulation")("job_early", REQUESTS.validate_python(request), studies)
    assert [column.name for column in job.declare()["dataset"]] == expected


@pytest.mark.parametrize(
    ("name", "fields", "message"),
    [
        ("flow", {}, "took 'u' from the column 'dose'"),
        ("flow", {"conditions": {"a": {"set": {"u": 1}}, "b": {}}}, "conditions 'b' lack it"),
        ("flow", {"set": {"u": 1}, "model": "other"}, "gives 'g', and this model has no"),
        ("flow", {"set": {"u": 1}, "subpopulations": {"hi": {"weight": 1}}}, "no 'hi'.*'high'"),
        ("tracks", {"set": {"u": 1}, "conditions": {"a": {"set": {"size": 1}}}}, "on 'size'"),
        ("tracks", {"set": {"u": 1}, "cells_from": "gaps"}, "'size'"),
        ("tracks", {"set": {"u": 1, "size": -1}}, "formula for 'k' has no value"),
    ],
)
def test_what_is_missing_is_named(studies, name, fields, message):
    with pytest.raises(InvalidInputError, match=message):
        simulated(studies, name, **fields)


def test_another_kind_of_job_is_no_population(studies):
    request = request_for(studies, "fates", cells=1)
    studies.run(request, "job_plain")
    with pytest.raises(InvalidInputError, match="simulation job, not a calibration"):
        studies.run({**request, "population": "job_plain"})
