import json
import runpy

import numpy as np
import polars as pl
import pytest
from multivariate.colours import (
    NAMES,
    codes,
    draw,
    fitted,
    log_likelihood,
    request,
    scores,
    table,
)
from sklearn.mixture import GaussianMixture

from heterocell.schemas.problems import InvalidInputError

from support import Bench, run_case


@pytest.fixture
def random():
    return np.random.default_rng(5)


def test_the_reference_study(client, shared):
    assert run_case(client, "multivariate-faithful") == []


def test_the_reference_study_on_twenty_seeds(shared):
    holds = runpy.run_path(str(shared / "run_cases.py"))["holds"]
    case = json.loads((shared / "cases" / "multivariate-faithful.json").read_text())
    bench = Bench({"$table": pl.read_csv(shared / case["uploads"]["table"])})
    for step in case["steps"]:
        for seed in range(20):
            result = bench.run(step["job"] | {"seed": seed})[0].model_dump()
            for path, expected in step["expect"].items():
                found = result
                for key in path.split("."):
                    found = found[int(key) if key.isdigit() else key]
                assert holds(found, expected), (seed, path, found)


@pytest.mark.parametrize(
    ("covariance", "theirs"), [("full", "full"), ("diagonal", "diag"), ("shared", "tied")]
)
def test_each_covariance_agrees_with_scikit_learn(random, covariance, theirs):
    values = draw(random, 800)
    result, tables = Bench({"cells": table(values)}).run(request(covariance=covariance))
    peer = GaussianMixture(2, covariance_type=theirs, tol=1e-10, reg_covar=0, random_state=0).fit(
        values
    )
    assert result.bic == pytest.approx(peer.bic(values), abs=1e-3)
    assert log_likelihood(result, values) == pytest.approx(result.log_likelihood, abs=1e-6)
    second = peer.predict_proba(values)[:, peer.means_[:, 0].argmax()]
    assert tables["dataset"]["p_c2"].to_numpy() == pytest.approx(second, abs=1e-3)


def test_one_column_in_a_list_gives_the_fit_of_that_column(random):
    frame = table(np.exp(draw(random, 600)).clip(max=25))
    observe = {"value": "a", "limits": {"upper": 25}, "truncation": {"lower": 0.01}}
    alone, listed = (
        fitted(frame, family="lognormal", observe=each) for each in (observe, [observe])
    )
    assert listed.log_likelihood == pytest.approx(alone.log_likelihood, abs=1e-4)
    theirs, ours = alone.conditions["all"]["c2"], listed.conditions["all"]["c2"]
    assert ours.columns["a"].median == pytest.approx(theirs.median, rel=1e-3)
    assert ours.columns["a"].intervals["mu"].se == pytest.approx(
        theirs.intervals["mu"].se, rel=1e-2
    )
    assert ours.intervals["weight"].lower == pytest.approx(
        theirs.intervals["weight"].lower, rel=1e-3
    )


def test_students_t_with_missing_values(random):
    values = draw(random, 3000, df=4)
    values[random.random(values.shape) < 0.2] = np.nan
    result = fitted(table(values), family="student_t")
    kept = values[~np.isnan(values).all(axis=1)]
    assert (result.n_observations, result.observations.missing) == (len(kept), np.isnan(kept).sum())
    assert result.log_likelihood == pytest.approx(log_likelihood(result, kept), abs=1e-4)
    assert np.abs(scores(result)).max() < 3.5
    assert all(3 < each.df < 5.5 for each in result.conditions["all"].values())


def test_the_asinh_and_log_scales_give_likelihoods_in_the_columns_units(random):
    values = draw(random, 500)
    plain = fitted(table(values)).log_likelihood
    logged = fitted(table(np.exp(values)), family="lognormal")
    assert logged.log_likelihood == pytest.approx(plain - values.sum(), abs=1e-4)
    observe = [{"value": name, "scale": "asinh", "cofactor": 150} for name in NAMES]
    result = fitted(table(150 * np.sinh(values)), observe=observe)
    assert result.log_likelihood == pytest.approx(
        plain - np.log(150 * np.cosh(values)).sum(), abs=1e-4
    )
    column = result.conditions["all"]["c2"].columns["a"]
    assert column.median == pytest.approx(150 * np.sinh(column.mu))


