"""Profiles, posteriors, predictions and synthetic data."""

import numpy as np
import pytest
from mixtures.studies import bench_of, codes, request, two_normals
from scipy import optimize, special, stats

HALF_CHI2 = stats.chi2.ppf(0.95, 1) / 2


def after_fit(cells, given, kind, **options):
    bench = bench_of(**cells)
    bench.run(request(**given), "job_fit")
    return bench.run({"kind": kind, "fit": "job_fit", **options})


def test_profiles_of_a_normal_match_their_closed_forms():
    x = two_normals(15)
    found = after_fit({"x": x}, {}, "profile")[0].parameters
    reach = x.std() * np.sqrt(np.expm1(2 * HALF_CHI2 / 15))
    assert (found["c1.mu"].lower, found["c1.mu"].upper) == pytest.approx(
        (x.mean() - reach, x.mean() + reach), abs=2e-3
    )
    for limit in (found["c1.sigma"].lower, found["c1.sigma"].upper):
        drop = np.sum(
            stats.norm.logpdf(x, x.mean(), x.std()) - stats.norm.logpdf(x, x.mean(), limit)
        )
        assert drop == pytest.approx(HALF_CHI2, abs=5e-3)


def test_the_profile_of_a_free_weight_among_three_is_binomial():
    x = np.random.default_rng(0).normal(np.repeat([0, 50, 100], [8, 30, 62]))
    found = after_fit({"x": x}, {"components": 3}, "profile")[0].parameters
    for name, count in {"c1.weight": 8, "c3.weight": 62}.items():

        def excess(w, count=count):
            return (
                stats.binom.logpmf(count, 100, count / 100)
                - stats.binom.logpmf(count, 100, w)
                - HALF_CHI2
            )

        wanted = [optimize.brentq(excess, count / 100, end) for end in (1e-6, 1 - 1e-6)]
        assert [found[name].lower, found[name].upper] == pytest.approx(wanted, abs=3e-4)


def test_a_profile_says_what_cannot_be_identified():
    given = {
        "components": [{"mu": "a * b"}],
        "parameters": {"a": {"min": 0.01, "max": 100}, "b": {"min": 1, "max": 1e4}},
    }
    result, _ = after_fit({"x": two_normals(100)}, given, "profile")
    a, b = result.parameters["a"], result.parameters["b"]
    assert (a.identifiable, a.lower, b.identifiable, b.lower) == (False, None, False, None)
    assert a.upper == pytest.approx(two_normals(100).mean() + 0.39, abs=0.05)
    assert result.parameters["c1.sigma"].identifiable
    assert codes(result) == {"not_identifiable"}


def test_default_priors_give_students_posterior_and_no_evidence():
    x = two_normals(12)
    result, tables = after_fit({"x": x}, {}, "posterior", ess=8000)
    law, found = stats.t(11, x.mean(), stats.sem(x)), result.parameters["c1.mu"]
    assert (found.mean, found.sd, found.lower) == pytest.approx(
        (law.mean(), law.std(), law.ppf(0.025)), abs=0.05
    )
    assert found.rhat < 1.01
    assert found.ess > 8000
    assert (result.log_evidence, codes(result)) == (None, {"no_evidence"})
    assert tables["dataset"]["c1.mu"].mean() == pytest.approx(found.mean)


@pytest.mark.parametrize(
    ("stated", "prior"),
    [
        ({"min": 0.1, "max": 20}, stats.uniform(0.1, 19.9)),
        ({"min": 0.1, "max": 20, "scale": "log"}, stats.loguniform(0.1, 20)),
        (
            {"prior": {"distribution": "lognormal", "median": 1, "cv": 1}},
            stats.lognorm(np.log(2) ** 0.5),
        ),
        (
            {"min": 2, "prior": {"distribution": "normal", "mean": 1, "sd": 2}},
            stats.truncnorm(0.5, np.inf, 1, 2),
        ),
    ],
)
def test_posterior_and_evidence_agree_with_integration(stated, prior):
    x, grid = two_normals(6), np.linspace(0.1, 20, 200_001)
    given = {"components": [{"mu": 2, "sigma": "s"}], "parameters": {"s": stated}}
    result, _ = after_fit({"x": x}, given, "posterior")
    joint = np.exp(stats.norm.logpdf(x[:, None], 2, grid).sum(axis=0)) * prior.pdf(grid)
    assert result.log_evidence == pytest.approx(np.log(np.trapezoid(joint, grid)), abs=0.02)
    assert result.parameters["s"].mean == pytest.approx(np.average(grid, weights=joint), rel=0.03)


def test_mirror_images_do_not_mix_in_the_chains_but_count_in_the_evidence():
    x, grid = two_normals(25, weight=0.5, gap=2), np.linspace(-4, 6, 601)
    components = [{"mu": name, "sigma": 1, "weight": 1} for name in "ab"]
    given = {"components": components, "parameters": {name: {"min": -4, "max": 6} for name in "ab"}}
    result, tables = after_fit({"x": x}, given, "posterior")
    each = stats.norm.pdf(x[:, None], grid) / 2
    joint = np.log(each[:, :, None] + each[:, None]).sum(axis=0)
    assert result.log_evidence == pytest.approx(
        special.logsumexp(joint) - 2 * np.log(600), abs=0.03
    )
    assert (tables["dataset"]["a"] < tables["dataset"]["b"]).n_unique() == 1


