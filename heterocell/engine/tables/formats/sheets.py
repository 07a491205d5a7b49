"""Workbooks and JSON records, whose cells each have a type of their own."""

import re
from collections.abc import Iterator, Set
from itertools import chain, islice
from pathlib import Path
from types import NoneType
from typing import Any

import polars as pl
from pydantic_core import from_json
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from heterocell.engine.tables.columns import match_name
from heterocell.engine.tables.formats.cells import from_text
from heterocell.engine.tables.formats.header import HEAD_ROWS, Header, find_header
from heterocell.engine.tables.formats.text import decode
from heterocell.engine.tables.formats.upload import BLOCK_VALUES, Upload, UploadLimits
from heterocell.schemas.problems import InvalidInputError, choices, suggestion
from heterocell.schemas.resources import Reading, ReadOptions

_THREE_DECIMALS = re.compile(r"-?\d{1,3}\.\d{3}")
# From here on, Python spells a float with an exponent.
_SPELLED_IN_FULL = 1e16


def _text(value: Any) -> str:
    if not isinstance(value, float):
        return "" if value is None else str(value)
    text = repr(value).removesuffix(".0")
    # So that it cannot pass for thousands beside a cell that was typed with a comma.
    return text + "0" if _THREE_DECIMALS.fullmatch(text) else text


def _column(cells: list[Any], is_numeric: bool) -> pl.Series:
    """Return cells as text, or as numbers if they all are and the column is known to hold such."""
    kinds = set(map(type, cells)) - {NoneType}
    if kinds <= {str}:
        return pl.Series(cells, dtype=pl.String)
    if kinds == {float}:
        numbers = pl.Series(cells, dtype=pl.Float64)
        if is_numeric:
            return numbers
        if ((numbers == numbers.floor()) & (numbers.abs() < _SPELLED_IN_FULL)).all():
            return numbers.cast(pl.Int64).cast(pl.String)
    return pl.Series(list(map(_text, cells)), dtype=pl.String)


def _upload(
    header: Header,
    cells: list[Any],
    reading: Reading,
    options: ReadOptions,
    limits: UploadLimits,
) -> Upload:
    """Return the table whose `cells` are listed row after row.

    A list for each row would keep the garbage collector busy for as long as the reading takes.
    """

    def blocks(numeric: Set[int]) -> Iterator[pl.DataFrame]:
        width = len(header.names)
        step = max(BLOCK_VALUES // 4 // width, 1) * width
        for start in range(0, len(cells), step):
            columns = {
                str(i): _column(cells[start + i : start + step : width], i in numeric)
                for i in range(width)
            }
            # No row has cells beyond the header's.
            yield pl.DataFrame(columns).with_columns(pl.lit("").alias(str(width)))

    return from_text(header, blocks, reading, options, limits)


def read_workbook(path: Path, options: ReadOptions, limits: UploadLimits) -> Upload:
    """Read one sheet of an Excel workbook: the named one, or the only one with cells."""
    try:
        with path.open("rb") as file:
            sheet = _sheet(CalamineWorkbook.from_filelike(file), options.sheet)
    except CalamineError:
        raise InvalidInputError(
            "The file is not a workbook that can be read: it is another kind of document, is "
            "damaged, or needs a password. Save the sheet again, as .xlsx or CSV."
        ) from None
    width = sheet.width
    limits.check(width, 8 * width * sheet.height)
    top, left = sheet.start or (0, 0)
    # It begins at the sheet's first row, but at the first column in use.
    rows = islice(sheet.iter_rows(preserve_errors=True, empty_as_none=True), top, None)
    head = list(islice(rows, HEAD_ROWS + (options.header_line or 0)))
    spelled = [[f"{c:.15g}" if isinstance(c, float) else _text(c) for c in row] for row in head]
    header = find_header(spelled, options, options.header_line and options.header_line - top - 1)
    cells = list(chain.from_iterable(chain(head[header.last + 1 :], rows)))
    # A label that is merged over several rows holds for each.
    for (first, column), (last, _) in sheet.merged_cell_ranges or ():
        if first - top > header.last and 0 <= column - left < width:
            start = (first - top - header.last - 1) * width + column - left
            for place in range(start, len(cells), width)[: last - first + 1]:
                cells[place] = cells[start]
    reading = Reading(format="workbook", sheet=sheet.name, header_line=top + header.first + 1)
    return _upload(header, cells, reading, options, limits)


def _sheet(book: CalamineWorkbook, wanted: str | None) -> CalamineSheet:
    if wanted:
        if (name := match_name(wanted, book.sheet_names)) is None:
            hint = suggestion(wanted, book.sheet_names)
            raise InvalidInputError(f"sheet: there is no sheet {wanted!r}. {hint}")
        return book.get_sheet_by_name(name, load_merged_cells=True)
    visible = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    sheets = (book.get_sheet_by_name(name, load_merged_cells=True) for name in visible)
    filled = [sheet for sheet in sheets if sheet.height]
    if len(filled) > 1:
        raise InvalidInputError(
            "The workbook has several sheets, so give the one to read as sheet. "
            + choices(each.name for each in filled)
        )
    if not filled:
        raise InvalidInputError("The workbook is empty.")
    return filled[0]


def read_records(path: Path, options: ReadOptions, limits: UploadLimits) -> Upload:
    """Read JSON records: a list of objects, or one object on each line."""
    text = decode(path.read_bytes()).strip()
    try:
        lines = [line for line in text.split("\n") if line.strip()]
        records = from_json(text) if text.startswith("[") else list(map(from_json, lines))
    except ValueError as error:
        raise InvalidInputError(f"The file is not a list of JSON records: {error}.") from None
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict) or any(isinstance(v, dict | list) for v in record.values()):
            raise InvalidInputError(
                f"Record {number} is not an object of plain values. Give a list of such objects."
            )
    header = list({name: None for record in records for name in record})
    if not header:
        raise InvalidInputError("The file holds no records.")
    limits.check(len(header), 8 * len(header) * len(records))
    cells = [record.get(name) for record in records for name in header]
    return _upload(Header(header), cells, Reading(format="json"), options, limits)
