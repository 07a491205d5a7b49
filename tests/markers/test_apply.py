import numpy as np
import polars as pl
import pytest
from markers.samples import codes, request, shifted, table
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

from heterocell.schemas.problems import InvalidInputError

from support import Bench


def applied(cells, others, scoring=None, **fields):
    bench = Bench({"cells": cells, "others": others})
    bench.run(request(**scoring or {}), job="job_scores")
    result, tables = bench.run(
        {"kind": "apply", "predictor": "job_scores", "dataset": "others", **fields}
    )
    return result, tables["dataset"]


@pytest.mark.parametrize(
    ("markers", "distance"), [(None, 5**0.5), (["x1"], 1), (["x2", "X0"], 2)], ids=str
)
def test_any_scored_set_predicts_new_cells(markers, distance):
    others = shifted(20_000, [2, 1, 0], seed=1)
    result, rows = applied(shifted(1500, [2, 1, 0]), others, markers=markers)
    assert rows.columns == [*others.columns, "predicted_y", "decision_value"]
    assert rows[others.columns].equals(others)
    assert result.score.auc == pytest.approx(roc_auc_score(rows["y"], rows["decision_value"]))
    assert result.score.auc == pytest.approx(norm.cdf(distance / 2**0.5), abs=0.012)
    assert result.score.tpr == pytest.approx(rows.filter("y")["predicted_y"].mean())
    assert result.classes[1].cells == rows["predicted_y"].sum()


def test_a_quantity_is_predicted_on_its_own_scale():
    x = np.exp(np.random.default_rng(0).standard_normal((3000, 1)))
    others = pl.DataFrame({"x0": [0.5, None, 2, -1], "predicted_y": "taken"})
    result, rows = applied(table(x, 1000 * x[:, 0] ** 2), others)
    assert rows[result.column].to_list() == pytest.approx([250, 4000], rel=0.03)
    assert (result.column, result.rows.missing, result.score) == ("predicted_y_2", 2, None)
    assert codes(result) == {"values_unusable"}


def test_labels_are_matched_by_name():
    phase = np.tile(["G1", "M", "S"], 40)
    cells = pl.DataFrame({"phase": phase, "y": np.char.add("fate of ", phase)})
    result, rows = applied(cells, pl.DataFrame({"Phase": ["S", "G0", "g1"]}))
    assert rows["predicted_y"].to_list() == ["fate of S", "fate of G1"]
    assert result.rows.missing == 1


def test_cells_of_a_class_that_was_not_learned_are_pointed_out():
    cells = pl.DataFrame({"dna": np.linspace(2, 4, 60), "y": np.repeat(["G1", "S", "G2"], 20)})
    others = pl.concat([cells, pl.DataFrame({"dna": [4.0] * 3, "y": ["M", "M", None]})])
    assert not applied(cells, cells)[0].warnings
    [warning] = applied(cells, others)[0].warnings
    assert warning.code == "classes_unseen"
    assert "2 of 63 cells" in warning.message
    assert "'M'" in warning.message


def test_other_units_draw_a_warning():
    cells = shifted(500, [1])
    assert not applied(cells, shifted(500, [1], seed=1))[0].warnings
    assert codes(applied(cells, cells.with_columns(cells["x0"] * 1000))[0]) == {
        "outside_training_range"
    }


def test_each_group_has_its_own_predictor():
    cells = pl.concat(shifted(400, [shift]).with_columns(dose=float(shift)) for shift in (3, -3))
    aucs = [
        applied(cells, shifted(400, [3], seed=1), {"by": "dose"}, group=dose)[0].score.auc
        for dose in (3, -3)
    ]
    assert aucs[0] > 0.95 > 0.3 > aucs[1]


@pytest.mark.parametrize(
    ("scoring", "fields", "message"),
    [
        ({}, {"markers": ["x7"]}, "markers: that job has no feature 'x7'"),
        ({"max_size": 1}, {"markers": ["x0", "x1"]}, "markers: that job did not score the set"),
        ({}, {"markers": ["x2"]}, "dataset: the dataset has no column 'x2'"),
        ({}, {"group": 1}, "group: that job has no by"),
        ({"by": "dish"}, {}, "group: that job has a predictor for each value of 'dish'"),
        ({"by": "dish"}, {"group": 5}, "group: that job scored no group 5"),
    ],
)
def test_faults_are_named(scoring, fields, message):
    cells = shifted(200, [1, 1, 1]).with_columns(dish=pl.int_range(200) % 2)
    with pytest.raises(InvalidInputError, match=message):
        applied(cells, cells.drop("x2"), scoring, **fields)


@pytest.mark.parametrize("classify", [True, False])
def test_the_predicted_rows_keep_the_gate_that_chose_them(classify):
    x = np.random.default_rng(0).standard_normal((300, 1))
    y = x[:, 0] + np.random.default_rng(1).standard_normal(300)
    bench = Bench({"cells": table(x, y > 0 if classify else y)})
    bench.run(request(), job="job_scores")
    apply = {"kind": "apply", "predictor": "job_scores", "dataset": "cells", "where": "x0 >= 0.5"}
    result, _ = bench.run(apply)
    assert bench.columns(result.dataset)[0].gate.lower == 0.5
