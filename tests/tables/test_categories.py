"""Labels that could pass for numbers, and the categories of a DataFrame with their order."""

import io

import numpy as np
import pandas as pd
import pytest

from heterocell.sdk.frames import to_parquet

from support import Bench

LEVELS = ["low", "mid", "high"]


@pytest.mark.parametrize(
    ("cells", "values", "note"),
    [
        ("1E3 1E4 10E3 2E10", None, "kept as text"),
        ("1E03 2E11", None, "kept as text"),
        ("3E7 10E4", None, "kept as text"),
        ("1E3 NA 1E5", [1e3, None, 1e5], "read as numbers"),
        ("10E3 50E3 1E6", [1e4, 5e4, 1e6], "read as numbers"),
        ("0 10E3 1E4", [0, 1e4, 1e4], None),
        ("1E3 1.5E+04 1e-3", [1e3, 1.5e4, 1e-3], None),
    ],
)
def test_names_of_clones_are_told_from_scientific_notation(read, cells, values, note):
    frame, upload = read("clone,x\n" + "".join(f"{cell},1.5\n" for cell in cells.split()))
    assert frame["clone"].to_list() == (values or cells.split())
    assert [note in each for each in upload.reading.notes] == [True] * bool(note)


def test_a_workbooks_text_cells_such_as_2e10_stay_text(read):
    file = io.BytesIO()
    pd.DataFrame({"clone": ["1E3", "2E10"], "cells": [1e3, 2e20]}).to_excel(file, index=False)
    assert read(file.getvalue())[0].rows() == [("1E3", 1e3), ("2E10", 2e20)]


@pytest.mark.parametrize(
    ("given", "values", "order"),
    [
        (pd.cut([12, 3, 99], [0, 5, 20]), ["(5, 20]", "(0, 5]", None], ["(0, 5]", "(5, 20]"]),
        (pd.arrays.IntervalArray.from_breaks([-9, -5, 0]), ["(-9, -5]", "(-5, 0]"], ...),
        (pd.period_range("2020-12", periods=2, freq="M"), ["2020-12", "2021-01"], ...),
        (pd.Categorical([1, "DMSO", "1"], ["DMSO", 1, "1"]), ["1", "DMSO", "1"], ["DMSO", "1"]),
        (pd.Categorical([0, 10], [10, 1, 0]), [0, 10], ["10", "1", "0"]),
        (pd.Categorical([0.5, 10.0], [10.0, 0.5]), [0.5, 10], ["10", "0.5"]),
        (pd.Categorical([False, True], [True, False]), [False, True], ["true", "false"]),
        (pd.Categorical([10, 2]), [10, 2], []),
        (pd.Categorical(pd.to_timedelta([2, 1], "min")), [120, 60], []),
        (pd.to_timedelta([2, None], "min"), [120, None], []),
        (pd.arrays.SparseArray([0, 1.5, np.nan]), [0, 1.5, None], []),
        (np.array([1.5, 2], dtype=np.float16), [1.5, 2], []),
    ],
)
def test_a_column_of_pandas_arrives_with_its_values_and_order(read, given, values, order):
    table = pd.DataFrame({"g": given}).set_axis([7] * len(values))
    kind = table["g"].dtype
    frame, upload = read(to_parquet(table))
    assert frame["g"].to_list() == values
    assert upload.columns[0].order == (values if order is ... else order)
    assert table["g"].dtype == kind


def bench_of(read, levels):
    random = np.random.default_rng(1)
    table = pd.DataFrame(random.lognormal(3, 0.3, (150, 2)), columns=["x", "y"])
    frame, upload = read(to_parquet(table.assign(g=pd.Categorical(levels * 50, levels))))
    bench = Bench({"cells": frame})
    bench.columns("cells")[:] = upload.columns
    return bench


FIT = {"kind": "mixture", "dataset": "cells", "family": "lognormal", "components": 1}


@pytest.mark.parametrize("levels", [LEVELS, [10.0, 0.5, 1.0]])
@pytest.mark.parametrize(("observe", "drawn"), [("x", "value"), (["x", "y"], "x")])
def test_a_fit_and_its_synthetic_cells_keep_the_order(read, levels, observe, drawn):
    bench = bench_of(read, levels)
    fit, _ = bench.run({**FIT, "observe": observe, "condition": "g"}, "fit")
    cells = bench.run({"kind": "synthesis", "fit": "fit"})[0].dataset
    described, _ = bench.run(
        {"kind": "describe", "datasets": [cells], "observe": drawn, "condition": "g"}
    )
    expected = [str(each).removesuffix(".0") for each in levels]
    assert list(fit.conditions) == list(described.datasets[0].conditions) == expected


def test_the_rows_of_estimates_keep_the_order(read):
    _, tables = bench_of(read, LEVELS).run({**FIT, "observe": "x", "by": "g"})
    assert tables["estimates"]["g"].to_list() == LEVELS
