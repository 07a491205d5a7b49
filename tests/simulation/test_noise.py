import math

import numpy as np
import pytest
from pytest import approx  # noqa: PT013
from scipy import stats

from heterocell.schemas.problems import InvalidInputError

BIRTH_DEATH = "=> A; s; A => ; d * A; A = 0; s = 10; d = 1"
CELLS = 20_000


@pytest.fixture(scope="module")
def draw(simulate):
    def run(model, t_end, readout=None, method="ssa", **request):
        readouts = {"x": {"type": "final", "of": "A", **(readout or {})}}
        result, tables = simulate(
            model, method=method, cells=CELLS, t_end=t_end, readouts=readouts, **request
        )
        assert result.failed_cells == 0
        return tables["dataset"]["x"].to_numpy()

    return run


def follows(counts, distribution):
    edges = np.unique(distribution.ppf(np.linspace(0.02, 0.98, 25)))
    seen = np.bincount(np.searchsorted(edges, counts.round(6)), minlength=len(edges) + 1)
    expected = np.diff([0, *distribution.cdf(edges), 1]) * len(counts)
    return stats.chisquare(seen, expected).pvalue > 0.001


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (BIRTH_DEATH, stats.poisson(10 * (1 - math.exp(-2)))),
        ("A => ; 0.3 * A; A = 50", stats.binom(50, math.exp(-0.6))),
        ("A -> B; 30 * A - 10 * B; A = 40; B = 0", stats.binom(40, 0.25)),
        ("A => 2 A; A; A = 3", stats.nbinom(3, math.exp(-2), loc=3)),
        ("=> A; piecewise(5000, time > 1 && time < 1.001, 0); A = 0", stats.poisson(5)),
        ("=> A; s; A = 0; s = 0; at 0.5 after time > 1: s = 12", stats.poisson(6)),
    ],
)
def test_gillespie_matches_closed_forms(draw, model, expected):
    assert follows(draw(model, 2), expected)


@pytest.mark.parametrize(
    "model", ["=> A; piecewise(100, A < 7, 0); A = 0", "=> A; s; s = 100; A = 0; at A >= 7: s = 0"]
)
def test_a_count_that_lands_on_a_switch_throws_it(draw, model):
    assert set(draw(model, 2)) == {7}


def test_extrinsic_and_intrinsic_noise_add_up(draw):
    counts = draw(BIRTH_DEATH, 20, vary={"s": {"distribution": "gamma", "shape": 5, "rate": 0.5}})
    assert follows(counts, stats.nbinom(5, 1 / 3))


def test_readouts_along_a_jump_path(draw):
    births = "=> A; 2; A = 0"
    times = draw(births, 100, {"type": "time_to", "threshold": 3})
    assert stats.kstest(times, stats.gamma(3, scale=0.5).cdf).pvalue > 0.001
    assert follows(draw(births, 9, {"type": "at", "time": 4}), stats.poisson(8))
    assert follows(draw(births, 3, {"type": "max"}), stats.poisson(6))
    lifetimes = draw("A => ; A; A = 4", 100, {"type": "integral"})
    assert stats.kstest(lifetimes, stats.gamma(4).cdf).pvalue > 0.001


def test_an_intervention_changes_the_rates_at_its_time(draw):
    counts = draw("=> A; s; s = 4; A = 0", 9, interventions=[{"at": 2, "set": {"s": 0}}])
    assert follows(counts, stats.poisson(8))


def test_a_model_in_moles_is_counted_in_molecules(draw):
    model = "compartment c = 1e-15; species A in c = 0; => A; c * 1e-8; A => ; c * A"
    counts = draw(model, 20, {"of": "A * c * 6e23"}, molecules_per_unit=6e23)
    assert follows(counts, stats.poisson(6))


def test_the_same_seed_gives_the_same_paths(draw):
    assert (draw(BIRTH_DEATH, 1) == draw(BIRTH_DEATH, 1)).all()
    assert (draw(BIRTH_DEATH, 1) != draw(BIRTH_DEATH, 1, seed=2)).any()


@pytest.mark.parametrize("speed", [1, 300])
def test_langevin_has_the_right_mean_and_variance(draw, speed):
    midway = {"type": "at", "time": 9.005}
    counts = draw(BIRTH_DEATH, 10, midway, "cle", set={"s": 400 * speed, "d": speed})
    assert counts.mean() == approx(400, abs=0.6)
    assert counts.var() == approx(400, rel=0.04)


@pytest.mark.parametrize("t_end", [0.3, 1, 7, 10])
def test_langevin_records_its_last_step_whatever_the_rounding(read, t_end):
    assert read("A => ; 0 * A; A = 5", "final", "A", t_end, {"method": "cle"}) == 5


def test_langevin_agrees_with_gillespie_on_a_nonlinear_model(draw):
    model = "=> A; 500; 2 A => ; 0.002 * A * (A - 1); A = 100"
    exact, langevin = (draw(model, 1, method=method) for method in ("ssa", "cle"))
    assert langevin.mean() == approx(exact.mean(), rel=0.002)
    assert langevin.std() == approx(exact.std(), rel=0.03)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("A' = 1; A = 0", "rate rule"),
        ("=> 0.5 A; 1; A = 0", "whole numbers"),
        ("=> A; 1 + sin(time); A = 0", "smoothly with time"),
        ("=> A; piecewise(1, sin(time) > 0, 0); A = 0", "not linear in time"),
        ("A => ; A; A = 0.3", "not a count"),
    ],
)
@pytest.mark.parametrize("method", ["ssa", "cle"])
def test_what_cannot_be_drawn_rightly_is_refused(draw, model, cause, method):
    with pytest.raises(InvalidInputError, match=cause):
        draw(model, 1, method=method)


@pytest.mark.parametrize(
    ("model", "status"),
    [("A => ; 9; A = 1", "negative_count"), ("=> A; k; k = -1", "negative_rate")],
)
def test_an_impossible_jump_fails_the_cell(simulate, model, status):
    readouts = {"x": {"type": "final", "of": "A"}}
    _, tables = simulate(model, method="ssa", t_end=9, readouts=readouts)
    assert tables["dataset"]["status"].item() == status


def test_a_langevin_count_near_zero_may_enter_a_hill_term(draw):
    model = "=> V; 0.2; V => ; 0.1 * V; => A; 10 / (1 + (V / 20)^2.5); A => ; A; V = 2; A = 10"
    counts = draw(model, 20, method="cle", max_step=0.1)
    assert counts.mean() == pytest.approx(10, rel=0.03)


@pytest.mark.parametrize("method", ["ssa", "cle"])
@pytest.mark.parametrize("vary", [{}, {"A": {"cv": 0.1}}])
def test_molar_amounts_are_not_taken_as_counts(draw, method, vary):
    with pytest.raises(InvalidInputError, match="molecules_per_unit"):
        draw(
            "compartment c = 2e-12; species A in c = 1e-7; A => ; c * A", 1, None, method, vary=vary
        )
