"""The channels of a log amplifier are found in a table that does not state them."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from heterocell.engine.censoring import reader
from heterocell.engine.censoring.rounding import grid_step, log_grid_step

from support import Bench

FIT = {"kind": "mixture", "dataset": "cells", "observe": "x", "family": "lognormal"}


def channels(cells, per_decade=256):
    logs = np.log10(np.random.default_rng(0).lognormal(5, 0.5, cells))
    return 10 ** ((np.floor(per_decade * logs) + 0.5) / per_decade)


def found(values):
    return log_grid_step(values, False, grid_step(values))


@pytest.mark.parametrize("cells", [300, 200_000])
@pytest.mark.parametrize("written", [np.float64, np.float32, lambda x: x.round(3)])
def test_channels_show_through_the_rounding_of_print(cells, written):
    assert found(written(channels(cells)).astype(float)) == pytest.approx(1 / 256, rel=1e-4)


@pytest.mark.parametrize("cells", [60, 1000, 100_000])
def test_other_values_have_no_log_grid(cells):
    random = np.random.default_rng(1)
    x = random.lognormal(5, 0.5, cells)
    narrow, peaks = random.normal(1e6, 20, cells).round(), 2.0 ** random.integers(1, 6, cells)
    for values in (x, x.round(), x.round(2), x.astype(np.float32).astype(float), narrow, peaks):
        assert found(values) is None


def test_channels_are_fitted_as_ranges_and_pass_the_test_of_fit():
    x = channels(100_000, 64)
    bench = Bench({"cells": pl.DataFrame({"x": x})})
    result = bench.run(FIT | {"components": 1}, "fit")[0]
    (only,) = result.conditions["all"].values()
    law = stats.lognorm(only.sigma, scale=np.exp(only.mu))
    shares = law.cdf(x * 10 ** (0.5 / 64)) - law.cdf(x / 10 ** (0.5 / 64))
    assert result.log_likelihood == pytest.approx(np.log(shares).sum(), abs=0.01)
    assert bench.run({"kind": "goodness_of_fit", "fit": "fit"})[0].p_value > 0.05


@pytest.mark.parametrize("looked", [False, True])
def test_a_stored_fit_reads_its_rows_as_it_did(monkeypatch, looked):
    bench = Bench({"cells": pl.DataFrame({"x": channels(1000)})})
    with monkeypatch.context() as patch:
        if not looked:
            patch.setattr(reader, "log_grid_step", lambda *_: None)
        result = bench.run(FIT | {"components": 1}, "fit")[0]
    assert result.observations.interval == 1000 * looked
    again = bench.run({"kind": "selection", "fit": "fit"})[0].ranking[0]
    assert again.log_likelihood == pytest.approx(result.log_likelihood)
