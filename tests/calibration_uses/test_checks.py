"""What the plots show agrees with the data where the model is right, and not where it is wrong."""

from functools import partial

import numpy as np
import polars as pl
import pytest
from scipy import stats

from heterocell.engine.calibration.uses.panels import QUANTILES, unpacked_checks
from heterocell.engine.plots.calibration.gallery import calibration_plots
from heterocell.engine.plots.parallel.cells import PlottedCells
from heterocell.engine.plots.rendering import render

from support import Bench


def checks(studies, name):
    studies[name]
    return {each.kind: each.panels for each in unpacked_checks(studies.kept(f"job_{name}"))}


def plots_of(bench, job):
    cells = PlottedCells(bench.columns(job), bench.n_rows(job), partial(bench.frame, job))
    return dict(calibration_plots(bench.kept(job), cells))


def test_snapshots_have_bands_and_histograms_by_condition(studies):
    found = checks(studies, "flow")
    assert [each.title for each in found["bands"]] == ["dose = 1", "dose = 3"]
    band = found["bands"][1].arrays
    late = studies.frame("data_flow").filter(pl.col("dose") == 3, pl.col("hours") == 6)["signal"]
    assert band["data"][-1] == pytest.approx(np.quantile(late, QUANTILES), rel=0.02)
    assert band["model"][:, [0, 2, 4]] == pytest.approx(band["data"][:, [0, 2, 4]], rel=0.06)
    title, last = found["histogram"][-1]
    assert (len(found["histogram"]), title) == (6, "dose = 3, time 6")
    assert last["data"] == pytest.approx(np.histogram(late, last["edges"])[0] / len(late))
    assert np.abs((last["data"] - last["model"]).cumsum()).max() < 0.06
    assert stats.kstest(found["residuals"][0].arrays["residual"], "norm").statistic < 0.03


def test_survival_is_the_kaplan_meier_curve_beside_the_closed_form(studies):
    curves = checks(studies, "fates")["survival"][0].arrays
    fates, k = studies.frame("data_fates"), studies["fates"].population["all"]["k"]
    lost = (fates["fate"] == "lost").to_numpy()
    measured = stats.ecdf(stats.CensoredData.right_censored(fates["t"].to_numpy(), lost)).sf
    frames = np.arange(1, 24) / 4
    shown = np.interp(frames, curves["time"], curves["data"])
    assert shown == pytest.approx(measured.evaluate(frames), abs=0.01)
    noisy = frames[:, None] * np.exp(0.1 * stats.norm.ppf((np.arange(99) + 0.5) / 99))
    rates = stats.lognorm(np.sqrt(np.log1p(k.cv**2)), scale=k.median)
    expected = rates.cdf(2 / -np.expm1(-noisy / 2)).mean(axis=1)
    assert np.interp(frames, curves["time"], curves["model"]) == pytest.approx(expected, abs=0.025)


def test_a_cells_curve_is_the_model_at_its_estimates(studies):
    found = checks(studies, "tracks")
    title, arrays = found["cells"][-1]
    cell = studies.frame("job_tracks").filter(pl.col("cell") == title.split()[1]).row(0, named=True)
    expected = cell["k"] * cell["dose"] * -np.expm1(-cell["g"] * arrays["grid"]) / cell["g"]
    assert arrays["curve"] == pytest.approx(expected, rel=1e-3)
    # Each cell's two estimates take up to two of its eight degrees of freedom.
    assert found["residuals"][0].arrays["residual"].std() == pytest.approx(np.sqrt(6 / 8), abs=0.05)


def test_a_missing_subpopulation_shows(studies):
    request = studies.calibration("flow", "data_flow") | {"subpopulations": {}, "vary": {"k": {}}}
    studies.run(request, "job_single")
    residuals = checks(studies, "single")["residuals"][0].arrays["residual"]
    assert stats.kstest(residuals, "norm").statistic > 0.1


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("flow", ["bands-signal", "histogram-signal", "residuals-signal"]),
        ("tracks", ["bands-level", "cells-level", "residuals-level", "estimates"]),
        ("fates", ["survival-death", "residuals-death"]),
    ],
)
def test_each_kind_of_data_has_its_plots(studies, name, expected):
    studies[name]
    plots = plots_of(studies, f"job_{name}")
    assert list(plots) == expected
    assert all(render(drawing, "png").startswith(b"\x89PNG") for drawing in plots.values())


