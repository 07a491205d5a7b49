from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lifelines import KaplanMeierFitter

from heterocell.engine.mixtures.observations import Observations
from heterocell.engine.mixtures.turnbull import turnbull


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
    seen = (values > opens) & (values < opens + 0.7)
    rows = Observations.between(values[seen], values[seen])
    grid = np.linspace(0, 1, 11)
    assert np.abs(turnbull(rows).cdf(grid) - grid).max() > 0.1
    steps = turnbull(rows.truncated((opens[seen], opens[seen] + 0.7)))
    assert steps.cdf(grid) == pytest.approx(grid, abs=0.03)


def test_counts_and_bins_that_only_touch():
    centres = np.arange(1, 30) / 10
    count = np.arange(29.0)
    steps = turnbull(replace(Observations.between(centres - 0.05, centres + 0.05), count=count))
    assert steps.shares == pytest.approx(count[1:] / count.sum())
    assert steps.lower == pytest.approx(centres[1:] - 0.05)
