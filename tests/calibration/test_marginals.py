"""The likelihood and its maximum, against closed forms."""

import numpy as np
import polars as pl
import pytest
from calibration import closed_forms as cf
from scipy import optimize, special, stats

from support import Bench


def check(result, likelihood, within=0.15):
    """The value is right at the estimate, and the estimate is the maximum."""
    found = cf.estimates(result)
    assert result.log_likelihood == pytest.approx(likelihood(found), abs=within)
    assert result.log_likelihood_se < 0.2
    start = np.array(list(found.values()))
    best = optimize.minimize(
        lambda z: -likelihood(dict(zip(found, start * (1 + z), strict=True))),
        np.zeros(len(start)),
        method="SLSQP",
        bounds=[(-0.2, 0.2)] * len(start),
    )
    assert likelihood(found) > -best.fun - 0.2


def test_traces_with_their_standard_errors_and_own_estimates():
    table = cf.decays(80, 1)
    result, cells = cf.calibrate(cf.bench_of(cells=table), **cf.trace_request())
    check(result, lambda values: cf.trace_likelihood(values, table))
    found = cf.estimates(result)
    x = np.array(list(found.values()))
    steps = np.diag(1e-3 * x)

    def at(point):
        return cf.trace_likelihood(dict(zip(found, point, strict=True)), table)

    hessian = [
        [at(x + a + b) - at(x + a - b) - at(x - a + b) + at(x - a - b) for a in steps]
        for b in steps
    ]
    errors = np.sqrt(np.linalg.inv(-np.array(hessian) / 4).diagonal()) * 1e-3 * x
    assert [each.se for each in result.parameters.values()] == pytest.approx(errors, rel=0.05)
    assert cells.columns == ["cell", "A", "k", "true_A"]
    assert np.log(cells["A"] / cells["true_A"]).std() < 0.1
    assert (result.n_observations, result.warnings, result.undetermined) == (80, [], [])


def test_traces_below_a_detection_limit():
    table = cf.decays(60, 2)
    limit = table.filter(pl.col("t") < 4)["x"].min() * 0.999
    table = table.with_columns(pl.col("x").clip(limit))
    observe = {"value": "x", "limits": {"lower": limit}}
    result, _ = cf.calibrate(cf.bench_of(cells=table), **cf.trace_request(observe=observe))
    assert result.measured[0].observations["x"].left > 2
    check(result, lambda values: cf.trace_likelihood(values, table, limit))


def test_snapshots_that_saturate():
    table = cf.decays(20_000, 3, traced=False).with_columns(pl.col("x").clip(None, 110))
    request = cf.snapshot_request(observe={"value": "x", "limits": {"upper": 110}})
    result, cells = cf.calibrate(cf.bench_of(cells=table), **request)

    def likelihood(values):
        law, x = cf.snapshot_law(values | {"x.sd": 0.1}, table), table["x"].to_numpy()
        return np.where(x < 110, law.logpdf(x), law.logsf(x)).sum()

    check(result, likelihood)
    early = cells.filter((pl.col("t") == 0.5) & (pl.col("x") < 110))
    assert np.log(early["A"] / early["true_A"]).std() < 0.11


def test_snapshots_behind_a_gate():
    table = cf.decays(3000, 4, traced=False)
    request = cf.snapshot_request()
    request["data"][0]["where"] = "x > 15"
    result, _ = cf.calibrate(cf.bench_of(cells=table), **request)
    kept = table.filter(pl.col("x") > 15)

    def likelihood(values):
        law = cf.snapshot_law(values | {"x.sd": 0.1}, kept)
        return np.sum(law.logpdf(kept["x"].to_numpy()) - law.logsf(15))

    check(result, likelihood)
    assert result.n_observations == len(kept)


def test_a_noise_far_below_the_spread():
    table = cf.decays(2000, 5, cf.TRUTH | {"x.sd": 1e-3}, traced=False)
    result, _ = cf.calibrate(cf.bench_of(cells=table), **cf.snapshot_request(sd=1e-3))
    x = table["x"].to_numpy()
    check(
        result, lambda values: cf.snapshot_law(values | {"x.sd": 1e-3}, table).logpdf(x).sum(), 0.4
    )


def test_censored_times_of_death():
    table = cf.fates(600, 6)
    result, _ = cf.calibrate(cf.bench_of(cells=table), **cf.fate_request())
    assert result.measured[0].observations["death"].right > 50
    check(result, lambda values: cf.fate_likelihood(values, table))


