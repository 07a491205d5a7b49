"""From an uploaded file to typed columns, a block of rows at a time."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from heterocell.engine.tables.columns import match_name
from heterocell.engine.tables.delimited import DelimitedFile
from heterocell.engine.tables.header import column_names
from heterocell.engine.tables.spelling import Census
from heterocell.schemas.problems import InvalidInputError, TooLargeError, quoted
from heterocell.schemas.resources import TYPES, Column, ColumnType, Reading

_BLOCK_VALUES = 2_000_000
_SUMMARY_ROWS = 8
_SUMMARY = re.compile(r"(?i)((grand |sub)?totals?|sum|mean|average|avg|median|sd|std ?dev|stdev):?")


class Options(NamedTuple):
    max_columns: int
    max_bytes: int
    decimal: str | None = None


@dataclass
class Upload:
    columns: list[Column]
    reading: Reading
    blocks: Iterator[pl.DataFrame]


def read_table(path: Path, options: Options) -> Upload:
    """Faults may also come up while the blocks are read."""
    with path.open("rb") as file:
        start = file.read(4)
    if not start:
        raise InvalidInputError("The file is empty.")
    if start == b"PK\x03\x04":
        raise InvalidInputError("The file is a workbook or an archive. Save it as CSV or Parquet.")
    names, types, reading, blocks = (_parquet if start == b"PAR1" else _delimited)(path, options)
    columns = _with_censoring([Column(name=n, type=t) for n, t in zip(names, types, strict=True)])
    return Upload(columns, reading, _named(blocks, columns, options))


_Parts = tuple[list[str], list[ColumnType], Reading, Iterable[list[pl.Series]]]


def _check_width(width: int, options: Options) -> None:
    if width > options.max_columns:
        raise TooLargeError(
            f"The table has {width:,} columns; the limit is {options.max_columns:,}."
        )


def _named(
    blocks: Iterable[list[pl.Series]], columns: Sequence[Column], options: Options
) -> Iterator[pl.DataFrame]:
    size = rows = 0
    for block in blocks:
        frame = pl.DataFrame({c.name: values for c, values in zip(columns, block, strict=True)})
        size, rows = size + int(frame.estimated_size()), rows + len(frame)
        if size > options.max_bytes:
            raise TooLargeError(
                f"Unpacked, the table is over the limit of {options.max_bytes:,} bytes."
            )
        yield frame
    if not rows:
        raise InvalidInputError("The table has column names, but no rows.")


def _with_censoring(columns: list[Column]) -> list[Column]:
    """An exported time with its NAME_reached and NAME_until is censored, as it was before."""
    by_name = {column.name: column for column in columns}
    for until in [column for column in columns if column.name.lower().endswith("_until")]:
        stem = until.name[: -len("_until")]
        time, reached = (
            by_name.get(match_name(k, by_name) or "") for k in (stem, f"{stem}_reached")
        )
        if (
            time
            and reached
            and reached.type == "boolean"
            and {time.type, until.type} <= {"number", "integer"}
        ):
            time.censored, time.type, until.type = True, "number", "number"
            reached.name, until.name = f"{time.name}_reached", f"{time.name}_until"
    return columns


def _delimited(path: Path, options: Options) -> _Parts:
    try:
        file = DelimitedFile(path)
        reading = Reading(format="csv", encoding=file.encoding, header_line=file.header_line)
        reading.separator = file.separator if len(file.header) > 1 else None
        return _from_text(file.header, file.blocks, reading, options)
    except UnicodeError:
        raise InvalidInputError("The file mixes text encodings. Save it as UTF-8.") from None


def _from_text(
    header: Sequence[str],
    blocks: Callable[[], Iterable[pl.DataFrame]],
    reading: Reading,
    options: Options,
) -> _Parts:
    """Two passes: a column's type can depend on its last cell."""
    _check_width(len(header), options)
    names = column_names(header)
    census, rows, only = Census(names), 0, list[pl.DataFrame]()
    last = pl.DataFrame()
    for number, raw in enumerate(blocks()):
        block = _tidy(raw, names, rows)
        rows, reading.empty_rows = rows + len(block), reading.empty_rows + len(raw) - len(block)
        only = [] if number else [block]
        census.count(block)
        last = block if len(block) else last
    _refuse_summary(last, rows)
    types = census.decide(reading.separator or "", options.decimal)
    reading.decimal = census.decimal
    kept = [i for i, name in enumerate(header) if name.strip() or not census.is_empty(i)]
    converted = map(census.convert, only or (_tidy(raw, names, 0) for raw in blocks()))
    chosen = ([block[i] for i in kept] for block in converted)
    return [names[i] for i in kept], [types[i] for i in kept], reading, chosen


