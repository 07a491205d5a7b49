"""A dataset's rows, as Parquet pieces in SQL, so that workers need no shared disk."""

import hashlib
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from itertools import islice
from typing import Any, NamedTuple

import polars as pl
import sqlalchemy as sa

from heterocell.schemas.problems import NotFoundError
from heterocell.schemas.resources import TYPES, Column
from heterocell.store.database import Database
from heterocell.store.tables import datasets, pieces

_PIECE_BYTES = 16 * 2**20
_ORDER = (pieces.c.round, pieces.c.position, pieces.c.part)


class Piece(NamedTuple):
    """Consecutive rows of a dataset, as one Parquet file."""

    n_rows: int
    sha256: str
    parquet: bytes


def encode(frame: pl.DataFrame, columns: Sequence[Column]) -> Iterator[Piece]:
    """Yield a frame's declared columns, in their declared types, as pieces of about 16 MiB."""
    typed = pl.DataFrame([_typed(frame[c.name], c) for c in columns])
    rows = max(int(len(typed) * _PIECE_BYTES / max(typed.estimated_size(), 1)), 1)
    for part in typed.iter_slices(rows):
        buffer = io.BytesIO()
        part.write_parquet(buffer, compression="lz4", statistics=False)
        yield Piece(len(part), hashlib.sha256(buffer.getbuffer()).hexdigest(), buffer.getvalue())


def _typed(values: pl.Series, column: Column) -> pl.Series:
    """Cast values to their column's type. An Enum is the dictionary that Parquet makes of text."""
    is_coded = values.dtype == pl.Enum and column.type == "text"
    return values if is_coded else values.cast(TYPES[column.type])


def append(
    connection: sa.Connection,
    dataset: str,
    parts: Iterable[Piece],
    round: int = 0,
    position: int = 0,
) -> None:
    """Store pieces. A dataset's rows are in the order of `round`, then `position`."""
    for part, piece in enumerate(parts):
        place = {"dataset": dataset, "round": round, "position": position, "part": part}
        connection.execute(pieces.insert(), place | piece._asdict())


def store_upload(
    database: Database, row: dict[str, Any], parts: Iterator[Piece]
) -> Callable[[sa.Connection, dict[str, Any]], None]:
    """Store all but an upload's last piece. Return what stores that, with the row's other values.

    Each piece has a transaction of its own, since SQLite lets one process write at a time.
    """
    dataset, position = row["id"], 0
    last = list(islice(parts, 1))

    def store_last(connection: sa.Connection) -> None:
        database.check_room(sum(len(piece.parquet) for piece in last))
        if position == 0:
            connection.execute(datasets.insert(), {**row, "columns": []})
        append(connection, dataset, last, position=position)

    def finish(connection: sa.Connection, values: dict[str, Any]) -> None:
        store_last(connection)
        connection.execute(datasets.update().where(datasets.c.id == dataset).values(values))
        complete(connection, dataset)

    try:
        for piece in parts:
            with database.write() as connection:
                store_last(connection)
            last, position = [piece], position + 1
    except Exception:
        with database.write() as connection:
            connection.execute(datasets.delete().where(datasets.c.id == dataset))
        raise
    return finish


def delete_unfinished_uploads(connection: sa.Connection, begun_before: datetime) -> None:
    """Delete what is left of the uploads whose process was ended."""
    own = datasets.c
    unfinished = own.job.is_(None), own.n_rows.is_(None), own.created_at < begun_before
    connection.execute(datasets.delete().where(*unfinished))


def complete(connection: sa.Connection, dataset: str) -> None:
    """Record a dataset's row count and hash, which marks it as complete."""
    query = sa.select(pieces.c.n_rows, pieces.c.sha256).where(pieces.c.dataset == dataset)
    parts = connection.execute(query.order_by(*_ORDER)).all()
    digest = hashlib.sha256("".join(part.sha256 for part in parts).encode()).hexdigest()
    n_rows = sum(part.n_rows for part in parts)
    update = datasets.update().where(datasets.c.id == dataset)
    sha256 = sa.func.coalesce(datasets.c.sha256, digest)
    connection.execute(update.values(n_rows=n_rows, sha256=sha256))


def frames(
    database: Database,
    dataset: str,
    columns: Sequence[Column],
    start: int = 0,
    stop: int | None = None,
) -> Iterator[pl.DataFrame]:
    """Yield an empty frame with the types, then rows `start` to `stop`, a piece at a time."""
    names = [column.name for column in columns]
    own = pieces.c.dataset == dataset
    yield pl.DataFrame(schema={column.name: TYPES[column.type] for column in columns})
    with database.read() as connection:
        index = connection.execute(sa.select(pieces.c.n_rows, *_ORDER).where(own).order_by(*_ORDER))
        places = index.all()
    end = 0
    for n_rows, *place in places:
        first, end = end, end + n_rows
        if end <= start or (stop is not None and first >= stop):
            continue
        with database.read() as connection:
            at_place = (column == value for column, value in zip(_ORDER, place, strict=True))
            parquet = connection.scalar(sa.select(pieces.c.parquet).where(own, *at_place))
        if parquet is None:
            raise NotFoundError(f"Dataset {dataset!r} was deleted while it was being read.")
        piece = pl.read_parquet(parquet, columns=names)
        piece = piece[max(start - first, 0) : None if stop is None else stop - first]
        yield pl.DataFrame(
            [each.cast(pl.String) if each.dtype == pl.Enum else each for each in piece]
        )
