"""Piles of cells at one value, and gates on the observed column."""

import numpy as np
import pytest
from mixtures.studies import bench_of, codes, fit, request
from scipy import optimize, stats

from heterocell.schemas.problems import InvalidInputError

RANDOM = np.random.default_rng(0)
TRUE = RANDOM.lognormal(3, 0.8, 1500)
AUTO = {"observe": "x", "components": "auto"}


def censored_lognormal(exact=(), left=(), right=(), interval=None):
    data = stats.CensoredData(exact, left=left, right=right, interval=interval)
    sigma, _, scale = stats.lognorm.fit(data, floc=0)
    return np.log(scale), sigma


def only_component(result, condition="all"):
    [part] = result.conditions[condition].values()
    return part.mu, part.sigma


@pytest.mark.parametrize("written", [12.0, 6.0, 0.0])
def test_a_floor_censors_however_it_is_written(written):
    result = fit({"x": np.where(TRUE < 12, written, TRUE)}, family="lognormal", **AUTO)
    wanted = censored_lognormal(TRUE[TRUE >= 12], left=np.full(sum(TRUE < 12), 12))
    assert only_component(result) == pytest.approx(wanted, abs=2e-3)
    [pile] = result.observations.piles
    assert (pile.side, pile.value, pile.cells) == ("lower", written, sum(TRUE < 12))
    assert codes(result) == {"values_piled"}


def test_a_wild_value_does_not_hide_a_floor():
    x = np.log(TRUE).clip(2.5)
    plain, wild = (fit({"x": each}, **AUTO) for each in (x, np.append(x, -999)))
    assert only_component(wild) == pytest.approx(only_component(plain))


def test_each_film_has_its_own_end():
    ends = np.repeat([40, 60], 750)
    x = np.minimum(np.ceil(TRUE / 2) * 2, ends)
    observe = {"value": "x", "interval": 2}
    result = fit({"x": x, "film": ends}, family="lognormal", condition="film", observe=observe)
    for end in (40, 60):
        own = x[ends == end]
        observed = own[own < end]
        wanted = censored_lognormal(
            right=own[own == end] - 2, interval=np.c_[observed - 2, observed]
        )
        assert only_component(result, str(end)) == pytest.approx(wanted, abs=1e-3)


def test_users_can_say_that_there_are_no_limits():
    x = TRUE.clip(12, 60)
    part = fit({"x": x}, observe={"value": "x", "limits": {}}).conditions["all"]["c1"]
    assert (part.mu, part.sigma) == pytest.approx((x.mean(), x.std()))


@pytest.mark.parametrize("components", [2, "auto"])
@pytest.mark.parametrize(
    ("family", "peak"),
    [
        ("normal", RANDOM.normal(4, 0.5, 500)),
        ("normal", RANDOM.normal(1.5, 1, 500)),
        ("lognormal", RANDOM.lognormal(3, 0.3, 500)),
    ],
)
def test_zeros_beside_a_peak_are_a_subpopulation(components, family, peak):
    bench = bench_of(x=np.append(np.zeros(400), peak))
    result, tables = bench.run(request(observe="x", family=family, components=components), "job_a")
    zeros, others = result.conditions["all"].values()
    assert (zeros.median, zeros.weight) == pytest.approx((0, 4 / 9), abs=0.003)
    scaled = np.log(peak) if family == "lognormal" else peak
    assert (others.mu, others.sigma) == pytest.approx((scaled.mean(), scaled.std()), abs=0.01)
    assert tables["dataset"]["component"].to_list() == ["c1"] * 400 + ["c2"] * 500
    assert bench.run({"kind": "goodness_of_fit", "fit": "job_a", "draws": 39})[0].p_value > 0.05


def truncated_lognormal(x, lower, upper, half_step=0.0):
    def loss(p):
        law = stats.lognorm(np.exp(p[1]), scale=np.exp(p[0]))
        each = law.cdf(x + half_step) - law.cdf(x - half_step) if half_step else law.pdf(x)
        return -np.log(each / (law.cdf(upper) - law.cdf(lower))).sum()

    mu, log_sigma = optimize.minimize(loss, [3, 0], method="Nelder-Mead", tol=1e-9).x
    return mu, np.exp(log_sigma)


