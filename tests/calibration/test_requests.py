"""What is refused, and that the outcome depends on the request alone."""

import numpy as np
import polars as pl
import pytest
from calibration import closed_forms as cf

from heterocell.engine.calibration.modelling.wild_values import tame_range
from heterocell.schemas.problems import InvalidInputError
from heterocell.workers.kinds.calibration import CalibrationJob

from support import run_case

TABLE = cf.decays(12, 1).with_columns(amount=pl.col("t") * 2, zero=pl.lit(0.0))


def measured(name, **measure):
    return {"data": [{"dataset": "cells", "cell": "id", "time": "t", "measures": {name: measure}}]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (measured("xx", of="x"), "measures.xx: the dataset has no column 'xx'. Did you mean 'x'"),
        (measured("x", of="gain * x"), "'gain' is no column, and is not declared in parameters"),
        ({"vary": {"AA": {}}}, "vary: the model has no symbol 'AA'"),
        (measured("zero", of="x", noise="lognormal"), "use normal noise with"),
        ({"parameters": {"gain": {}}}, "no formula uses 'gain'"),
        (
            {"set": {"k": "amount"}, "vary": {"A": {}}},
            "Column 'amount' changes within the cell '0'",
        ),
        ({"correlations": [{"between": ["A", "r"]}]}, "'r' is not varied"),
        ({"vary": {}} | measured("x", of="x", sd=1), "Nothing is left to estimate"),
        ({"subpopulations": {"a": {"weight": 1}, "b": {}}}, "leaves nothing for 'b'"),
        (measured("x", of="log(x - x)"), "x.of: it has no usable value"),
        (measured("x", of="x * zero", noise="lognormal"), "'of' is 0 or less"),
        (measured("x", of="x / A / 1000", noise="lognormal"), "cannot reach the data"),
        (measured("x", of="x / A", threshold=2), "gets to the threshold"),
    ],
)
def test_a_fault_is_named(change, message):
    with pytest.raises(InvalidInputError, match=message):
        cf.calibrate(cf.bench_of(cells=TABLE), **cf.trace_request() | change)


def test_a_dose_that_the_model_ignores_is_refused():
    request = cf.snapshot_request() | {"set": {"dose": "given"}}
    table = cf.decays(100, 1, traced=False).with_columns(given=pl.col("id") % 3)
    with pytest.raises(InvalidInputError, match="'dose' has no effect on what is measured"):
        cf.calibrate(cf.bench_of(cells=table), **request)


@pytest.mark.parametrize("cell", [None, ["dose", "id"]])
def test_a_dose_column_that_nothing_uses_is_pointed_out(cell):
    request = labelled(cf.fate_request(), cell) | {"set": {}}
    result, _ = cf.calibrate(cf.bench_of(cells=cf.fates(100, 1)), **request)
    assert [each.code for each in result.warnings] == ["column_unused"]


