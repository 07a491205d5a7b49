"""Which rows make up one cell's track, and in which order."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from heterocell.engine.arrays import Bools, Floats, Ints
from heterocell.engine.tables.combining import Table
from heterocell.engine.tables.groups import combined_codes, is_named_as_dish
from heterocell.schemas.problems import InvalidInputError, quoted

# Columns are tried on whole labels with about this many rows.
_SAMPLE_ROWS = 200_000
_MOST_TRIED = 200
# Along one track, a state seldom changes. Between two merged tracks, a dish nearly always does.
_ALTERNATING = 0.75
# Divisions may leave this share of the repeated times, once the dishes are told apart.
_UNEXPLAINED = 0.05
# A few tracks may begin as two spots that merge. If more do, their labels are not those of cells.
_MOST_SHARED = 0.2


class SortedRows(NamedTuple):
    """A table's rows by track and then by time. All arrays have the shape (rows,)."""

    order: Ints
    track: Ints
    times: Floats

    @property
    def continues(self) -> Bools:
        """Return whether each row is of the same track as the row before."""
        return np.append(False, self.track[1:] == self.track[:-1])

    @property
    def repeats(self) -> Bools:
        """Return whether each row has the same track and time as the row before."""
        return np.append(False, self.continues[1:] & (self.times[1:] == self.times[:-1]))


def sorted_rows(track: Ints, times: Floats) -> SortedRows:
    """Sort the rows. Those with equal track and time stay in the order of the table."""
    rows = np.arange(len(track))
    same = track[1:] == track[:-1]
    if ((track[1:] > track[:-1]) | (same & (times[1:] >= times[:-1]))).all():
        return SortedRows(rows, track, times)
    frame = combined_codes([pl.Series(times)])
    frames = int(frame.max()) + 1
    bits = len(rows).bit_length()
    if (int(track.max()) + 1) * frames << bits < 2**63:
        # Sorting plain integers is many times faster than finding the order of two keys.
        order = np.sort((track * frames + frame) << bits | rows) & ((1 << bits) - 1)
    else:
        order = np.argsort(track * frames + frame, kind="stable")
    return SortedRows(order, track[order], times[order])


def dish_columns(table: Table, rows: SortedRows, taken: Collection[str]) -> list[str]:
    """Find the columns that tell apart cells of one label, as when each dish counts from 1.

    Such a column is set by a stack, or is named like a dish, or holds text that alternates from
    frame to frame. If labels still repeat within a frame, others are tried that end all repeats.
    """
    free = [column for column in table.columns if column.name not in taken]
    found = []
    for column in free:
        if column.role == "group" or is_named_as_dish(column.name):
            labels = table.frame[column.name].gather(rows.order)
            changes = _changes(labels, rows.continues)
            if changes.any() and 2 * labels.n_unique() <= len(labels):
                found.append(column.name)
    sample = _sample(rows)
    times = rows.times[sample]
    names = [column.name for column in free if column.name not in found][:_MOST_TRIED]
    frame = table.frame[[*found, *names]][rows.order[sample]] if found or names else pl.DataFrame()
    track = combined_codes([pl.Series(rows.track[sample]), *(frame[name] for name in found)])
    own = sorted_rows(track, times)
    if own.repeats.any():
        return found + _ending_repeats(track, times, [frame[name] for name in names])
    texts = (frame[name] for name in names if frame[name].dtype == pl.String)
    return found + [each.name for each in texts if _alternates(each.gather(own.order), own)][:1]


def _sample(rows: SortedRows) -> Ints:
    """Return the places of some whole tracks, by preference those with repeated times."""
    sizes = np.bincount(rows.track)
    repeats = np.bincount(rows.track, rows.repeats)
    ranked = np.argsort(-repeats, kind="stable")
    chosen = np.zeros(len(sizes), dtype=bool)
    chosen[ranked[: np.searchsorted(sizes[ranked].cumsum(), _SAMPLE_ROWS) + 1]] = True
    return np.flatnonzero(chosen[rows.track])


