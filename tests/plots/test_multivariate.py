"""The plots of a mixture of several columns, against the cells that were drawn."""

import numpy as np
import polars as pl
import pytest
from matplotlib.contour import ContourSet
from matplotlib.path import Path

from heterocell.engine.plots.gallery import by_name
from heterocell.engine.plots.multivariate import measured
from heterocell.engine.plots.multivariate.gallery import multivariate_plots
from heterocell.engine.plots.parallel.cells import PlottedCells
from heterocell.engine.plots.rendering import finished, render

from support import Bench


def cells(count=6000, columns=2):
    """Two log-normal groups, which the last column tells apart."""
    random = np.random.default_rng(0)
    dose = np.arange(count) % 2
    high = random.random(count) < 0.2 + 0.5 * dose
    logs = 4 + 0.3 * random.normal(size=(count, columns)) + 0.2 * random.normal(size=(count, 1))
    logs[:, -1] += 3 * high
    names = [f"m{k}" for k in range(columns)]
    return pl.DataFrame(np.exp(logs), names).with_columns(dose=dose, high=high), names


def plots_of(table, observe, **more):
    bench = Bench({"cells": table})
    given = {"kind": "mixture", "dataset": "cells", "family": "lognormal", "components": 2}
    result, made = bench.run(given | {"observe": observe, **more}, "job_fit")
    rows = made["dataset"]
    shown = PlottedCells(bench.columns("job_fit"), len(rows), rows.select)
    found = multivariate_plots(
        bench.request("job_fit"), result, shown, lambda k, a, b: rows[a:b, k]
    )
    return by_name(found)


def test_contours_hold_the_stated_shares_of_their_cells():
    table, names = cells()
    figure = plots_of(table, names, condition="dose")["pair-m0-m1"]()
    for dose, axes in enumerate(figure.axes):
        for high, contours in enumerate(axes.findobj(ContourSet)):
            own = np.log(table.filter(dose=dose, high=bool(high))[names].to_numpy())
            held = [
                Path(each.vertices).contains_points(own).mean() for each in contours.get_paths()
            ]
            assert held == pytest.approx([0.9, 0.5], abs=0.04)


def test_a_sample_of_rows_without_their_replicates_scales_matches_the_model(monkeypatch):
    monkeypatch.setattr(measured, "_MOST_ROWS", 4000)
    monkeypatch.setattr(measured, "_BLOCK", 5000)
    table, names = cells(12_000)
    table = table.with_columns(day=pl.int_range(12_000) // 4000)
    table = table.with_columns(pl.col(names) * 2.0 ** pl.col("day"))
    plots = plots_of(table, names, replicate={"column": "day", "scale": True})
    histogram = plots["pairs"]().axes[-1]
    bars, model = histogram.patches[0].get_data().values, histogram.lines[-1].get_ydata()
    assert bars == pytest.approx(model.reshape(-1, 4).mean(axis=1), abs=0.012)


def test_many_columns_are_paged_with_the_telling_one_first_and_the_heat_map_has_the_medians():
    table, names = cells(columns=10)
    plots = plots_of(table, names, covariance="diagonal", components=[{"name": "a"}, {"name": "b"}])
    assert "pairs-page2" in plots
    assert "m9 (log)" in [axes.get_xlabel() for axes in plots["pairs"]().axes]
    with finished(plots["centres"], 100) as figure:
        written = [each.get_text() for each in figure.axes[0].texts]
    medians = [float(each.replace("k", "e3")) for each in written]
    assert sorted(medians)[-1] == pytest.approx(np.exp(7), rel=0.05)
    assert sorted(medians)[:-1] == pytest.approx([np.exp(4)] * 19, rel=0.25)


@pytest.mark.parametrize("more", [{"condition": "dose"}, {"by": "dose", "components": "auto"}])
def test_every_plot_draws_with_limits_gaps_counts_and_a_wild_value(more):
    table, _ = cells(600)
    place = pl.int_range(600)
    gaps = pl.when(place == 1).then(1e12).when(place % 20 > 0).then(pl.col("m0").round() - 50)
    table = table.with_columns(m0=gaps, n=1 + place % 3)
    observe = [
        {"value": "m0", "scale": "asinh", "count": "n"},
        {"value": "m1", "scale": "asinh", "limits": {"upper": 1200}},
    ]
    plots = plots_of(table, observe, family="student_t", max_components=3, **more)
    assert {"shares", "weight-dose", "membership"} < plots.keys()
    for name in plots.keys() - {"membership", "starts", "components"}:
        assert render(plots[name], "png").startswith(b"\x89PNG")