@pytest.mark.parametrize(
    ("where", "lower", "upper"),
    [({"x": {"min": 15}}, 15, np.inf), ("log(x) > 2 and x < 50", np.exp(2), 50)],
)
def test_a_gate_truncates_also_through_a_transform(where, lower, upper):
    bench = bench_of(x=TRUE)
    bench.run({"kind": "transform", "dataset": "cells", "where": where}, "job_gated")
    wanted = truncated_lognormal(TRUE[(lower < TRUE) & (upper > TRUE)], lower, upper)
    for given in ({"where": where}, {"dataset": "job_gated"}):
        result, _ = bench.run(request(family="lognormal", **AUTO, **given))
        assert only_component(result) == pytest.approx(wanted, abs=1e-4)
        assert codes(result) == {"gate_truncates"}


@pytest.mark.parametrize(("where", "first"), [("x >= 15", 15), ("x > 15", 20), ("x > 11", 15)])
def test_a_rounded_value_passes_a_gate_with_its_whole_range(where, first):
    x = np.round(TRUE / 5) * 5
    result = fit({"x": x}, family="lognormal", observe="x", where=where)
    wanted = truncated_lognormal(x[x >= first], first - 2.5, np.inf, 2.5)
    assert only_component(result) == pytest.approx(wanted, abs=1e-4)


def test_users_can_take_gated_cells_as_the_whole_population():
    result = fit({"x": np.log(TRUE)}, where="x > 3", observe={"value": "x", "truncation": {}})
    assert only_component(result)[0] == pytest.approx(np.log(TRUE)[np.log(TRUE) > 3].mean())


@pytest.mark.parametrize(
    "given",
    [
        {"where": "x < 10 or x > 30"},
        {"where": "x < 50", "observe": {"value": "x", "event": "seen"}},
    ],
)
def test_a_gate_that_is_no_truncation_is_refused(given):
    with pytest.raises(InvalidInputError, match="was gated, but not to one range"):
        fit({"x": TRUE, "seen": np.arange(1500) % 5 > 0}, **given)


def test_families_that_read_a_pile_apart_can_be_compared():
    bench = bench_of(x=np.append(np.zeros(300), RANDOM.lognormal(3, 0.4, 700)))
    for family in ("normal", "lognormal"):
        bench.run(request(observe="x", family=family, components=2), f"job_{family}")
    compared, _ = bench.run({"kind": "comparison", "fits": ["job_normal", "job_lognormal"]})
    assert compared.models[0].delta_bic > 50


def test_a_selection_keeps_points_and_outliers():
    x = np.concatenate([np.zeros(100), RANDOM.lognormal(3, 0.3, 300), [1e6]])
    bench = bench_of(x=x, c=["a"] * 200 + ["b"] * 201)
    given = {"observe": "x", "family": "lognormal", "components": 2, "condition": "c"}
    bench.run(request(**given), "job_fit")
    selected, _ = bench.run({"kind": "selection", "fit": "job_fit"})
    winner = bench.result(selected.fit)
    assert selected.ranking[0].structure == {"a": ["c1", "c2"], "b": ["c2"]}
    assert (winner.observations.outliers, winner.conditions["a"]["c1"].median) == (1, 0)
    predicted, _ = bench.run({"kind": "prediction", "fit": selected.fit, "values": [1.0]})
    assert predicted.conditions["a"].survival.estimate == pytest.approx([0.5], abs=0.01)


@pytest.mark.parametrize(("where", "lower"), [("x >= 15", 15), ("x >= 0", None)])
def test_synthetic_cells_carry_the_gate(where, lower):
    bench = bench_of(x=TRUE)
    bench.run(request(family="lognormal", where=where), "job_fit")
    drawn = bench.run({"kind": "synthesis", "fit": "job_fit"})[1]["dataset"]
    assert drawn["window_lower"].unique().to_list() == [lower]
    assert drawn["value"].min() > (lower or 0)
