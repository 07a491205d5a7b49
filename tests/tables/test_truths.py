import numpy as np
import polars as pl
import pytest

from heterocell.engine.tables.columns import truths
from heterocell.schemas.problems import InvalidInputError

from support import run_kind


@pytest.mark.parametrize(
    "cells",
    [
        [1.0, 0.0, None],
        [1.0, -0.0, np.nan],
        [1, 0, None],
        ["1.0", "0.00", None],
        ["Yes", "0", None],
    ],
)
def test_every_spelling_of_one_and_zero_is_a_truth_value(cells):
    assert truths(pl.Series(cells), "event").to_list() == [True, False, None]


@pytest.mark.parametrize("cells", [[1.0, 0.5], [1.0, np.inf], [0, 2], ["1", "dead"], ["1", "nan"]])
def test_any_other_coding_is_refused_with_its_row(cells):
    with pytest.raises(InvalidInputError, match="row 2"):
        truths(pl.Series(cells), "event")


def test_an_event_column_of_floats_with_a_gap_is_read():
    frame = pl.DataFrame({"t": [1.5, 2.7, 3.1, 4.9], "died": [1.0, 0.0, None, 1.0]})
    request = {"kind": "describe", "datasets": ["d"], "observe": {"value": "t", "event": "died"}}
    [found] = run_kind(request, {"d": frame})[0].datasets
    seen = found.conditions["all"].observations
    assert (seen.exact, seen.right, found.rows.missing) == (2, 1, 1)
