"""Stopping a bootstrap early leaves its p-value valid, and its verdict as it was."""

import numpy as np
import pytest
from scipy import stats

from heterocell.engine.inference.bootstrap import Bootstrap


def finished(observed, all_draws, **options):
    made = 0
    while draws := (
        test := Bootstrap(observed, all_draws[:made], len(all_draws), **options)
    ).next_draws():
        made = draws.stop
    return test


def plain_p_value(observed, all_draws):
    return (1 + np.sum(all_draws >= observed)) / (1 + len(all_draws))


@pytest.mark.parametrize(
    "null",
    [
        stats.chi2(1).rvs,
        stats.chi2(30).rvs,
        lambda size, random_state: random_state.normal(size=size).clip(0) ** 2,
        stats.lognorm(1, scale=5).rvs,
    ],
    ids=["chi-squared 1", "chi-squared 30", "on a bound", "heavy tail"],
)
def test_p_values_stay_valid_with_a_third_of_the_draws(null):
    values = null(size=(3000, 200), random_state=np.random.default_rng(0))
    tests = [finished(row[0], row[1:]) for row in values]
    found = np.array([test.p_value() for test in tests])
    for level in (0.01, 0.05, 0.1, 0.3):
        assert np.sum(found <= level) <= stats.binom(len(found), level).isf(0.001)
    assert np.mean([test.made for test in tests]) < 199 / 3


@pytest.mark.parametrize("level", [0.01, 0.05, 0.2])
def test_the_verdict_is_that_of_all_draws(level):
    random = np.random.default_rng(1)
    for observed in np.geomspace(1, 200, 300):
        all_draws = random.chisquare(4, 199)
        early = finished(observed, all_draws, level=level).p_value()
        assert (early <= level) == (plain_p_value(observed, all_draws) <= level)


def test_a_statistic_far_beyond_the_draws_ends_them():
    test = finished(500.0, np.random.default_rng(2).chisquare(4, 199))
    assert (test.made, test.p_value()) == (20, 1 / 200)


def test_a_draw_that_could_not_be_fitted_counts_against_the_statistic():
    all_draws = np.append(np.finfo(float).max, np.ones(198))
    assert finished(500.0, all_draws).p_value() == 2 / 200


def test_one_open_question_among_several_keeps_the_draws_going():
    all_draws = np.random.default_rng(3).chisquare(4, (199, 3))
    test = finished(np.array([0.1, 12, 500]), all_draws)
    assert test.made == 199
    assert test.p_value()[1] == plain_p_value(12, all_draws[:, 1])
