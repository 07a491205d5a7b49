"""How a job read the measured values."""

from collections.abc import Sequence
from typing import Self

from pydantic import BaseModel, Field


class Censoring(BaseModel):
    """How many cells were read in each way."""

    exact: int
    left: int
    right: int
    interval: int
    rounded_to: float | None = Field(description="The grid that the values were found to sit on.")

    @classmethod
    def gathered(cls, parts: Sequence[Self]) -> Self:
        """The counts of several groups of cells, added up."""
        counts = {
            name: sum(getattr(each, name) for each in parts)
            for name in ("exact", "left", "right", "interval")
        }
        grids = {each.rounded_to for each in parts}
        return cls(**counts, rounded_to=grids.pop() if len(grids) == 1 else None)
