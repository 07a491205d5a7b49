"""Whole models against likelihoods that are written out here, and against differences."""

import numpy as np
import polars as pl
import pytest
from mixtures.studies import LAWS, bench_of, fit, model_of, request, two_normals
from scipy import integrate, stats

from heterocell.engine.mixtures.modelling.objective import MixtureObjective
from heterocell.engine.mixtures.search.multistart import best_fit

from support import Bench

BOUNDS = {"lower": "low", "upper": "high"}
DECAY = "model m; A -> B; k * A^2 / (K + A); B -> ; 0.1 * B; A = 5; B = 0; k = 1; K = 2; end"


def varied_cells(count=240):
    """Every kind of row, in three conditions."""
    random = np.random.default_rng(3)
    x, kind = np.exp(0.3 * two_normals(count)), random.integers(4, size=count)
    return {
        "low": np.select([kind == 1, kind == 3], [np.nan, 0.8 * x], x),
        "high": np.where(kind == 2, np.nan, x),
        "x": np.ceil(x * 4) / 4,
        "seen": kind != 2,
        "entry": np.where(kind == 1, np.nan, 0.5 * x),
        "n": random.integers(4, size=count),
        "strain": random.choice(["a", "b", "c"], count),
        "day": random.choice(["mon", "tue"], count),
        "dose": random.choice([0.0, 1.0, 3.0], count),
    }


def density(result, function, x, condition="all"):
    parts = result.conditions[condition].values()
    laws = [
        (p.weight, LAWS[p.family][1](*(v.estimate for v in list(p.intervals.values())[1:])))
        for p in parts
    ]
    return sum(weight * getattr(law, function)(x) for weight, law in laws)


@pytest.mark.parametrize(
    "given",
    [
        {"components": 3, "family": "lognormal", "observe": BOUNDS | {"count": "n"}},
        {
            "components": [{"family": "gamma"}, {"family": "student_t"}, {"family": "never"}],
            "observe": BOUNDS,
        },
        {
            "components": 2,
            "family": "weibull",
            "observe": BOUNDS | {"truncation": {"lower": "entry", "upper": 50}},
        },
        {
            "components": 2,
            "shared": ["weight", "sigma"],
            "replicate": {"column": "day", "scale": True, "offset": True},
        },
        {"components": 2, "observe": BOUNDS, "censoring": {"family": "gamma", "side": "left"}},
        {
            "components": 2,
            "observe": {"value": "x", "event": "seen", "interval": 0.25},
            "censoring": {"family": "johnsonsu"},
        },
        {
            "components": [
                {"mu": "a[day] + b * dose^h", "sigma": "s", "weight": "s / (2 + s + h)"},
                {"mu": "a[strain] * a[day]"},
            ],
            "structure": {"a": ["c1"]},
            "parameters": {
                "a": {"prior": {"distribution": "normal", "mean": 1, "sd": 2}},
                "h": {"prior": {"distribution": "lognormal", "median": 1, "cv": 0.5}},
                "b": {},
                "s": {},
            },
        },
        {
            "components": [{"mu": "y"}, {"mu": "y + 2"}],
            "ode": {
                "model": "decay",
                "time": "dose",
                "set": {"k": "k", "A": "a^2 + dose"},
                "outputs": {"y": {"of": "B + sqrt(A)"}},
            },
            "parameters": {"k": {"min": 0.1, "max": 10}, "a": {"min": 0.5, "max": 3}},
            "starts": 1,
        },
    ],
)
def test_gradient_and_curvature_agree_with_differences(given):
    bench = Bench({"cells": pl.DataFrame(varied_cells(), nan_to_null=True)}, {"decay": DECAY})
    model, cancelled = (
        model_of(bench, request(condition="strain", **given)),
        np.zeros(1, dtype=np.int64),
    )
    objective, (lower, upper) = (
        MixtureObjective(model, model.sample.cells, cancelled),
        model.unknowns[:2],
    )
    x = best_fit(model, 0, cancelled)[0].x + np.random.default_rng(0).normal(0, 0.02, model.size)
    x = np.clip(x, lower + 1e-3, upper - 1e-3)
    gradient, curvature, _ = objective.derivatives(x)
    steps = 1e-5 * np.eye(model.size)
    first_differences = (objective.values(x + steps) - objective.values(x - steps)) / 2e-5
    second_differences = (
        np.array([objective.derivatives(x - s)[0] - objective.derivatives(x + s)[0] for s in steps])
        / 2e-5
    )
    assert gradient == pytest.approx(first_differences, rel=1e-4, abs=1e-3)
    assert curvature.toarray() == pytest.approx(second_differences, rel=1e-3, abs=1e-2)


