"""A column as the classes that cells are coloured and counted by."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import polars as pl
from numpy.typing import NDArray

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.plots import colours
from heterocell.engine.plots.parallel.dimensions import as_codes, as_numbers
from heterocell.engine.plots.scales import spelled

MAX_CLASSES = 20
_FEW_VALUES = 8
_RANGES = 5


@dataclass(frozen=True)
class ColourClasses:
    """The labels and colours of the classes, and each cell's class in `codes` (cells,)."""

    labels: list[str]
    colours: list[str]
    codes: NDArray[np.uint8]
    # This many, from the first on, are steps of one colour ramp.
    steps: int = 0

    @cached_property
    def sizes(self) -> Ints:
        return np.bincount(self.codes, minlength=len(self.labels))


def one_class(cells: int, colour: str = colours.BLUE) -> ColourClasses:
    """Return a single class that holds all cells."""
    return ColourClasses(["all"], [colour], np.zeros(cells, dtype=np.uint8))


def classes_of(
    series: pl.Series, censored: bool = False, first: Sequence[str] = ()
) -> ColourClasses:
    """Return a class for each label or each of a few values, or else for each quintile.

    The labels of `first` come first.
    """
    values = as_numbers(series)
    rest = "not reached" if censored else "empty"
    if values is not None and pl.Series(values, nan_to_null=True).n_unique() > _FEW_VALUES:
        names, codes = _ranges(values)
    elif series.n_unique() > MAX_CLASSES:
        counts = series.drop_nulls().alias("label").value_counts().sort("count", "label")
        common = series.is_in(counts["label"].tail(MAX_CLASSES - 1).to_list()).fill_null(False)
        names, codes = as_codes(series.clone().set(~common, None), first)
        rest = "other"
    else:
        names, codes = as_codes(
            series if values is None else pl.Series(values, nan_to_null=True), first
        )
    steps = len(names) if values is not None and len(names) > 2 else 0
    shades = colours.ordered(steps) if steps else colours.palette(len(names))
    if (codes == len(names)).any():
        names, shades = [*names, rest], [*shades, colours.GREY]
    return ColourClasses(names, shades, codes.astype(np.uint8), steps)


def components_of(series: pl.Series, names: list[str]) -> ColourClasses:
    """Return a class for each component, in the order and colours of the fit's own plots."""
    codes = series.replace_strict(names, range(len(names)), return_dtype=pl.UInt8)
    return ColourClasses(names, colours.palette(len(names)), codes.to_numpy(writable=True))


def _ranges(values: Floats) -> tuple[list[str], Ints]:
    """Return the labels of the quintiles, and each value's index; the next index for NaN."""
    known = values[~np.isnan(values)]
    cuts = np.quantile(known, np.arange(1, _RANGES) / _RANGES, method="higher")
    # Round edges, so that each label states its class exactly.
    for digits in range(3, 18):
        edges = np.unique([float(f"{cut:.{digits}g}") for cut in cuts])
        if len(edges) == len(set(cuts)):
            break
    edges = edges[edges > known.min()]
    if not len(edges):
        edges, digits = known[known > known.min()].min(keepdims=True), 6
    words = [spelled(edge, digits) for edge in edges]
    names = [f"< {words[0]}", *(f"{a} to {b}" for a, b in pairwise(words)), f"≥ {words[-1]}"]
    return names, np.where(np.isnan(values), len(names), np.searchsorted(edges, values, "right"))
