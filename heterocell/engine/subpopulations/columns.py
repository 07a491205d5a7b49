"""The columns that a fit adds to its rows: each cell's subpopulation and its component."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from heterocell.engine.arrays import Floats
from heterocell.engine.subpopulations.tally import likeliest
from heterocell.schemas.resources import Column

_SUBPOPULATION, _COMPONENT, _OUTLIER = "subpopulation", "component", "outlier"


class MembershipTable(NamedTuple):
    """The layout of a fit's dataset: the input's `columns`, then those of the memberships.

    The memberships of an earlier fit are dropped. Subpopulations that are just the components
    add no columns, except that an `automatic` fit always names each cell's subpopulation.
    """

    columns: Sequence[Column]
    observed: Collection[str]
    components: Sequence[str]
    subpopulations: Sequence[str]
    automatic: bool
    outliers: bool = False

    @property
    def _kept(self) -> list[Column]:
        return [column for column in self.columns if column.role != "membership"]

    @property
    def _merged(self) -> bool:
        return list(self.subpopulations) != list(self.components)

    def declared(self) -> list[Column]:
        """Return all columns of the dataset."""
        # A simulation, or the user, may have a column of true subpopulations, which keeps its name.
        own = any(column.name == _SUBPOPULATION for column in self._kept)
        added = [Column(name="fitted_" * own + _SUBPOPULATION, type="text")]
        added *= self._merged or self.automatic
        for name in (*(self.subpopulations if self._merged else ()), *self.components):
            added.append(Column(name=f"p_{name}", type="number"))
        added.append(Column(name=_COMPONENT, type="text"))
        added += [Column(name=_OUTLIER, type="boolean")] * self.outliers
        taken = {column.name for column in added}

        def kept(column: Column) -> Column:
            role = "observed" if column.name in self.observed else column.role
            return column.model_copy(
                update={"name": self._unused(column.name, taken), "role": role}
            )

        memberships = [column.model_copy(update={"role": "membership"}) for column in added]
        return [*map(kept, self._kept), *memberships]

    def _unused(self, name: str, taken: set[str]) -> str:
        """Return an input column's name, with a suffix if a column of the fit has taken it."""
        if name in taken:
            used = taken | {column.name for column in self.columns}
            while name in used:
                name += "_input"
        return name

    def filled(self, frame: pl.DataFrame, shares: Floats, summed: Floats) -> pl.DataFrame:
        """Return the input's rows with their `shares` by component, and `summed` by subpopulation.

        Both have the shape (names, rows), and are NaN where a row has no such name, or no fit.
        """
        chosen = likeliest(shares)
        component = _named(self.components, chosen)
        added = [component] * self.automatic
        if self._merged:
            added = [_named(self.subpopulations, likeliest(summed))]
            added += [pl.Series(share, nan_to_null=True) for share in summed]
        added += [*(pl.Series(share, nan_to_null=True) for share in shares), component]
        added += [pl.Series(chosen == len(shares))] if self.outliers else []
        own = [frame[column.name] for column in self._kept]
        pairs = zip([*own, *added], self.declared(), strict=True)
        return pl.DataFrame([series.alias(column.name) for series, column in pairs])


def _named(names: Sequence[str], places: np.ndarray) -> pl.Series:
    """Return the name at each place, and null beyond the last. An Enum is quicker to store."""
    return pl.Series([*names, None], dtype=pl.Enum(names))[places]


def leading_column(columns: Sequence[Column]) -> str:
    """Return the column of a fit's dataset that names each cell's subpopulation."""
    return next(each.name for each in columns if each.role == "membership" and each.type == "text")


def names_in(columns: Sequence[Column], column: str) -> list[str]:
    """Return the names that a text column of the memberships can hold, in the fit's order."""
    numbers = (each for each in columns if each.role == "membership" and each.type == "number")
    names = [each.name.removeprefix("p_") for each in numbers]
    merged = names[: names.index("c1")] if "c1" in names else []
    if not merged or merged != subpopulation_names(len(merged)):
        return names
    return names[len(merged) :] if column == _COMPONENT else merged


def subpopulation_names(count: int) -> list[str]:
    """Return the names of subpopulations that are not simply the components."""
    return [f"s{k + 1}" for k in range(count)]
