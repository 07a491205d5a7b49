"""Conditions that one column names, or that several make together, as line and dose do."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from heterocell.engine.arrays import Bools
from heterocell.engine.tables.columns import find_column, labels, match_label
from heterocell.engine.tables.groups import MAX_LEVELS, Levels, is_empty, levels_of
from heterocell.engine.tables.order import SEPARATOR
from heterocell.engine.tables.selection import SelectedRows
from heterocell.schemas.base import Label
from heterocell.schemas.problems import InvalidInputError, quoted
from heterocell.schemas.resources import Column


def named_columns(
    given: str | Sequence[str] | None, columns: Sequence[Column], field: str
) -> list[str]:
    """Return the dataset's spelling of the column, or the columns, that a request's field names."""
    listed = [given] if isinstance(given, str) else given or []
    names = [find_column(name, columns, field).name for name in listed]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InvalidInputError(f"{field}: column {twice[0]!r} is listed twice. Keep one.")
    return names


def lacks_label(frame: pl.DataFrame, names: Sequence[str]) -> Bools:
    """Return whether each row is empty in any of the columns."""
    lacking = np.zeros(len(frame), dtype=bool)
    for name in names:
        lacking |= is_empty(frame[name])
    return lacking


def condition_labels(frame: pl.DataFrame, names: Sequence[str]) -> pl.Series:
    """Return each row's condition, such as `wt/10`. It is empty if any of its parts is."""
    parts = pl.DataFrame([labels(frame[name]) for name in names])
    return parts.select(pl.concat_str(pl.all(), separator=SEPARATOR)).to_series()


def conditions_of(selection: SelectedRows, names: Sequence[str]) -> Levels:
    """Return the combinations that occur, ordered by the first column and then by the next.

    With no column, all rows have the condition `all`.
    """
    if not names:
        return Levels(["all"], np.broadcast_to(np.int64(0), len(selection.frame)))
    found = levels_of(selection, names[0], "condition", listed=True)
    for name in names[1:]:
        part = levels_of(selection, name, "condition", listed=True)
        width = len(part.labels)
        pairs = found.codes * width + part.codes
        present = np.flatnonzero(np.bincount(pairs))
        if len(present) > MAX_LEVELS:
            raise InvalidInputError(
                f"condition: {quoted(names)} have over {MAX_LEVELS:,} different combinations. "
                "Name columns of labels."
            )
        joined = [found.labels[k // width] + SEPARATOR + part.labels[k % width] for k in present]
        found = Levels(joined, np.searchsorted(present, pairs))
    if len(set(found.labels)) < len(found.labels):
        twice = next(label for label in found.labels if found.labels.count(label) > 1)
        raise InvalidInputError(
            f"condition: two combinations of {quoted(names)} are both spelled {twice!r}. "
            f"Use a transform's recode to take {SEPARATOR} out of the labels."
        )
    return found


def condition_meant(
    given: Mapping[str, Label], names: Sequence[str], levels: Mapping[str, Levels]
) -> str | None:
    """Spell the condition that has these values in its columns, or None if one is not given.

    `levels` has the labels of each column. The combination itself need not have been measured.
    """
    if not all(name in given for name in names):
        return None
    parts = (match_label(given[name], levels[name].labels) or str(given[name]) for name in names)
    return SEPARATOR.join(parts)