@pytest.mark.parametrize(
    ("cells", "unknown"), [(2, {"estimate": ["k"]}), (3, {"vary": {"k": {}}})], ids=["alike", "few"]
)
def test_a_few_cells_at_irregular_times_are_plotted(cells, unknown):
    random = np.random.default_rng(3)
    track, time = np.arange(cells).repeat(5), random.uniform(0, 4, 5 * cells)
    gain = random.choice([1.0, 2.0], len(time))
    level = gain * np.exp(-time * (0.5 + track / 10)) + random.normal(0, 0.02, len(time))
    table = pl.DataFrame({"id": track, "t": time, "gain": gain, "x": level.clip(0.2)})
    bench = Bench({"table": table}, {"decay": "x' = -k * x; x = 1; k = 1"})
    measure = {"of": "gain * x", "observe": {"value": "x", "limits": {"lower": 0.2}}}
    item = {"dataset": "table", "time": "t", "measures": {"x": measure}}
    data = [item, {**item, "cell": "id"}]
    bench.run({"kind": "calibration", "model": "decay", "data": data, **unknown}, "job_few")
    plots = plots_of(bench, "job_few")
    assert {"bands-x-data1", "histogram-x-data0", "cells-x-data1"} <= plots.keys()
    assert all(render(drawing, "svg") for drawing in plots.values())


def test_a_cell_whose_rates_can_swap_gets_estimates_that_fit_it():
    """The mean of its two modes would not."""
    random = np.random.default_rng(5)
    track, time = np.indices((30, 15)).reshape(2, -1)
    a, b = random.lognormal(np.log([0.6, 0.3]), 0.6, (30, 2))[track].T
    level = (np.exp(-b * time) - np.exp(-a * time)) / (a - b) + random.normal(0, 0.005, len(time))
    bench = Bench(
        {"table": pl.DataFrame({"id": track, "t": time, "y": level})},
        {"chain": "x' = -a * x; y' = x - b * y; x = 1; y = 0; a = 0.6; b = 0.3"},
    )
    vary = {"a": {"median": 0.6, "cv": 0.65}, "b": {"median": 0.3, "cv": 0.65}}
    data = [{"dataset": "table", "cell": "id", "time": "t", "measures": {"y": "y"}}]
    own = bench.run({"kind": "calibration", "model": "chain", "vary": vary, "data": data})[1]
    a, b = own["dataset"].select("a", "b").to_numpy()[track].T
    assert np.abs((np.exp(-b * time) - np.exp(-a * time)) / (a - b) - level).max() < 4 * 0.005


@pytest.mark.parametrize("name", ["flow", "tracks", "fates"])
def test_a_right_model_is_not_said_to_miss(studies, name):
    assert "misfit" not in [each.code for each in studies[name].warnings]


@pytest.mark.parametrize("cell", ["id", None])
def test_a_model_that_cannot_fall_again_is_said_to_miss(cell):
    random = np.random.default_rng(1)
    time, rate = np.tile([2.0, 5, 10, 20, 40], 30), random.lognormal(1, 0.3, 30).repeat(5)
    x = 5 * rate * -np.expm1(-0.2 * time) * np.exp(-time / 30) + random.normal(0, 0.4, 150)
    table = pl.DataFrame({"id": np.arange(150) // 5, "t": time, "x": x})
    bench = Bench({"cells": table}, {"rise": "x' = k - d * x; x = 0; k = 2; d = 0.1"})
    data = [{"dataset": "cells", "cell": cell, "time": "t", "measures": {"x": "x"}}]
    request = {"model": "rise", "vary": {"k": {}}, "estimate": ["d"], "data": data}
    warnings = bench.run({"kind": "calibration", **request})[0].warnings
    [said] = (each.message for each in warnings if each.code == "misfit")
    assert "at time 40." in said


def test_tracks_that_end_because_of_their_signal_are_no_misfit():
    random = np.random.default_rng(1)
    time, rate = np.tile([1.0, 2, 4, 8, 16], 200), random.lognormal(1, 0.4, 200).repeat(5)
    x = 10 * rate * -np.expm1(-0.1 * time) + random.normal(0, 0.4, 1000)
    table = pl.DataFrame({"id": np.arange(1000) // 5, "t": time, "x": x})
    table = table.filter(pl.col("x").shift(fill_value=0).cum_max().over("id") < 14)
    bench = Bench({"cells": table}, {"rise": "x' = k - 0.1 * x; x = 0; k = 2"})
    data = [{"dataset": "cells", "cell": "id", "time": "t", "measures": {"x": "x"}}]
    result = bench.run({"kind": "calibration", "model": "rise", "vary": {"k": {}}, "data": data})[0]
    assert len(table.filter(t=16)) < 120
    assert result.parameters["k.median"].estimate == pytest.approx(
        np.exp(np.log(rate).mean()), 0.02
    )
    assert not result.warnings


def test_one_population_is_said_to_miss_two():
    random = np.random.default_rng(1)
    table = pl.DataFrame({"x": random.lognormal(np.resize([2, 4], 600), 0.2)})
    measure = {"of": "x", "noise": "lognormal", "sd": 0.1}
    data = [{"dataset": "cells", "time": 1, "measures": {"x": measure}}]
    request = {"kind": "calibration", "model": "decay", "vary": {"x": {}}, "data": data}
    result = Bench({"cells": table}, {"decay": "x' = -x; x = 100"}).run(request)[0]
    assert [each.code for each in result.warnings] == ["misfit"]
