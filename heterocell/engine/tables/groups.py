"""Columns of labels as codes, and the groups of rows that they make."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from heterocell.engine.arrays import Bools, Ints
from heterocell.engine.tables.columns import labels
from heterocell.engine.tables.order import in_order, natural_order
from heterocell.engine.tables.selection import SelectedRows
from heterocell.schemas.problems import InvalidInputError

MAX_LEVELS = 5000
_DISH = re.compile(
    r"(?:^|[\W_]|(?<=[a-z])(?=[A-Z]))"
    r"(?i:(dish|well|plate|movie|site|fov|replicate|experiment)[\W_]?(id|no|number|name)?)$"
)


class Levels(NamedTuple):
    """The labels of a column, and `codes`, shape (rows,): each row's index among them."""

    labels: list[str]
    codes: Ints


def is_empty(series: pl.Series) -> Bools:
    """Return which values are null or NaN."""
    return (series.fill_nan(None) if series.dtype.is_float() else series).is_null().to_numpy()


def is_named_as_dish(name: str) -> bool:
    """Tell whether a column's name, such as `dish` or `Metadata_Well`, is that of a replicate.

    `cells_per_well` is not.
    """
    return bool(_DISH.search(name)) and not re.search(r"(?i:(^|[\W_])(per|in)[\W_])|Per[A-Z]", name)


def coded(series: pl.Series) -> tuple[list[str], Ints]:
    """Return the labels in rising order, and each row's index among them; 0 for an empty row."""
    distinct, codes = _ranked(series)
    return labels(distinct).to_list(), codes


def ordered_codes(series: pl.Series, first: Sequence[str] = ()) -> Levels:
    """Return the labels in the order in which they are listed, and each row's index among them.

    Those of `first` lead. The others follow as numbers rise, also where they are part of a text.
    """
    labels, codes = coded(series)
    listed = sorted(labels, key=natural_order) if series.dtype == pl.String else labels
    listed = in_order(listed, first) if first else listed
    if listed == labels:
        return Levels(labels, codes)
    places = {label: place for place, label in enumerate(listed)}
    return Levels(listed, np.array([places[label] for label in labels])[codes])


def combined_codes(columns: Sequence[pl.Series]) -> Ints:
    """Number the combinations of values from 0, in order of the first column and then the next.

    An empty value counts as a value of its own, before the others.
    """
    combined = np.zeros(0, dtype=np.int64)
    for place, series in enumerate(columns):
        distinct, codes = _ranked(series)
        if series.has_nulls():
            codes = codes + series.is_not_null().to_numpy()
        combined = _ranked(pl.Series(combined * (len(distinct) + 1) + codes))[1] if place else codes
    return combined


def _ranked(series: pl.Series) -> tuple[pl.Series, Ints]:
    """Return the distinct values in rising order, and each row's index among them."""
    if series.dtype == pl.Int64 and len(series) and not series.has_nulls():
        values = series.to_numpy()
        if (least := int(values.min())) + 2 * len(values) > int(values.max()):
            # Whole numbers that lie close together need neither hashing nor sorting.
            present = np.bincount(values - least) > 0
            distinct = pl.Series(np.flatnonzero(present) + least)
            return distinct, (present.cumsum() - 1)[values - least]
    distinct = series.drop_nulls().unique().sort()
    if series.dtype == pl.String:
        codes = series.cast(pl.Enum(distinct)).to_physical()
    else:
        codes = series.replace_strict(distinct, range(len(distinct)), default=0)
    return distinct, codes.fill_null(0).cast(pl.Int64).to_numpy()


def levels_of(selection: SelectedRows, column: str, field: str, listed: bool = False) -> Levels:
    """Return a selected column as labels and codes. One with too many values is refused.

    Unless they are to be `listed`, the labels are in the order of `coded`.
    """
    series = selection.frame[column]
    if len(series) > MAX_LEVELS and series.n_unique() > MAX_LEVELS:
        raise InvalidInputError(
            f"{field}: column {column!r} has over {MAX_LEVELS:,} different values. "
            "Name a column of labels."
        )
    first = selection.orders.get(column, ())
    labels, codes = ordered_codes(series, first) if listed else coded(series)
    return Levels(labels or [""], codes)


def partition(selection: SelectedRows, column: str) -> dict[str, Ints]:
    """Return, for each label of the `by` column, the indices of the selected rows that have it."""
    labels, codes = levels_of(selection, column, "by", listed=True)
    return dict(zip(labels, places_by_code(codes), strict=True))


def places_by_code(codes: Ints) -> list[Ints]:
    """Return the row indices that have each code, from 0 to the largest."""
    return np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])


def subset(selection: SelectedRows, places: Ints) -> SelectedRows:
    """Return the selected rows at these indices, as a selection of their own."""
    counts = selection.counts.model_copy(update={"used": len(places), "missing": 0})
    frame = selection.frame[places]
    return SelectedRows(
        frame, selection.rows[places], counts, [], selection.gates, selection.orders
    )
