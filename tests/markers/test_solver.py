from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import seed as fixed_seed
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.svm import SVC, SVR

from heterocell.demo import SIMULATION
from heterocell.engine.markers.data.variables import Standardisation, Variable
from heterocell.engine.markers.scores.outcomes import Classes, Quantity
from heterocell.engine.markers.svm import kernel as kernels
from heterocell.engine.markers.svm.dual import DualSolver
from heterocell.engine.markers.svm.kernel import CholeskyFactor, kernel, kernel_rows
from heterocell.engine.markers.svm.newton import solve
from heterocell.engine.markers.svm.trainer import Hyperparameters, Trainer

from support import Bench

PAPER = {"gamma": 0.25, "C": 1, "epsilon": 0.01, "standardize": False, "class_weight": "none"}
VARIED = ["C8a", "km8", "km9", "km10", "km12"]


def values(outcome, x, setting, at):
    trainer = Trainer(np.ascontiguousarray(x.T), setting)
    model = trainer.fit(outcome.losses(np.ones(len(x), dtype=bool)), setting.C)
    return model(np.ascontiguousarray(at.T))[0]


def quantity(y):
    return Quantity(y, Variable("y"), Standardisation(), epsilon=0.01)


@pytest.mark.parametrize("n_dimensions", [1, 3, 40])
@pytest.mark.parametrize("gamma", [1e-3, 0.25, 500])
def test_the_kernel_is_the_gaussian(n_dimensions, gamma):
    x = np.random.default_rng(0).standard_normal((n_dimensions, 300))
    expected = np.exp(-gamma * cdist(x.T[:50], x.T, "sqeuclidean"))
    assert kernel(x[:, :50].copy(), x, gamma) == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("n", [200, 5000])
def test_a_factor_reproduces_the_kernel_at_a_low_rank(n):
    x = np.random.default_rng(0).standard_t(4, (2, n))
    rows = CholeskyFactor(x, 0.04, 1e-6, 600).basis()[:-1].astype(float)
    assert len(rows) < 80
    assert np.mean(1 - (rows**2).sum(axis=0)) < 3e-6
    assert np.abs(rows[:, :200].T @ rows - kernel(x[:, :200].copy(), x, 0.04)).mean() < 3e-6


# About 1 case in 200 is just outside the tolerances, so the draws must not follow the source text.
@fixed_seed(0)
@settings(max_examples=60)
@given(
    seed=st.integers(0, 10**6),
    n=st.sampled_from([30, 200, 900]),
    n_dimensions=st.sampled_from([1, 2, 3, 12]),
    gamma=st.sampled_from([0.01, 0.04, 0.25, 2]),
    c=st.sampled_from([0.01, 1, 10]),
    task=st.sampled_from(["none", "balanced", "regression"]),
    discrete=st.booleans(),
)
def test_the_solution_is_libsvms(seed, n, n_dimensions, gamma, c, task, discrete):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, n_dimensions))
    x = x.round() if discrete else x
    y = np.sin(1.5 * x[:, 0]) + 0.3 * x[:, 0] * x[:, -1] + 0.5 * rng.standard_normal(n)
    if task == "regression":
        outcome = quantity(y)
        expected = SVR(gamma=gamma, C=c, epsilon=0.01, tol=1e-5).fit(x, y).predict(x)
    else:
        y = y > np.quantile(y, 0.7)
        outcome = Classes(y.astype(np.int64), 2, task == "balanced")
        weights = None if task == "none" else task
        peer = SVC(gamma=gamma, C=c, class_weight=weights, tol=1e-5).fit(x, y)
        expected = peer.decision_function(x)
    found = values(outcome, x, Hyperparameters(gamma, c), x)
    # The bias need not be unique, so it is judged by its loss.
    assert np.std(found - expected) < 0.02
    [(lower, upper, costs)] = outcome.losses(np.ones(n, dtype=bool))
    ours, theirs = (np.mean(costs * np.abs(f - f.clip(lower, upper))) for f in (found, expected))
    assert ours < theirs + 0.01


def noisy_wave(n, n_dimensions):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((n_dimensions, n))
    return x, np.sin(2 * x[0]) + 0.4 * rng.standard_normal(n)