def in_dishes(table, name="dish"):
    """The same cells in two dishes, each of which counts them from 0."""
    return table.with_columns((pl.col("id") % 2).alias(name), id=pl.col("id") // 2)


def labelled(request, cell):
    return request | {"data": [each | {"cell": cell} for each in request["data"]]}


@pytest.mark.parametrize("name", ["dish", "place"])
def test_labels_that_recur_in_each_dish_are_never_taken_for_one_cell(name):
    table, request = cf.decays(20, 2), cf.trace_request()
    bench = cf.bench_of(cells=in_dishes(table.drop("true_A"), name))
    with pytest.raises(InvalidInputError, match=rf"give cell as \['{name}', 'id'\]"):
        cf.calibrate(bench, **request)
    result, cells = cf.calibrate(bench, "job_fit", **labelled(request, [name, "id"]))
    assert result.parameters == cf.calibrate(cf.bench_of(cells=table), **request)[0].parameters
    assert cells["cell", name, "id"].row(3) == ("1/1", 1, 1)
    drawn = bench.run({"kind": "synthesis", "fit": "job_fit", "cells": 50})[1]["dataset"]
    assert drawn[name, "id"].n_unique() == 50
    assert cf.calibrate(bench, **labelled(request, ["id"]))[0].n_observations == 10


def test_fates_whose_labels_recur_are_refused_too():
    bench = cf.bench_of(cells=in_dishes(cf.fates(40, 1).sort("dose").with_columns(dose=1.0)))
    with pytest.raises(InvalidInputError, match="recur under different values of 'dish'"):
        cf.calibrate(bench, **labelled(cf.fate_request(), "id"))


@pytest.mark.parametrize(
    ("table", "given"),
    [(cf.decays(20, 2), cf.trace_request()), (cf.fates(20, 1), cf.fate_request())],
)
def test_labels_that_recur_are_refused_where_no_column_names_the_dish(table, given):
    table = table.select(pl.col("id") % 10, pl.exclude("id", "true_A", "true_r"))
    with pytest.raises(InvalidInputError, match="stands for several cells"):
        cf.calibrate(cf.bench_of(cells=table), **labelled(given, "id"))


def test_items_are_joined_by_the_names_of_their_labels_not_by_their_order():
    bench, request = cf.bench_of(cells=in_dishes(cf.decays(20, 2))), cf.trace_request()
    [item] = labelled(request, ["dish", "id"])["data"]
    halves = [item | {"where": "t < 2"}, item | {"where": "t >= 2", "cell": ["id", "dish"]}]
    whole, joined = (cf.calibrate(bench, **request | {"data": k})[0] for k in ([item], halves))
    assert joined.n_observations == 20
    assert joined.log_likelihood == pytest.approx(whole.log_likelihood, abs=0.3)


@pytest.mark.parametrize(("prefix", "codes"), [("", []), ("cell ", ["labels_unmatched"])])
def test_traces_and_fates_with_no_label_in_common_are_pointed_out(prefix, codes):
    fates = cf.fates(20, 1).select("t", "died", id=prefix + pl.col("id").cast(pl.String))
    data = cf.trace_request()["data"]
    data += [{"dataset": "fates", "cell": "id", "measures": {"death": cf.DEATH}}]
    bench = cf.bench_of(cells=cf.decays(20, 2), fates=fates)
    result, _ = cf.calibrate(bench, vary=cf.DECAY | {"r": {}}, data=data)
    assert [each.code for each in result.warnings if each.code.startswith("labels")] == codes


def test_a_time_of_death_in_each_frame_of_a_cell_counts_once():
    table, request = cf.fates(60, 1), labelled(cf.fate_request(), "id")
    frames = table.join(pl.DataFrame({"frame": range(6)}), how="cross")
    bench = cf.bench_of(cells=frames)
    result, _ = cf.calibrate(bench, "job_fit", **request)
    exact = cf.fate_likelihood(cf.estimates(result), table)
    assert result.log_likelihood == pytest.approx(exact, abs=0.3)
    drawn = bench.run({"kind": "synthesis", "fit": "job_fit"})[1]["dataset"]
    assert cf.calibrate(cf.bench_of(cells=drawn), **request)[0].n_observations == 60


def test_gaps_and_the_order_of_rows_change_nothing():
    table = cf.decays(20, 2)
    gap = np.random.default_rng(0).random(len(table)) < 0.3
    holed = table.with_columns(pl.when(pl.Series(~gap)).then("x")).reverse()
    first, second = (
        cf.calibrate(cf.bench_of(cells=each), **cf.trace_request())[0]
        for each in (table.filter(~gap), holed)
    )
    assert second.measured[0].rows.missing == gap.sum()
    assert second.log_likelihood == pytest.approx(first.log_likelihood, abs=0.05)


def test_the_result_is_the_same_if_each_step_runs_in_a_new_worker(monkeypatch):
    request = cf.trace_request()
    request["data"] += [{**cf.snapshot_request()["data"][0], "dataset": "flow"}]
    bench = cf.bench_of(cells=cf.decays(20, 3), flow=cf.decays(2000, 4, traced=False))
    together = cf.calibrate(bench, **request)

    def anew(step):
        return lambda job, *given: step(CalibrationJob(job.job, job.request, job.inputs), *given)

    for name in ("run", "merge"):
        monkeypatch.setattr(CalibrationJob, name, anew(getattr(CalibrationJob, name)))
    apart = cf.calibrate(bench, **request)
    assert apart[0].model_dump(exclude={"dataset"}) == together[0].model_dump(exclude={"dataset"})
    assert apart[1].equals(together[1])


@pytest.mark.parametrize("name", ["theophylline", "transfection", "ngf"])
@pytest.mark.study
def test_reference_study(client, shared, name):
    assert run_case(client, f"calibration-{name}") == []


@pytest.mark.parametrize(
    ("noise", "wild"), [("lognormal", 1e-4), ("normal", 1e6), ("normal", -9999)]
)
def test_a_wild_value_is_set_aside(noise, wild):
    table, request = cf.decays(15, 5), cf.trace_request(noise=noise)
    clean, _ = cf.calibrate(cf.bench_of(cells=table[1:]), **request)
    table[0, "x"] = wild
    result, _ = cf.calibrate(cf.bench_of(cells=table), **request)
    assert result.parameters == clean.parameters
    assert result.measured[0].observations["x"].outliers == 1
    assert "outliers_set_aside" in [each.code for each in result.warnings]


def test_a_long_tail_is_not_wild():
    random = np.random.default_rng(0)
    samples = (random.lognormal(0, sd, n) for sd in (0.3, 1, 2) for n in (30, 3000) * 50)
    cut = [tame_range(each, False) != (-np.inf, np.inf) for each in samples]
    assert not any(cut)
