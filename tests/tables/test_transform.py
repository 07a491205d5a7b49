import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from heterocell import RequestError
from heterocell.engine.formulas.expression import evaluate, symbol
from heterocell.engine.formulas.parser import parse
from heterocell.engine.tables.combining import Table
from heterocell.engine.tables.deriving import derive
from heterocell.engine.tables.ranges import ValueRange, definite_values
from heterocell.schemas.problems import InvalidInputError
from heterocell.schemas.resources import Bins, Column, Detector

from support import run_kind

TIMES = Table(
    [
        Column(name="t", type="number", censored=True),
        Column(name="t_until", type="number"),
        Column(name="size", type="number"),
    ],
    pl.DataFrame(
        {"t": [60.0, None, None], "t_until": [60.0, 120.0, None], "size": [2.0, 4.0, 1.0]}
    ),
)
CHANNEL = Table(
    [
        Column(
            name="FL1",
            type="number",
            detector=Detector(lower=1, upper=1000, bins=Bins(scale="log", step=0.01)),
        )
    ],
    pl.DataFrame({"FL1": [1.0, 10.0, 100.0, 1000.0]}),
)


def derived(table, formula, give_up=False):
    table, warnings = derive(table, "y", formula, give_up)
    return table.frame, next(c for c in table.columns if c.name == "y"), warnings


@pytest.mark.parametrize(
    ("formula", "values", "until"),
    [
        ("t / 60", [1, None, None], [1, 2, None]),
        ("t / size", [30, None, None], [30, 30, None]),
        ("t / (t + 60)", [0.5, None, None], [0.5, 2 / 3, None]),
        ("t ^ 2", [3600, None, None], [3600, 14400, None]),
    ],
)
def test_a_rising_formula_keeps_a_time_censored(formula, values, until):
    frame, column, _ = derived(TIMES, formula)
    assert column.censored
    assert (frame["y"].to_list(), frame["y_until"].to_list()) == (values, until)
    assert frame["y_reached"].to_list() == [True, False, None]


@pytest.mark.parametrize(
    ("formula", "values"),
    [
        ("240 / t", ["4", "<2", None]),
        ("t > 100", [False, True, None]),
        ("t > 120", [False, True, None]),
        ("min(t, 90)", [60, 90, None]),
    ],
)
def test_other_uses_that_the_bound_settles(formula, values):
    assert derived(TIMES, formula)[0]["y"].to_list() == values


@pytest.mark.parametrize(
    "formula",
    ["(t - 500) ^ 2", "abs(t - 90)", "t > 200", "1 / (t - 1000)", "t + 5 * (1000 < t < 1001)"],
)
def test_a_censored_value_is_never_taken_as_exact(formula):
    with pytest.raises(InvalidInputError, match="in 1 rows"):
        derived(TIMES, formula)
    frame, _, [warning] = derived(TIMES, formula, give_up=True)
    assert (frame["y"].is_null().to_list(), warning.code) == (
        [False, True, True],
        "censored_values_lost",
    )


@pytest.mark.parametrize(
    ("formula", "limits", "bins"),
    [
        ("log10(FL1)", (0, 3), ("linear", 0.01)),
        ("1 / FL1 ^ 2", (1e-6, 1), ("log", 0.02)),
        ("FL1 - 5", (-4, 995), None),
    ],
)
def test_limits_and_bins_follow_a_monotone_formula(formula, limits, bins):
    frame, column, _ = derived(CHANNEL, formula)
    assert (
        (column.detector.lower, column.detector.upper)
        == (frame["y"].min(), frame["y"].max())
        == pytest.approx(limits)
    )
    found = column.detector.bins
    assert (found and (found.scale, pytest.approx(found.step))) == bins


FORMULAS = st.recursive(
    st.sampled_from(["x", "2", "-1", "0.5"]),
    lambda inner: (
        st.builds(
            "({} {} {})".format,
            inner,
            st.sampled_from(["+", "-", "*", "<", ">=", "and", "or"]),
            inner,
        )
        | st.builds("{}({})".format, st.sampled_from(["abs", "asinh", "not "]), inner).map(
            "({})".format
        )
        | st.builds("min({}, {})".format, inner, inner)
    ),
    max_leaves=6,
)


