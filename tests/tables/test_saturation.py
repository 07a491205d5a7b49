"""Gates on compensated events, of which the brightest saturate GFP and so lack PE."""

import numpy as np
import polars as pl
import pytest
from scipy.optimize import minimize
from scipy.stats import norm
from tables.sample_files import fcs

from support import Bench

TOP = 262_143
WIDE = [[10, 10], [1e7, 10], [1e7, 1e7], [10, 1e7]]
AROUND_ALL = {"x": "GFP", "y": "PE", "scale": "log", "vertices": WIDE}
FIT = {"kind": "mixture", "family": "lognormal", "components": 2}


def events(read, back=0.03):
    """Return a bench with a tube in which half the cells are bright, and the true values."""
    random = np.random.default_rng(7)
    bright = np.arange(6000) % 2 == 0
    gfp = random.lognormal(np.log(np.where(bright, 150e3, 2000)), np.where(bright, 0.7, 0.4))
    pe = random.lognormal(np.log(np.where(bright, 3000, 9000)), 0.45)
    measured = (np.column_stack([gfp, pe]) @ [[1, 0.18], [back, 1]]).clip(max=TOP)
    more = {"$SPILLOVER": f"2,GFP,PE,1,0.18,{back},1", "$P1R": TOP + 1, "$P2R": TOP + 1}
    frame, upload = read(fcs(measured, more), compensate=True)
    bench = Bench({"events": frame})
    bench.columns("events")[:] = upload.columns
    return bench, gfp


def transformed(bench, dataset="events", **steps):
    return bench.run({"kind": "transform", "dataset": dataset, **steps})[0]


def codes(result):
    return [each.code for each in result.warnings]


def assert_finds_the_bright_cells(fit, bench, gfp):
    """Compare with SciPy's fit of a truncated mixture to the true values."""
    top = np.log(bench.columns("events")[0].detector.upper)
    seen = np.log(gfp)[np.log(gfp) < top, None]

    def loss(x):
        weights, laws = [1 - x[0], x[0]], norm(x[1:3], x[3:])
        return -np.log(laws.pdf(seen) @ weights / (laws.cdf(top) @ weights)).sum()

    start = np.array([0.5, 7.6, 11.9, 0.4, 0.7])
    weight, _, mu, *_ = minimize(loss, start, bounds=[(x - 0.2, x + 0.2) for x in start]).x
    bright = fit.conditions["all"]["c2"]
    assert bright.weight == pytest.approx(weight, abs=0.002)
    assert bright.median == pytest.approx(np.exp(mu), rel=0.005)


@pytest.mark.parametrize("back", [0, 0.03, 0.9])
@pytest.mark.parametrize("steps", [{"where": "PE > 100"}, {"gates": [AROUND_ALL]}])
def test_a_fit_allows_for_the_saturated_events_that_a_gate_lost(read, steps, back):
    bench, gfp = events(read, back)
    gated = transformed(bench, **steps)
    limit = bench.columns("events")[0].detector.upper
    assert codes(gated) == ["saturated_left_out"]
    assert gated.cells == (gfp < limit).sum()
    # An event that saturates both channels has neither value.
    neither = bench.frame("events")["GFP"].null_count()
    assert (gated.rows.filtered, gated.rows.missing) == (6000 - gated.cells - neither, neither)
    fit, _ = bench.run({**FIT, "dataset": gated.dataset, "observe": "GFP"})
    assert_finds_the_bright_cells(fit, bench, gfp)


def test_a_fits_own_where_truncates_too(read):
    bench, gfp = events(read)
    fit, _ = bench.run({**FIT, "dataset": "events", "observe": "GFP", "where": "PE > 100"}, "fit")
    assert_finds_the_bright_cells(fit, bench, gfp)
    assert "saturated_left_out" in codes(fit)
    drawn = bench.run({"kind": "synthesis", "fit": "fit"})[1]["dataset"]
    assert drawn["value"].max() < drawn["window_upper"].min() < TOP


def test_the_cut_follows_a_named_gate_and_a_derived_column(read):
    bench, _ = events(read)
    marked = transformed(
        bench, derive={"log": "log10(GFP)"}, gates=[{**AROUND_ALL, "name": "live"}]
    )
    assert (marked.cells, codes(marked)) == (6000, [])
    gated = transformed(bench, marked.dataset, where={"live": True, "GFP": {"min": 5000}})
    gfp, pe, log, _ = bench.columns(gated.dataset)
    assert (gfp.gate.lower, gfp.gate.upper) == pytest.approx((5000, gfp.detector.upper))
    assert log.gate.upper == pytest.approx(np.log10(gfp.detector.upper))
    assert pe.gate is None


@pytest.mark.parametrize("where", ["GFP > 5000", "GFP > 5000 or PE > 9000", "size > 0"])
def test_a_gate_that_can_judge_saturated_events_keeps_them(read, where):
    bench, gfp = events(read)
    # Every tenth size is empty, whatever the cell's GFP.
    sizes = pl.DataFrame({"size": [None if i % 20 < 2 else 1.0 for i in range(6000)]})
    sized = Bench({"events": bench.frame("events").hstack(sizes)})
    sized.columns("events")[:2] = bench.columns("events")
    gated = transformed(sized, where=where)
    assert codes(gated) == []
    assert sized.frame(gated.dataset)["PE"].null_count() > 0.85 * (gfp > TOP).sum()


def test_a_fit_of_the_channel_that_they_lack_warns_of_a_few(read):
    bench, _ = events(read)
    frame = bench.frame("events")
    few = pl.concat([frame.drop_nulls(), frame.filter(pl.col("PE").is_null()).head(200)])
    fit, _ = Bench({"few": few}).run({**FIT, "dataset": "few", "observe": "PE"})
    [warning] = [each for each in fit.warnings if each.code == "rows_left_out"]
    assert "saturate" in warning.message
