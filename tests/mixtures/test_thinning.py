"""Large data are searched on a small copy, which must keep the rare cells."""

import numpy as np
import polars as pl
import pytest
from mixtures.studies import EXACT, bench_of, fit, model_of, request
from scipy import stats

from heterocell.engine.censoring.observations import Observations
from heterocell.engine.mixtures.modelling.cells import CellCounts, sorting
from heterocell.engine.mixtures.modelling.objective import MixtureObjective

RARE = 14


def with_rare_cells(random, count=60_000):
    """Standard normal values, but for the first few, which lie near 6."""
    return np.append(random.normal(6, 0.3, RARE), random.normal(size=count - RARE))


def test_the_rare_cells_of_the_measured_case_are_found(shared):
    x = pl.read_csv(shared / "data" / "measured" / "rare.csv")["x"].to_numpy()
    observe = {"value": "x", "truncation": {"lower": -10}}
    result = fit({"x": x}, observe=observe, components="auto", seed=1)
    assert result.parameters["c2.mu"].estimate == pytest.approx(6.023, abs=0.05)


@pytest.mark.parametrize("windows", [1, 3, 60_000])
def test_rare_cells_are_found_with_truncation(windows):
    random = np.random.default_rng(windows)
    x = with_rare_cells(random)
    entry = random.choice(random.uniform(-4, 0, windows), len(x))
    observe = EXACT | {"truncation": {"lower": "entry", "upper": 20}}
    cells = {"x": x[x > entry], "entry": entry[x > entry]}
    found = fit(cells, observe=observe, components=2).parameters
    assert found["c2.mu"].estimate == pytest.approx(x[:RARE].mean(), abs=0.03)
    assert found["c2.sigma"].estimate == pytest.approx(x[:RARE].std(), abs=0.03)


@pytest.mark.parametrize("windows", [1, 3])
def test_binned_cells_have_the_likelihood_of_censored_and_truncated_ones(windows):
    random = np.random.default_rng(0)
    x, stop = random.normal(size=40_000), random.uniform(0, 3, 40_000)
    entry = random.choice([-1, -0.5, -2][:windows], len(x))
    x, stop, entry = (each[(entry < x) & (x < 2)] for each in (x, stop, entry))
    cells = bench_of(x=np.minimum(x, stop), seen=x < stop, entry=entry)
    observe = EXACT | {"event": "seen", "truncation": {"lower": "entry", "upper": 2}}
    model = model_of(cells, request(observe=observe))
    assert len(model.sample.thinned) < 3000
    law = stats.norm(0.1, 1.2)
    chance = np.where(x < stop, law.pdf(x), law.cdf(2) - law.cdf(stop))
    expected = np.log(chance / (law.cdf(2) - law.cdf(entry))).sum()
    point = np.array([{"mu": 0.1, "sigma": np.log(1.2)}[key.name] for key in model.keys])
    binned = MixtureObjective(model, model.sample.thinned, np.zeros(1, dtype=np.int64))
    assert binned.values(point)[0] == pytest.approx(expected, abs=0.5)


@pytest.mark.parametrize("scale", [np.asarray, np.exp])
def test_a_subsample_keeps_cells_that_are_far_only_from_the_trend(scale):
    random = np.random.default_rng(1)
    noise = with_rare_cells(random)
    covariates = random.normal(size=(2, len(noise)))
    x = scale(0.1 * noise + np.array([1, -0.7]) @ covariates)
    x[-1] = 1e9
    cells = CellCounts.collapsed(np.arange(len(x)), Observations.between(x, x))
    thinned = cells.thinned(np.zeros(len(x), dtype=np.int64), covariates)
    assert len(thinned) < 2500
    assert thinned.rows.cells.sum() == pytest.approx(len(x))
    assert thinned.group[:RARE].tolist() == list(range(RARE))
    assert thinned.rows.cells[:RARE] == pytest.approx(1, abs=0.1)


def test_rows_are_sorted_by_every_key():
    random = np.random.default_rng(2)
    group, lower, width, entry = random.integers(0, [[3], [200], [3], [3]], (4, 2000))
    rows = Observations.between(1.0 * lower, 1.0 * lower + width)
    rows = rows.truncated((-1.0 - entry, np.full(2000, np.inf)))
    keys = np.array([rows.window[0], rows.upper, rows.lower, rows.kind, group])
    assert np.array_equal(keys[:, sorting(group, rows)], keys[:, np.lexsort(keys)])
