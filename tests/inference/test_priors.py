"""Priors against SciPy, and the compiled paths of a mixture against the general ones."""

import numpy as np
import pytest
from mixtures.studies import bench_of, model_of, request, two_normals
from scipy import stats

from heterocell.engine.inference import objective as interface
from heterocell.engine.inference.objective import FINE, FunctionObjective
from heterocell.engine.inference.priors import log_density, log_density_derivatives, prior_of
from heterocell.engine.mixtures.modelling.objective import MixtureObjective
from heterocell.schemas.mixture import Parameter

NORMAL = {"distribution": "normal", "mean": 1, "sd": 2}
LOGNORMAL = {"distribution": "lognormal", "median": 3, "cv": 1}


@pytest.mark.parametrize(
    ("stated", "law"),
    [(NORMAL, stats.norm(1, 2)), (LOGNORMAL, stats.lognorm(np.log(2) ** 0.5, scale=3))],
)
def test_a_prior_is_its_law_in_scipy(stated, law):
    prior = prior_of(Parameter(prior=stated))
    table, value = np.array([prior], dtype=float), np.array([2.5])
    assert sum(log_density(table, value)) == pytest.approx(law.logpdf(2.5))
    below, at, above = law.logpdf([2.499, 2.5, 2.501])
    assert np.ravel(log_density_derivatives(table, value)) == pytest.approx(
        [(above - below) / 2e-3, (above - 2 * at + below) / 1e-6], rel=1e-4
    )
    assert prior.value_at(np.array(1.0)) == pytest.approx(law.ppf(stats.norm.cdf(1)))
    assert prior.log_mass((30, np.inf)) == pytest.approx(law.logsf(30))
    assert prior.linearised() == pytest.approx(
        (law.median(), stats.norm.pdf(0) / law.pdf(law.median()))
    )


def objective_with(m, s):
    given = request(components=[{"mu": "m", "sigma": "s"}], parameters={"m": m, "s": s})
    model = model_of(bench_of(x=two_normals(30)), given)
    return MixtureObjective(model, model.sample.cells, np.zeros(1, dtype=np.int64))


@pytest.mark.parametrize(("m", "s"), [(NORMAL, LOGNORMAL), (NORMAL, NORMAL)])
def test_the_compiled_terms_of_priors_are_the_shared_ones(m, s):
    stated, flat = objective_with({"prior": m}, {"prior": s}), objective_with({}, {})
    alone = FunctionObjective(stated.parameters, lambda _: (0, 0), lambda _: 0)
    x = np.array([0.7, 1.1])
    for part in (
        lambda each: each.values(x),
        lambda each: each.derivatives(x).gradient,
        lambda each: each.derivatives(x).curvature.toarray(),
    ):
        assert part(stated) - part(flat) == pytest.approx(part(alone))


def test_the_compiled_maximisation_agrees_with_the_general_one():
    objective, x = objective_with({"prior": NORMAL}, {}), np.zeros(2)
    general = interface.Objective.maximise(objective, x, FINE)
    assert general.x == pytest.approx(objective.maximise(x, FINE).x, abs=1e-5)
