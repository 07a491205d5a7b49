"""Fits of one column and of several give the same warnings."""

import numpy as np
import polars as pl
import pytest

from support import run_kind

pytestmark = pytest.mark.parametrize("observe", ["x", ["x", "y"]], ids=["one", "several"])


def warnings(observe, sizes, **fields):
    random = np.random.default_rng(3)
    cells = np.repeat(12.0 * np.arange(len(sizes)), sizes)[:, None]
    table = pl.DataFrame(cells + random.normal(size=(len(cells), 2)), ["x", "y"])
    observe = {"value": observe} if observe == "x" else observe
    request = {"kind": "mixture", "dataset": "d", "observe": observe, "family": "normal"}
    result, _ = run_kind({**request, "outliers": "keep", **fields}, {"d": table})
    return {each.code: each.message for each in result.warnings}


def test_a_component_of_a_few_cells_is_named(observe):
    assert "c2" in warnings(observe, [200, 8], components=2)["small_component"]
    assert "small_component" not in warnings(observe, [200, 12], components=2)


def test_a_parameter_in_no_formula_is_named(observe):
    found = warnings(observe, [200, 100], components=2, parameters={"spare": {}})
    assert "spare" in found["unused_parameter"]


def test_the_largest_number_of_components_asks_for_more(observe):
    assert "most_components" in warnings(observe, [99] * 3, components="auto", max_components=2)
    assert "most_components" not in warnings(observe, [99] * 2, components="auto", max_components=3)
