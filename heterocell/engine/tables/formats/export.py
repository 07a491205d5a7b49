"""Tables as streams of bytes. The first frame may be empty; it gives the columns."""

import io
from collections.abc import Iterator, Sequence

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from heterocell.engine.tables.formats.parquet import described_field
from heterocell.schemas.resources import Column

_RUNS_AS_FORMULA = r"^([-=+@\t\r])"
# A spreadsheet takes these as numbers.
_NUMBER = r"^[-+][0-9]*\.?[0-9]+(?:[eE][-+]?[0-9]+)?$"


def _as_text(cells: pl.Series) -> pl.Series:
    return cells.zip_with(cells.str.contains(_NUMBER), cells.str.replace(_RUNS_AS_FORMULA, "'$1"))


def as_csv(frames: Iterator[pl.DataFrame]) -> Iterator[bytes]:
    """Yield CSV. Text that a spreadsheet would run gets an apostrophe, which an upload removes."""
    for number, frame in enumerate(frames):
        safe = pl.DataFrame([_as_text(s) if s.dtype == pl.String else s for s in frame])
        if number == 0:
            header = pl.DataFrame([_as_text(pl.Series(frame.columns)).to_list()], orient="row")
            yield _csv(header)
        yield _csv(safe)


def _csv(frame: pl.DataFrame) -> bytes:
    # Where a semicolon or tab separates cells, an unquoted one would start a new cell.
    texts = (cells.str.contains("[;\t]").any() for cells in frame if cells.dtype == pl.String)
    text = frame.write_csv(include_header=False, quote_style="non_numeric" if any(texts) else None)
    return text.encode()


def as_parquet(frames: Iterator[pl.DataFrame], columns: Sequence[Column]) -> Iterator[bytes]:
    """Yield a Parquet file whose fields keep each column's unit, stain, detector and gate."""
    sink = _StreamBuffer()
    schema = pa.schema(map(described_field, next(frames).to_arrow().schema, columns))
    with pq.ParquetWriter(sink, schema, use_dictionary=False, write_statistics=False) as writer:
        for frame in frames:
            writer.write_table(frame.to_arrow())
            yield sink.take()
    yield sink.take()


class _StreamBuffer(io.BytesIO):
    def take(self) -> bytes:
        content = self.getvalue()
        self.seek(0)
        self.truncate()
        return content
