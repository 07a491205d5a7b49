"""DataFrames to and from Parquet. pandas and pyarrow are imported late, to keep start-up short."""

import io
from typing import TYPE_CHECKING, Any

from heterocell.sdk.installation import require_frames

if TYPE_CHECKING:
    import pandas as pd


def to_parquet(frame: Any) -> bytes:
    """Return a pandas or polars DataFrame as Parquet. A named index becomes columns."""
    buffer = io.BytesIO()
    if hasattr(frame, "write_parquet"):
        frame.write_parquet(buffer, compression="lz4")
        return buffer.getvalue()
    import pandas as pd

    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    plain = (frame.reset_index(named) if named else frame).rename(columns=str)
    # Numbers beside cells such as "<5".
    kinds = {name: pd.api.types.infer_dtype(values) for name, values in plain.items()}
    mixed = [name for name, kind in kinds.items() if kind in ("mixed", "mixed-integer")]
    plain = plain.astype(dict.fromkeys(mixed, "string"))
    # Categories that were not left in pandas's own order are in the user's.
    categories = {k: v.cat.categories for k, v in plain.items() if v.dtype == "category"}
    ordered = [
        k for k, v in categories.items() if plain[k].cat.ordered or not v.is_monotonic_increasing
    ]
    plain = plain.assign(**{name: plain[name].cat.as_ordered() for name in ordered})
    plain.to_parquet(buffer, index=False, compression="lz4", use_dictionary=ordered)
    return buffer.getvalue()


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
