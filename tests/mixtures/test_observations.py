import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lifelines import AalenJohansenFitter
from mixtures.studies import bench_of, codes, fit, request, two_normals

from heterocell.engine.censoring.rounding import grid_step
from heterocell.schemas.problems import InvalidInputError
from heterocell.schemas.resources import Bins, Detector

BOUNDS = {"lower": "low", "upper": "high"}
X = np.exp(0.3 * two_normals(80))


def as_bounds(low, high, **given):
    return fit({"low": low, "high": high}, observe=BOUNDS, **given).log_likelihood


def test_limits_typed_bounds_and_words_all_censor_alike():
    wanted = as_bounds(np.where(X <= 1, np.nan, X.clip(max=4)), np.where(X >= 4, np.nan, X.clip(1)))
    limited = fit({"x": X}, observe={"value": "x", "limits": {"lower": 1, "upper": 4}})
    text = ["< 1" if x <= 1 else "UNDETERMINED" if x >= 4 else repr(x) for x in X.tolist()]
    typed = fit({"x": text}, observe={"value": "x", "censored": {"Undetermined": ">4"}})
    assert [limited.log_likelihood, typed.log_likelihood] == pytest.approx([wanted] * 2)
    assert (typed.observations.left, typed.observations.right) == (sum(X <= 1), sum(X >= 4))


def test_an_interval_ends_at_its_value_and_rounding_surrounds_it():
    x, observed = np.round(X * 2) / 2, X < 4
    for interval, (before, after) in {0.5: (-0.5, 0), None: (-0.25, 0.25)}.items():
        found = fit(
            {"x": x, "e": observed}, observe={"value": "x", "event": "e", "interval": interval}
        )
        assert found.log_likelihood == pytest.approx(
            as_bounds(x + before * observed, np.where(observed, x + after, np.nan))
        )


def test_a_detectors_limits_and_logarithmic_bins_are_used():
    x = 10 ** (np.round(np.log10(X.clip(max=10**0.6)) * 20) / 20)
    bench = bench_of(x=x)
    bench.columns("cells")[0].detector = Detector(
        lower=None, upper=x.max(), bins=Bins(scale="log", step=0.05)
    )
    found, top = bench.run(request(observe={"value": "x"}))[0], x == x.max()
    wanted = as_bounds(np.where(top, x, x / 10**0.025), np.where(top, np.nan, x * 10**0.025))
    assert found.log_likelihood == pytest.approx(wanted)


@given(
    step=st.sampled_from([1e-8, 0.001, 1 / 12, 1 / 365, 5.0, 2500.0]),
    offset=st.sampled_from([0, 0.5, 1234.25]),
    places=st.lists(st.integers(-3000, 3000), min_size=4, max_size=60, unique=True),
)
def test_the_grid_is_found_in_any_units(step, offset, places):
    spacing = np.gcd.reduce(np.diff(places))
    if np.diff(np.sort(places)).min() <= 2000 * spacing:
        found = grid_step((np.array([*places, places[0]]) + offset) * step)
        assert found == pytest.approx(step * spacing, rel=1e-6)


def test_values_without_ties_or_without_a_grid_are_exact():
    assert grid_step(np.arange(20.0)) is None
    assert grid_step(np.append(X, X[0])) is None
    assert grid_step(np.round(np.repeat(np.arange(40) / 12, 2), 4)) == pytest.approx(1 / 12)


def test_empty_values_are_counted_but_an_unused_covariate_is_not_missed():
    cells = {
        "x": [np.nan, *X[1:]],
        "strain": ["wt"] * 40 + ["mutant"] * 39 + [None],
        "dose": [np.nan] * 41 + [1.0] * 39,
    }
    result = fit(
        cells,
        condition="strain",
        components=[{"name": "a"}, {"name": "b", "mu": "m * dose"}],
        structure={"wt": ["a"], "mutant": ["b"]},
        parameters={"m": {}},
    )
    assert (result.rows.used, result.rows.missing) == (77, 3)


