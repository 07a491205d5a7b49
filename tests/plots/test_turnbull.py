from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lifelines import KaplanMeierFitter
from scipy.optimize import isotonic_regression, minimize

from heterocell.engine.censoring.observations import Observations
from heterocell.engine.censoring.turnbull import checked_turnbull, turnbull


def censored(times, events):
    times = np.asarray(times, dtype=float)
    return Observations.between(times, np.where(events, times, np.inf))


def holds(steps, lower, upper):
    """Which ranges lie within each row's bounds."""
    middle = (steps.lower.clip(-1e9) + steps.upper.clip(max=1e9)) / 2
    inside = (middle > lower[:, None]) & (middle <= upper[:, None])
    return inside | ((lower == upper)[:, None] & (middle == lower[:, None]))


@given(st.lists(st.tuples(st.integers(1, 12), st.booleans()), min_size=1, max_size=30))
def test_right_censoring_gives_kaplan_meier(cells):
    times, events = np.array(cells).T
    peer = KaplanMeierFitter().fit(times, events)
    ours = turnbull(censored(times, events)).cdf(np.arange(14.0))
    assert 1 - ours == pytest.approx(peer.survival_function_at_times(range(14)).values, abs=1e-12)


def test_late_entry_gives_kaplan_meier(shared):
    table = pd.read_csv(shared / "data/reference/channing.csv").query("entry > 800")
    rows = censored(table.exit, table.cens == 1)
    rows = rows.truncated((table.entry.to_numpy(float), np.full(len(table), np.inf)))
    peer = KaplanMeierFitter().fit(table.exit, table.cens == 1, entry=table.entry)
    ages = np.arange(830.0, 1200)
    assert 1 - turnbull(rows).cdf(ages) == pytest.approx(
        peer.survival_function_at_times(ages).values
    )


@pytest.mark.parametrize("seed", range(6))
def test_no_other_distribution_is_more_likely(seed):
    random = np.random.default_rng(seed)
    values = random.lognormal(size=300)
    lower, upper = values - random.exponential(size=300), values + random.exponential(size=300)
    lower[:40], upper[40:80] = -np.inf, np.inf
    lower[80 : 80 + 10 * seed] = upper[80 : 80 + 10 * seed]
    steps = turnbull(Observations.between(lower, upper))
    chances = holds(steps, lower, upper) @ steps.shares
    anywhere = np.append(upper[np.isfinite(upper)], 1e6)
    inside = ((anywhere > lower[:, None]) | (anywhere == upper[:, None])) & (
        anywhere <= upper[:, None]
    )
    # At the maximum, moving a share to any value raises the likelihood no further.
    assert (inside / chances[:, None]).mean(axis=0).max() == pytest.approx(1, abs=1e-4)
    assert steps.shares.sum() == pytest.approx(1)


def test_truncation_on_both_sides_is_undone():
    random = np.random.default_rng(1)
    values, opens = random.random(20_000), random.uniform(-0.6, 0.6, 20_000) ** 3 * 4
    admitted = (values > opens) & (values < opens + 0.7)
    rows = Observations.between(values[admitted], values[admitted])
    grid = np.linspace(0, 1, 11)
    assert np.abs(turnbull(rows).cdf(grid) - grid).max() > 0.1
    steps = turnbull(rows.truncated((opens[admitted], opens[admitted] + 0.7)))
    assert steps.cdf(grid) == pytest.approx(grid, abs=0.03)


def test_counts_and_bins_that_only_touch():
    centres = np.arange(1, 30) / 10
    count = np.arange(29.0)
    steps = turnbull(replace(Observations.between(centres - 0.05, centres + 0.05), count=count))
    assert steps.shares == pytest.approx(count[1:] / count.sum())
    assert steps.lower == pytest.approx(centres[1:] - 0.05)


def test_many_overlapping_ranges_meet_the_kuhn_tucker_conditions():
    random = np.random.default_rng(0)
    values, looks = random.lognormal(size=(2, 20_000))
    early = values < looks
    rows = Observations.between(np.where(early, -np.inf, looks), np.where(early, looks, np.inf))
    steps, converged = checked_turnbull(rows)
    # With one look at each cell, the maximum is the isotonic regression of what was seen.
    order = np.argsort(looks)
    expected = isotonic_regression(early[order].astype(float)).x
    reached = np.append(0, steps.shares.cumsum())[np.searchsorted(steps.upper, looks, "right")]
    assert converged
    assert reached[order] == pytest.approx(expected, abs=1e-7)


# In the last case there is no maximum: the likelihood rises as the top range's share nears 1.
@pytest.mark.parametrize(
    ("seed", "closing", "has_maximum"),
    [(2, np.inf, True), (3, np.inf, True), (0, 3, True), (2, 3, True), (3, 3, False)],
)
def test_a_general_solver_finds_the_same_estimate_under_truncation(seed, closing, has_maximum):
    random = np.random.default_rng(seed)
    values, opens = random.lognormal(size=80), random.uniform(-2, 1, 80)
    admitted = (values > opens) & (values < opens + closing)
    values, window = values[admitted], (opens[admitted], opens[admitted] + closing)
    reach = random.exponential(0.5, (2, len(values)))
    rows = Observations.between(values - reach[0], values + reach[1]).truncated(window)
    edges = np.unique([*rows.bounds(), *window]).clip(max=1e3)
    middles = (edges[1:] + edges[:-1]) / 2

    def misfit(shares, points):
        runs, windows = ((points > a[:, None]) & (points <= b[:, None]) for a, b in ends)
        held, open_ = runs @ shares + 1e-300, windows @ shares + 1e-300
        return np.log(open_ / held).sum(), (1 / open_) @ windows - (1 / held) @ runs

    ends = rows.bounds(), window
    bounds = [(1e-9, None)] * len(middles)
    options = {"ftol": 1e-12, "maxiter": 1000}
    start = np.ones(len(middles))
    peer = minimize(misfit, start, middles, "SLSQP", True, bounds=bounds, options=options)
    steps, converged = checked_turnbull(rows)
    assert converged == has_maximum
    if has_maximum:
        assert misfit(steps.shares, steps.upper)[0] == pytest.approx(peer.fun, abs=1e-4)
    else:
        assert peer.x[middles > steps.lower[-1]].sum() > 0.99 * peer.x.sum()


def test_a_time_at_which_no_cell_was_watched_takes_no_share():
    rows = censored([5, 9, 10], [False, True, True])
    steps = turnbull(rows.truncated((np.array([0.0, 7, 7]), np.full(3, np.inf))))
    assert steps.cdf(np.array([8.0, 9, 10])) == pytest.approx([0, 0.5, 1])


def test_no_row_of_a_large_sample_is_left_without_a_share():
    random = np.random.default_rng(0)
    values = random.lognormal(size=200_000)
    reach = random.exponential(0.02, (2, 200_000))
    steps, converged = checked_turnbull(Observations.between(values - reach[0], values + reach[1]))
    grid = np.array([0.5, 1, 2])
    assert converged
    assert steps.cdf(grid) == pytest.approx((values[:, None] <= grid).mean(axis=0), abs=0.002)
