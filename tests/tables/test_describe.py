import numpy as np
import polars as pl
import pytest
from scipy import special, stats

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


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (["166.0", "0.50"], [166, 0.5]),
        ([166.0, 0.1 + 0.2], ["166", "0.3"]),
        ([True, False], [1, 0]),
        (["WT", "1e3"], ["wt", "1000"]),
    ],
)
def test_conditions_are_paired_however_they_are_spelled(first, second):
    frames = ({"x": FIRST[:200], "arm": pl.Series(a * 100, strict=False)} for a in (first, second))
    result = described(*frames, observe="x", condition="arm")
    assert [each.largest for each in result.distances.values()] == [0, 0]
    assert not result.warnings


def test_a_condition_of_one_dataset_only_is_named():
    frames = ({"x": SECOND, "arm": ["a", other] * 100} for other in "bc")
    result = described(*frames, observe="x", condition="arm")
    assert list(result.distances) == ["a"]
    assert [each.code for each in result.warnings] == ["condition_in_one_dataset"] * 2
    assert "'c'" in result.warnings[1].message


def test_an_estimate_that_stops_early_says_so(monkeypatch):
    frame = {"from": FIRST - FIRST[::-1], "to": FIRST + 1}
    assert not described(frame, observe={"lower": "from", "upper": "to"}).warnings
    monkeypatch.setattr("heterocell.engine.censoring.turnbull._MOST_ROUNDS", 1)
    [warning] = described(frame, observe={"lower": "from", "upper": "to"}).warnings
    assert warning.code == "estimate_not_converged"


def test_a_curve_that_ends_before_most_cells_enter_says_so():
    frame = {"t": [1.3, 5.1, 6.7, 8.2], "entry": [0, 2, 2, 2]}
    result = described(frame, observe={"value": "t", "truncation": {"lower": "entry"}})
    assert [each.code for each in result.warnings] == ["too_few_at_risk"]


def test_each_combination_of_columns_is_described():
    frame = {"x": FIRST, "line": ["b", "a"] * 150, "dose": [10, 2, 2] * 100}
    found = described(frame, observe="x", condition=["line", "dose"]).datasets[0].conditions
    assert {k: each.cells for k, each in found.items()} == {
        "a/2": 100,
        "a/10": 50,
        "b/2": 100,
        "b/10": 50,
    }


def test_a_pile_at_a_limit_is_censored():
    frame = {"x": np.minimum(FIRST, 2.5)}
    result = described(frame, observe="x")
    found = result.datasets[0].conditions["all"]
    assert (found.observations.right, found.quantiles["0.95"]) == ((FIRST > 2.5).sum(), None)
    assert [each.code for each in result.warnings] == ["values_piled"]
    plain = described(frame, observe={"value": "x", "limits": {}}).datasets[0].conditions["all"]
    assert plain.quantiles["0.95"] == 2.5


def test_the_share_of_independent_cells_has_wilsons_interval():
    died = pl.Series([*(FIRST > 2), None])
    result = described({"died": died, "dish": [1, 2] * 150 + [1]}, observe="died")
    found = result.datasets[0].conditions["all"]
    theirs = stats.binomtest(died.sum(), 300).proportion_ci(method="wilson")
    assert (found.share, found.lower, found.upper) == pytest.approx((died.mean(), *theirs))
    assert [each.code for each in result.warnings] == ["replicates_ignored"]


@pytest.mark.parametrize(("dishes", "spread"), [(3, 0.5), (8, 0.5), (3, 0)])
def test_intervals_of_shares_cover_when_dishes_differ(dishes, spread):
    random = np.random.default_rng(dishes)
    cells = random.integers(100, 2000, (600, dishes))
    dead = random.binomial(cells, special.expit(random.normal(-1, spread, cells.shape)))
    truth = stats.norm.expect(lambda z: special.expit(spread * z - 1))
    study, dish = np.indices(cells.shape).reshape(2, -1)
    frame = {
        "study": np.tile(study, 2),
        "dish": np.tile(dish, 2),
        "died": np.repeat([True, False], cells.size),
        "n": np.append(dead, cells - dead),
    }
    observe = {"value": "died", "count": "n"}
    result = described(frame, observe=observe, condition="study", replicate="dish")
    found = list(result.datasets[0].conditions.values())
    assert [each.share for each in found] == pytest.approx((dead / cells).mean(axis=1))
    covered = np.mean([each.lower <= truth <= each.upper for each in found])
    assert 0.925 < covered < (0.975 if spread else 1)


def test_a_share_from_one_replicate_has_no_interval():
    frame = {"died": [True, False, False, False], "day": [1, 1, 1, 2], "arm": ["a", "a", "b", "b"]}
    result = described(frame, frame, observe="died", condition="arm", replicate="day")
    lone, none_dead = result.datasets[0].conditions.values()
    assert (lone.share, lone.lower, lone.upper) == (0.5, None, None)
    assert none_dead.lower == 0 < 0.5 < none_dead.upper
    assert result.warnings[0].code == "one_replicate"
    assert result.distances["a"].largest == 0


@pytest.mark.parametrize(("lost", "said"), [(1, []), (20, ["rows_left_out"])])
def test_many_cells_of_unknown_fate_are_pointed_out(lost, said):
    result = described({"died": [True, False] * 50 + [None] * lost}, observe="died")
    assert [each.code for each in result.warnings] == said
