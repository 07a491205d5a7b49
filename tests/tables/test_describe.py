import numpy as np
import polars as pl
import pytest
from scipy import stats

from support import run_kind

RANDOM = np.random.default_rng(1)
FIRST, SECOND = RANDOM.lognormal(0, 1, 300), RANDOM.lognormal(0.4, 0.5, 200)


def described(*frames, **request):
    datasets = {str(i): pl.DataFrame(frame) for i, frame in enumerate(frames)}
    return run_kind({"kind": "describe", "datasets": list(datasets), **request}, datasets)[0]


def test_the_curve_is_kaplan_and_meiers_in_each_condition():
    stop = np.minimum(RANDOM.uniform(0, 8, 300), 3)
    frame = {"t": np.minimum(FIRST, stop), "seen": stop >= FIRST, "arm": ["a", "b"] * 150}
    result = described(frame, observe={"value": "t", "event": "seen"}, condition="arm")
    found = result.datasets[0].conditions["b"]
    theirs = stats.ecdf(
        stats.CensoredData.right_censored(frame["t"][1::2], ~frame["seen"][1::2])
    ).sf
    assert found.curve.survival == pytest.approx(theirs.evaluate(found.curve.values))
    assert found.quantiles["0.5"] == theirs.quantiles[theirs.probabilities <= 0.5][0]
    assert (found.cells, found.estimator, found.quantiles["0.95"]) == (150, "kaplan_meier", None)


def test_distances_of_exact_values_are_the_classic_ones():
    result = described({"x": FIRST}, {"y": SECOND}, observe=[{"value": "x"}, {"value": "y"}])
    assert result.distances["all"].largest == pytest.approx(stats.ks_2samp(FIRST, SECOND).statistic)
    assert result.distances["all"].area == pytest.approx(stats.wasserstein_distance(FIRST, SECOND))


def test_a_distance_covers_the_common_follow_up_only():
    frames = ({"t": np.minimum(FIRST, stop), "seen": stop > FIRST} for stop in (1, 5))
    found = described(*frames, observe={"value": "t", "event": "seen"}).distances["all"]
    assert (found.upper, found.largest, found.area) == pytest.approx((1, 0, 0))


def test_binned_counts_are_spread_over_their_bins():
    frame = {"from": [0.0, 10.0], "to": [10.0, 20.0], "n": [1, 3]}
    found = (
        described(frame, observe={"lower": "from", "upper": "to", "count": "n"})
        .datasets[0]
        .conditions["all"]
    )
    assert (found.cells, found.estimator) == (4, "turnbull")
    assert found.quantiles["0.5"] == pytest.approx(10 + 10 / 3)