def _changes(labels: pl.Series, continues: Bools) -> Bools:
    """Return whether each row's label differs from that of the row before it in its track."""
    return np.asarray((labels != labels.shift()).fill_null(False).to_numpy() & continues)


def _alternates(labels: pl.Series, rows: SortedRows) -> bool:
    """Tell whether a few labels take turns along the tracks that have several."""
    changes = _changes(labels, rows.continues)
    mixed = (np.bincount(rows.track, changes) > 0)[rows.track]
    if not mixed.any() or changes.sum() < _ALTERNATING * rows.continues[mixed].sum():
        return False
    parts = combined_codes([pl.Series(rows.track), labels])
    return bool(5 * len(np.unique(parts[mixed])) <= mixed.sum())


def _ending_repeats(track: Ints, times: Floats, columns: Sequence[pl.Series]) -> list[str]:
    """Choose columns that leave hardly a track two rows at one time, or none if none do.

    A measurement would do so too, but only by cutting tracks into far more pieces than there are
    cells at one time.
    """
    rows = sorted_rows(track, times)
    frame = np.cumsum(~rows.repeats) - 1
    at_once = np.zeros(track.max() + 1, dtype=np.int64)
    np.maximum.at(at_once, rows.track, np.bincount(frame)[frame])
    most = min(len(at_once) + 3 * (at_once - 1).sum(), len(track) // 2)
    chosen: list[str] = []
    left = int(rows.repeats.sum())
    few = _UNEXPLAINED * left
    while left:
        splits = {each.name: combined_codes([pl.Series(track), each]) for each in columns}
        scores = {
            name: (int(sorted_rows(split, times).repeats.sum()), int(split.max()))
            for name, split in splits.items()
            if split.max() < most
        }
        best = min(scores, key=scores.__getitem__, default=None)
        if best is None or scores[best][0] >= (left if left > few else 1):
            break
        chosen.append(best)
        track, left = splits[best], scores[best][0]
        columns = [each for each in columns if each.name in scores]
    return chosen if left <= few else []


def differing(frame: pl.DataFrame, names: Collection[str], rows: SortedRows) -> Bools:
    """Return which rows repeat the track and time of the row before, but with other values."""
    places = np.flatnonzero(rows.repeats)
    differs = np.zeros(len(rows.order), dtype=bool)
    for name in names:
        own, before = (frame[name].gather(rows.order[places - back]) for back in (0, 1))
        differs[places] |= (own != before).fill_null(False).to_numpy()
    return differs


def check_one_cell_each(labels: pl.DataFrame, rows: SortedRows, several: Bools, field: str) -> None:
    """Refuse a table in which many labels stand for `several` cells from their first row on."""
    shared = several[~rows.continues]
    if shared.all() or shared.sum() > max(1, _MOST_SHARED * len(shared)):
        label = quoted(labels.row(int(rows.order[~rows.continues][shared.argmax()])))
        raise InvalidInputError(
            f"{field}: {shared.sum():,} of {len(shared):,} labels, such as {label}, have several "
            "different rows for the same time, so each stands for several cells. Give cell as a "
            'list of the columns that together name one cell, such as ["dish", "track"].'
        )


def branched(rows: SortedRows, differs: Bools) -> Bools:
    """Return which rows come at or after the frame from which their track holds several cells.

    `differs` marks the repeats that are no mere copy of the row before. Several cells, as after a
    division, show as such repeats in two frames running.
    """
    new = ~rows.repeats
    frame = new.cumsum() - 1
    doubled = np.bincount(frame, differs) > 0
    track = rows.track[new]
    forks = np.flatnonzero(doubled[:-1] & doubled[1:] & (track[:-1] == track[1:]))
    first_fork = np.full(track[-1] + 1, len(track))
    np.minimum.at(first_fork, track[forks], forks)
    return np.asarray(frame >= first_fork[rows.track])