def test_times_of_death_between_frames():
    table = cf.fates(400, 7).with_columns((pl.col("t") / 3).ceil() * 3)
    observe = {"value": "t", "event": "died", "interval": 3}
    result, _ = cf.calibrate(cf.bench_of(cells=table), **cf.fate_request(observe=observe))

    def likelihood(values):
        law, time = cf.fate_law(values, table), table["t"].to_numpy()
        return np.log(
            np.where(table["died"], law.cdf(time) - law.cdf(time - 3), law.sf(time))
        ).sum()

    check(result, likelihood)


def test_a_pulse_that_never_reaches_the_threshold_in_some_cells():
    # y = A t exp(-t) peaks at A / e, so the time of death jumps from 1 to never.
    random = np.random.default_rng(8)
    height = 3 * np.exp(cf.sigma(0.4) * random.standard_normal(1500))
    grid = np.linspace(1e-3, 1, 2000)
    time = np.interp(1 / height, grid * np.exp(-grid), grid, right=np.inf)
    time *= np.exp(0.05 * random.standard_normal(len(time)))
    bench = cf.Bench(
        {"cells": pl.DataFrame({"t": time.clip(max=3), "died": time < 3})},
        {"model": "x' = -x; y' = x - y; x = A; y = 0; A = 10"},
    )
    item = {"dataset": "cells", "measures": {"death": cf.DEATH | {"threshold": 1, "sd": 0.05}}}
    result, _ = cf.calibrate(bench, vary={"A": {}}, data=[item])
    for name, truth in {"A.median": 3, "A.cv": 0.4}.items():
        found = result.parameters[name]
        assert abs(found.estimate - truth) < 3 * found.se < 0.15 * truth


def test_traces_fates_and_snapshots_together():
    deaths, flow = cf.fates(60, 9), cf.fates(500, 10)
    random = np.random.default_rng(11)

    def measured(table):
        level = table["true_r"] * table["dose"] * table["time"]
        return table.with_columns(y=level * np.exp(0.2 * random.standard_normal(len(table))))

    traces = measured(deaths.join(pl.DataFrame({"time": [2.0, 4, 6]}), how="cross"))
    flow = measured(flow.with_columns(time=pl.lit(5.0)))
    bench = cf.bench_of(traces=traces["id", "time", "y"], deaths=deaths.reverse(), flow=flow)
    level = {"time": "time", "measures": {"y": {"of": "y", "noise": "lognormal"}}}
    data = [
        {"dataset": "traces", "cell": "id", **level},
        {"dataset": "deaths", "cell": "id", "measures": {"death": cf.DEATH}},
        {"dataset": "flow", **level},
    ]
    result, cells = cf.calibrate(bench, vary={"r": {}}, set={"dose": "dose"}, data=data)

    def likelihood(values):
        centre, spread, sd = np.log(values["r.median"]), cf.sigma(values["r.cv"]), values["y.sd"]
        dose, time = deaths["dose"].to_numpy(), deaths["t"].to_numpy()
        rates = np.log(traces["y"] / traces["dose"] / traces["time"]).to_numpy().reshape(-1, 3)
        total = stats.multivariate_normal([centre] * 3, spread**2 + sd**2 * np.eye(3)).logpdf(rates)
        variance = 1 / (spread**-2 + 3 / sd**2)
        own = variance * (centre / spread**2 + rates.sum(axis=1) / sd**2)
        death = stats.lognorm(np.sqrt(variance + 0.1**2), scale=10 / dose / np.exp(own))
        total += np.where(deaths["died"], death.logpdf(time), death.logsf(time))
        law = stats.lognorm(
            np.hypot(spread, sd), scale=5 * np.exp(centre) * flow["dose"].to_numpy()
        )
        return total.sum() - np.log(traces["y"]).sum() + law.logpdf(flow["y"].to_numpy()).sum()

    check(result, likelihood)
    assert result.n_observations == len(cells) == 560
    assert cells["died"][:60].to_list() == deaths["died"].to_list()


def test_two_subpopulations_in_rising_order_with_memberships():
    parts = [cf.decays(n, n, cf.TRUTH | {"A.median": m}) for n, m in ((30, 600), (70, 100))]
    table = pl.concat([parts[0], parts[1].with_columns(pl.col("id") + 30)])
    request = cf.trace_request() | {"vary": {"k": cf.DECAY["k"]}}
    request["subpopulations"] = {name: {"vary": {"A": {}}} for name in ("low", "high")}
    result, cells = cf.calibrate(cf.bench_of(cells=table), **request)
    logs = np.log(table["x"].to_numpy()).reshape(-1, 5)

    def likelihood(values):
        density = 0
        for name, weight in (("low", 1 - values["high.weight"]), ("high", values["high.weight"])):
            own = values | {key: values[f"{name}.{key}"] for key in ("A.median", "A.cv")}
            density += weight * stats.multivariate_normal(*cf.decay_moments(own, cf.TIMES)).pdf(
                logs
            )
        return np.log(density).sum() - logs.sum()

    check(result, likelihood)
    assert result.weights["high"] == pytest.approx(0.3, abs=0.04)
    assert (cells["subpopulation"] == pl.Series(["high"] * 30 + ["low"] * 70)).mean() > 0.95


