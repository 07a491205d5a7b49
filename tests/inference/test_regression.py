"""Every method of inference on a linear regression in plain NumPy, against its closed form."""

from functools import partial

import numpy as np
import pytest
from scipy import sparse, stats

from heterocell.engine.inference.clusters import Jackknife, Sandwich
from heterocell.engine.inference.comparison import chi2_p_value, compared, f_test, score_of
from heterocell.engine.inference.density import PosteriorDensity
from heterocell.engine.inference.fit import ObjectiveFit
from heterocell.engine.inference.leverage import Leverage
from heterocell.engine.inference.mcmc import PosteriorSampler
from heterocell.engine.inference.multistart import multistart
from heterocell.engine.inference.objective import FunctionObjective
from heterocell.engine.inference.parameters import Parameters, ParameterSpec, as_stated
from heterocell.engine.inference.profile import ProfileLikelihood, profile_warnings
from heterocell.engine.inference.uncertainty import parameter_quantities
from heterocell.schemas.mixture import Parameter

N = 24
DOSE = np.linspace(0, 4, N)
DESIGN = np.column_stack([np.ones(N), DOSE])
Y = 1 + 0.4 * DOSE + np.random.default_rng(0).normal(0, 0.7, N)
LINE = stats.linregress(DOSE, Y)
RESIDUALS = Y - LINE.intercept - LINE.slope * DOSE
SIGMA = RESIDUALS.std()
POSITIVE = {"scale": "log"}
either_way = pytest.mark.parametrize("hessian", [True, False], ids=["Hessian", "no Hessian"])


def parameters(**stated):
    specs = [as_stated(ParameterSpec(), Parameter(**each)) for each in stated.values()]
    return Parameters(list(stated), specs)


def fitted(objective):
    return ObjectiveFit(objective, multistart(objective, 6, seed=1)[0].x)


def regression(design=DESIGN, y=Y, hessian=True, **stated):
    """The coefficients come first, and then the standard deviation."""

    def log_likelihood(values):
        residuals, sigma = y - design @ values[:-1], values[-1]
        squares = residuals @ residuals / sigma**2
        value = -len(y) * np.log(sigma * np.sqrt(2 * np.pi)) - squares / 2
        return value, np.append(design.T @ residuals / sigma**2, (squares - len(y)) / sigma)

    def second_derivatives(values):
        residuals, sigma = y - design @ values[:-1], values[-1]
        mixed = 2 * design.T @ residuals / sigma
        last = 3 * residuals @ residuals / sigma**2 - len(y)
        return -np.block([[design.T @ design, mixed[:, None]], [mixed, last]]) / sigma**2

    named = parameters(**(stated or {"a": {}, "b": {}, "sigma": POSITIVE}))
    return FunctionObjective(named, log_likelihood, second_derivatives if hessian else None)


def estimates(fit):
    quantities, scales = parameter_quantities(fit.objective), fit.objective.parameters.scale
    return dict(zip(fit.labels, fit.uncertainty.estimates(quantities, scales), strict=True))


@either_way
def test_estimates_and_errors_are_those_of_least_squares(hessian):
    found = estimates(fitted(regression(hessian=hessian)))
    assert [each.estimate for each in found.values()] == pytest.approx(
        [LINE.intercept, LINE.slope, SIGMA], rel=1e-4
    )
    errors = np.array([LINE.intercept_stderr, LINE.stderr]) * np.sqrt((N - 2) / N)
    assert [each.se for each in found.values()] == pytest.approx(
        [*errors, SIGMA / np.sqrt(2 * N)], rel=1e-4
    )
    assert found["sigma"].upper == pytest.approx(SIGMA * np.exp(1.96 / np.sqrt(2 * N)), rel=1e-4)


@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_parameters_far_from_1_are_found(unit):
    found = estimates(fitted(regression(y=Y * unit, hessian=False)))["b"]
    wanted = unit * np.array([LINE.slope, LINE.stderr * np.sqrt((N - 2) / N)])
    assert (found.estimate, found.se) == pytest.approx(wanted, rel=1e-4)


@either_way
def test_a_bound_and_a_ridge_leave_no_interval(hessian):
    bounded = regression(hessian=hessian, a={}, b={"max": 0}, sigma=POSITIVE)
    found = estimates(fitted(bounded))
    assert (found["b"].at_bound, found["b"].se) == (True, None)
    assert found["a"].estimate == pytest.approx(Y.mean(), rel=1e-4)
    twice = regression(DESIGN[:, [0, 1, 1]], hessian=hessian, a={}, b={}, c={}, sigma=POSITIVE)
    found = estimates(fitted(twice))
    assert [name for name, each in found.items() if each.se is None] == ["b", "c"]


def test_multistart_counts_the_starts_that_reach_the_higher_of_two_peaks():
    def log_likelihood(values):
        return float(0.1 * values[0] - (values[0] ** 2 - 1) ** 2), 0.1 - 4 * values * (
            values**2 - 1
        )

    objective = FunctionObjective(parameters(a={"min": -2, "max": 2}), log_likelihood)
    best, starts = multistart(objective, 40, seed=1)
    assert best.x == pytest.approx(np.roots([-4, 0, 4, 0.1]).max(), abs=1e-5)
    gaps = np.round([end.gap for end in starts.ends], 2)
    assert set(gaps) == {0, 0.2}
    assert (starts.run, starts.reached_best) == (40, np.sum(gaps == 0))


