import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markers.samples import by_name, codes, score, shifted, table
from scipy.stats import norm
from sklearn import datasets
from sklearn.metrics import r2_score, roc_auc_score, roc_curve
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold, cross_val_score
from sklearn.preprocessing import scale
from sklearn.svm import SVC, SVR

from heterocell.engine.markers.data.variables import Standardisation, Variable
from heterocell.engine.markers.scores.outcomes import FALSE_POSITIVE_RATES, Classes, Quantity


def normal(n, n_features, seed=0):
    return np.random.default_rng(seed).standard_normal((n, n_features))


@given(st.lists(st.tuples(st.integers(-4, 4), st.booleans()), max_size=40))
def test_auc_variance_and_curve_follow_their_definitions(cells):
    values, y = map(
        np.array, zip(*cells, (0, True), (1, True), (0, False), (2, False), strict=True)
    )
    [estimate], figures = Classes(y.astype(np.int64), 2).evaluate(values[None].astype(np.float32))
    assert estimate.score == pytest.approx(roc_auc_score(y, values))
    wins = (np.sign(values[y, None] - values[~y]) + 1) / 2
    delong = wins.mean(1).var(ddof=1) / y.sum() + wins.mean(0).var(ddof=1) / (~y).sum()
    assert estimate.influence @ estimate.influence == pytest.approx(delong)
    fpr, tpr, _ = roc_curve(y, values)
    between = np.abs(FALSE_POSITIVE_RATES[:, None] - fpr).min(axis=1) > 1e-9
    expected = np.interp(FALSE_POSITIVE_RATES, fpr, tpr)
    assert figures["roc"][0][between] == pytest.approx(expected[between])
    assert figures["rates"] == pytest.approx([(values[y] > 0).mean(), (values[~y] > 0).mean()])


def test_regression_figures_follow_their_definitions():
    y, noise = normal(501, 2).T
    y[:3] = 0
    predicted = (y + 0.3 * noise).astype(np.float32)
    (r2, median), figures = Quantity(y, Variable("y"), Standardisation()).evaluate(predicted[None])
    relative = np.abs(predicted - y)[3:] / np.abs(y[3:])
    assert r2.score == pytest.approx(r2_score(y, predicted))
    assert -median.score == pytest.approx(np.median(relative))
    assert figures["relative"][[0, 2]] == pytest.approx(
        [relative.mean(), np.quantile(relative, 0.1)]
    )
    assert figures["absolute"][1] == pytest.approx(np.abs(predicted - y).mean())


@pytest.mark.parametrize("n", [200, 6000])
def test_a_pure_interaction_is_found(n):
    x = normal(n, 6)
    result = score(table(x, x[:, 1] * x[:, 4] > 0), max_size=2)
    assert result.scores[0].name == result.smallest_set.name == "x1+x4"
    assert result.scores[0].auc > 0.97
    assert all(each.auc < 0.65 for each in result.scores[1:])
    regions = result.regions[0]
    corners = [regions.rows[j][i] for j in (8, -8) for i in (8, -8)]
    assert [result.classes[int(digit)].label for digit in corners] == [True, False, False, True]


@pytest.mark.study
def test_a_planted_triple_that_no_pair_hints_at_is_found_among_30():
    x = normal(2400, 30)
    result = score(table(x, x[:, 4] * x[:, 17] * x[:, 22] > 0), train_size=1200)
    assert (result.search.method, len(result.scores)) == ("exhaustive", 4525)
    assert result.scores[0].name == result.smallest_set.name == "x4+x17+x22"
    assert result.scores[0].auc > 0.95
    assert [each.name for each in result.scores if each.tied_with_best] == ["x4+x17+x22"]
    assert len(result.model_dump_json()) < 1_500_000


