"""From an uploaded file of any format to typed columns, a block of rows at a time."""

import re
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from heterocell.engine.tables.censored_times import mark_censored
from heterocell.engine.tables.columns import find_column
from heterocell.engine.tables.combining import as_type, common_type
from heterocell.engine.tables.formats.delimited import read_delimited
from heterocell.engine.tables.formats.fcs import read_fcs
from heterocell.engine.tables.formats.header import column_names
from heterocell.engine.tables.formats.parquet import read_parquet
from heterocell.engine.tables.formats.sheets import read_records, read_workbook
from heterocell.engine.tables.formats.upload import Upload, UploadLimits
from heterocell.schemas.problems import InvalidInputError
from heterocell.schemas.resources import Column, ReadOptions

_RECORDS = re.compile(rb'(\xef\xbb\xbf)?\s*(\[\s*[{\]]|\{\s*")')


def read_table(path: Path, options: ReadOptions, limits: UploadLimits) -> Upload:
    """Read a file in the format that its first bytes show. Its blocks are read lazily."""
    upload = _by_content(path, options, limits)
    for option, only_for in (("sheet", "workbook"), ("compensate", "fcs")):
        if getattr(options, option) and upload.reading.format != only_for:
            raise InvalidInputError(f"{option}: the file is {upload.reading.format}. Leave it out.")
    if options.names_to and options.values_to:
        upload = _wide_to_long(upload, options.keep, options.names_to, options.values_to)
    return Upload(mark_censored(upload.columns), upload.reading, _checked(upload, limits))


def _by_content(path: Path, options: ReadOptions, limits: UploadLimits) -> Upload:
    with path.open("rb") as file:
        start = file.read(1000)
    if not start:
        raise InvalidInputError("The file is empty.")
    if start.startswith(b"PAR1"):
        return read_parquet(path, limits)
    if re.match(rb"FCS\d\.\d", start):
        return read_fcs(path, options, limits)
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return read_workbook(path, options, limits)
    return (read_records if _RECORDS.match(start) else read_delimited)(path, options, limits)


def _checked(upload: Upload, limits: UploadLimits) -> Iterator[pl.DataFrame]:
    size = rows = 0
    for frame in upload.frames():
        size += int(frame.estimated_size())
        rows += len(frame)
        limits.check(size=size)
        yield frame
    if not rows:
        raise InvalidInputError("The table has column names, but no rows.")


def _wide_to_long(wide: Upload, keep: list[str], names_to: str, values_to: str) -> Upload:
    """Return a wide sheet in long form, with one row for each cell that holds a value."""
    kept = [find_column(name, wide.columns, "keep") for name in keep]
    spread = [column for column in wide.columns if column not in kept]
    if not spread:
        raise InvalidInputError("keep: it names every column, so no values are left.")
    kind = common_type({column.type for column in spread})
    column_names([*(column.name for column in kept), names_to, values_to])

    def blocks() -> Iterator[list[pl.Series]]:
        for frame in wide.frames():
            stacked = pl.concat(as_type(frame[column.name], kind) for column in spread)
            present = stacked.is_not_null().arg_true()
            names = pl.Series([column.name for column in spread])[present // len(frame)]
            repeated = (frame[column.name][present % len(frame)] for column in kept)
            yield [*repeated, names, stacked[present]]

    new = [Column(name=names_to, type="text"), Column(name=values_to, type=kind)]
    return Upload([*kept, *new], wide.reading, blocks())