def test_starts_without_a_value_are_reported_as_failed():
    objective = FunctionObjective(parameters(a={}), lambda values: (np.nan, values))
    best, starts = multistart(objective, 3, seed=1)
    assert (best.value, starts.reached_best) == (-np.inf, 0)
    assert [end.gap for end in starts.ends] == [None] * 3


@either_way
def test_the_profile_of_the_slope_has_its_closed_form(hessian):
    found = ProfileLikelihood(fitted(regression(hessian=hessian))).of("b")
    reach = SIGMA / DOSE.std() * np.sqrt(np.expm1(stats.chi2.ppf(0.95, 1) / N))
    assert (found.profile.lower, found.profile.upper) == pytest.approx(
        (LINE.slope - reach, LINE.slope + reach), abs=1e-3 * reach
    )
    assert profile_warnings({"b": found}) == []


def test_posterior_and_evidence_are_the_conjugate_ones():
    def log_likelihood(values):
        residuals = Y - DESIGN @ values
        return -(residuals @ residuals + N * np.log(2 * np.pi)) / 2, DESIGN.T @ residuals

    prior = {"prior": {"distribution": "normal", "mean": 0, "sd": 0.5}}
    fit = fitted(FunctionObjective(parameters(a=prior, b=prior), log_likelihood))
    summary = PosteriorSampler(PosteriorDensity(fit), seed=1, ess=1000).run()
    covariance = np.linalg.inv(DESIGN.T @ DESIGN + 4 * np.eye(2))
    mean, sd = covariance @ DESIGN.T @ Y, np.sqrt(covariance.diagonal())
    assert fit.x == pytest.approx(mean, rel=1e-5)
    found = np.array([(each.mean, each.sd) for each in summary.parameters.values()]).T
    assert (found - [mean, sd]) / sd == pytest.approx(0, abs=0.1)
    marginal = stats.multivariate_normal(cov=np.eye(N) + DESIGN @ DESIGN.T / 4)
    assert summary.log_evidence == pytest.approx(marginal.logpdf(Y), abs=0.02)


def test_a_comparison_gives_the_likelihood_ratio_test_and_akaike_weights():
    fits = fitted(regression(DESIGN[:, :1], a={}, sigma=POSITIVE)), fitted(regression())
    scores = [score_of(fit.objective.parameters, fit.optimum, N) for fit in fits]
    flat, line = compared(["flat", "line"], scores)
    wanted = -N * np.log1p(-(LINE.rvalue**2))
    statistic = 2 * (line.log_likelihood - flat.log_likelihood)
    assert chi2_p_value(statistic, 1) == pytest.approx(stats.chi2.sf(wanted, 1))
    assert line.aic_weight / flat.aic_weight == pytest.approx(np.exp(wanted / 2 - 1))
    assert (line.delta_bic, flat.delta_bic) == pytest.approx((0, wanted - np.log(N)))


def test_the_sandwich_gives_cluster_robust_errors():
    fit = fitted(regression())
    scores = (DESIGN * RESIDUALS[:, None]).reshape(6, -1, 2).sum(axis=1)
    padded = sparse.csr_array(np.pad(scores / SIGMA**2, ((0, 0), (0, 1))))
    fit.uncertainty.clusters = Sandwich(fit.x, fit.uncertainty.covariance.root, lambda: padded, 6)
    bread = np.linalg.inv(DESIGN.T @ DESIGN)
    wanted = np.sqrt((bread @ scores.T @ scores @ bread)[1, 1] * 6 / 5)
    assert estimates(fit)["b"].se == pytest.approx(wanted, rel=1e-4)


def test_the_jackknife_gives_students_interval_and_test_on_the_clusters_means():
    cluster, ones = np.repeat(np.arange(4), 6), np.ones((N, 1))

    def mean_of(rows):
        return fitted(regression(ones[rows], Y[rows], mean={}, sigma=POSITIVE))

    fit = mean_of(...)
    points = np.array([mean_of(cluster != k).x for k in range(4)])
    design = sparse.csr_array(np.pad(ones, ((0, 0), (0, 1))))
    leverage = partial(Leverage, design, cluster, fit.objective.parameters.block)
    none = np.zeros(2, dtype=bool)
    fit.uncertainty.clusters = Jackknife(fit.x, points, leverage, none, none)
    wanted, found = stats.ttest_1samp(Y.reshape(4, -1).mean(axis=1), 0), estimates(fit)["mean"]
    assert (found.lower, found.upper) == pytest.approx(
        tuple(wanted.confidence_interval()), rel=1e-3
    )
    statistic = N * np.log(np.mean(Y**2) / Y.var())
    test = f_test(fit, lambda x: (x[:1], sparse.csr_array([[1.0, 0]])), statistic, N)
    assert test.p_value == pytest.approx(wanted.pvalue, rel=1e-3)