def test_results_do_not_depend_on_the_units(random):
    values = draw(random, 400)
    plain, other = (fitted(table(each)) for each in (values, values * [1e-7, 1, 1e9] + [0, 1e5, 0]))
    assert other.log_likelihood == pytest.approx(plain.log_likelihood - 400 * np.log(100), abs=1e-3)
    assert other.parameters["c2.weight"].se == pytest.approx(
        plain.parameters["c2.weight"].se, rel=1e-2
    )


LIMITS = [{"lower": -0.43, "upper": 3.0}, {"upper": 1.0}, {"lower": -1.35}]


def censored_fit(seed, count, **changes):
    """About 40% of each column's values are beyond its limits."""
    values = draw(np.random.default_rng(seed), count)
    observe = [
        {"value": name, "limits": limits} for name, limits in zip(NAMES, LIMITS, strict=True)
    ]
    return fitted(table(values), observe=observe, seed=seed, **changes)


@pytest.mark.study
def test_heavy_censoring_in_three_columns_leaves_intervals_that_cover():
    results = [censored_fit(seed, 1200) for seed in range(10)]
    read = results[0].observations
    assert 0.35 < (read.left + read.right) / (3 * 1200) < 0.45
    found = np.concatenate([scores(each) for each in results])
    assert abs(found.mean()) < 0.3
    assert 0.88 < np.mean(np.abs(found) < 1.96) <= 1


@pytest.mark.parametrize("step", [0.1, 1.0])
def test_rounded_values_with_counts_keep_their_spread(random, step):
    values = np.round(draw(random, 20_000) / step) * step
    frame = table(values).group_by(NAMES, maintain_order=True).len("n").cast({"n": pl.Int64})
    result = fitted(frame, observe=[{"value": "a", "count": "n"}, "b", "c"])
    assert result.n_observations == 20_000
    assert result.observations.columns["b"].rounded_to == pytest.approx(step)
    assert np.abs(scores(result)).max() < 3.5


def test_a_pile_is_censored_and_a_gate_truncates(random):
    values = draw(random, 6000)
    values[:, 1] = values[:, 1].clip(max=2.5)
    result = fitted(table(values), where="a > -0.5 and c < 0.8")
    assert {"values_piled", "gate_truncates"} <= codes(result)
    assert np.abs(scores(result)).max() < 3.5
    weight = result.parameters["c2.weight"]
    assert abs(weight.estimate - 0.4) < 3 * weight.se


@pytest.mark.parametrize("components", [2, "auto"])
def test_wild_values_and_cells_off_the_diagonal_are_set_aside(random, components):
    values = draw(random, 1000)
    clean = fitted(table(values[3:]))
    values[:3] = [[1e7, 0, 0], [0, -300, 0], [-3.5, 5, 3]]
    result, tables = Bench({"cells": table(values)}).run(request(components=components))
    assert tables["dataset"]["outlier"].arg_true().to_list() == [0, 1, 2]
    assert result.log_likelihood == pytest.approx(clean.log_likelihood, abs=1e-3)
    assert fitted(table(values), outliers="keep").n_observations == 1000


def test_a_rare_group_among_many_cells_is_a_component_and_no_outliers(random):
    values = draw(random, 100_000)
    values[:60] = [12, -9, 4] + 0.5 * random.standard_normal((60, 3))
    result = fitted(table(values), components="auto")
    assert result.observations.outliers == 0
    assert [each.weight for each in result.conditions["all"].values()] == pytest.approx(
        [0.6, 0.4, 6e-4], rel=0.02
    )


