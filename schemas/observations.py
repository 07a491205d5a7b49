"""How a job read the measured values."""

from collections.abc import Sequence
from enum import IntEnum
from operator import not_
from typing import Literal, Self

from pydantic import BaseModel, Field, model_validator

from heterocell.schemas.base import Positive, Request


class OnScale(Request):
    """The scale on which a column's components are fitted. Limits stay in the column's units."""

    scale: Literal["asinh"] | None = Field(
        None,
        description="Fits asinh(value / cofactor), which suits cytometry with values around and "
        "below 0.",
    )
    cofactor: Positive | None = Field(
        None,
        description="Where the asinh scale turns from linear to logarithmic. By default it is "
        "estimated.",
    )

    @model_validator(mode="after")
    def _check_cofactor(self) -> Self:
        if self.cofactor is not None and self.scale is None:
            raise ValueError('cofactor belongs to the asinh scale. Give scale as "asinh" too.')
        return self


class CensorType(IntEnum):
    """What is known of a value: itself, an upper bound, a lower bound, or both bounds."""

    EXACT = 0
    LEFT = 1
    RIGHT = 2
    INTERVAL = 3


class Pile(BaseModel):
    """Far more cells share this value than any value near it."""

    side: Literal["lower", "upper", "inner"] = Field(description="Where it lies among the values.")
    value: float
    lower: float | None = Field(description="The range that its cells are taken to lie in.")
    upper: float | None
    cells: int
    apart: bool = Field(
        description="True if these cells form a group of their own, and are not the tail of the "
        "others."
    )


class Window(BaseModel):
    """Cells outside this range never entered the data. A null end means no limit."""

    lower: float | None
    upper: float | None


class Censoring(BaseModel):
    """How many cells were read in each way."""

    exact: int
    left: int
    right: int
    interval: int
    rounded_to: float | None = Field(
        description="The step to which the values were found to be rounded."
    )
    outliers: int = Field(0, description="Cells set aside, which belong to no subpopulation.")
    piles: list[Pile] = []
    gate: Window | None = Field(None, description="The range to which a gate has cut the values.")
    cofactor: float | None = Field(
        None, description="The cofactor of the asinh scale, if the fit used that scale."
    )
    missing: int = Field(
        0, description="Empty values in a fit of several columns. Those cells' other values count."
    )
    columns: dict[str, "Censoring"] = Field(
        {},
        exclude_if=not_,
        description="How each of several columns was read. The counts above are then of values.",
    )

    @classmethod
    def gathered(cls, parts: Sequence["Censoring"]) -> Self:
        """Return the counts of several groups of cells, added up."""
        counts = {
            name: sum(getattr(each, name) for each in parts)
            for name in ("exact", "left", "right", "interval", "outliers", "missing")
        }
        grids = {each.rounded_to for each in parts}
        cofactors = {each.cofactor for each in parts}
        return cls(
            **counts,
            rounded_to=grids.pop() if len(grids) == 1 else None,
            piles=[pile for each in parts for pile in each.piles],
            gate=parts[0].gate,
            cofactor=cofactors.pop() if len(cofactors) == 1 else None,
            columns={
                k: cls.gathered([each.columns[k] for each in parts]) for k in parts[0].columns
            },
        )
