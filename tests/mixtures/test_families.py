"""One contract for every family."""

from pathlib import Path
from typing import get_args

import numpy as np
import pytest
from mixtures.studies import LAWS, fit
from scipy import integrate, stats

from heterocell.engine.distributions.families import FAMILIES
from heterocell.engine.distributions.family import DataRange
from heterocell.engine.distributions.kernels import IMPOSSIBLE
from heterocell.engine.distributions.stated import from_prior
from heterocell.engine.distributions.tabulated import quantiles
from heterocell.engine.mixtures.fitting.marginal import cdf_table, stated_parts
from heterocell.engine.mixtures.likelihood.fields import probabilities
from heterocell.schemas.mixture import (
    CensoringModel,
    Distribution,
    FieldName,
    LogNormalPrior,
    NormalPrior,
)
from heterocell.schemas.mixture_results import FittedComponent
from heterocell.schemas.observations import CensorType

EVERY_FAMILY = pytest.mark.parametrize("name", LAWS)
SHARES = np.array([1e-9, 1e-4, 0.05, 0.3, 0.5, 0.62, 0.9, 0.999, 1 - 1e-9])
OTHER_FIELDS = {
    "gamma": [(0.05, 2.0), (1.0, 1.0), (5000.0, 3.0)],
    "student_t": [(0.0, 1.0, 0.6), (0.0, 1.0, 2.0), (1.0, 2.0, 800.0)],
    "weibull": [(0.3, 2.0), (40.0, 1e-3)],
}


def outputs(name, censor_type, lower, upper, fields):
    size, lower = len(fields), np.atleast_1d(lower).astype(float)
    count = 1 + size + size * (size + 1) // 2
    bounds, which = (
        np.array([lower, np.broadcast_to(upper, lower.shape)]),
        np.zeros(len(lower), dtype=np.int64),
    )
    return probabilities(
        FAMILIES[name],
        censor_type,
        bounds,
        np.array(fields, dtype=float).reshape(-1, 1),
        which,
        count,
    )


def test_the_contract_covers_every_family():
    assert {*LAWS, "never"} == set(FAMILIES)


def test_the_schemas_and_the_docs_know_every_family_and_field():
    fields = {field for family in FAMILIES.values() for field in family.fields}
    assert fields == set(get_args(FieldName)) == set(Distribution.model_json_schema()["properties"])
    assert fields < set(FittedComponent.model_json_schema()["properties"])
    assert set(CensoringModel.model_json_schema()["properties"]["family"]["enum"]) == set(LAWS)
    docs = (Path(__file__).parents[2] / "docs" / "mixtures.md").read_text()
    table = docs.partition("| Family | Fields |")[2].partition("\n\n")[0]
    assert [name for name in FAMILIES if f"`{name}`" not in table] == []


@EVERY_FAMILY
def test_starting_fields_have_the_wanted_moments_and_lie_within_bounds(name):
    family = FAMILIES[name]
    fields = family.from_moments(np.array(1.5), np.array(0.4))
    values = LAWS[name][1](*fields).ppf((np.arange(20_000) + 0.5) / 20_000)
    values = np.log(values) if family.positive else values
    assert (values.mean(), values.std()) == pytest.approx((1.5, 0.4), rel=0.05)
    for value, (low, high) in zip(fields, family.bounds(DataRange(0, 3, 0.01)), strict=True):
        assert low < value < high


@EVERY_FAMILY
def test_normal_scores_become_values_with_the_same_cdf(name):
    fields, law = LAWS[name]
    values = FAMILIES[name].from_normal_scores(stats.norm.ppf(SHARES[1:-1]), *fields)
    assert values == pytest.approx(law(*fields).ppf(SHARES[1:-1]))


def test_a_prior_becomes_a_family_with_the_stated_moments():
    normal = NormalPrior(distribution="normal", mean=-2, sd=3)
    assert from_prior(normal) == (FAMILIES["normal"], (-2, 3))
    family, fields = from_prior(LogNormalPrior(distribution="lognormal", median=5, cv=0.7))
    law = LAWS["lognormal"][1](*fields)
    assert family is FAMILIES["lognormal"]
    assert (law.median(), law.std() / law.mean()) == pytest.approx((5, 0.7))


@EVERY_FAMILY
def test_probabilities_agree_with_scipy(name):
    family = FAMILIES[name]
    for fields in [LAWS[name][0], *OTHER_FIELDS.get(name, [])]:
        law = LAWS[name][1](*fields)
        x = law.ppf(SHARES)
        assert family.cdf(x, *fields) == pytest.approx(SHARES, rel=1e-7)
        assert family.quantile(SHARES, *fields) == pytest.approx(x, rel=1e-9, abs=1e-12)
        for censor_type, wanted in [
            (CensorType.EXACT, law.logpdf),
            (CensorType.LEFT, law.logcdf),
            (CensorType.RIGHT, law.logsf),
        ]:
            assert outputs(name, censor_type, x, x, fields)[0] == pytest.approx(wanted(x), abs=1e-9)
        between = outputs(name, CensorType.INTERVAL, x[:-1], x[1:], fields)[0]
        assert between == pytest.approx(np.log(np.diff(law.cdf(x))), abs=1e-9)


