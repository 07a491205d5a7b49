"""Cells drawn from a fit spread as the measured cells do."""

import numpy as np
import polars as pl
import pytest
from pytest import approx  # noqa: PT013
from scipy import stats

from heterocell.engine.distributions.families import FAMILIES
from heterocell.engine.distributions.tabulated import quantiles
from heterocell.engine.mixtures.fitting.marginal import MarginalComponent, _condensed, cdf_table

from support import Bench

TREND = {
    "components": [{"family": "normal", "mu": "a + b * size"}],
    "parameters": {"a": {}, "b": {}},
}


def drawn(columns, fit, condition=None, cells=40_000, **more):
    bench = Bench({"measured": pl.DataFrame(columns)}, {"mine": "s = 1; t = 1; A = 0; A' = s"})
    bench.run({"kind": "mixture", "dataset": "measured", "observe": "y", **fit}, job="job_fit")
    spec = {"distribution": "mixture", "fit": "job_fit", "condition": condition}
    request = {"kind": "simulation", "model": "mine", "cells": cells, "t_end": 1, **more}
    readouts = {"last": {"type": "final", "of": "A"}}
    vary = {"s": spec, "t": {"cv": 0.5}}
    return bench.run({**request, "vary": vary, "readouts": readouts})[1]["dataset"]


@pytest.mark.parametrize("cells", [30, 20_000])
def test_a_covariate_keeps_its_spread_and_can_be_correlated(cells):
    random = np.random.default_rng(1)
    size = random.normal(size=cells)
    y = random.normal(10 + size, 0.1)
    table = drawn({"size": size, "y": y}, TREND, correlations=[{"between": ["s", "t"], "rho": 0.8}])
    assert (table["s"].mean(), table["s"].std()) == approx((y.mean(), y.std()), abs=0.015)
    ranks = stats.spearmanr(table["s"], table["t"]).statistic
    assert ranks == approx(6 / np.pi * np.arcsin(0.4), abs=0.01)


def test_a_parameter_for_each_dish_keeps_its_spread_and_counts_weigh():
    random = np.random.default_rng(2)
    dish = np.repeat([0, 1], 500)
    columns = {"dish": dish, "y": random.normal(5 + 4 * dish, 0.1), "n": 1 + 2 * dish}
    fit = {"components": [{"family": "normal", "mu": "m[dish]"}], "parameters": {"m": {}}}
    values = drawn(columns, fit | {"observe": {"value": "y", "count": "n"}})["s"]
    assert (values > 7).mean() == approx(0.75, abs=0.01)
    assert values.filter(values > 7).std() == approx(0.1, rel=0.1)


def test_replicates_are_put_on_the_scale_of_the_first():
    random = np.random.default_rng(3)
    day, size = np.repeat([1, 2, 3], 1000), random.normal(size=3000)
    columns = {"day": day, "size": size, "y": day * random.normal(10 + size, 0.1)}
    values = drawn(columns, TREND | {"replicate": {"column": "day", "scale": True}})["s"]
    assert (values.mean(), values.std()) == approx((10, 1), abs=0.05)


@pytest.mark.parametrize(
    ("split", "condition"),
    [
        ({"condition": "line"}, "b"),
        ({"by": "line"}, "b"),
        ({"by": "line", "condition": "day"}, "b/2"),
        ({"by": "line", "condition": "day", "shared": ["weight"]}, "b/2"),
    ],
)
def test_each_condition_and_group_has_its_own_cells(split, condition):
    random = np.random.default_rng(4)
    line = np.repeat(["a", "b"], 3000)
    size = random.normal(size=6000) * np.where(line == "a", 0.2, 1)
    high = random.random(6000) < 0.7
    y = random.normal(np.where(high, 20 + 2 * size, 5), 0.2)
    columns = {"line": line, "day": np.resize([1, 2], 6000), "size": size, "y": y}
    # The first in the list has the higher median, and so is reported as c2.
    components = [*TREND["components"], {"family": "normal"}]
    values = drawn(columns, TREND | split | {"components": components}, condition)["s"]
    assert stats.ks_2samp(values, y[line == "b"]).statistic < 0.03


def test_many_groups_are_condensed_without_losing_widths_or_a_far_cell():
    random = np.random.default_rng(5)
    mu, sigma = random.lognormal(0, 1, 100_000), random.lognormal(-1, 1, 100_000)
    mu[0] = 1e4
    whole = MarginalComponent(FAMILIES["normal"], np.full(100_000, 1e-5), np.array([mu, sigma]))
    part = _condensed(whole)
    assert len(part.weights) < 1200
    shares = np.array([0.001, 0.05, 0.3, 0.5, 0.8, 0.999])
    assert whole.cdf(quantiles(cdf_table([part]), shares)) == approx(shares, abs=0.002)
    assert 1 - part.cdf(np.array([5000.0]))[0] == approx(1e-5)


def test_quantiles_above_zero_with_cells_that_never_have_the_event():
    parts = [
        MarginalComponent(FAMILIES["normal"], np.array([0.3]), np.array([[0.0], [1.0]])),
        MarginalComponent(FAMILIES["gamma"], np.array([0.5]), np.array([[9.0], [1.0]])),
        MarginalComponent(FAMILIES["never"], np.array([0.2]), np.empty((0, 1))),
    ]
    shares = np.array([0.001, 0.1, 0.5, 0.7, 0.9])
    found = quantiles(cdf_table(parts), shares, 0.0)
    below = 0.3 * stats.norm.cdf(found) + 0.5 * stats.gamma.cdf(found, 9)
    assert ((below - 0.15) / 0.85)[:4] == approx(shares[:4], abs=1e-5)
    assert found[4] == np.inf
