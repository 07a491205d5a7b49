import math

import numpy as np
import polars as pl
import pytest

from heterocell.engine.tables.selection import RowFilter
from heterocell.schemas.resources import Column, Detector, Gate
from heterocell.schemas.table_jobs import TransformRequest

from support import Bench

RANDOM = np.random.default_rng(1)
X = RANDOM.lognormal(4.3, 0.4, 600)
CELLS = pl.DataFrame(
    {
        "x": X,
        "y": RANDOM.normal(5, 1, 600),
        "frames": 10 * np.round(X / 10),
        "strain": ["a", "b"] * 300,
        "dose": [1, 1, 2] * 200,
        "threshold": [60.0, 70.0] * 300,
        "saved_log": np.round(np.log10(X), 6),
    }
)
ABOVE_60 = math.nextafter(60, math.inf)


def gate_of(bench, dataset, name, where=None):
    where = TransformRequest(dataset=dataset, where=where).where
    rows = RowFilter(where, bench.columns(dataset))
    return rows.select(lambda names: bench.frame(dataset, names), [name]).gates.get(name)


def ends(gate):
    assert gate.ambiguous is None
    return gate.lower, gate.upper


def transformed(bench, dataset="cells", **steps):
    source = {} if "stack" in steps else {"dataset": dataset}
    return bench.run({"kind": "transform", **source, **steps})[0].dataset


@pytest.fixture
def bench():
    return Bench({"cells": CELLS})


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({"x": {"min": 60}}, (60, None)),
        ({"X": {"min": 60, "max": 1e6}, "strain": "a"}, (60, None)),
        ("x > 60", (ABOVE_60, None)),
        ("60 <= x <= 100 and y > 4", (60, 100)),
        ("not (x <= 60 or x > 100 or y > 6)", (ABOVE_60, 100)),
        ("-x >= -100 and x != 70", (None, 100)),
        ("x < 1 or x >= 60", (60, None)),
        ("(strain == 'a' and x >= 60) or (strain == 'b' and x >= 60)", (60, None)),
        ("strain == 'a' and x >= threshold", (60, None)),
    ],
)
def test_where_gives_its_exact_bounds(bench, where, expected):
    assert ends(gate_of(bench, "cells", "x", where)) == expected
    assert ends(gate_of(bench, transformed(bench, where=where), "x")) == expected


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("log(x) > 4", (math.exp(4), None)),
        ("1 / x > 0.01", (None, 100)),
        ("abs(x - 80) < 20", (60, 100)),
    ],
)
def test_a_formula_of_the_column_is_solved(bench, where, expected):
    assert ends(gate_of(bench, "cells", "x", where)) == pytest.approx(expected)


@pytest.mark.parametrize(
    "where",
    [
        None,
        "x > 0",
        "y > 5",
        "x > 12 * y",
        "x > frames",
        "x > 60 or y > 5",
        {"strain": "a"},
        "dose > 1",
    ],
)
def test_other_conditions_give_no_gate(bench, where):
    assert gate_of(bench, "cells", "x", where) is None


@pytest.mark.parametrize("where", ["frames != 20", "frames != 70", {"frames": [50, 60]}])
def test_single_values_give_no_gate(bench, where):
    assert gate_of(bench, "cells", "frames", where) is None


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ("x < 50 or x > 90", "separate ranges"),
        ("strain == 'a' or x > 60", "different labels"),
        ("(dose == 1 and x > 60) or (dose == 2 and x > 70)", "different labels"),
        ("x > threshold", "different labels"),
    ],
)
def test_cuts_that_are_no_one_range_are_ambiguous(bench, where, cause):
    assert cause in gate_of(bench, "cells", "x", where).ambiguous


def test_a_gate_passes_between_a_column_and_its_functions(bench):
    derive = {"log_x": "log(x)", "rate": "1 / exp(log_x)", "ratio": "x / y", "big": "x >= 60"}
    wide = transformed(bench, derive=derive)
    for where in ("x >= 60", "log_x >= log(60)", "rate <= 1 / 60", "big", {"big": True}):
        for dataset, rest in (
            (wide, where),
            (transformed(bench, wide, where=where), None),
            (transformed(bench, derive=derive, where=where), None),
        ):
            assert ends(gate_of(bench, dataset, "x", rest)) == pytest.approx((60, None))
            assert ends(gate_of(bench, dataset, "log_x", rest)) == pytest.approx((np.log(60), None))
            assert ends(gate_of(bench, dataset, "rate", rest)) == pytest.approx((None, 1 / 60))
            assert gate_of(bench, dataset, "ratio", rest) is None
    assert ends(gate_of(bench, wide, "x", {"big": False})) == pytest.approx((None, 60))
    assert ends(gate_of(bench, wide, "ratio", "ratio >= 12")) == (12, None)
    assert gate_of(bench, wide, "x", "ratio >= 12") is None


def test_a_later_derive_carries_the_gate_and_keeps_it_strict(bench):
    cut = transformed(bench, where="frames > 60")
    later = transformed(bench, cut, derive={"hours": "frames / 60", "bent": "(frames - 90)^2"})
    assert 1 < gate_of(bench, later, "hours").lower < 1 + 1e-12
    assert "rises and falls" in gate_of(bench, later, "bent").ambiguous


