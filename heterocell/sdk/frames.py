"""DataFrames to and from Parquet. pandas and pyarrow are imported late, to keep start-up short."""

import io
import json
from typing import TYPE_CHECKING, Any

from heterocell.sdk.installation import require_frames

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

# As pandas names the kinds of values. A mixed column may have numbers beside cells such as "<5".
_AS_TEXT = ("mixed", "mixed-integer", "interval", "period", "complex")
_NUMERIC = {"integer": "integer", "floating": "number", "boolean": "boolean"}


def to_parquet(frame: Any) -> bytes:
    """Return a pandas or polars DataFrame as Parquet. A named index becomes columns."""
    buffer = io.BytesIO()
    if hasattr(frame, "write_parquet"):
        frame.write_parquet(buffer, compression="lz4")
        return buffer.getvalue()
    import pyarrow as pa
    import pyarrow.parquet as pq

    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    plain = (frame.reset_index(named) if named else frame).rename(columns=str)
    for place, (_, values) in enumerate(list(plain.items())):
        if (storable := _storable(values)) is not values:
            plain.isetitem(place, storable)
    table = pa.Table.from_pandas(plain, preserve_index=False)
    fields = [_with_order(field, plain[field.name]) for field in table.schema]
    table = pa.Table.from_arrays(table.columns, schema=pa.schema(fields))
    ordered = [each.name for each in fields if getattr(each.type, "ordered", False)]
    pq.write_table(table, buffer, compression="lz4", use_dictionary=ordered)
    return buffer.getvalue()


def _storable(values: "pd.Series[Any]") -> "pd.Series[Any]":
    """Return a column in a type that the service reads. What has no such type becomes labels."""
    import pandas as pd

    if isinstance(values.dtype, pd.SparseDtype):
        values = pd.Series(values.to_numpy(), values.index)
    kind = pd.api.types.infer_dtype(values)
    if kind in ("interval", "period"):
        values = values.astype("category").cat.as_ordered()
    elif kind != "categorical":
        return values.astype("string") if kind in _AS_TEXT else values
    categories = values.cat.categories
    if categories.inferred_type == "timedelta64":
        # As categories, durations would lose their unit.
        return values.astype(categories.dtype)
    # Categories that were not left in pandas's own order are in the user's.
    ordered = values.cat.ordered or not categories.is_monotonic_increasing
    if categories.inferred_type in _AS_TEXT:
        texts = pd.Index([str(each) for each in categories])
        spelled = (
            texts.take(values.cat.codes.to_numpy()).where(values.notna()) if len(texts) else values
        )
        values = pd.Series(pd.Categorical(spelled, texts.unique()), values.index)
    return values.cat.as_ordered() if ordered else values


def _with_order(field: "pa.Field", values: "pd.Series[Any]") -> "pa.Field":
    """Note the order of numeric categories as an export does, since Parquet itself loses it."""
    if values.dtype != "category":
        return field
    categories = values.cat.categories
    kind = _NUMERIC.get(categories.inferred_type)
    if kind is None or categories.is_monotonic_increasing:
        return field
    column = {"name": field.name, "type": kind, "order": list(map(json.dumps, categories.tolist()))}
    return field.with_metadata({"heterocell": json.dumps(column)})


def from_rows(rows: list[dict[str, Any]]) -> "pd.DataFrame":
    """Return rows as a DataFrame."""
    require_frames()
    import pandas as pd

    return pd.DataFrame(rows)


def from_parquet(content: bytes) -> "pd.DataFrame":
    """Return Parquet as a DataFrame. Booleans and integers with gaps get nullable types."""
    require_frames()
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = pq.read_table(pa.BufferReader(content))
    frame: pd.DataFrame = table.to_pandas()
    for name, values in zip(table.column_names, table.columns, strict=True):
        if values.null_count and values.type in (pa.bool_(), pa.int64()):
            whole = values.to_pandas(integer_object_nulls=True)
            frame[name] = whole.astype("boolean" if values.type == pa.bool_() else "Int64")
    return frame
