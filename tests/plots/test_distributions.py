"""The curves and bars of a mixture's plots, against independent figures."""

from contextlib import nullcontext

import numpy as np
import polars as pl
import pytest
from matplotlib.patches import StepPatch
from scipy import stats

from heterocell.engine.plots.distributions import histogram_figure, survival_figure
from heterocell.engine.plots.measurements import Measurements
from heterocell.workers.fits import Source

from support import Bench


def measured(columns, **request):
    bench = Bench({"cells": pl.DataFrame(columns)})
    result, _ = bench.run({"kind": "mixture", "dataset": "cells", **request}, job="job_fit")
    source = Source(bench.request("job_fit"), bench, np.zeros(1, dtype=np.int64))
    return Measurements(
        source.spec,
        result,
        lambda: source.selection,
        lambda: source.restored(bench.kept("job_fit")),
        nullcontext(),
    )


def test_bars_and_curve_meet_the_truth_under_heavy_censoring():
    random, truth = np.random.default_rng(1), stats.lognorm(0.6, scale=100)
    times, stopped = truth.rvs(40_000, random_state=random), random.uniform(20, 250, 40_000)
    columns = {"t": np.minimum(times, stopped), "seen": times <= stopped}
    fit = measured(
        columns, observe={"value": "t", "event": "seen"}, family="lognormal", components=1
    )
    (axes,) = histogram_figure(fit, ["all"]).axes
    observed, everyone = (each.get_data() for each in axes.findobj(StepPatch))
    edges = everyone.edges
    assert observed.values == pytest.approx(
        np.histogram(times[times <= stopped], edges)[0] / 40_000, abs=1e-9
    )
    inside = edges[1:] < 200
    assert everyone.values[inside] == pytest.approx(np.diff(truth.cdf(edges))[inside], abs=0.003)
    x, y = axes.lines[0].get_data()
    assert y == pytest.approx(truth.pdf(x) * x * np.log(edges[1] / edges[0]), abs=5e-4)
    assert f"model {truth.sf(250):.0%}" in axes.texts[0].get_text()


def test_the_model_is_averaged_over_a_covariate():
    random = np.random.default_rng(2)
    size = random.normal(size=3000)
    fit = measured(
        {"size": size, "y": random.normal(3 * size, 1)},
        observe={"value": "y"},
        components=[{"family": "normal", "mu": "slope * size"}],
        parameters={"slope": {}},
    )
    for line in survival_figure(fit, ["all"]).axes[0].lines:
        x, y = line.get_data()
        assert y == pytest.approx(stats.norm(0, np.sqrt(10)).sf(x), abs=0.025)


def test_a_truncated_model_is_drawn_within_its_window():
    values = np.random.default_rng(3).normal(size=8000)
    observe = {"value": "x", "truncation": {"lower": 0.0}}
    fit = measured({"x": values[values > 0]}, observe=observe, family="normal", components=1)
    for line in survival_figure(fit, ["all"]).axes[0].lines:
        x, y = line.get_data()
        assert y == pytest.approx(stats.halfnorm.sf(x), abs=0.025)