def test_many_components_reach_the_optimum_that_a_start_from_the_truth_reaches(random):
    means, weights = random.normal(0, 2.2, (8, 6)), random.dirichlet(np.full(8, 2.0))
    roots = random.normal(0, 0.4, (8, 6, 6)) + 0.6 * np.eye(6)
    labels = random.choice(8, 20_000, p=weights)
    values = means[labels] + (roots[labels] @ random.standard_normal((20_000, 6, 1)))[..., 0]
    start = {
        "weights_init": weights,
        "means_init": means,
        "precisions_init": np.linalg.inv(roots @ roots.mT),
    }
    peer = GaussianMixture(8, tol=1e-7, reg_covar=0, init_params="random_from_data", **start).fit(
        values
    )
    result = fitted(pl.DataFrame(values, list("abcdef")), observe=list("abcdef"), components=8)
    assert result.log_likelihood == pytest.approx(peer.score(values) * 20_000, abs=0.05)


def test_scores_give_the_intervals_that_differences_give(random, monkeypatch):
    frame = table(draw(random, 30_000).clip(max=3.5))
    exact = fitted(frame)
    monkeypatch.setattr("heterocell.engine.multivariate.modelling.curvature._CHEAP", 0)
    ratios = [
        each.se / exact.parameters[name].se for name, each in fitted(frame).parameters.items()
    ]
    assert ratios == pytest.approx(np.ones(20), abs=0.08)
    assert ratios != [1] * 20


def test_cells_piled_inside_a_columns_range_are_a_component(random):
    values = draw(random, 1500, weight=0)
    values[:450, 0] = 0
    result = fitted(table(values), components="auto")
    point, rest = sorted(result.conditions["all"].values(), key=lambda each: each.weight)
    assert point.weight == pytest.approx(0.3, abs=1e-3)
    assert rest.columns["a"].sigma == pytest.approx(values[450:, 0].std(), rel=1e-3)


def test_forty_columns(random):
    second = random.random(1500) < 0.3
    values = random.standard_normal((1500, 40)) + random.standard_normal((1500, 1))
    values[:, :6] += second[:, None] * [4, -4, 4, -4, 4, -4]
    frame = pl.DataFrame(values)
    result = fitted(frame, observe=frame.columns)
    weight = result.parameters["c2.weight"]
    assert weight.estimate == pytest.approx(second.mean(), abs=1e-3)
    assert weight.se == pytest.approx((0.21 / 1500) ** 0.5, rel=0.05)


def test_auto_finds_two_groups_in_thirty_cells_and_one_in_noise(random):
    values = random.standard_normal((30, 2))
    assert fitted(table(values), observe=["a", "b"], components="auto").n_subpopulations == 1
    values[:12] += 8
    assert fitted(table(values), observe=["a", "b"], components="auto").n_subpopulations == 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"family": "gamma"}, "family: gamma takes one column only"),
        ({"censoring": {"family": "normal"}}, "censoring: it takes one column"),
        ({"components": [{"mu": 1}, {}]}, "components.0.mu: with several columns"),
        ({"components": [{"family": "student_t"}, {}]}, "the same family"),
        ({"observe": ["a", "a"]}, "listed twice"),
        ({"observe": ["a", "nope"]}, "observe.1.value"),
        ({"observe": ["a", "b", "total"]}, "observe.2: column 'total' follows exactly"),
        ({"observe": ["a", "one"]}, "same value in 'one'"),
        ({"observe": ["a", {"value": "b", "limits": {"upper": -9}}]}, "right-censored"),
        ({"family": "lognormal"}, "observe.0.value.*above 0"),
        ({"where": "rank < 4"}, "too few for the covariance of 3 columns"),
    ],
)
def test_what_cannot_be_fitted_is_refused_by_name(random, changes, message):
    values = draw(random, 60)
    frame = table(values, total=values[:, 0] + values[:, 1], one=np.ones(60), rank=np.arange(60))
    with pytest.raises(InvalidInputError, match=message):
        fitted(frame, **changes)