@EVERY_FAMILY
@pytest.mark.parametrize("censor_type", CensorType)
def test_derivatives_agree_with_differences(name, censor_type):
    for fields in map(np.array, [LAWS[name][0], *OTHER_FIELDS.get(name, [])[:2]]):
        x, size = LAWS[name][1](*fields).ppf(SHARES[1:-1]), len(fields)
        found = outputs(name, censor_type, x[:-1], x[1:], fields)
        gradient, hessian = found[1 : 1 + size], np.zeros((size, size, len(x) - 1))
        hessian[np.tril_indices(size)] = found[1 + size :]
        for i in range(size):
            step = 1e-7 * (abs(fields[i]) or 1) * np.eye(size)[i]
            ahead, behind = (
                outputs(name, censor_type, x[:-1], x[1:], fields + s) for s in (step, -step)
            )
            change = (ahead - behind) / (2 * step[i])
            assert gradient[i] == pytest.approx(change[0], rel=1e-5, abs=1e-5)
            wanted = change[1 : 2 + i] + gradient[i] * gradient[: i + 1]
            assert hessian[i, : i + 1] == pytest.approx(wanted, rel=1e-4, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "lower", "upper"),
    [
        ("normal", 200, 201),
        ("normal", -201, -200),
        ("lognormal", 1e20, 1.01e20),
        ("lognormal", 1e-20, 1.01e-20),
        ("gamma", 5000, 5001),
        ("gamma", 1e-120, 2e-120),
        ("weibull", 500, 500.1),
        ("weibull", 1e-200, 2e-200),
        ("student_t", 1e90, 2e90),
        ("student_t", -2e90, -1e90),
        ("johnsonsu", 1e11, 1.1e11),
        ("johnsonsu", -1.1e11, -1e11),
    ],
)
def test_intervals_in_far_tails_do_not_underflow(name, lower, upper):
    fields, width = LAWS[name][0], upper - lower

    def log_density(x):
        return outputs(name, CensorType.EXACT, x, x, fields)[0, 0]

    peak = max(log_density(lower), log_density(upper))
    mass = integrate.quad(lambda t: np.exp(log_density(lower + t * width) - peak), 0, 1, limit=200)[
        0
    ]
    found = outputs(name, CensorType.INTERVAL, lower, upper, fields)
    assert found[0, 0] == pytest.approx(peak + np.log(mass * width), abs=1e-6)
    assert found[0, 0] < -400
    assert np.isfinite(found).all()


@pytest.mark.parametrize("name", [name for name in LAWS if FAMILIES[name].positive])
def test_a_lower_bound_of_zero_is_an_open_one(name):
    fields = LAWS[name][0]
    from_zero = outputs(name, CensorType.INTERVAL, [0, -1], 2.0, fields)
    assert from_zero == pytest.approx(outputs(name, CensorType.LEFT, [2, 2], 2.0, fields))
    assert outputs(name, CensorType.RIGHT, 0, 0, fields) == pytest.approx(0)
    assert outputs(name, CensorType.EXACT, -1, -1, fields)[0] == IMPOSSIBLE


def test_never_has_all_its_mass_beyond_every_time():
    found = [outputs("never", censor_type, 1, 2, [])[0, 0] for censor_type in CensorType]
    assert found == [IMPOSSIBLE, IMPOSSIBLE, 0, IMPOSSIBLE]


@EVERY_FAMILY
def test_draws_follow_scipys_law(name):
    fields, law = LAWS[name]
    values = FAMILIES[name].draw(20_000, np.random.default_rng(1), *fields)
    assert stats.kstest(values, law(*fields).cdf).pvalue > 0.01


@EVERY_FAMILY
def test_fields_are_recovered_from_the_familys_own_censored_samples(name):
    fields, random = LAWS[name][0], np.random.default_rng(1)
    values = FAMILIES[name].quantile(random.random(20_000), *fields)
    low, high = np.quantile(values, [0.03, 0.95])
    result = fit(
        {"x": values}, family=name, observe={"value": "x", "limits": {"lower": low, "upper": high}}
    )
    for field, truth in zip(FAMILIES[name].fields, fields, strict=True):
        found = result.parameters[f"c1.{field}"]
        assert abs(found.estimate - truth) < 3.5 * found.se < 0.5 * abs(truth)


def test_quantiles_of_a_truncated_mixture():
    parts = [
        FittedComponent(family="normal", weight=0.3, mu=0, sigma=1, median=0),
        FittedComponent(family="gamma", weight=0.5, shape=9, rate=1, median=9),
        FittedComponent(family="never", weight=0.2, median=None),
    ]
    shares = np.array([0.001, 0.1, 0.5, 0.7, 0.9])
    found = quantiles(cdf_table(list(stated_parts(dict(enumerate(parts))).values())), shares, 0.0)
    below = 0.3 * stats.norm.cdf(found) + 0.5 * stats.gamma.cdf(found, 9)
    assert ((below - 0.15) / 0.85)[:4] == pytest.approx(shares[:4], abs=1e-5)
    assert found[4] == np.inf