@pytest.mark.parametrize("n", [500, 3000])
def test_a_beam_finds_a_planted_triple_among_30(n):
    x = normal(n, 31)
    result = score(
        table(x[:, :30], x[:, [4, 17, 22]].sum(axis=1) > 0.5 * x[:, 30]),
        search="beam",
        beam_width=2,
        max_size=4,
    )
    assert (result.search.method, result.search.exhaustive_up_to) == ("beam", 1)
    assert result.smallest_set.name == "x4+x17+x22"
    assert max(len(each.markers) for each in result.scores) == 4
    assert len(result.scores) < 600


def test_many_features_are_searched_with_a_beam_unasked():
    x = normal(2100, 210)
    result = score(table(x, x[:, 7] - x[:, 150] > 0), max_size=2, train_size=300, beam_width=2)
    assert (result.search.method, result.scores[0].name) == ("beam", "x7+x150")


def test_the_rates_and_curve_of_a_gaussian_marker():
    result = score(shifted(30_000, [1.5, 0], share=0.2))
    own = by_name(result)["x0"]
    assert (own.tpr, own.fpr) == pytest.approx((norm.cdf(0.75), norm.sf(0.75)), abs=0.02)
    expected = norm.cdf(1.5 + norm.ppf(result.roc.fpr))
    # The first points rest on a few cells.
    assert np.array(result.roc.tpr["x0"][0][5:]) == pytest.approx(expected[5:], abs=0.03)
    observed = {name: each.observed for name, each in by_name(result).items()}
    assert result.pairs.features == ["x0", "x1"]
    assert result.pairs.scores == [
        [observed["x0"], observed["x0+x1"]],
        [observed["x0+x1"], observed["x1"]],
    ]


def test_a_target_that_changes_sign_is_ranked_by_r2():
    x = normal(6000, 3)
    result = score(table(x[:, :2], 3 * x[:, 0] + x[:, 2]))
    own = by_name(result)["x0"]
    assert (result.task, result.metric, result.logged) == ("regression", "r2", [])
    assert own.r2_ci[0] < 0.9 < own.r2_ci[1]
    assert own.median_absolute_error == pytest.approx(norm.ppf(0.75), abs=0.04)
    assert (result.smallest_set.name, result.scores[-1].name) == ("x0", "x1")


def test_a_positive_target_is_ranked_by_r2_and_keeps_its_relative_errors():
    x = normal(6000, 3)
    result = score(table(np.exp(x[:, :2]), np.exp(2 * x[:, 0] + 0.1 * x[:, 2])))
    assert (result.metric, result.logged) == ("r2", ["x0", "x1", "y"])
    explained = [each.r2 for each in result.scores]
    assert explained == sorted(explained, reverse=True)
    assert result.scores[0].median_relative_error == pytest.approx(0.1 * norm.ppf(0.75), rel=0.07)


@pytest.mark.parametrize("n", [300, 15_000])
def test_by_default_a_set_is_tuned_where_the_kernel_is_too_smooth_for_it(n):
    x = normal(n, 2)
    frame = table(x, np.sin(5 * x[:, 0]) > 0)
    scores = by_name(score(frame, max_size=1))
    assert scores["x0"].auc > 0.95
    assert scores["x0"].gamma > 4 * scores["x1"].gamma
    assert by_name(score(frame, max_size=1, tune=False))["x0"].auc < 0.7


def test_tuning_keeps_to_its_grid_and_to_what_is_fixed():
    x = normal(900, 1)
    frame = table(x, np.sin(4 * x[:, 0]))
    best = score(frame, tune={"gamma": [0.001, 3]}, svm={"C": 2}).scores[0]
    assert (best.gamma, best.C) == (3, 2)
    assert best.r2 > 0.97


def test_tuning_does_not_see_the_test_cells():
    aucs = [score(shifted(60, [0], seed), tune=True, seed=seed).scores[0].auc for seed in range(25)]
    assert np.mean(aucs) == pytest.approx(0.5, abs=0.05)