@given(FORMULAS, st.floats(-5, 5))
def test_a_settled_value_holds_all_over_the_range(text, bound):
    formula, x = parse(text, "formula"), symbol("x")
    [value] = definite_values(formula, {x: ValueRange(np.array([bound]), np.array([np.inf]))}, 1)
    inside = evaluate([formula], {x: bound + np.linspace(0, 20, 81)})[0]
    assert np.isnan(value) or (inside == value).all()


CELLS = pl.DataFrame(
    {"Well": ["A1", "a2", "A1", "B7"], "x": [1.0, 2.0, 3.0, 4.0], "y": [1.0, 1.0, 9.0, None]}
)
PLATE = pl.DataFrame({"well": ["A01", "A02"], "dose": [0, 10]})


def transformed(**request):
    datasets = {"cells": CELLS, "plate": PLATE, "twice": pl.concat([PLATE, PLATE])}
    result, tables = run_kind({"kind": "transform", **request}, datasets)
    assert result.rows.used == len(tables["dataset"])
    return result.rows, tables["dataset"]


def test_a_plate_map_is_joined_by_well_in_any_spelling():
    join = {"dataset": "plate", "on": ["well"]}
    with pytest.raises(InvalidInputError, match="no row for 'B7'"):
        transformed(dataset="cells", join=join)
    with pytest.raises(InvalidInputError, match="several rows for 'A01'"):
        transformed(dataset="cells", join={**join, "dataset": "twice"})
    assert transformed(dataset="cells", join={**join, "unmatched": "keep"})[1][
        "dose"
    ].to_list() == [0, 10, 0, None]
    rows, frame = transformed(
        dataset="cells",
        join={**join, "unmatched": "drop"},
        derive={"z": "x + dose"},
        where="z > 1 or x > 3",
    )
    assert (frame["z"].to_list(), rows.filtered, rows.missing) == ([12, 3], 1, 1)


def test_a_polygon_keeps_what_lies_inside_on_its_scale():
    triangle = {"x": "x", "y": "y", "vertices": [[0.5, 0.5], [100, 0.5], [0.5, 20]]}
    rows, frame = transformed(dataset="cells", gates=[triangle])
    assert (frame["x"].to_list(), rows.missing) == ([1, 2, 3], 1)
    assert transformed(dataset="cells", gates=[{**triangle, "scale": "log"}])[1]["x"].to_list() == [
        1,
        2,
    ]


def test_stacked_parts_keep_their_own_values():
    _, frame = transformed(
        stack=[{"dataset": "cells", "set": {"day": 1}}, {"dataset": "plate", "set": {"day": 2.5}}]
    )
    assert frame.columns == ["Well", "x", "y", "day", "dose"]
    assert frame.rows()[3:5] == [("B7", 4, None, 1, None), ("A01", None, None, 2.5, 0)]


def test_a_simulated_time_stays_censored_through_the_service(client):
    readouts = {"t": {"type": "time_to", "of": "C3a", "threshold": 5000}}
    cells = client.submit(
        {
            "kind": "simulation",
            "model": "caspase",
            "cells": 3000,
            "t_end": 300,
            "vary": {"km8": {"cv": 0.6}},
            "readouts": readouts,
            "seed": 1,
        }
    )
    hours = client.submit({"kind": "transform", "dataset": cells, "derive": {"h": "t / 60"}})
    fit = {"kind": "mixture", "dataset": hours, "family": "lognormal", "components": 1}
    minutes, converted = (client.run({**fit, "observe": {"value": name}}) for name in ("t", "h"))
    assert converted.observations.right == minutes.observations.right > 0
    assert converted.conditions["all"]["c1"].median == pytest.approx(
        minutes.conditions["all"]["c1"].median / 60
    )
    with pytest.raises(RequestError, match="no column 'tt'"):
        client.submit({"kind": "transform", "dataset": cells, "derive": {"h": "tt / 60"}})


def test_a_word_that_is_recoded_as_a_bound_stays_censored_in_a_formula():
    wells = {"wells": pl.DataFrame({"ct": ["31.5", "Undetermined", "undetermined"]})}
    given = {"kind": "transform", "dataset": "wells", "derive": {"d": "ct - log2(1024)"}}
    with pytest.raises(InvalidInputError, match=r"row 2 .* recode"):
        run_kind(given, wells)
    table = run_kind({**given, "recode": {"CT": {"Undetermined": ">40"}}}, wells)[1]["dataset"]
    assert table.select("d", "d_until").rows() == [(21.5, 21.5), (None, 30), (None, 30)]
