import io

import numpy as np
import openpyxl
import polars as pl
import pytest
import xlsxwriter
from python_calamine import CalamineWorkbook

from heterocell.engine.tables.formats import sheets, workbook
from heterocell.schemas.problems import InvalidInputError

TEXTS = ["=1+1", "@a", "<b>&amp;</b>]]>", " a\tb\r\nc ", "007", "#N/A", "µ😀", "$1", "a" * 32_767]
TEXTS += ["_x0041_", "_x0041_x0042_", "_x005F_x0041_", "<_x000a_ "]


def written(*frames):
    return workbook.as_workbook(iter([frames[0].clear(), *frames]))


def by_calamine(content):
    book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    rows = book.get_sheet_by_name("cells", load_merged_cells=False).to_python(empty_as_none=True)
    return list(map(tuple, rows))


def by_openpyxl(content):
    sheet = openpyxl.load_workbook(io.BytesIO(content)).active
    assert {cell.data_type for row in sheet for cell in row} <= {"s", "n", "b"}
    return list(sheet.values)


@pytest.mark.parametrize("reader", [by_calamine, by_openpyxl])
def test_other_programs_read_a_workbook_back_exactly(reader, monkeypatch):
    monkeypatch.setattr(workbook, "_BLOCK_VALUES", 200)
    rng, n = np.random.default_rng(0), len(TEXTS)
    numbers = {f"x{k}": rng.normal(size=n) * 10.0 ** rng.integers(-300, 300, n) for k in range(30)}
    others = {
        "=_x0041_<": TEXTS,
        "whole": rng.integers(-(2**53), 2**53, n),
        "^.*$": rng.random(n) < 0.5,
    }
    frame = pl.DataFrame(others | numbers | {"last": TEXTS[::-1]})
    gaps = pl.DataFrame(
        [each.clone().scatter([0, 1 + k % 9], None) for k, each in enumerate(frame)]
    )
    assert reader(written(gaps, frame)) == [tuple(frame.columns), *gaps.rows(), *frame.rows()]
    infinite = pl.DataFrame({"x": [np.inf, None, -np.inf, np.nan, 1.0]})
    assert reader(written(infinite))[1:] == [("inf",), (None,), ("-inf",), ("nan",), (1,)]


def test_control_characters_are_written_in_the_formats_own_spelling():
    frame = pl.DataFrame({"text": ["a\0b\x07\x1f", "_x0041\x01"]})
    assert by_calamine(written(frame))[1:] == frame.rows()
    # openpyxl leaves that spelling as it is.
    assert by_openpyxl(written(frame))[1] == ("a_x0000_b_x0007__x001F_",)


def test_a_sheet_with_no_cells_is_refused_when_named(read):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as book:
        book.add_worksheet("blank")
    with pytest.raises(InvalidInputError, match="empty"):
        read(file.getvalue(), sheet="blank")


def test_a_long_sheet_is_read_as_a_short_one_is(read, monkeypatch):
    columns = {
        "plain": [1.5, 2.125, None, 4, 1e-7, 0.3, 7, 8],
        "whole": [1, 2, 3, None, -5, 6, 7, 2**53],
        "whole at first": [1, 2, 3, 4, 5, 6, 7, 8.5],
        "bound at last": [1.5, 2, 3, 4.25, 5, 6, 7, ">8"],
        "comma at last": [1.5, 2, 3.125, 4, 5, 6, "7,5", "NA"],
        "label": ["a", 2, None, None, 5, 6, True, "b"],
    }
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as book:
        sheet = book.add_worksheet()
        for place, (name, cells) in enumerate(columns.items()):
            sheet.write_column(0, place, [name, *cells])
    expected = columns | {
        "bound at last": ["1.5", "2", "3", "4.25", "5", "6", "7", ">8"],
        "comma at last": [1.5, 2, 3.125, 4, 5, 6, 7.5, None],
        "label": ["a", "2", None, None, "5", "6", "True", "b"],
    }
    short = read(file.getvalue())[0]
    monkeypatch.setattr(sheets, "BLOCK_VALUES", 8 * len(columns))
    long = read(file.getvalue())[0]
    assert long.to_dict(as_series=False) == short.to_dict(as_series=False) == expected
    assert long.schema == short.schema