def test_survivors_of_a_simulation_are_censored_at_its_end():
    bench = bench_of(x=X)
    simulation = {
        "kind": "simulation",
        "model": "caspase",
        "cells": 500,
        "t_end": 300,
        "vary": {"km8": {"distribution": "lognormal", "cv": 0.4}},
        "readouts": {"death": {"type": "time_to", "of": "C3a", "threshold": 5000}},
    }
    times = bench.run(simulation, "job_cells")[1]["dataset"]["death"].to_numpy()
    result, _ = bench.run(
        request(dataset="job_cells", observe={"value": "death"}, family="lognormal")
    )
    assert result.observations.right == np.isnan(times).sum() > 0
    assert result.log_likelihood == pytest.approx(
        as_bounds(np.nan_to_num(times, nan=300), times, family="lognormal")
    )


def test_competing_fates_censor_the_event_and_give_each_incidence():
    fates = np.random.default_rng(0).choice(["divided", "died", "arrested", "lost"], len(X))
    event = {
        "column": "fate",
        "observed": ["Divided"],
        "competing": ["died", "arrested"],
        "censored": ["lost"],
    }
    result = fit({"x": X, "fate": fates}, observe={"value": "x", "event": event})
    assert result.log_likelihood == pytest.approx(
        as_bounds(X, np.where(fates == "divided", X, np.nan))
    )
    assert "competing_fates" in codes(result)
    numbers = (
        pl.Series(fates)
        .replace_strict({"lost": 0, "divided": 1, "died": 2, "arrested": 3})
        .to_numpy()
    )
    for number, name in enumerate(("divided", "died", "arrested"), 1):
        peer = AalenJohansenFitter(calculate_variance=False).fit(X, numbers, number)
        wanted = peer.cumulative_density_.to_numpy()[1:, 0]
        assert result.cumulative_incidence["all"].fates[name] == pytest.approx(wanted)


CELLS = {
    "x": X,
    "signed": X - 1,
    "coded": np.resize([1, 2], 80),
    "half": np.resize([0.5, 1], 80),
    "no": np.zeros(80, dtype=int),
    "words": ["3", "n.d."] * 40,
    "strain": ["wt", "mutant"] * 40,
}
ODE = {"model": "caspase", "time": 5, "outputs": {"y": {"of": "C3a"}}}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"observe": {"value": "xx"}}, "observe.value.*no column 'xx'.*'x'"),
        (
            {"observe": {"value": "x", "event": "coded"}},
            "row 2 of column 'coded' holds '2'.*observed and censored",
        ),
        (
            {"observe": {"value": "x", "event": {"column": "coded", "observed": [1]}}},
            "row 2.*not one of '1'",
        ),
        ({"observe": {"value": "x", "event": "no"}}, "every cell is right-censored"),
        ({"observe": {"value": "words"}}, "row 2.*'n.d.'.*observe.censored"),
        ({"observe": {"value": "signed"}, "family": "lognormal"}, "not above 0.*limits.lower"),
        ({"observe": {"lower": "x", "upper": "signed"}}, "row 1.*lower bound"),
        ({"observe": {"value": "x", "count": "half"}}, "observe.count: row 1.*whole number"),
        ({"observe": {"value": "x", "count": "no"}}, "every count is 0"),
        ({"observe": {"value": "x", "truncation": {"lower": 2}}}, "window of observe.truncation"),
        ({"observe": {"value": "half", "interval": 0}}, "fewer than three different values"),
        ({"observe": {"value": "x", "lower": "x"}}, "either value, or both"),
        ({"family": None}, "family: give one of"),
        ({"family": "never"}, "not never"),
        ({"components": [{"shape": 2}]}, "components.0.shape: the family normal has no such field"),
        ({"components": [{"sigma": 0}]}, "components.0.sigma: give a number above 0"),
        ({"components": [{"lamda": 1}]}, "Did you mean 'lambda'"),
        (
            {"components": [{"mu": "slope"}], "parameters": {"slop": {}}},
            "'slope' is neither.*'slop'",
        ),
        ({"components": [{"mu": "a[strain]"}]}, "'a' is not declared"),
        ({"components": [{"mu": "strain"}]}, "row 1 of column 'strain'.*not a number"),
        ({"components": [{"name": "a"}, {"name": "a"}]}, "'a' is used twice"),
        ({"shared": ["rate"]}, "shared: no component has the field 'rate'"),
        ({"condition": "strain", "structure": {"WT2": ["c1"]}}, "no row has the condition 'WT2'"),
        (
            {"condition": "strain", "structure": {"wt": ["c2"]}},
            "structure.wt: no component is 'c2'",
        ),
        ({"censoring": {"family": "gamma"}}, "no cell has a censoring time on the right"),
        ({"replicate": "no"}, "replicate: column 'no' has 1 different"),
        (
            {"replicate": {"column": "strain", "offset": True}, "family": "gamma"},
            "cannot be shifted",
        ),
        ({"ode": ODE | {"set": {"k111": 1}}, "components": [{"mu": "y"}]}, "no 'k111' to set"),
        ({"ode": ODE | {"time": "signed"}, "components": [{"mu": "y"}]}, "ode.time.*below 0"),
    ],
)
def test_faults_are_named(given, message):
    with pytest.raises(ValueError, match=message):
        fit(CELLS, **given)


