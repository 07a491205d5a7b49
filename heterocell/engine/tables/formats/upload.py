"""What every reader of a file gives, and the limits that it keeps to."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from heterocell.schemas.problems import TooLargeError
from heterocell.schemas.resources import Column, Reading

BLOCK_VALUES = 2_000_000


class UploadLimits(NamedTuple):
    """The most columns, and the most bytes once unpacked, that a table may have."""

    columns: int
    bytes: int

    def check(self, columns: int = 0, size: int = 0) -> None:
        if columns > self.columns:
            raise TooLargeError(
                f"The table has {columns:,} columns; the limit is {self.columns:,}."
            )
        if size > self.bytes:
            raise TooLargeError(f"Unpacked, the table is over the limit of {self.bytes:,} bytes.")


@dataclass
class Upload:
    """A table that is being read.

    Each block holds the columns in their order, under any names. Reading one can raise a refusal.
    """

    columns: list[Column]
    reading: Reading
    blocks: Iterable[Iterable[pl.Series]]

    def frames(self) -> Iterable[pl.DataFrame]:
        names = [column.name for column in self.columns]
        return (pl.DataFrame(dict(zip(names, block, strict=True))) for block in self.blocks)
