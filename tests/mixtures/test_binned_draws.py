"""Counts drawn in bins stand for cells drawn one by one."""

import numpy as np
import pytest
from mixtures.studies import LAWS, bench_of, request
from scipy import stats

from heterocell.engine.mixtures.analyses.binned_draws import binned_draws
from heterocell.engine.mixtures.analyses.goodness import (
    BinnedDistances,
    CellDistances,
    drawn_distances,
)
from heterocell.engine.mixtures.analyses.resampling import bootstrap_of
from heterocell.workers.fits.mixture import Source

SEEN = {"value": "x", "event": "seen", "interval": 0}


def restored(columns, **given):
    bench = bench_of(**columns)
    bench.run(request(**given), "job_fit")
    return Source(bench.request("job_fit"), bench, np.zeros(1, dtype=np.int64)).restored("job_fit")


def designs(cells):
    random = np.random.default_rng(0)
    x = random.lognormal(4, 0.5, cells)
    stop, entry = random.uniform(20, 150, cells), random.uniform(0, 40, cells)
    frames, last = 5 * np.ceil(x / 5), 5 * np.ceil(stop / 5)
    limits = {"value": "x", "interval": 0, "limits": {"lower": 35, "upper": 90}}
    never = np.where(random.random(cells) < 0.3, np.inf, x)
    return {
        "exact": ({"x": x}, {}),
        "rounded": ({"x": x.round()}, {"observe": {"value": "x"}}),
        "censored": ({"x": np.minimum(x, stop), "seen": x <= stop}, {"observe": SEEN}),
        "frames": (
            {"x": np.minimum(frames, last), "seen": frames <= last},
            {"observe": SEEN | {"interval": 5}},
        ),
        "limits": ({"x": x.clip(35, 90)}, {"observe": limits}),
        "late entry": (
            {"x": np.minimum(x, 100)[x > entry], "seen": x[x > entry] < 100, "e": entry[x > entry]},
            {"observe": SEEN | {"truncation": {"lower": "e"}}},
        ),
        "one look": (
            {"low": np.where(x > stop, stop, np.nan), "high": np.where(x > stop, np.nan, stop)},
            {"observe": {"lower": "low", "upper": "high"}},
        ),
        "never": (
            {"x": np.minimum(never, 200), "seen": never < 200},
            {"observe": SEEN, "components": [{}, {"family": "never"}]},
        ),
    }


def bins_of(fit):
    block = np.arange(len(fit.model.cells))
    return binned_draws(bootstrap_of(fit), block, step=0.2, most_rows=np.inf)


def assert_unbiased(fit):
    """The expected counts are best fitted by the fit itself, and say as much as its cells."""
    expected = bins_of(fit).expected
    assert expected.rows.cells.sum() == pytest.approx(fit.sample.n_cells)
    gradient, curvature, _ = fit.objective_on(expected).derivatives(fit.x)
    assert gradient @ np.linalg.solve(curvature.toarray(), gradient) < 1e-6
    measured = fit.objective.derivatives(fit.x).curvature.diagonal()
    assert curvature.diagonal() == pytest.approx(measured, rel=0.1)


@pytest.mark.parametrize("name", designs(1))
def test_expected_counts_are_those_of_the_fit_in_each_design(name):
    columns, given = designs(20_000)[name]
    assert_unbiased(restored(columns, family="lognormal", **given))


@pytest.mark.parametrize("family", LAWS)
def test_expected_counts_are_those_of_the_fit_in_each_family(family):
    fields, law = LAWS[family]
    assert_unbiased(restored({"x": law(*fields).rvs(20_000, random_state=1)}, family=family))


@pytest.mark.parametrize("name", designs(1))
def test_the_statistic_has_the_same_law_in_bins_as_in_cells(name):
    columns, given = designs(2000)[name]
    fit = restored(columns, family="lognormal", **given)
    binned = drawn_distances(fit)
    assert isinstance(binned, BinnedDistances)
    of_cells = CellDistances(fit, bootstrap_of(fit))(1, range(300))
    assert stats.ks_2samp(binned(2, range(2000))[:, 0], of_cells[:, 0]).pvalue > 0.002


def test_a_draw_does_not_depend_on_its_chunk():
    drawn = drawn_distances(restored(designs(2000)["exact"][0], family="lognormal"))
    assert drawn(1, range(3, 5)) == pytest.approx(drawn(1, range(8))[3:5], rel=1e-9)


def test_wide_ranges_that_overlap_are_drawn_cell_by_cell():
    random = np.random.default_rng(2)
    x, phase = random.normal(0, 1, 3000), random.random(3000)
    low = np.floor(x - phase) + phase
    fit = restored({"low": low, "high": low + 1}, observe={"lower": "low", "upper": "high"})
    assert bins_of(fit) is None