def test_the_learning_curve_tells_whether_more_cells_would_help():
    x = normal(4300, 12)
    everything = {"sets": [[f"x{k}" for k in range(12)]], "train_size": 300}
    hard = score(table(x, (x[:, :6] * x[:, 6:]).sum(axis=1) > 0), **everything).learning_curve
    assert hard.more_cells_would_help
    assert [point.train_size for point in hard.points] == [19, 38, 75, 150, 300]
    assert hard.points[0].score_ci[1] < hard.points[-1].score_ci[0]
    assert not score(shifted(9000, [1])).learning_curve.more_cells_would_help


def test_a_weak_marker_keeps_its_score_on_very_many_cells():
    result = score(shifted(220_000, [0.3]), train_size=200_000, learning_curve=False)
    assert result.scores[0].auc == pytest.approx(norm.cdf(0.3 / 2**0.5), abs=0.01)


def test_the_result_says_when_only_all_features_together_predict():
    x = normal(3000, 2)
    result = score(table(x, x[:, 0] * x[:, 1] > 0), max_size=1)
    assert result.smallest_set.name == result.all_features.name == "x0+x1"
    assert "no_marker_found" in codes(result)
    assert len(result.scores) == 2


@pytest.mark.parametrize(
    ("load", "positive", "columns"),
    [
        (datasets.load_breast_cancer, 1, slice(None)),
        (datasets.load_breast_cancer, 1, [0, 1, 4]),
        (datasets.load_wine, 1, slice(None)),
        (datasets.load_wine, 1, [0, 9]),
        (datasets.load_iris, 1, slice(None)),
        (datasets.load_iris, 1, [2]),
        (datasets.load_digits, 8, slice(None)),
        (datasets.load_diabetes, None, slice(None)),
        (datasets.load_diabetes, None, [2, 8]),
    ],
)
@pytest.mark.study
def test_defaults_keep_up_with_a_grid_search(load, positive, columns):
    x, y = load(return_X_y=True)
    x = x[:, columns]
    result = score(table(x, y), sets=[[f"x{k}" for k in range(x.shape[1])]], positive=positive)
    grid = {"gamma": [0.01, 0.1, 1] if x.shape[1] < 20 else [0.003, 0.03], "C": [0.1, 1, 10, 100]}
    if positive is None:
        model, folds, metric, y, allowed = SVR(), KFold, "r2", scale(y), 0.02
    else:
        model, folds, metric, y, allowed = SVC(), StratifiedKFold, "roc_auc", y == positive, 0.01
    search = GridSearchCV(model, grid, scoring=metric, cv=folds(3, shuffle=True, random_state=0))
    outer = folds(5, shuffle=True, random_state=0)
    peer = cross_val_score(search, scale(x), y, scoring=metric, cv=outer).mean()
    ours = result.scores[0].r2 if positive is None else result.scores[0].auc
    assert ours >= peer - allowed


def test_groups_rank_the_markers_each_on_their_own():
    parts = {"a": [2, 1, 0], "b": [2, 1, 0], "c": [2, 1, 0], "d": [0, 1, 2]}
    frames = [
        shifted(1500, shifts, seed).with_columns(pl.col("x1") + 50 * seed, dose=pl.lit(dose))
        for seed, (dose, shifts) in enumerate(parts.items())
    ]
    lone = shifted(30, [0, 0, 0], share=1).with_columns(dose=pl.lit("e"))
    result = score(pl.concat([*frames, lone]), by="dose", max_size=1)
    assert [each.name for each in result.scores] == ["x0", "x1", "x2"]
    assert [group.best for group in result.by.groups] == ["x0", "x0", "x0", "x2"]
    # The sums of the ranks are 6, 8 and 10.
    assert result.by.concordance == pytest.approx(12 * 8 / (4**2 * (3**3 - 3)))
    best = result.scores[0]
    assert (best.spread.share_best, best.spread.mean_rank) == (0.75, 1.5)
    assert best.auc == pytest.approx(np.mean([g.scores[0] for g in result.by.groups]), abs=1e-5)
    assert result.scores[1].auc == pytest.approx(norm.cdf(0.5**0.5), abs=0.015)
    assert list(result.by.skipped) == ["e"]
    assert {"ranking_unstable", "groups_skipped"} <= codes(result)