def test_a_covariate_a_correlation_and_a_shared_constant():
    random = np.random.default_rng(12)
    size = random.uniform(1, 3, 80)
    scores = random.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 80)
    cell, time = np.repeat(np.arange(80), 5), np.tile(cf.TIMES, 80)
    start, rate = 50 * size**1.5 * np.exp(0.3 * scores[:, 0]), np.exp(0.4 * scores[:, 1])
    noise = np.exp(0.1 * random.standard_normal((2, 400)))
    values = {"x": start[cell] * np.exp(-0.3 * time) * noise[0], "y": rate[cell] * time * noise[1]}
    table = pl.DataFrame({"id": cell, "t": time, "size": size[cell], **values})
    measures = {"x": cf.X, "y": cf.X | {"of": "y"}}
    result, _ = cf.calibrate(
        cf.bench_of(cells=table),
        estimate=["k"],
        parameters={"a": {"min": 0}, "b": {}},
        vary={"A": {"median": "a * size^b"}, "r": {}},
        correlations=[{"between": ["A", "r"]}],
        data=[{"dataset": "cells", "cell": "id", "time": "t", "measures": measures}],
    )
    logs = np.hstack([np.log(each).reshape(80, 5) for each in values.values()])

    def likelihood(v):
        first = np.log(v["a"] * size ** v["b"])[:, None] - v["k"] * cf.TIMES
        mean = np.hstack([first, np.tile(np.log(v["r.median"] * cf.TIMES), (80, 1))])
        spreads, rho = cf.sigma(np.array([v["A.cv"], v["r.cv"]])), v["A.r.rho"]
        shared = np.kron(np.outer(spreads, spreads) * [[1, rho], [rho, 1]], np.ones((5, 5)))
        law = stats.multivariate_normal(
            cov=shared + np.diag(np.repeat([v["x.sd"], v["y.sd"]], 5)) ** 2
        )
        return law.logpdf(logs - mean).sum() - logs.sum()

    check(result, likelihood)
    assert result.correlations["all"][0].rho == pytest.approx(0.6, abs=0.2)


@pytest.mark.parametrize(
    ("varied", "law"),
    [
        (
            {"distribution": "gamma"},
            lambda v: stats.gamma(v["A.cv"] ** -2, scale=v["A.mean"] * v["A.cv"] ** 2),
        ),
        (
            {"mean": 60},
            lambda v: stats.lognorm(cf.sigma(v["A.cv"]), scale=60 / np.hypot(1, v["A.cv"])),
        ),
        (
            {"distribution": "normal", "max": 120},
            lambda v: stats.truncnorm(
                *(np.array([0, 120]) - v["A.mean"]) / v["A.sd"], v["A.mean"], v["A.sd"]
            ),
        ),
    ],
)
def test_other_distributions_against_quadrature(varied, law):
    random = np.random.default_rng(13)
    x = random.gamma(9, 60 / 9, 300).clip(max=118) + 5 * random.standard_normal(300)
    item = {"dataset": "cells", "time": 0, "measures": {"x": {"of": "x", "sd": 5}}}
    result, _ = cf.calibrate(
        cf.bench_of(cells=pl.DataFrame({"x": x})), vary={"A": varied}, data=[item]
    )
    grid = np.arange(0.25, 250, 0.5)
    kernel = stats.norm.pdf(x[:, None], grid, 5)
    check(result, lambda values: np.log(kernel @ law(values).pdf(grid) * 0.5).sum())
    assert result.population["all"]["A"].sd == pytest.approx(
        law(cf.estimates(result)).std(), rel=0.02
    )