def test_formulas_too_large_to_differentiate_are_refused_but_a_wide_regression_is_not():
    names = [f"p{k}" for k in range(60)]
    cells = {name: np.random.default_rng(k).normal(size=80) for k, name in enumerate(names)}
    parameters = {f"b{name}": {} for name in names}
    linear = " + ".join(f"b{name} * {name}" for name in names)
    result = fit(cells | {"x": X}, components=[{"mu": linear}], parameters=parameters, starts=1)
    assert result.n_parameters == 61
    with pytest.raises(ValueError, match="terms to differentiate"):
        fit(
            cells | {"x": X},
            components=[{"mu": "asinh(" * 40 + linear + ")" * 40}],
            parameters=parameters,
        )


def test_survivors_without_a_time_are_not_dropped_unasked():
    t = np.random.default_rng(0).lognormal(4, 0.6, 400)
    cells = {"t": np.where(t < 60, t, np.nan), "died": t < 60}
    with pytest.raises(InvalidInputError, match=f"{sum(t >= 60)} of the .* 'false' .* last seen"):
        fit(cells, observe={"value": "t", "event": "died"})
    assert "rows_left_out" in {each.code for each in fit(cells, observe="t").warnings}
    gappy = {"t": np.where(np.arange(400) % 20, t.clip(max=60), np.nan), "died": t < 60}
    assert fit(gappy, observe={"value": "t", "event": "died"}).rows.missing == 20


def test_spellings_of_a_fate_are_one_fate_unless_they_are_listed_apart():
    t = np.random.default_rng(0).normal(10, 1, 90)
    clean, typed = (["died", other, "divided"] * 30 for other in ("died", "Died"))
    event = {"column": "fate", "observed": ["died"], "competing": ["divided"]}
    one, other = (
        fit({"t": t, "fate": fates}, observe={"value": "t", "event": event})
        for fates in (clean, typed)
    )
    assert other.log_likelihood == one.log_likelihood
    assert len(other.cumulative_incidence["all"].fates) == 2
    apart = {"value": "t", "event": {**event, "censored": ["Died"]}}
    assert fit({"t": t, "fate": typed}, observe=apart).observations.exact == 30


def test_yes_and_no_count_as_1_and_0_in_a_formula():
    x = np.random.default_rng(0).normal([0, 3] * 50)
    given = {"components": [{"mu": "a + b * treated"}], "parameters": {"a": {}, "b": {}}}
    result = fit({"x": x, "treated": ["no", "Yes"] * 50}, **given)
    assert result.parameters["b"].estimate == pytest.approx(x[1::2].mean() - x[::2].mean())
