"""Parquet files, with their types brought to the four plain ones."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import ValidationError

from heterocell.engine.tables.columns import labels
from heterocell.engine.tables.formats.names import column_names
from heterocell.engine.tables.formats.upload import BLOCK_VALUES, Upload, UploadLimits
from heterocell.engine.tables.groups import MAX_LEVELS
from heterocell.schemas.problems import InvalidInputError
from heterocell.schemas.resources import TYPES, Column, ColumnType, Reading

# The key of a field's metadata, and the parts of a column's description that are kept under it.
_KEY = b"heterocell"
_KEPT = {"detector", "gate", "unit", "stain", "compensated", "order"}


def described_field(field: pa.Field, column: Column) -> pa.Field:
    """Attach what is known of a column to its field, so that an upload can restore it."""
    if all(getattr(column, name) in (None, []) for name in _KEPT):
        return field
    return field.with_metadata({_KEY: column.model_dump_json(include={"name", "type", *_KEPT})})


def _restored(column: Column, field: pa.Field) -> Column:
    if pa.types.is_duration(field.type):
        column.unit = "s"
    text = (field.metadata or {}).get(_KEY)
    if text is None:
        return column
    try:
        stored = Column.model_validate_json(text)
    except ValidationError:
        stored = None
    if stored is None or not _is_possible(stored):
        raise InvalidInputError(
            f"Column {column.name!r} has a faulty detector or gate. Export the table again."
        )
    if column.type == "number":
        numbers = pl.Series(stored.order, dtype=pl.String).cast(pl.Float64, strict=False)
        stored.order = labels(numbers.drop_nulls()).to_list()
    return column.model_copy(update={name: getattr(stored, name) for name in _KEPT})


def _is_possible(column: Column) -> bool:
    for limits in (column.detector, column.gate):
        ends = [end for end in (limits.lower, limits.upper) if end is not None] if limits else []
        if not all(map(math.isfinite, ends)) or ends != sorted(ends):
            return False
    bins = column.detector.bins if column.detector else None
    return bins is None or 0 < bins.step < math.inf


def read_parquet(path: Path, limits: UploadLimits) -> Upload:
    """Read a Parquet file in blocks, with what an export wrote of its columns."""

    unreadable = InvalidInputError("The Parquet file is damaged or cut short. Write it again.")

    def blocks() -> Iterator[list[pl.Series]]:
        try:
            for batch in file.iter_batches(max(BLOCK_VALUES // len(types), 1)):
                batch.validate(full=True)
                yield list(map(_plain, map(pl.Series, batch.columns), types))
        except (pa.ArrowException, pl.exceptions.PolarsError, OSError, UnicodeError):
            raise unreadable from None

    try:
        file = pq.ParquetFile(path)
        fields = list(file.schema_arrow)
        header = [field.name for field in fields]
    except (pa.ArrowException, OSError, UnicodeError):
        raise unreadable from None
    if not fields:
        raise InvalidInputError("The table has no columns.")
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    unpacked = sum(group.total_byte_size for group in groups)
    limits.check(len(fields), max(8 * file.metadata.num_rows * len(fields), unpacked))
    types = [_type_of(field.name, field.type) for field in fields]
    plain = zip(column_names(header), types, strict=True)
    columns = list(map(_restored, (Column(name=name, type=kind) for name, kind in plain), fields))
    for column, field in zip(columns, fields, strict=True):
        if column.type == "text" and pa.types.is_dictionary(field.type) and field.type.ordered:
            try:
                column.order = _categories(file, field.name)
            except (pa.ArrowException, OSError, UnicodeError):
                raise unreadable from None
    return Upload(columns, Reading(format="parquet"), blocks())


def _categories(file: pq.ParquetFile, name: str) -> list[str]:
    """Return the labels of an ordered category, as pandas, polars and R write it."""
    batch = next(file.iter_batches(1, columns=[name]), None)
    listed = batch.column(0).dictionary if batch else []
    return [str(label) for label in listed] if len(listed) <= MAX_LEVELS else []


def _type_of(name: str, kind: pa.DataType) -> ColumnType:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    is_opaque = "binary" in str(kind) or "extension" in str(kind)
    if is_opaque or pa.types.is_nested(kind):
        raise InvalidInputError(
            f"Column {name!r} holds {kind}. Give numbers, text or truth values."
        )
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind) or pa.types.is_null(kind):
        return "number"
    if pa.types.is_duration(kind):
        return "number"
    if pa.types.is_integer(kind):
        return "integer"
    return "boolean" if pa.types.is_boolean(kind) else "text"


def _plain(values: pl.Series, kind: ColumnType) -> pl.Series:
    if values.dtype == pl.Duration:
        # polars would make 2 minutes 120.00000000000001 s.
        return pl.Series(values.to_numpy() / np.timedelta64(1, "s"), nan_to_null=True)
    values = values.cast(TYPES[kind])
    return values.fill_nan(None) if kind == "number" else values