def _refuse_summary(last: pl.DataFrame, rows: int) -> None:
    """A total under the table would pass for a cell. A label that other rows have too is data."""
    for back, cells in enumerate(reversed(last.tail(_SUMMARY_ROWS).rows())):
        column, label = next((i, cell) for i, cell in enumerate(cells) if cell)
        if _SUMMARY.fullmatch(label) and (last.to_series(column) == label).sum() == 1:
            raise InvalidInputError(
                f"Row {rows - back} begins with {label!r}, so it may be a summary, not a cell. "
                "Delete it, or give it another label."
            )


def _tidy(raw: pl.DataFrame, names: Sequence[str], rows_before: int) -> pl.DataFrame:
    block = raw.select(pl.all().str.strip_chars().fill_null(""))
    block = block.filter(pl.any_horizontal(pl.all() != ""))
    if (beyond := block.to_series(len(names)) != "").any():
        row = beyond.arg_true()[0]
        raise InvalidInputError(
            f"Row {rows_before + row + 1}, {quoted(block.row(row))}, has more cells than "
            f"the header, {quoted(names)}. Name every column, and quote a cell that holds "
            "the separator."
        )
    return block[:, : len(names)]


def _parquet(path: Path, options: Options) -> _Parts:
    def unreadable(error: Exception) -> InvalidInputError:
        return InvalidInputError(f"The file cannot be read as Parquet: {str(error)[:200]}")

    def blocks() -> Iterator[list[pl.Series]]:
        try:
            for batch in file.iter_batches(max(_BLOCK_VALUES // len(types), 1)):
                batch.validate(full=True)
                yield [
                    _plain(pl.Series(values), kind)
                    for values, kind in zip(batch.columns, types, strict=True)
                ]
        except (pa.ArrowException, pl.exceptions.PolarsError, OSError, UnicodeError) as error:
            raise unreadable(error) from None

    try:
        file = pq.ParquetFile(path)
        fields = list(file.schema_arrow)
        header = [field.name for field in fields]
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise unreadable(error) from None
    if not fields:
        raise InvalidInputError("The table has no columns.")
    _check_width(len(fields), options)
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    if (
        max(8 * file.metadata.num_rows * len(fields), sum(g.total_byte_size for g in groups))
        > options.max_bytes
    ):
        raise TooLargeError(
            f"Unpacked, the table is over the limit of {options.max_bytes:,} bytes."
        )
    types = [_type_of(field.name, field.type) for field in fields]
    return column_names(header), types, Reading(format="parquet"), blocks()


def _type_of(name: str, kind: pa.DataType) -> ColumnType:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    if (
        pa.types.is_nested(kind)
        or pa.types.is_duration(kind)
        or "binary" in str(kind)
        or "extension" in str(kind)
    ):
        raise InvalidInputError(
            f"Column {name!r} holds {kind}. Give numbers, text or truth values."
        )
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind) or pa.types.is_null(kind):
        return "number"
    return (
        "integer"
        if pa.types.is_integer(kind)
        else "boolean"
        if pa.types.is_boolean(kind)
        else "text"
    )


def _plain(values: pl.Series, kind: ColumnType) -> pl.Series:
    values = values.cast(TYPES[kind])
    return values.fill_nan(None) if kind == "number" else values