def test_every_kind_of_row_with_counts_and_truncation():
    cells = varied_cells()
    observe = BOUNDS | {"count": "n", "truncation": {"lower": "entry", "upper": 50}}
    result = fit(cells, components=[{"family": "lognormal"}, {"family": "gamma"}], observe=observe)
    low, high, entry = (
        np.nan_to_num(cells["low"]),
        np.nan_to_num(cells["high"], nan=50),
        np.nan_to_num(cells["entry"]),
    )
    mass = density(result, "cdf", high) - density(result, "cdf", low)
    chance = np.where(low == high, density(result, "pdf", low), mass)
    chance /= density(result, "cdf", 50) - density(result, "cdf", entry)
    assert result.log_likelihood == pytest.approx(cells["n"] @ np.log(chance), abs=1e-7)
    assert result.n_observations == cells["n"].sum()


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("interval", [0, 0.5])
def test_a_censoring_distribution_competes_with_the_event(side, interval):
    random, sign = np.random.default_rng(4), 1 if side == "right" else -1
    times, stops = two_normals(150), random.normal(2.5 + 2 * sign, 2, 150)
    seen = sign * times < sign * stops
    x = np.where(seen, times, stops)
    x = np.ceil(x / interval) * interval if interval else x
    text = [
        f"{'' if s else '>' if sign > 0 else '<'}{v!r}"
        for s, v in zip(seen, x.tolist(), strict=True)
    ]
    result = fit(
        {"x": text},
        components=2,
        observe={"value": "x", "interval": interval},
        censoring={"family": "normal", "side": side},
    )
    law = stats.norm(*(result.parameters[f"censoring.{name}"].estimate for name in ("mu", "sigma")))
    tail = "sf" if side == "right" else "cdf"

    def joint(t, event):
        if event:
            return density(result, "pdf", t) * getattr(law, tail)(t)
        return law.pdf(t) * density(result, tail, t)

    chances = [
        integrate.fixed_quad(joint, v - interval, v, (s,), 20)[0] if interval else joint(v, s)
        for v, s in zip(x, seen, strict=True)
    ]
    assert result.log_likelihood == pytest.approx(np.log(chances).sum(), abs=1e-6)
    assert result.n_parameters == 7


def test_a_regression_on_each_cells_covariate_is_least_squares():
    random = np.random.default_rng(5)
    size = random.uniform(100, 900, 8000)
    x = 3 + 0.02 * size + random.normal(0, 2, len(size))
    result = fit(
        {"x": x, "size": size}, components=[{"mu": "a + b * size"}], parameters={"a": {}, "b": {}}
    )
    line = stats.linregress(size, x)
    assert result.parameters["a"].estimate == pytest.approx(line.intercept, rel=1e-6)
    assert result.parameters["b"].estimate == pytest.approx(line.slope, rel=1e-6)
    assert result.parameters["b"].se == pytest.approx(line.stderr, rel=1e-3)
    assert result.conditions["all"]["c1"].mu == pytest.approx(x.mean())


def test_given_weights_are_normalised_and_free_ones_share_the_rest():
    cells = {"x": two_normals(400)}
    given = fit(cells, components=[{"weight": 1}, {"weight": 3}]).conditions["all"]
    assert [each.weight for each in given.values()] == pytest.approx([0.25, 0.75])
    rest = fit(cells, components=[{"name": "a", "weight": 0.3}, {}, {}]).conditions["all"]
    assert rest["c1"].weight + rest["c2"].weight == pytest.approx(0.7)
    with pytest.raises(ValueError, match="sum above 1"):
        fit(cells, components=[{"weight": 0.7}, {"weight": 0.6}, {}])


def test_a_model_without_free_parameters_is_only_evaluated():
    x = two_normals(50)
    result = fit({"x": x}, components=[{"mu": "m", "sigma": 2}], parameters={"m": {"fixed": 1}})
    assert result.log_likelihood == pytest.approx(stats.norm.logpdf(x, 1, 2).sum())
    assert (result.n_parameters, result.parameters) == (0, {})


def test_a_prior_counts_in_the_posterior_alone():
    x, prior = two_normals(20), {"distribution": "normal", "mean": -1, "sd": 0.5}
    result = fit({"x": x}, components=[{"mu": "m", "sigma": 2}], parameters={"m": {"prior": prior}})
    mode = (x.sum() / 4 - 4) / (len(x) / 4 + 4)
    assert result.parameters["m"].estimate == pytest.approx(mode)
    assert result.log_likelihood == pytest.approx(stats.norm.logpdf(x, mode, 2).sum())
    assert result.log_posterior == pytest.approx(
        result.log_likelihood + stats.norm.logpdf(mode, -1, 0.5)
    )


def test_memberships_follow_from_bayes_rule_and_keep_the_rows():
    cells = varied_cells()
    result, tables = bench_of(**cells).run(
        request(components=2, observe=BOUNDS, condition="strain", where="dose > 0")
    )
    table = tables["dataset"]
    assert table.drop("p_c1", "p_c2", "component").equals(
        pl.DataFrame(cells, nan_to_null=True).filter(pl.col("dose") > 0)
    )
    for row in table.iter_rows(named=True):
        low, high = (
            -np.inf if row["low"] is None else row["low"],
            np.inf if row["high"] is None else row["high"],
        )
        odds = [
            p.weight
            * (
                stats.norm.pdf(low, p.mu, p.sigma)
                if low == high
                else np.ptp(stats.norm.cdf([low, high], p.mu, p.sigma))
            )
            for p in result.conditions[row["strain"]].values()
        ]
        assert row["p_c1"] == pytest.approx(odds[0] / sum(odds), abs=1e-9)
        assert row["component"] == ("c1", "c2")[np.argmax(odds)]
