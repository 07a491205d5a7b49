import numpy as np
import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markers.samples import by_name, codes, request, score, shifted, table
from scipy.stats import norm

from heterocell.demo import SIMULATION
from heterocell.engine.markers.selection.splits import assign_folds, subsample
from heterocell.schemas.problems import InvalidInputError
from heterocell.schemas.resources import Detector

from support import Bench

CELLS = shifted(300, [1.5, 0.5])


def test_more_than_two_classes_with_text_labels():
    fate = np.repeat(["arrest", "death", "division"], [3000, 2000, 1000])
    x = np.random.default_rng(0).standard_normal((6000, 2))
    result = score(table(x + 3 * np.c_[fate == "arrest", fate == "division"], fate))
    assert [(each.label, each.cells) for each in result.classes] == [
        ("arrest", 3000),
        ("death", 2000),
        ("division", 1000),
    ]
    assert (result.positive, result.scores[0].name) == (None, "x0+x1")
    single = by_name(result)["x0"]
    assert single.class_auc[0] == pytest.approx(norm.cdf(3 / 2**0.5), abs=0.01)
    assert single.auc == pytest.approx(np.mean(single.class_auc), abs=1e-5)
    assert len(result.roc.tpr["x0"]) == 3
    assert set("".join(result.regions[0].rows)) == {"0", "1", "2"}


@pytest.mark.parametrize(
    ("labels", "given_positive", "positive"),
    [
        ((True, False), None, True),
        ((1, 0), None, 1),
        ((1.0, 2.0), None, 2),
        (("alive", "dead"), None, "dead"),
        ((True, False), "no", False),
        (("alive", "dead"), "Alive", "alive"),
    ],
)
def test_the_positive_class(labels, given_positive, positive):
    frame = CELLS.with_columns(y=pl.Series(np.repeat(labels, [200, 100])))
    found = score(frame, positive=given_positive).positive
    assert (found, type(found)) == (positive, type(positive))


