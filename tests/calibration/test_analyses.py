"""Profiles, comparisons, and what a calibration says that it cannot determine."""

import numpy as np
import polars as pl
import pytest
from calibration import closed_forms as cf
from scipy import optimize, stats

from heterocell.schemas.problems import InvalidInputError

from support import Bench


def codes(result):
    return [each.code for each in result.warnings]


def test_the_limits_of_a_profile_are_those_of_the_closed_form():
    table = cf.decays(25, 1)
    bench = cf.bench_of(cells=table)
    result, _ = cf.calibrate(bench, "fit", **cf.trace_request())
    profile = bench.run({"kind": "profile", "fit": "fit", "parameters": ["k.sd"]})[0]
    found = cf.estimates(result)
    others = [name for name in found if name != "k.sd"]
    for limit in (profile.parameters["k.sd"].lower, profile.parameters["k.sd"].upper):
        best = optimize.minimize(
            lambda z, sd: (
                -cf.trace_likelihood(dict(zip(others, np.exp(z), strict=True)) | sd, table)
            ),
            np.log([found[name] for name in others]),
            ({"k.sd": limit},),
        )
        assert result.log_likelihood + best.fun == pytest.approx(1.92, abs=0.12)
    assert profile.warnings == []


@pytest.mark.parametrize("sd", [0.0, 0.08])
def test_whether_a_rate_varies_is_tested_on_the_boundary(sd):
    bench = cf.bench_of(cells=cf.decays(40, 3, cf.TRUTH | {"k.sd": sd}))
    cf.calibrate(bench, "varies", **cf.trace_request())
    cf.calibrate(bench, "constant", **cf.trace_request() | {"vary": {"A": {}}, "estimate": ["k"]})
    (test,) = bench.run({"kind": "comparison", "fits": ["varies", "constant"]})[0].tests
    assert (test.method, test.df, test.larger) == ("chi2_mixture", 1, "varies")
    assert (test.p_value < 0.01) == (sd > 0)
    if test.statistic > 0.01:
        assert test.p_value == pytest.approx(stats.chi2.sf(test.statistic, 1) / 2)


@pytest.mark.parametrize("factor", [1, 5])
@pytest.mark.study
def test_a_second_subpopulation_is_tested_by_a_bootstrap(factor):
    table = cf.decays(150, 4, traced=False)
    table = table.with_columns(pl.col("x") * pl.when(pl.col("id") < 50).then(factor).otherwise(1))
    bench = cf.bench_of(cells=table)
    request = cf.snapshot_request() | {"set": {"k": 0.5}, "vary": {"A": {}}}
    two = {name: {"vary": {"A": {"cv": "cv"}}} for name in ("low", "high")}
    cf.calibrate(bench, "one", **request)
    cf.calibrate(
        bench, "two", **request | {"subpopulations": two, "parameters": {"cv": {"min": 0}}}
    )
    (test,) = bench.run({"kind": "comparison", "fits": ["one", "two"], "draws": 19})[0].tests
    assert test.method == "bootstrap"
    assert (test.p_value == 0.05) == (factor > 1)


def test_fits_of_other_cells_are_not_compared():
    bench = cf.bench_of(cells=cf.fates(60, 1))
    request = cf.fate_request()
    cf.calibrate(bench, "all", **request)
    request["data"][0]["where"] = "id > 5"
    cf.calibrate(bench, "some", **request)
    with pytest.raises(InvalidInputError, match="of different cells"):
        bench.run({"kind": "comparison", "fits": ["all", "some"]})


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_two_rates_that_only_multiply_leave_the_other_intervals_as_they_are(seed):
    table = cf.decays(30, 5)
    bench = Bench({"cells": table}, {"model": "x' = -k * g * x; x = A; A = 30; k = 1; g = 1"})
    request = cf.trace_request() | {"vary": {"A": {}, "k": {}}, "seed": seed}
    free, fixed = (cf.calibrate(bench, **request, estimate=k)[0] for k in (["g"], []))
    assert sorted(free.undetermined) == ["g", "k.median"]
    for name in ("A.median", "A.cv", "k.cv"):
        assert free.parameters[name].se == pytest.approx(fixed.parameters[name].se, rel=0.3)


def test_a_gain_and_an_amount_are_named_as_undetermined():
    request = cf.trace_request(of="gain * x") | {"parameters": {"gain": {"min": 0}}}
    result, _ = cf.calibrate(cf.bench_of(cells=cf.decays(40, 5)), **request)
    assert sorted(result.undetermined) == ["A.median", "gain"]
    assert "not_identifiable" in codes(result)
    assert result.parameters["k.mean"].se == pytest.approx(0.014, rel=0.3)


def test_a_prior_determines_them():
    prior = {"distribution": "lognormal", "median": 2, "cv": 0.1}
    request = cf.trace_request(of="gain * x") | {"parameters": {"gain": {"prior": prior}}}
    result, _ = cf.calibrate(cf.bench_of(cells=cf.decays(40, 5)), **request)
    assert result.undetermined == []
    assert result.parameters["gain"].estimate == pytest.approx(2, rel=0.03)
    assert result.parameters["gain"].se == pytest.approx(0.2, rel=0.1)


@pytest.mark.parametrize(("fast", "slow"), [("a", "b"), ("b", "a")])
def test_two_rates_that_can_swap_follow_the_order_of_the_model(fast, slow):
    random = np.random.default_rng(6)
    time = np.tile([0.3, 0.7, 1.5, 3, 6, 12], 30)
    a, b = (np.repeat(m * np.exp(0.2 * random.standard_normal(30)), 6) for m in (2, 0.2))
    y = (np.exp(-b * time) - np.exp(-a * time)) / (a - b) + 0.005 * random.standard_normal(180)
    table = pl.DataFrame({"id": np.repeat(np.arange(30), 6), "t": time, "y": y})
    model = f"x' = -a * x; y' = x - b * y; x = 1; y = 0; {fast} = 0.9; {slow} = 0.5"
    result, _ = cf.calibrate(
        cf.Bench({"cells": table}, {"model": model}),
        vary={"a": {}, "b": {}},
        data=[{"dataset": "cells", "cell": "id", "time": "t", "measures": {"y": "y"}}],
    )
    assert codes(result) == ["can_swap"]
    assert result.population["all"][fast].median == pytest.approx(2, rel=0.12)
    assert result.population["all"][slow].median == pytest.approx(0.2, rel=0.12)


@pytest.mark.study
def test_intervals_cover_the_truth():
    covered = []
    for seed in range(8):
        result, _ = cf.calibrate(cf.bench_of(cells=cf.decays(40, 100 + seed)), **cf.trace_request())
        covered += [
            each.lower < cf.TRUTH[name] < each.upper for name, each in result.parameters.items()
        ]
    assert np.mean(covered) >= 0.85