def test_a_file_may_hold_a_value_and_its_logarithm(bench):
    assert gate_of(bench, "cells", "x", "saved_log <= 2").upper == pytest.approx(100, 1e-4)
    assert gate_of(bench, "cells", "saved_log", "x <= 100").upper == pytest.approx(2, 1e-4)


def test_gates_add_up_through_transforms_joins_and_recoding(bench):
    first = transformed(bench, where="x >= 60")
    bench._frames["map"] = pl.DataFrame({"strain": ["wt", "b"], "size": [1, 2]})
    bench._columns["map"] = [
        Column(name="strain", type="text"),
        Column(name="size", type="integer"),
    ]
    steps = {"recode": {"strain": {"a": "wt"}}, "join": {"dataset": "map", "on": ["strain"]}}
    second = transformed(bench, first, where="50 <= x <= 120", **steps)
    assert ends(gate_of(bench, second, "x", "x <= 100")) == (60, 100)


def test_stacked_parts_need_the_same_cut(bench):
    def stacked(*wheres):
        parts = [{"dataset": transformed(bench, where=where)} for where in wheres]
        return gate_of(bench, transformed(bench, stack=parts), "x")

    assert stacked("x >= 60", "x >= 60 and dose == 1") == Gate(lower=60)
    assert stacked("x >= 60", "x >= 60 and x > 15 * y + 60") == Gate(lower=60)
    assert "stacked" in stacked("x >= 60", "x >= 70").ambiguous
    assert "stacked" in stacked("x >= 60", None).ambiguous


def test_a_polygon_cuts_each_axis_to_its_extent(bench):
    box = {"x": "x", "y": "y", "vertices": [[60, -9], [100, -9], [100, 6], [60, 6]]}
    dataset = transformed(bench, gates=[box], derive={"half": "x / 2"})
    assert ends(gate_of(bench, dataset, "x")) == (60, 100)
    assert ends(gate_of(bench, dataset, "y")) == (None, 6)
    assert ends(gate_of(bench, dataset, "half")) == pytest.approx((30, 50))
    dataset = transformed(bench, gates=[{**box, "x": "frames"}])
    gate = gate_of(bench, dataset, "frames")
    kept = bench.frame(dataset)["frames"].to_list()
    assert (gate.lower <= 60, gate.upper >= 100) == (60 in kept, 100 in kept)


@pytest.mark.parametrize(("low", "high"), [(50, 120), (1, 500), (60, 500), (1, 100)])
def test_a_polygon_that_reaches_a_detectors_limit_holds_the_events_there(low, high):
    bench = Bench({"cells": CELLS.with_columns(pl.col("x").clip(50, 120))})
    bench.columns("cells")[0].detector = Detector(lower=50, upper=120, bins=None)
    box = {"x": "x", "y": "y", "vertices": [[low, -9], [high, -9], [high, 99], [low, 99]]}
    inside = (X.clip(50, 120) >= low) & (X.clip(50, 120) <= high)
    marked = bench.frame(transformed(bench, gates=[{**box, "name": "in"}]))
    assert marked["in"].to_list() == inside.tolist()
    kept = transformed(bench, gates=[box])
    assert len(bench.frame(kept)) == inside.sum()
    cut = (low if low > 50 else None, high if high < 120 else None)
    assert ends(gate_of(bench, kept, "x") or Gate()) == cut


def test_censored_cells_that_are_dropped_end_the_range():
    texts = [f">{100}" if x > 100 else str(x) for x in X]
    bench = Bench(
        {"cells": pl.DataFrame({"t": texts, "y": CELLS["y"], "early": [">50", *texts[1:]]})}
    )
    assert ends(gate_of(bench, "cells", "t", "t >= 60")) == (60, None)
    assert ends(gate_of(bench, "cells", "t", "t >= 60 and y > 5")) == (60, None)
    assert ends(gate_of(bench, "cells", "t", "t <= 90")) == (None, 90)
    assert ends(gate_of(bench, "cells", "t", "t <= 500")) == (None, 100)
    assert "censored" in gate_of(bench, "cells", "early", "early <= 90").ambiguous


@pytest.mark.parametrize("cofactor", [None, 5, [150, 20]])
def test_a_polygons_edges_are_straight_on_the_asinh_scale(cofactor):
    widths = np.broadcast_to(cofactor or 150, 2)
    scaled = np.random.default_rng(2).uniform(-3, 6, (2000, 2))
    events = pl.DataFrame(np.sinh(scaled) * widths, ["a", "b"])
    vertices = (np.sinh([[-2, -2], [5, -2], [-2, 5]]) * widths).tolist()
    gate = {"x": "a", "y": "b", "vertices": vertices, "scale": "asinh", "cofactor": cofactor}
    inside = (scaled > -2).all(axis=1) & (scaled.sum(axis=1) < 3)
    bench = Bench({"cells": events})
    assert bench.frame(transformed(bench, gates=[gate])).equals(events.filter(inside))
    marked = transformed(bench, gates=[{**gate, "name": "low"}])
    assert bench.frame(marked)["low"].to_list() == inside.tolist()
    assert gate_of(bench, marked, "a") is None