def test_small_whole_numbers_are_classes_unless_the_task_says_otherwise():
    frame = CELLS.with_columns(y=pl.Series(np.arange(300) // 100))
    assert "numbers_taken_as_classes" in codes(score(frame))
    assert score(frame, task="regression").task == "regression"
    assert [each.label for each in score(frame, positive=2).classes] == ["not 2", 2]


@pytest.mark.parametrize(("n", "share"), [(400, 0.03), (200_000, 0.0004), (200_000, 0.002)])
def test_every_cell_of_a_rare_class_is_used(n, share):
    result = score(shifted(n, [2], share=share))
    best = result.scores[0]
    assert best.auc_ci[0] < norm.cdf(2**0.5) < best.auc_ci[1]
    assert np.ptp(best.auc_ci) < 0.7 / (n * share) ** 0.5
    assert best.tpr > 0.6 > 0.3 > best.fpr
    assert ("few_test_cells" in codes(result)) == (n == 400)


def test_a_class_of_two_cells_is_left_out():
    result = score(CELLS.with_columns(y=pl.Series(["a"] * 150 + ["b"] * 148 + ["c"] * 2)))
    assert (len(result.classes), result.rows.missing) == (2, 2)
    assert "classes_left_out" in codes(result)


def test_missing_values_cost_every_set_the_same_rows():
    x1 = CELLS["x1"].scatter([3, 200], None).scatter(7, float("nan")).scatter(9, float("inf"))
    holed = score(CELLS.with_columns(x1, CELLS["y"].scatter(11, None)))
    complete = score(CELLS.filter(~pl.int_range(300).is_in([3, 7, 9, 11, 200])))
    assert (holed.rows.used, holed.rows.missing) == (295, 5)
    assert holed.scores == complete.scores
    assert "4 in 'x1'" in holed.warnings[0].message


def test_columns_that_cannot_be_markers_are_left_out_unless_named():
    frame = CELLS.with_columns(
        row=pl.int_range(300),
        flat=pl.lit(4.2),
        name=pl.Series([f"cell {k}" for k in range(300)]),
        empty=pl.lit(None, dtype=pl.Float64),
        cell_id=pl.int_range(300).reverse() * 7,
        died_at=pl.when("y").then(pl.col("x0")),
        typed=CELLS["x0"].cast(pl.String).scatter(5, "<5"),
    )
    result = score(frame)
    assert result.features == ["x0", "x1"]
    told = " ".join(warning.message for warning in result.warnings)
    assert all(f"'{name}'" in told for name in frame.columns[3:])
    named = by_name(score(frame, features=["flat", "x0"]))
    assert named["flat"].auc == 0.5
    assert named["flat+x0"].observed == pytest.approx(named["x0"].observed, abs=0.002)


@pytest.mark.parametrize("labels", [["G1", "G2", "M", "S"], [10, 20, 30, 40]])
def test_a_categorical_feature_has_no_order(labels):
    rng = np.random.default_rng(0)
    phase = rng.integers(4, size=9000)
    y = rng.random(9000) < np.array([0.9, 0.1, 0.9, 0.1])[phase]
    frame = table(rng.standard_normal((9000, 1)), y, phase=np.array(labels)[phase])
    result = score(frame, categorical=["phase"], tune=False)
    assert by_name(result)["phase"].auc == pytest.approx(0.9, abs=0.015)
    assert result.regions[0].y.values == list(map(str, labels))
    assert [row[32] for row in result.regions[0].rows] == ["1", "0", "1", "0"]


@settings(max_examples=15)
@given(powers=st.lists(st.integers(-200, 200), min_size=3, max_size=3), regress=st.booleans())
def test_scores_do_not_depend_on_units(powers, regress):
    z = np.random.default_rng(0).standard_normal((200, 3))
    x, drive = np.c_[z[:, 0], np.exp(z[:, 1])], z.sum(axis=1)
    plain, scaled = (
        by_name(score(table(x * units[:2], drive * units[2] if regress else drive > 0)))
        for units in (np.ones(3), 10.0 ** np.array(powers))
    )
    for name, each in plain.items():
        assert scaled[name].observed == pytest.approx(each.observed, abs=1e-3)


def test_one_wild_value_does_not_hide_a_marker():
    frame = shifted(1000, [1.5, 1.5])
    wild = frame.with_columns(frame["x0"].scatter(3, -9e9))
    assert score(wild).scores[0].auc == pytest.approx(score(frame).scores[0].auc, abs=0.005)


@pytest.fixture(scope="module")
def simulated():
    bench = Bench()
    return bench, bench.run({**SIMULATION, "cells": 3000}, job="job_cells")[1]["dataset"]


def test_a_time_is_regressed_among_the_cells_that_reached_it(simulated):
    bench, cells = simulated
    result, _ = bench.run(request(dataset="job_cells", target="t_death", max_size=1))
    assert result.features == ["C8a", "km8", "km9", "km10", "km12"]
    assert (result.rows.used, result.not_reached) == (cells["died"].sum(), (~cells["died"]).sum())
    assert "target_censored" in codes(result)


def test_a_time_as_a_marker_keeps_the_cells_that_did_not_reach_it(simulated):
    result, _ = simulated[0].run(request(dataset="job_cells", target="died", sets=[["t_death"]]))
    assert (result.rows.used, result.scores[0].auc) == (3000, 1)


def test_a_target_at_a_detectors_limit_is_not_taken_as_exact():
    frame = CELLS.select("x0", y=CELLS["x0"].clip(-1, 2))
    bench = Bench({"cells": frame})
    bench.columns("cells")[1].detector = Detector(lower=-1, upper=2, bins=None)
    result, _ = bench.run(request())
    assert result.not_reached == frame["y"].is_in([-1.0, 2.0]).sum() > 50
    assert result.scores[0].r2 > 0.99


def test_a_cell_under_several_conditions_stays_on_one_side():
    bench = Bench()
    conditions = {"low": {"scale": {"C8a": 0.5}}, "high": {}}
    bench.run({**SIMULATION, "cells": 1500, "conditions": conditions}, job="job_cells")
    pooled, _ = bench.run(request(dataset="job_cells", target="died", max_size=1))
    apart, _ = bench.run(request(dataset="job_cells", target="died", max_size=1, by="condition"))
    assert (pooled.validation.groups, apart.validation.groups) == ("cell", None)
    assert [group.label for group in apart.by.groups] == ["low", "high"]


@given(
    counts=st.lists(st.integers(4, 300), min_size=1, max_size=6),
    share=st.floats(0.05, 1),
    floor=st.integers(0, 50),
)
@example(counts=[237, 41, 237], share=0.544921875, floor=41)
def test_samples_and_folds_are_stratified(counts, share, floor):
    strata, rng = np.repeat(np.arange(len(counts)), counts), np.random.default_rng(0)
    size = max(int(share * len(strata)), len(counts))
    cells = subsample(strata, size, floor, rng)
    assert len(set(cells)) == size
    least = np.minimum(counts, min(floor, size // len(counts)))
    assert (np.bincount(strata[cells], minlength=len(counts)) >= least).all()
    folds = assign_folds(strata, None, 4, rng)
    assert all(np.ptp(np.bincount(folds[strata == k])) <= 1 for k in range(len(counts)))
    clusters = rng.integers(9, size=len(strata))
    folds = assign_folds(strata, clusters, 4, rng)
    assert all(np.ptp(folds[clusters == k]) == 0 for k in set(clusters))


@pytest.mark.parametrize(
    ("change", "fields", "message"),
    [
        ({}, {"target": "yy"}, "target: the dataset has no column 'yy'. Did you mean 'y'"),
        ({}, {"features": ["x0", "y"]}, "features: 'y' is the target"),
        ({}, {"features": ["x0", "X0"]}, "features: 'x0' is given twice"),
        ({}, {"features": ["x0"], "sets": [["x1"]]}, "sets: 'x1' is not in features"),
        ({}, {"positive": "dead"}, "positive: no row has 'dead'"),
        ({}, {"train_size": 200, "test_size": 200}, "train_size: 300 rows can be used"),
        ({}, {"transform": "log"}, r"transform: row \d+ of column 'x0' holds"),
        ({}, {"by": "y"}, "by: 'y' is the target"),
        ({}, {"by": "x0"}, "by: no group can be scored"),
        ({}, {"where": {"y": [True]}}, "is 'true' in every row"),
        ({"k": np.arange(300)}, {"target": "x0", "where": "k < 9"}, "scoring needs at least 10"),
        ({}, {"target": "x0", "task": "classification"}, "A class needs at least 4|36 classes"),
        ({"y": np.arange(300) < 3}, {}, "only 3 of the rows"),
        ({"y": np.arange(300) < 5}, {"folds": 10}, "folds: .* at most 5"),
        ({"y": [None] * 300}, {}, "target: column 'y' is empty"),
        ({"y": ["<5", *map(str, range(299))]}, {}, "target: row 1 of column 'y' holds '<5'"),
        ({"x0": ["n.d.", *map(str, range(299))]}, {"features": ["x0"]}, "features: row 1 of"),
        ({"x0": [1.0] * 300, "x1": [2.0] * 300}, {}, "have one value in every row"),
        ({"x0": [1.0, None] * 150, "x1": [None, 2.0] * 150}, {}, "every row lacks a value"),
        ({"x0": [None] * 150 + [1.5, 2] * 75}, {"sets": [["x0"]]}, "empty wherever the target is"),
        ({"g": ["a"] * 300}, {"groups": "g"}, "groups: all cells are in one group"),
        ({"g": np.arange(300) // 150}, {"groups": "g"}, "groups: the split leaves"),
        (
            {f"z{k}": np.arange(300.0) % (k + 2) for k in range(60)},
            {"search": "exhaustive"},
            "search: 62 features make over 20,000 sets",
        ),
    ],
)
def test_faults_are_named(change, fields, message):
    columns = [pl.Series(name, values) for name, values in change.items()]
    frame = CELLS.with_columns(c.cast(pl.Float64) if c.dtype == pl.Null else c for c in columns)
    with pytest.raises(InvalidInputError, match=message):
        score(frame, **fields)


COLUMNS = st.sampled_from(
    ["normal", "tiny", "huge", "two", "label", "flat", "rare", "holes", "count"]
)


def odd_column(kind, n, rng):
    normal = rng.standard_normal(n)
    return {
        "normal": normal,
        "tiny": np.exp(normal) * 1e-300,
        "huge": normal * 1e300,
        "two": normal > 0,
        "label": np.array(["a", "b", "c"])[rng.integers(3, size=n)],
        "flat": np.zeros(n),
        "rare": (np.arange(n) == 1) * 5.0,
        "holes": np.where(normal > 0.5, np.nan, normal),
        "count": rng.poisson(30 * np.exp(normal)) * (normal > 0),
    }[kind]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=150)
@given(
    target=COLUMNS,
    features=st.lists(COLUMNS, min_size=1, max_size=3),
    n=st.sampled_from([10, 13, 40, 120]),
    fields=st.fixed_dictionaries(
        {},
        optional={
            "search": st.just("beam"),
            "train_size": st.sampled_from([4, 30]),
            "groups": st.just("g"),
            "by": st.just("b"),
            "tune": st.just({"gamma": [0.1, 5], "C": [1]}),
            "transform": st.just("none"),
            "svm": st.sampled_from([{"standardize": False}, {"class_weight": "none"}]),
        },
    ),
)
def test_an_odd_table_is_scored_or_refused(target, features, n, fields):
    rng = np.random.default_rng(n)
    columns = {f"x{k}": odd_column(kind, n, rng) for k, kind in enumerate(features)}
    others = {"y": odd_column(target, n, rng), "g": np.arange(n) % 3, "b": np.arange(n) % 2}
    try:
        result = score(pl.DataFrame(columns | others), features=list(columns), **fields)
    except InvalidInputError as error:
        field = str(error).split(":")[0]
        assert field in {"target", "features", "dataset", *fields}
        return
    assert result.rows.used + result.rows.missing == n
    for each in result.scores:
        assert each.gap_ci[0] <= each.gap <= each.gap_ci[1]
        low, high = getattr(each, f"{result.metric}_ci")
        assert low <= getattr(each, result.metric) <= high
