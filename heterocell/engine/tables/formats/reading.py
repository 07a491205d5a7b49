"""From an uploaded file of any format to typed columns, a block of rows at a time."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import polars as pl

from heterocell.engine.tables.censored_times import mark_censored
from heterocell.engine.tables.columns import find_column
from heterocell.engine.tables.combining import Table, as_type, common_type
from heterocell.engine.tables.formats.archives import ZIP_SIGNATURES, decompressed, members
from heterocell.engine.tables.formats.delimited import read_delimited
from heterocell.engine.tables.formats.fcs.events import Tube, saturation_notes
from heterocell.engine.tables.formats.fcs.plates import read_tubes
from heterocell.engine.tables.formats.fcs.segments import SIGNATURE
from heterocell.engine.tables.formats.names import column_names
from heterocell.engine.tables.formats.other_files import refuse_binary
from heterocell.engine.tables.formats.parquet import read_parquet
from heterocell.engine.tables.formats.sheets import read_records, read_workbook
from heterocell.engine.tables.formats.text import plain_labels
from heterocell.engine.tables.formats.upload import Upload, UploadLimits
from heterocell.schemas.problems import InvalidInputError, quoted
from heterocell.schemas.resources import Column, ReadOptions

_RECORDS = re.compile(rb'(\xef\xbb\xbf)?\s*(\[\s*[{\]]|\{\s*")')
# By option: the formats that take it.
_ONLY_FOR = {
    "sheet": ["workbook"],
    "header_line": ["csv", "workbook"],
    **{option: ["fcs"] for option in ("compensate", "spillover", "plate_map", "data_set")},
    **{option: ["h5ad"] for option in ("layer", "genes")},
}


def read_table(
    path: Path,
    options: ReadOptions,
    limits: UploadLimits,
    tables: Mapping[str, Table] | None = None,
) -> Upload:
    """Read a file in the format that its first bytes show. Its blocks are read lazily.

    `tables` holds the datasets that options name, by option. What is unpacked stays beside `path`.
    """
    path = decompressed(path, _start(path), limits) or path
    files = members(path, limits) if _start(path).startswith(ZIP_SIGNATURES) else None
    upload = (
        _of_archive(files, options, tables or {}, limits)
        if files
        else _by_content(path, options, tables or {}, limits)
    )
    reading = upload.reading
    for option, formats in _ONLY_FOR.items():
        if getattr(options, option) and reading.format not in formats:
            raise InvalidInputError(f"{option}: the file is {reading.format}. Leave it out.")
    reading.uncompensated = [each.name for each in upload.columns if each.compensated is False]
    if reading.compensated is None and any(c.compensated is not None for c in upload.columns):
        reading.compensated = not reading.uncompensated
    if options.names_to and options.values_to:
        upload = _wide_to_long(upload, options.keep, options.names_to, options.values_to)
    return Upload(mark_censored(upload.columns), reading, _checked(upload, limits))


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(1000)


def _of_archive(
    files: dict[str, Path], options: ReadOptions, tables: Mapping[str, Table], limits: UploadLimits
) -> Upload:
    """Read the FCS files of an archive, or else its only file."""
    tubes = {name: path for name, path in files.items() if SIGNATURE.match(_start(path))}
    # One that is damaged is refused by its name, not passed over.
    tubes |= {name: path for name, path in files.items() if name.lower().endswith(".fcs")}
    if tubes:
        upload = read_tubes(tubes, options, tables, limits)
        if others := [name for name in files if name not in tubes]:
            upload.reading.notes.append(f"{quoted(others)} is not FCS, and was left out.")
        return upload
    if len(files) > 1:
        raise InvalidInputError(f"The archive holds {quoted(files)}. Upload one table at a time.")
    [only] = files.values()
    return _by_content(only, options, tables, limits)


def _by_content(
    path: Path, options: ReadOptions, tables: Mapping[str, Table], limits: UploadLimits
) -> Upload:
    start = _start(path)
    if not start:
        raise InvalidInputError("The file is empty.")
    if start.startswith(b"PAR1"):
        return read_parquet(path, limits)
    if SIGNATURE.match(start):
        if options.plate_map:
            raise InvalidInputError("plate_map: it is for a folder of tubes, or a ZIP of one.")
        tube = Tube(path, options.data_set, tables.get("spillover"), limits)
        upload = tube.read(bool(options.compensate or options.spillover))
        upload.reading.notes += saturation_notes([tube])
        return upload
    if start.startswith(b"\x89HDF"):
        # Imported here, so that other uploads need not wait for HDF5 and SciPy to load.
        from heterocell.engine.tables.formats.h5ad import read_h5ad

        return read_h5ad(path, options, limits)
    if start.startswith((*ZIP_SIGNATURES, b"\xd0\xcf\x11\xe0")):
        return read_workbook(path, options, limits)
    refuse_binary(start)
    return (read_records if _RECORDS.match(start) else read_delimited)(path, options, limits)


def _checked(upload: Upload, limits: UploadLimits) -> Iterator[pl.DataFrame]:
    size = rows = 0
    texts = [column.name for column in upload.columns if column.type == "text"]
    for frame in upload.frames():
        size += int(frame.estimated_size())
        rows += len(frame)
        limits.check(size=size)
        yield frame.with_columns(plain_labels(frame[name]) for name in texts) if texts else frame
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

    units = {column.unit for column in spread}
    if len(stated := units - {None}) > 1:
        raise InvalidInputError(
            f"values_to: the columns have the units {quoted(sorted(map(str, stated)))}. "
            "Name those of the other units in keep."
        )
    values = Column(name=values_to, type=kind, unit=next(iter(stated), None))
    new = [Column(name=names_to, type="text"), values]
    return Upload([*kept, *new], wide.reading, blocks())
