import numpy as np
import polars as pl
import pytest
from markers.samples import by_name, codes, score, shifted, table
from scipy.optimize import brentq
from scipy.stats import norm

from heterocell.engine.markers.scores.intervals import auc_interval


def holds(interval, value):
    return interval[0] <= value <= interval[1]


def quick(frame, seed, **fields):
    return score(frame, seed=seed, learning_curve=False, **fields)


@pytest.mark.parametrize(
    ("n", "shift", "share"), [(3000, 1, 0.5), (400, 1.5, 0.3), (400, 0, 0.5), (3000, 0, 0.2)]
)
@pytest.mark.study
def test_intervals_cover_the_auc_of_a_gaussian_marker(n, shift, share):
    truth = norm.cdf(shift / 2**0.5)
    covered = [
        holds(quick(shifted(n, [shift], seed, share), seed).scores[0].auc_ci, truth)
        for seed in range(300)
    ]
    # 95% within 2.6 standard errors.
    assert 0.917 <= np.mean(covered) <= 0.983


@pytest.mark.study
def test_intervals_cover_the_r2_and_the_median_error():
    median = brentq(
        lambda e: norm.cdf(np.log1p(e) / 0.3) - norm.cdf(np.log1p(-e) / 0.3) - 0.5, 0, 0.9
    )
    covered = []
    for seed in range(200):
        x, noise = np.random.default_rng(seed).standard_normal((2, 3000, 1))
        y = (x + 0.3 * noise)[:, 0]
        signed, positive = (quick(table(x, each), seed).scores[0] for each in (y, np.exp(y)))
        covered.append(
            (holds(signed.r2_ci, 1 / 1.09), holds(positive.median_relative_error_ci, median))
        )
    assert np.mean(covered, axis=0) == pytest.approx([0.95, 0.95], abs=0.04)


def test_a_split_without_a_mistake_still_has_an_interval():
    few, many = (auc_interval(np.ones(1), np.zeros(1), np.array([n, n]))[0] for n in (5, 500))
    assert few[0] < 0.8 < 0.99 < many[0] < many[1] == few[1] == 1


@pytest.mark.parametrize(
    ("n", "fields"),
    [
        (3000, {"max_size": 1}),
        (150, {"max_size": 1}),
        (150, {"max_size": 3, "search": "beam", "beam_width": 1}),
    ],
)
@pytest.mark.study
def test_the_winner_among_noise_scores_one_half(n, fields):
    results = [quick(shifted(n, [0] * 20, seed), seed, **fields) for seed in range(12)]
    winners = [result.scores[0] for result in results]
    luck = np.mean([each.observed for each in winners]) - 0.5
    assert luck > 0.025
    assert abs(np.mean([each.auc for each in winners]) - 0.5) < luck / 4
    assert sum(holds(each.auc_ci, 0.5) for each in winners) >= 11
    assert sum("no_marker_found" in codes(result) for result in results) >= 11
    for result in results:
        assert [s.auc for s in result.scores] == sorted(
            (s.auc for s in result.scores), reverse=True
        )


def test_a_clear_winner_keeps_its_score():
    best = score(shifted(3000, [1.5, 0.5, 0, 0]), max_size=1).scores[0]
    assert (best.name, best.auc) == ("x0", best.observed)


def test_the_winners_interval_holds_on_few_cells():
    shifts, covered = np.array([1.5] + [0] * 19), []
    for seed in range(20):
        best = quick(shifted(40, shifts, seed), seed, max_size=1).scores[0]
        covered.append(holds(best.auc_ci, norm.cdf(shifts[int(best.name[1:])] / 2**0.5)))
    assert sum(covered) >= 18


@pytest.mark.study
def test_equal_markers_are_tied_and_a_worse_one_is_not():
    results = [quick(shifted(3000, [1] * 6 + [0.5], seed), seed, max_size=1) for seed in range(40)]
    tied = [{each.name for each in result.scores if each.tied_with_best} for result in results]
    assert np.mean([f"x{k}" in names for names in tied for k in range(6)]) > 0.93
    assert not any("x6" in names for names in tied)


def test_pairing_tells_sets_apart_whose_intervals_overlap():
    frame = shifted(6000, [1.2])
    blur = 0.3 * np.random.default_rng(1).standard_normal(6000)
    best, second = score(frame.with_columns(copy=frame["x0"] + blur), max_size=1).scores
    assert (best.name, second.tied_with_best) == ("x0", False)
    assert second.auc_ci[1] > best.auc_ci[0]
    assert holds(second.gap_ci, norm.cdf(1.2 / 2**0.5) - norm.cdf(1.2 / 2.18**0.5))


def test_the_smallest_set_follows_the_tolerance():
    frame = shifted(20_000, [1.2, 0, 1, 0.5, 0])
    assert score(frame).smallest_set.name == "x0+x2+x3"
    assert score(frame, tolerance=0.04).smallest_set.name == "x0+x2"


@pytest.mark.parametrize(("n", "method"), [(500, "cross_validation"), (5000, "holdout")])
def test_a_small_table_is_cross_validated(n, method):
    result = score(shifted(n, [1]))
    assert result.validation.method == method
    assert (result.train_size, result.test_size) == {500: (400, 500), 5000: (3333, 1667)}[n]


@pytest.mark.parametrize("fields", [{}, {"train_size": 600}, {"folds": 3}])
def test_groups_keep_a_batch_effect_from_passing_as_a_marker(fields):
    rng = np.random.default_rng(0)
    dish = np.repeat(np.arange(24), 50)
    x = rng.standard_normal((24, 4))[dish] + 0.05 * rng.standard_normal((1200, 4))
    frame, sets = table(x, dish % 2 == 0, dish=dish), [["x0", "x1", "x2", "x3"]]
    assert score(frame, sets=sets, groups=False, **fields).scores[0].auc > 0.95
    assert score(frame, sets=sets, **fields).validation.groups == "dish"
    result = score(frame, sets=sets, groups="dish", **fields)
    assert result.validation.groups == "dish"
    assert holds(result.scores[0].auc_ci, 0.5)


def test_intervals_widen_with_the_spread_between_groups():
    frames = [
        shifted(500, [shift], seed).with_columns(day=pl.lit(f"d{seed}"))
        for seed, shift in enumerate([0.3, 0.6, 1, 1.5, 2, 2.5])
    ]
    plain, grouped = (
        by_name(score(pl.concat(frames), features=["x0"], folds=3, **fields))["x0"]
        for fields in ({}, {"groups": "day"})
    )
    assert grouped.auc == pytest.approx(plain.auc, abs=0.02)
    assert np.ptp(grouped.auc_ci) > 4 * np.ptp(plain.auc_ci)