def test_free_weights_have_a_flat_prior_on_their_simplex():
    x = np.random.default_rng(0).normal(np.repeat([0, 50, 100], [2, 5, 13]))
    given = {"components": [{"mu": mu, "sigma": 1} for mu in (0, 50, 100)]}
    found = after_fit({"x": x}, given, "posterior")[0].parameters
    assert [each.mean for each in found.values()] == pytest.approx(
        np.array([3, 6, 14]) / 23, abs=0.008
    )


def dose_response():
    random, dose = np.random.default_rng(1), np.repeat([0.0, 1.0, 3.0, 4.0], 50)
    return {"x": random.normal(1 + 0.5 * dose), "dose": dose}


def test_prediction_at_a_new_dose_is_that_of_the_regression():
    cells, given = (
        dose_response(),
        {"components": [{"mu": "a + b * dose", "sigma": 1}], "parameters": {"a": {}, "b": {}}},
    )
    result, _ = after_fit(cells, given, "prediction", at={"far": {"dose": 8}}, values=[4, 6])
    line, far = stats.linregress(cells["dose"], cells["x"]), result.conditions["far"]
    mu, se = line.intercept + 8 * line.slope, np.sqrt(1 / 200 + 36 / 500)
    assert (far.components["c1"]["mu"].estimate, far.components["c1"]["mu"].se) == pytest.approx(
        (mu, se), rel=1e-5
    )
    assert far.density.estimate == pytest.approx(stats.norm.pdf([4, 6], mu), rel=1e-4)
    assert far.survival.estimate == pytest.approx(stats.norm.sf([4, 6], mu), rel=1e-4)
    assert far.survival.upper == pytest.approx(stats.norm.sf([4, 6], mu + 1.96 * se), abs=0.015)


def test_what_is_free_in_each_condition_is_predicted_only_where_it_was_measured():
    given = {
        "components": [{"mu": "a + b * dose"}],
        "parameters": {"a": {}, "b": {}},
        "condition": "dose",
    }
    result, _ = after_fit(
        dose_response(), given, "prediction", at={"new": {"dose": 2}, "old": {"dose": 3}}
    )
    new, old = result.conditions.values()
    assert (new.components["c1"]["sigma"], new.density) == (None, None)
    assert new.components["c1"]["mu"].estimate == pytest.approx(2, abs=0.2)
    assert len(old.density.estimate) == len(result.values)
    assert codes(result) == {"not_predictable"}


def test_prediction_at_the_measured_conditions_repeats_the_fit():
    bench = bench_of(x=two_normals(400), strain=np.resize(["a", "b"], 400))
    fitted, _ = bench.run(request(components=2, condition="strain", shared=["mu"]), "job_fit")
    result, _ = bench.run({"kind": "prediction", "fit": "job_fit"})
    for label, parts in fitted.conditions.items():
        assert result.conditions[label].components == {k: v.intervals for k, v in parts.items()}


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("prediction", {"at": {"new": {}}}, "at.new: give a value for 'dose'"),
        ("prediction", {"at": {"new": {"dose": 1, "x": 2}}}, "does not use 'x'"),
        ("profile", {"parameters": ["bb"]}, "no free 'bb'. Did you mean 'b'"),
        ("selection", {"criterion": "lrt", "alpha": 0.001}, "draws: too few"),
    ],
)
def test_faults_are_named(kind, options, message):
    given = {"components": [{"mu": "b * dose"}], "parameters": {"b": {}}}
    with pytest.raises(ValueError, match=message):
        after_fit(dose_response(), given, kind, **options)


def test_synthetic_cells_are_recorded_like_the_measured_ones_and_give_back_the_fit():
    random = np.random.default_rng(2)
    times = np.where(random.random(2000) < 0.25, np.inf, random.weibull(2, 2000) * 50)
    x, ends = np.ceil(times / 5) * 5, 5 * random.integers(5, 30, 2000)
    bench = bench_of(x=np.minimum(x, ends), seen=x <= ends)
    components = [{"family": "weibull"}, {"family": "never"}]
    observe = {"value": "x", "event": "seen", "interval": 5}
    fitted, _ = bench.run(request(components=components, observe=observe), "job_fit")
    table = bench.run({"kind": "synthesis", "fit": "job_fit", "cells": 100_000}, "job_drawn")[1][
        "dataset"
    ]
    assert table["upper"].is_null().mean() == pytest.approx(np.mean(x > ends), abs=0.015)
    assert (table["upper"] - table["lower"]).drop_nulls().unique().to_list() == [5]
    assert (
        (table["lower"] < table["value"]) & (table["value"] <= table["upper"].fill_null(np.inf))
    ).all()
    assert table["value"].is_null().equals(table["component"] == "c2")
    again, _ = bench.run(
        request(
            dataset="job_drawn", components=components, observe={"lower": "lower", "upper": "upper"}
        )
    )
    for name, each in again.parameters.items():
        assert abs(each.estimate - fitted.parameters[name].estimate) < 4 * each.se
