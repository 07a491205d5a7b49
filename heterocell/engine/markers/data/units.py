"""Find the columns that are ids, and the rows that are repeats of one cell or other unit.

An id differs from a design variable, such as a dose or a time, in that its order means nothing:
rows with one id are alike, but rows with neighbouring ids are no more alike than any others.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.tables.groups import is_empty, is_named_as_dish
from heterocell.schemas.resources import Column

_ID_WORDS = {"id", "uid", "uuid", "barcode", "cell", "track", "object", "index", "lineage", "roi"}
_COUNTER_WORDS = {"number", "no", "nr", "num", "label", "name"}
_TIME_WORDS = {"t", "time", "frame", "timepoint", "minutes", "hours", "seconds"}
# With fewer values than this, only its name can show that a column is an id.
_FEWEST_UNITS = 8
# Labels beyond this many are no treatments, and whole numbers no series of doses.
_MANY_UNITS = 50
# A long table is tested on whole units with about this many rows, and on so many columns.
_SAMPLE_ROWS = 8000
_MOST_COMPARED = 40
_MOST_CANDIDATES = 40
# An F ratio misleads on fewer repeated rows, or on fewer rows outside the commonest value.
_FEWEST_F_TEST_ROWS = 20
# Minus the log of the chance that independent rows agree so often.
_MIN_SURPRISAL = 15


class Units(NamedTuple):
    """The id columns of a table, and the column that tells its repeated units apart."""

    # Ids of rows or of units, which say nothing about a new cell.
    ids: list[str]
    # The column whose equal values mark the rows of one unit, if rows repeat units.
    column: str | None


def is_named_as_id(column: Column) -> bool:
    """Tell whether the role or the name, such as `TrackID` or `cell_no`, is that of an id."""
    words = _words(column.name)
    if len(words) > 1 and words[-1] in _COUNTER_WORDS:
        words.pop()
    if not words or words[-1] not in _ID_WORDS:
        return column.role == "id"
    # A mitotic index, or spots per cell, is a measurement.
    return len(words) == 1 or words[-1] in ("id", "uid", "uuid") or words[-2] in _ID_WORDS


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def numbers_the_rows(series: pl.Series) -> bool:
    """Tell whether whole numbers are all different, though too dense for that to be chance."""
    if not series.dtype.is_numeric() or not _is_label(series) or _has_repeats(series.head(2000)):
        return False
    values = series.drop_nulls().to_numpy().astype(float)
    steps = np.diff(np.sort(values))
    if not steps.all():
        return False
    # Among measurements, equal values are half as common as values that differ by 1.
    neighbours = int((steps == 1).sum())
    return neighbours >= 20 or bool((np.diff(values) > 0).all() and 2 * neighbours > len(steps))


def may_mark_units(first_rows: pl.Series) -> bool:
    """Tell from the first rows of a column whether it is worth reading to look for units."""
    return first_rows.dtype != pl.Boolean and (_is_label(first_rows) or _has_repeats(first_rows))


def find_units(
    frame: pl.DataFrame, columns: Sequence[Column], target: str, y: Floats, tracked: bool = False
) -> Units:
    """Return the ids and the unit column among `columns`. y (rows,) holds the target.

    In a table of `tracked` cells, one label in two dishes stands for two cells.
    """
    ids = []
    candidates = []
    for column in columns:
        series = frame[column.name]
        if series.dtype == pl.Boolean or column.role not in (None, "id", "group", "varied"):
            continue
        is_label = _is_label(series)
        named = is_label and column.role != "varied" and is_named_as_id(column)
        if not is_label and not _has_repeats(series.head(_SAMPLE_ROWS)):
            continue
        n_values = series.drop_nulls().n_unique()
        repeated = n_values < series.count()
        # A column `cell` with a few labels holds cell lines, and a few cell numbers are densities.
        if repeated and n_values < _FEWEST_UNITS and column.role != "id":
            if named and n_values >= 3 and _counts_up(series):
                candidates.append(_Candidate(frame, column, target, y, named))
            continue
        if named:
            ids.append(column.name)
            repeated = repeated and not (
                tracked and _recurs_only_by_dish(frame, columns, column.name)
            )
        if repeated and n_values > 1 and column.role != "varied":
            candidates.append(_Candidate(frame, column, target, y, named))
    candidates = sorted(candidates, key=lambda key: not key.named)[:_MOST_CANDIDATES]
    found = [key for key in candidates if key.marks_units]
    if not found:
        return Units(ids, None)
    best = max(found, key=lambda key: (key.column.role == "id", key.is_id, key.named, key.n_units))
    ids += [key.column.name for key in found if key.is_id]
    # Sparse whole numbers are an id if nothing else is, and their order tells nothing.
    if best.is_label and not best.is_id and best.is_rough(best.y):
        ids.append(best.column.name)
    return Units(list(dict.fromkeys(ids)), best.column.name)


def _recurs_only_by_dish(frame: pl.DataFrame, columns: Sequence[Column], name: str) -> bool:
    """Tell whether no two rows of one dish or condition have the same label."""
    dishes = [
        column.name
        for column in columns
        if column.role == "group" or column.type == "text" or is_named_as_dish(column.name)
    ]
    return not frame.select(*{name, *dishes}).is_duplicated().any()


def unit_codes(series: pl.Series) -> Ints:
    """Number the values in rising order from 0. Each row without a value is a unit of its own."""
    ranks = series.rank("dense").cast(pl.Int64).fill_null(0).to_numpy()
    return np.where(ranks > 0, ranks, ranks.max() + np.cumsum(ranks == 0)) - 1


def _is_label(series: pl.Series) -> bool:
    """Tell whether the values are text or whole numbers, as those of an id are."""
    if not series.dtype.is_float():
        return True
    first = series.head(1000).drop_nulls().drop_nans().to_numpy()
    return bool((first == first.round()).all() and (np.abs(first) < 2**53).all())


def _counts_up(series: pl.Series) -> bool:
    """Tell whether the values are whole numbers that mostly follow each other."""
    if not series.dtype.is_numeric() or not _is_label(series):
        return False
    steps = np.diff(series.drop_nulls().unique().sort().to_numpy())
    return bool(2 * (steps == 1).sum() > len(steps))


def _has_repeats(series: pl.Series) -> bool:
    if not series.dtype.is_float():
        return series.drop_nulls().n_unique() < series.count()
    return bool((np.diff(np.sort(series.drop_nulls().to_numpy())) == 0).any())


@dataclass
class _Candidate:
    """A column with repeated values, and the evidence that each value is one unit."""

    _frame: pl.DataFrame
    column: Column
    _target: str
    _all_y: Floats
    named: bool

    def __post_init__(self) -> None:
        self._series = self._frame[self.column.name]
        self.is_label = _is_label(self._series)

    @cached_property
    def n_units(self) -> int:
        return self._series.drop_nulls().n_unique()

    @cached_property
    def _sample(self) -> tuple[Ints, Ints]:
        """Return rows in the order of their values, and where each value's rows start."""
        series = self._series
        stride = 1 + len(series) // _SAMPLE_ROWS
        if self.n_units <= _SAMPLE_ROWS // 10:
            # Multiples of the golden ratio spread evenly, and follow no period in the rows.
            chosen = (np.arange(len(series)) * 0.6180339887 % 1) * stride < 1
        else:
            chosen = (series.hash(0) % stride == 0).to_numpy()
        rows = np.flatnonzero(chosen & ~is_empty(series))
        codes = series.gather(rows).rank("dense").to_numpy().astype(np.int64)
        order = np.argsort(codes, kind="stable")
        return rows[order], np.flatnonzero(np.diff(codes[order], prepend=0))

    @cached_property
    def y(self) -> Floats:
        return self._all_y[self._sample[0]]

    @cached_property
    def _others(self) -> list[Floats]:
        """Return the other columns of numbers on the sampled rows, with 0 for a gap."""
        numeric = [name for name, dtype in self._frame.schema.items() if dtype.is_numeric()]
        names = [name for name in numeric if name not in (self.column.name, self._target)]
        columns = (self._frame[name].gather(self._sample[0]) for name in names[:_MOST_COMPARED])
        return [np.nan_to_num(each.cast(pl.Float64).to_numpy()) for each in columns]

    @cached_property
    def marks_units(self) -> bool:
        """Tell whether the rows of one value share more than a design variable would give them."""
        if self.column.role == "id":
            return True
        rows, starts = self._sample
        if len(starts) < 3 or len(rows) - len(starts) < _FEWEST_UNITS:
            return self.named and self.n_units >= _FEWEST_UNITS
        if self._is_constant(self.y) and self._target_is_no_function_of_design():
            return True
        if self.named:
            return self.n_units >= _FEWEST_UNITS or any(map(self._differs, self._others))
        if self._counts_up and self._restarts():
            return True
        # The same cell under several conditions has its own properties in each of its rows.
        may_be_cells = self.n_units >= _MANY_UNITS or self._counts_up
        if may_be_cells and any(map(self._is_own_property, self._others)):
            return True
        if self._series.dtype == pl.String:
            many = self.n_units > _MANY_UNITS
            return (many and self._differs(self.y)) or self._is_followed_over_time()
        # A few doses, each in its own well, scatter a little around their curve.
        share = 0.05 if self.n_units >= _MANY_UNITS else 0.3
        return self._counts_up and self._differs(self.y) and self.is_rough(self.y, share)

    @cached_property
    def is_id(self) -> bool:
        """Tell, of a column that marks units, whether it is their name and not their property."""
        if self.named or self._series.dtype == pl.String or self._counts_up:
            return True
        return self.is_label and self._series.drop_nulls().unique(maintain_order=True).is_sorted()

    @cached_property
    def _counts_up(self) -> bool:
        return _counts_up(self._series)

    def _is_followed_over_time(self) -> bool:
        """Tell whether each value has one row for each time, as a track has."""
        times = [name for name in self._frame.columns if _TIME_WORDS & set(_words(name))]
        rows = self._sample[0]
        return any(
            not self._frame.select(self.column.name, name)[rows].is_duplicated().any()
            and 2 * self._frame[name].gather(rows).n_unique() <= len(rows)
            for name in times
            if name not in (self.column.name, self._target)
        )

    def _target_is_no_function_of_design(self) -> bool:
        """Rule out that a dose fixes the target, as one can in a simulation or at a threshold."""
        if self.named or self.is_rough(self.y) or any(map(self._is_own_property, self._others)):
            return True
        # Cells that are numbered class by class still differ in what was measured of them.
        numbered = self._counts_up or self._series.dtype == pl.String
        if numbered and self._is_followed_over_time():
            return True
        return numbered and any(self._differs(x) and self.is_rough(x) for x in self._others)

    def _is_constant(self, values: Floats) -> bool:
        """Tell whether rows of one unit agree, nearly always and far more often than by chance."""
        within = np.ones(len(values), dtype=bool)
        within[self._sample[1]] = False
        agree = (values[1:] == values[:-1])[within[1:]]
        # A pile of one value, such as a detector's floor, is a single unit and proves nothing.
        sizes = np.diff(self._sample[1], append=len(values))
        if (sizes > 1).sum() < min(_FEWEST_UNITS, len(sizes)) or agree.mean() < 0.9:
            return False
        _, kinds, counts = np.unique(values, return_inverse=True, return_counts=True)
        shares = counts / len(values)
        expected = (1 - shares @ shares) * len(agree)
        # Agreeing on a common value is little evidence.
        surprisal = -np.log(shares[kinds[1:][within[1:]][agree]]).sum()
        return bool(surprisal >= _MIN_SURPRISAL and (~agree).sum() <= 0.05 * expected)

    def _restarts(self) -> bool:
        """Tell whether the numbers start anew, as in each movie, with one target for each run."""
        first = self._series.head(_SAMPLE_ROWS)
        same = (first == first.shift()).fill_null(False).to_numpy()[1:]
        changes = np.diff(self._all_y[: len(first)]) != 0
        if same.mean() < 0.45 or changes[same].any() or changes[~same].sum() < _FEWEST_UNITS:
            return False
        steps = np.diff(self._all_y[: len(first)])[changes]
        turns = np.diff(np.sign(steps)) != 0
        repeated = (~same).sum() >= 1.5 * first.n_unique()
        return bool(repeated and changes[~same].mean() > 1 / 4 and turns.mean() > 1 / 3)

    def _is_own_property(self, values: Floats) -> bool:
        """Tell whether each unit has a value of its own that does not follow from its number."""
        if not self._is_constant(values):
            return False
        own = values[self._sample[1]]
        return 2 * len(np.unique(own)) > len(own) and self.is_rough(values)

    def _mean_ranks(self, values: Floats) -> tuple[Floats, Ints, Floats]:
        """Return each unit's mean rank and its number of rows, and each row's rank."""
        ranks = pl.Series(values).rank().to_numpy().astype(float)
        sizes = np.diff(self._sample[1], append=len(values))
        return np.add.reduceat(ranks, self._sample[1]) / sizes, sizes, ranks

    def _differs(self, values: Floats) -> bool:
        """Tell whether units clearly account for a fifth of the variance of the ranks, or more."""
        means, sizes, ranks = self._mean_ranks(values)
        uncommon = len(values) - np.unique(values, return_counts=True)[1].max()
        if min(uncommon, len(ranks) - len(means)) < _FEWEST_F_TEST_ROWS:
            return False
        within = ((ranks - np.repeat(means, sizes)) ** 2).sum() / (len(ranks) - len(means))
        between = sizes @ (means - ranks.mean()) ** 2 / (len(means) - 1)
        # The F ratio of an analysis of variance, against five of its standard errors.
        error = (2 / (len(means) - 1) + 2 / (len(ranks) - len(means))) ** 0.5
        return bool(within < 0.8 * ranks.var() and between > within * (1 + 5 * error))

    def is_rough(self, values: Floats, share: float = 0.05) -> bool:
        """Tell whether the units' means jump about, where along a dose they would form a curve.

        The jumps must make up more than `share` of the variance between the units.
        """
        means, sizes, ranks = self._mean_ranks(values)
        if self._series.dtype == pl.String:
            return bool(np.ptp(means) > 0)
        steps = np.diff(means)
        turns = np.diff(np.sign(steps[steps != 0])) != 0
        # Second differences of independent values have six times their variance.
        jumps = (np.diff(steps) ** 2).mean() / 6
        within = ((ranks - np.repeat(means, sizes)) ** 2).sum() / max(len(ranks) - len(means), 1)
        noise = within * (1 / sizes).mean()
        zigzag = turns.sum() >= max(3, len(turns) / 3)
        return bool(zigzag and jumps > 2 * noise and jumps - noise > share * means.var())
