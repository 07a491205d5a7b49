"""From the cells of a sheet, as text, to typed columns."""

import re
from collections.abc import Callable, Iterable, Sequence, Set

import polars as pl

from heterocell.engine.tables.formats.header import Header
from heterocell.engine.tables.formats.names import column_names
from heterocell.engine.tables.formats.other_files import is_sentence
from heterocell.engine.tables.formats.spelling import TypeInference
from heterocell.engine.tables.formats.upload import Upload, UploadLimits
from heterocell.schemas.problems import InvalidInputError, quoted
from heterocell.schemas.resources import Column, Reading, ReadOptions

_MARKS = {"point": ".", "comma": ","}
_HELD_BYTES = 128 * 2**20
_SUMMARY_ROWS = 8
# A comment, and the line that ends a table copied from Markdown.
_REMARK = "^(# |```$)"
_SUMMARY = re.compile(r"(?i)((grand |sub)?totals?|sum|mean|average|avg|median|sd|std ?dev|stdev):?")


def block_of(rows: Iterable[Sequence[str]], width: int) -> pl.DataFrame:
    """Return rows of text as a frame of `width` + 1 columns; the last holds any excess cells."""
    cells = [[*row[:width], *[""] * (width - len(row)), "".join(row[width:])] for row in rows]
    return pl.DataFrame(cells, {str(i): pl.String for i in range(width + 1)}, orient="row")


def from_text(
    header: Header,
    blocks: Callable[[Set[int]], Iterable[pl.DataFrame]],
    reading: Reading,
    options: ReadOptions,
    limits: UploadLimits,
) -> Upload:
    """Return typed columns from blocks of text cells.

    It takes two passes, since a column's type can depend on its last cell. `blocks` gets the set of
    columns that it may parse as numbers at once; that set grows during the first pass.
    """
    limits.check(len(header.names))
    names = column_names(header.names)
    inference = TypeInference(names, is_typed=reading.format != "csv")
    rows = size = 0
    held: list[pl.DataFrame] = []
    last = pl.DataFrame()
    for raw in blocks(inference.plain):
        block = _tidy(raw, names, rows)
        rows += len(block)
        reading.empty_rows += len(raw) - len(block)
        size += int(block.estimated_size())
        held = [*held, block] if size < _HELD_BYTES else []
        inference.count(block)
        last = block if len(block) else last
    _refuse_summary(last, rows)
    types = inference.decide(reading.separator or "", options.decimal and _MARKS[options.decimal])
    reading.decimal = inference.decimal
    reading.notes += header.notes + inference.notes()
    units = {
        i: "s" if timed else header.units.get(i) for i, timed in enumerate(inference.in_seconds)
    }
    kept = [i for i, name in enumerate(header.names) if name.strip() or not inference.is_empty(i)]
    numeric = {i for i in inference.plain if types[i] == "number"}
    again = (_tidy(raw, names, 0) for raw in blocks(numeric))
    converted = map(inference.convert, held if held and numeric == inference.plain else again)
    chosen = ([block[i] for i in kept] for block in converted)
    columns = [Column(name=names[i], type=types[i], unit=units[i]) for i in kept]
    return Upload(columns, reading, chosen)


def _refuse_summary(last: pl.DataFrame, rows: int) -> None:
    """Refuse a total, a mean or a footnote under the table, which would pass for a cell.

    A label that other rows have too is taken as data.
    """
    for back, cells in enumerate(reversed(last.tail(_SUMMARY_ROWS).rows())):
        column, label = next((i, cell) for i, cell in enumerate(cells) if cell not in ("", None))
        is_alone = len(cells) > 1 and all(cell in ("", None) for cell in cells[1:])
        is_summary = isinstance(label, str) and (
            _SUMMARY.fullmatch(label) or (is_alone and not back and is_sentence(label))
        )
        if is_summary and (last.to_series(column) == label).sum() == 1:
            raise InvalidInputError(
                f"Row {rows - back} begins with {quoted([label])}, so it may be a summary or a "
                "footnote, not a cell. Delete it, or give it another label."
            )


def _tidy(raw: pl.DataFrame, names: Sequence[str], rows_before: int) -> pl.DataFrame:
    block = raw.with_columns(pl.col(pl.String).str.strip_chars().fill_null(""))
    filled = pl.any_horizontal(pl.col(pl.String) != "", pl.col(pl.Float64).is_not_null())
    block = block.filter(filled)
    if block.dtypes[0] == pl.String and not block[:, 1:2].select(filled).to_series().all():
        others = block[:, 1:].select(filled).to_series()
        block = block.filter(others | ~block.to_series().str.contains(_REMARK))
    if len(names) > 1 and block.dtypes[0] == block.dtypes[1] == pl.String:
        again = (block.to_series(0) == names[0]) & (block.to_series(1) == names[1])
        if again.any():
            raise InvalidInputError(
                f"Row {rows_before + again.arg_true()[0] + 1} repeats the header, so the file may "
                "hold several tables. Delete that row, or upload each table and stack them."
            )
    if (beyond := block.to_series(len(names)) != "").any():
        row = beyond.arg_true()[0]
        raise InvalidInputError(
            f"Row {rows_before + row + 1}, {quoted(block.row(row))}, has more cells than "
            f"the header, {quoted(names)}. Name every column, and quote a cell that holds "
            "the separator."
        )
    return block[:, : len(names)]
