"""Named components that only a formula, a start or their order tells apart."""

import numpy as np
import pytest
from mixtures.studies import bench_of, codes, request
from scipy import optimize, stats

from heterocell.engine.inference.mcmc import _without_strays

SEEDS = range(12)


@pytest.fixture(scope="module")
def bench():
    random = np.random.default_rng(0)
    dose = np.repeat([0, 1, 3, 10, 30, 100, 300], 600)
    responds = random.random(len(dose)) < 0.05 + 0.8 * dose**2 / (20**2 + dose**2)
    return bench_of(dose=dose, x=random.normal(np.where(responds, 6, 4.5), 0.4))


@pytest.fixture(scope="module")
def optimum(bench):
    """SciPy's, from the true values: b, top, n, K, then each component's mu and sigma."""
    dose, x = bench.frame("cells").to_numpy().T

    def loss(p):
        on = p[0] + p[1] * dose ** p[2] / (p[3] ** p[2] + dose ** p[2])
        return -np.log((1 - on) * stats.norm.pdf(x, *p[4:6]) + on * stats.norm.pdf(x, *p[6:])).sum()

    truth = [0.05, 0.8, 2, 20, 4.5, 0.4, 6, 0.4]
    options = {"fatol": 1e-7, "maxfev": 10_000}
    return optimize.minimize(loss, truth, method="Nelder-Mead", options=options)


def hill(**given):
    parts = [{"name": "off"}, {"name": "on", "weight": "b + top * dose^n / (K^n + dose^n)"}]
    parameters = {name: {} for name in ("b", "top", "n", "K")} | given.pop("parameters", {})
    return request(components=parts, parameters=parameters, **given)


@pytest.mark.parametrize("seed", SEEDS)
def test_an_unbounded_dose_curve_is_found_and_named_alike_on_every_seed(bench, optimum, seed):
    result, _ = bench.run(hill(seed=seed))
    found = [result.parameters[name].estimate for name in ("top", "off.mu", "on.mu")]
    assert found == pytest.approx(optimum.x[[1, 4, 6]], abs=1e-3)
    assert result.log_likelihood == pytest.approx(-optimum.fun, abs=1e-4)
    assert result.starts.reached_best >= 3
    assert codes(result) == {"names_could_swap"}


@pytest.mark.parametrize("seed", SEEDS[:4])
def test_a_start_says_which_is_which(bench, seed):
    result, _ = bench.run(hill(seed=seed, parameters={"top": {"start": -0.5}}))
    assert result.parameters["on.mu"].estimate == pytest.approx(4.5, abs=0.05)
    assert not codes(result)


@pytest.mark.parametrize("seed", SEEDS[:4])
def test_names_mean_the_same_in_every_condition(bench, seed):
    parts = [{"name": "low"}, {"name": "high"}]
    result, _ = bench.run(request(components=parts, condition="dose", seed=seed))
    assert all(each["low"].median < each["high"].median for each in result.conditions.values())


@pytest.mark.parametrize("seed", SEEDS[:2])
def test_the_chains_keep_to_one_mirror_image_of_a_formula(bench, seed):
    fit, _ = bench.run(hill(condition="dose", shared=["mu", "sigma"]), "job_fit")
    result, _ = bench.run({"kind": "posterior", "fit": "job_fit", "ess": 400, "seed": seed})
    top = result.parameters["top"]
    assert top.mean == pytest.approx(fit.parameters["top"].estimate, abs=0.01)
    assert top.sd == pytest.approx(fit.parameters["top"].se, rel=0.15)


def test_a_stray_walker_does_not_start_the_next_round():
    draws = np.random.default_rng(0).normal(size=(50, 24, 3))
    draws[:, 5] = 88
    walkers = _without_strays(draws, -0.5 * (draws**2).sum(axis=2), np.random.default_rng(1))
    assert abs(walkers).max() < 5
    assert (np.delete(walkers, 5, axis=0) == np.delete(draws[-1], 5, axis=0)).all()