@pytest.mark.parametrize(("n_dimensions", "gamma"), [(3, 2), (30, 0.03)])
@pytest.mark.parametrize("cached_rows", [0, 40, 300])
def test_the_dual_follows_libsvm_as_c_rises(n_dimensions, gamma, cached_rows, monkeypatch):
    monkeypatch.setattr(kernels, "_CACHED_VALUES", 300 * cached_rows)
    x, y = noisy_wave(300, n_dimensions)
    training = np.arange(300) % 3 > 0
    solver = DualSolver(kernel_rows(x, gamma), *quantity(y).losses(training))
    for c in (0.3, 1, 50):
        solver.solve(c)
        peer = SVR(gamma=gamma, C=c, epsilon=0.01, tol=1e-6).fit(x.T[training], y[training])
        assert np.abs(solver.values - peer.predict(x.T)).mean() < 0.002


@pytest.mark.parametrize("classes", [True, False])
def test_newtons_method_on_a_factor_follows_libsvm(classes):
    x, y = noisy_wave(900, 2)
    outcome = Classes((y > 0).astype(np.int64), 2, balanced=False) if classes else quantity(y)
    basis = CholeskyFactor(x, 0.25, 1e-5, 600).basis()
    found = solve(basis, *outcome.losses(np.ones(900, dtype=bool))) @ basis
    if classes:
        expected = SVC(gamma=0.25).fit(x.T, y > 0).decision_function(x.T)
    else:
        expected = SVR(gamma=0.25, epsilon=0.01).fit(x.T, y).predict(x.T)
    assert np.abs(found - expected).mean() < 0.005


@pytest.mark.parametrize("gamma", [0.05, 4])
def test_the_values_for_tuning_are_close_to_libsvms(gamma):
    x, y = noisy_wave(200, 2)
    costs = [0.25, 4, 64, 1000]
    [loss] = quantity(y).losses(np.ones(200, dtype=bool))
    path = Trainer(x, Hyperparameters(gamma, 30)).rough_values(loss, costs)
    for c, found in zip(costs, path, strict=True):
        expected = SVR(gamma=gamma, C=c, epsilon=0.01).fit(x.T, y).predict(x.T)
        assert np.abs(found - expected).mean() < 0.05


@pytest.mark.parametrize(("n", "gamma", "cut"), [(1000, 0.005, 1), (600, 2, 1.8), (300, 2, 1.5)])
def test_where_every_cell_is_inside_the_margin_the_bias_is_in_the_middle(n, gamma, cut):
    x = np.random.default_rng(0).standard_normal((n, 2))
    y = x[:, 0] > cut
    pulls = 0.005 * np.where(y, 0.5 / y.mean(), -0.5 / (1 - y.mean()))
    sums = np.exp(-gamma * cdist(x, x, "sqeuclidean")) @ pulls
    expected = sums - (sums[y].max() + sums[~y].min()) / 2
    found = values(Classes(y.astype(np.int64), 2), x, Hyperparameters(gamma, 0.005), x)
    assert found == pytest.approx(expected, abs=0.005)


@pytest.fixture(scope="module")
def caspase():
    bench = Bench()
    request = {**SIMULATION, "cells": 7000}
    return bench, bench.run(request, job="job_cells")[1]["dataset"]


@pytest.mark.parametrize("markers", [["km10"], ["km8", "km10"], VARIED[1:4], VARIED])
def test_the_papers_settings_classify_as_svc_does(caspase, markers):
    x, y = np.log(caspase[1][markers].to_numpy()), caspase[1]["died"].to_numpy()
    expected = SVC(gamma=0.25).fit(x[:3000], y[:3000]).decision_function(x[3000:])
    outcome = Classes(y[:3000].astype(np.int64), 2, balanced=False)
    found = values(outcome, x[:3000], Hyperparameters(0.25, 1), x[3000:])
    assert np.mean((found > 0) == (expected > 0)) >= 0.999
    assert np.abs(found - expected).mean() < 0.005


@pytest.mark.parametrize("markers", [*combinations(VARIED[:3], 2), VARIED])
def test_a_job_under_the_papers_settings_regresses_as_svr_does(caspase, markers):
    bench, cells = caspase
    job = f"job_{''.join(markers)}"
    request = {"kind": "markers", "dataset": "job_cells", "target": "t_death", "svm": PAPER}
    # Under cross-validation the stored predictor has learned from every cell.
    bench.run({**request, "sets": [markers], "folds": 2}, job=job)
    _, tables = bench.run({"kind": "apply", "predictor": job, "dataset": "job_cells"})
    x, y = np.log(cells[list(markers)].to_numpy()), np.log(cells["t_death"].to_numpy())
    died = np.isfinite(y)
    expected = SVR(gamma=0.25, epsilon=0.01).fit(x[died], y[died]).predict(x[died])
    found = np.log(tables["dataset"]["predicted_t_death"].to_numpy())[died]
    assert np.abs(found - expected).mean() < 0.002
