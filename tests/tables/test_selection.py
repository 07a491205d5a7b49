import polars as pl
import pytest
from pydantic import TypeAdapter

from heterocell.engine.tables.columns import labels, numbers, truths
from heterocell.engine.tables.selection import RowFilter
from heterocell.schemas.base import Where
from heterocell.schemas.problems import InvalidInputError
from heterocell.schemas.resources import Column

FRAME = pl.DataFrame(
    {
        "strain": ["wt", "wt", "ko", None, "ko"],
        "FL1-H": [1.0, 2.0, 3.0, 4.0, 5.0],
        "died": [True, False, True, True, None],
        "t": [10.0, None, 30.0, 40.0, None],
        "t_until": [10.0, 100.0, 30.0, 40.0, None],
        "status": ["ok", "ok", "ok", "ok", "not_finite"],
    }
)
COLUMNS = [
    Column(name="strain", type="text"),
    Column(name="FL1-H", type="number"),
    Column(name="died", type="boolean"),
    Column(name="t", type="number", censored=True),
    Column(name="t_until", type="number"),
    Column(name="status", type="text", role="status"),
]


def select(where):
    where = where and TypeAdapter(Where).validate_python(where)
    return RowFilter(where, COLUMNS).select(lambda names: FRAME[names], ["FL1-H"])


@pytest.mark.parametrize(
    ("where", "rows"),
    [
        (None, [0, 1, 2, 3]),
        ({"strain": ["wt"]}, [0, 1]),
        ({"STRAIN": "KO"}, [2]),
        ({"FL1-H": {"min": 2, "max": 3}}, [1, 2]),
        ({"FL1-H": [1, "3.0"]}, [0, 2]),
        ({"died": False}, [1]),
        ("strain != 'wt' or `FL1-H` < 2", [0, 2]),
        ("not died", [1]),
        ("died == true and log10(t) > 1.5", [3]),
        ("t > 35", [1, 3]),
        ("t >= 100", [1]),
        ("t < 500", [0, 2, 3]),
        ("not 800 < t < 900", [0, 2, 3]),
        ("1 / t < 0.02", [1]),
        ("strain == 'ko' or `FL1-H` > 3", [2, 3]),
    ],
)
def test_where_keeps_the_right_rows(where, rows):
    selection = select(where)
    assert selection.rows.to_list() == rows
    assert selection.frame["FL1-H"].to_list() == [row + 1 for row in rows]
    assert sum(selection.counts.model_dump().values()) == len(FRAME)


def test_every_row_that_is_left_out_is_counted():
    counts = select({"strain": "ko"}).counts
    assert counts.model_dump() == {"used": 1, "filtered": 2, "failed": 1, "missing": 1}
    assert select("t < 500").counts.missing == 1


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ({"strian": ["wt"]}, "Did you mean 'strain'"),
        ({"strain": ["wt", "koo"]}, "Did you mean 'ko'"),
        ("strain > 1", "row 1 of column 'strain' holds 'wt'"),
        ("'a' + 1", "quoted text"),
        ("`FL1-H` > 99", "No row is left"),
    ],
)
def test_a_faulty_where_names_its_cause(where, cause):
    with pytest.raises(InvalidInputError, match=cause):
        select(where)


def test_columns_are_read_strictly():
    assert labels(pl.Series([2.0, 0.5, None])).to_list() == ["2", "0.5", None]
    assert truths(pl.Series([1, 0, None]), "event").to_list() == [True, False, None]
    with pytest.raises(InvalidInputError, match="row 2 of column 'e' holds '2'"):
        truths(pl.Series("e", [1, 2]), "event")
    with pytest.raises(InvalidInputError, match="row 8 of column 'x' holds 'Undetermined'"):
        numbers(pl.Series("x", ["1", "Undetermined"]), "value", pl.Series([3, 7]))