def test_a_steady_state_and_an_intervention():
    random = np.random.default_rng(14)
    time = np.resize([0.0, 1, 3, 5], 800)
    # At rest x is s / k. The dose doubles s at time 0, and x is halved at time 2.
    shape = 2 - np.exp(-0.5 * time)
    shape -= (time > 2) * (1 - np.exp(-1) / 2) * np.exp(-0.5 * (time - 2))
    x = 8 / 0.5 * shape * np.exp(np.hypot(cf.sigma(0.2), 0.1) * random.standard_normal(800))
    model = "x' = s * (1 + u) - k * x; x = 0; s = 1; k = 2; u = 1"
    result, _ = cf.calibrate(
        cf.Bench({"cells": pl.DataFrame({"t": time, "x": x})}, {"model": model}),
        estimate=["k"],
        vary={"s": {}},
        steady_state={"set": {"u": 0}},
        interventions=[{"at": 2, "set": {"x": "x / 2"}}],
        data=[{"dataset": "cells", "time": "t", "measures": {"x": cf.X | {"sd": 0.1}}}],
    )

    def likelihood(v):
        k = v["k"]
        own = (
            2 - np.exp(-k * time) - (time > 2) * (1 - np.exp(-2 * k) / 2) * np.exp(-k * (time - 2))
        )
        spread = np.hypot(cf.sigma(v["s.cv"]), 0.1)
        return stats.lognorm.logpdf(x, spread, scale=v["s.median"] / k * own).sum()

    check(result, likelihood)


@pytest.mark.study
def test_a_cell_that_only_just_reaches_the_threshold_does_not_hold_up_the_fit():
    """x = A exp(-t) makes y, which decays at the rate g. A cell dies if y's peak reaches 10."""
    random, frames, grid = np.random.default_rng(2), np.arange(4.0), np.linspace(0, 12, 2401)

    def course(g):
        return (np.exp(-g * grid) - np.exp(-grid)) / (1 - g)

    def death(amounts, g):
        rising = np.maximum.accumulate(course(g)) + 1e-12 * grid
        return np.interp(10 / amounts, rising, grid, right=np.inf)

    amounts = np.append(random.lognormal(np.log(17), 0.25, 29), 10.01 / course(0.3).max())
    x = amounts[:, None] * np.exp(-frames) + random.normal(0, 0.3, (30, 4))
    times = np.minimum(death(amounts, 0.3) + random.normal(0, 0.05, 30), 8)

    def exact(values):
        g, median, cv, sd = np.exp(values)
        own = np.linspace(5, 40, 7001)
        logs = stats.norm.logpdf(x[..., None], np.exp(-frames)[:, None] * own, sd).sum(axis=1)
        law, t = stats.norm(death(own, g).clip(max=40), 0.05), times[:, None]
        logs += np.where(t < 8, law.logpdf(t), law.logsf(t))
        logs += stats.lognorm.logpdf(own, cf.sigma(cv), scale=median)
        return special.logsumexp(logs + np.log(own[1] - own[0]), axis=1).sum()

    best = optimize.minimize(lambda v: -exact(v), np.log([0.3, 17, 0.25, 0.3]), tol=0.05)
    traces = pl.DataFrame({"id": np.arange(120) // 4, "t": np.tile(frames, 30), "x": x.ravel()})
    fates = pl.DataFrame({"id": range(30), "t": times, "died": times < 8})
    model = "x' = -x; y' = x - g * y; x = A; y = 0; A = 10; g = 0.2"
    died = cf.DEATH | {"noise": "normal", "sd": 0.05}
    data = [
        {"dataset": "traces", "cell": "id", "time": "t", "measures": {"x": "x"}},
        {"dataset": "fates", "cell": "id", "measures": {"death": died}},
    ]
    bench = Bench({"traces": traces, "fates": fates}, {"model": model})
    for seed in (1, 2, 3):
        result, _ = cf.calibrate(bench, vary={"A": {}}, estimate=["g"], data=data, seed=seed)
        assert result.log_likelihood == pytest.approx(-best.fun, abs=0.5)
        assert result.parameters["g"].lower < np.exp(best.x[0]) < result.parameters["g"].upper
        assert not result.undetermined


def test_a_noise_that_stands_in_for_a_vanished_spread_is_undetermined():
    """A log-normal amount and log-normal noise have the same effect on a snapshot."""
    towards_zero = {"min": 0.05, "prior": {"distribution": "normal", "mean": 0, "sd": 0.1}}
    request = cf.snapshot_request(sd=None) | {
        "parameters": {"A.cv": towards_zero | {"start": 0.05}}
    }
    result, _ = cf.calibrate(cf.bench_of(cells=cf.decays(20_000, 1, traced=False)), **request)
    assert result.parameters["A.cv"].at_bound
    assert result.undetermined == ["x.sd"]
    assert result.parameters["k.sd"].lower < cf.TRUTH["k.sd"] < result.parameters["k.sd"].upper
