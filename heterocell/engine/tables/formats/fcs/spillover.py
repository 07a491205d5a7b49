"""Spillover matrices, from an FCS file's keywords or from a user's table."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from heterocell.engine.arrays import Floats
from heterocell.engine.tables.columns import find_column, match_column
from heterocell.engine.tables.combining import Table
from heterocell.engine.tables.formats.fcs.segments import FcsDataSet
from heterocell.schemas.problems import InvalidInputError, quoted
from heterocell.schemas.resources import Column

_KEYWORDS = ("$SPILLOVER", "SPILLOVER", "$SPILL", "SPILL", "$COMP", "COMP")
_PAIR = re.compile(r"\$DFC(\d{1,3})TO(\d{1,3})")
_BECKMAN = re.compile(r"(?i)beckman|coulter|navios|gallios|cytomics|fc ?500|epics")
_NOT_FLUORESCENCE = re.compile(r"(?i)(fs|ss|pulse ?width|event|width|hdr-|ratio)|.*time")
_LARGEST_CONDITION = 1e10


class Spillover(NamedTuple):
    """`matrix[i, j]` is the share of dye i's signal that channel j gets; the diagonal is 1.

    `channels` holds places among the file's columns. `is_applied` says that the instrument has
    compensated the stored values already.
    """

    source: str
    channels: list[int]
    matrix: Floats
    is_applied: bool = False

    def mixed(self) -> list[int]:
        """Return the channels that another one spills into."""
        spills = (self.matrix != np.eye(len(self.matrix))).any(axis=0)
        return [self.channels[i] for i in np.flatnonzero(spills)]

    def sources(self) -> list[int]:
        """Return the channels that spill into another one."""
        return self._replace(matrix=self.matrix.T).mixed()


def fluorescence(columns: Sequence[Column]) -> list[int]:
    """Return the places of the channels that measure neither scatter nor time."""
    return [i for i, column in enumerate(columns) if not _NOT_FLUORESCENCE.match(column.name)]


def _checked(source: str, channels: list[int], matrix: Floats) -> Spillover:
    """Return a matrix of shares or of percentages as shares, or refuse it."""
    if len(set(channels)) < len(channels):
        raise InvalidInputError(f"{source} names a channel twice.")
    if not np.isfinite(matrix).all():
        raise InvalidInputError(f"{source} has an entry that is empty or not a number.")
    whole = 100 if np.allclose(np.diag(matrix), 100) else 1
    if not np.allclose(np.diag(matrix), whole, rtol=0.01):
        raise InvalidInputError(
            f"{source} has neither 1 nor 100 all along its diagonal, as a spillover matrix has."
        )
    if not np.linalg.cond(matrix) < _LARGEST_CONDITION:
        raise InvalidInputError(f"{source} has no inverse: two of its dyes cannot be told apart.")
    return Spillover(source, channels, matrix / whole)


def _numbers(entries: Sequence[str]) -> Floats:
    try:
        return np.array(entries, dtype=float)
    except ValueError:
        return np.full(len(entries), np.nan)


def of_table(table: Table, columns: Sequence[Column]) -> Spillover:
    """Return a user's matrix: a column for each channel, and perhaps one before them of labels."""
    size = len(table.frame)
    named = table.columns[-size:]
    if len(table.columns) - size not in (0, 1) or any(c.type == "text" for c in named):
        raise InvalidInputError(
            f"spillover: its {size} rows need {size} columns of numbers, each named by its "
            f"channel. It has {quoted(table.frame.columns)}."
        )

    def channel(label: str) -> str:
        # FlowJo writes "FITC-A :: CD4".
        return label.partition(" :: ")[0]

    places = {column.name: i for i, column in enumerate(columns)}
    channels = [places[find_column(channel(c.name), columns, "spillover").name] for c in named]
    matrix = table.frame[:, -size:].to_numpy().astype(float)
    if len(table.columns) > size:
        labels = table.frame.to_series(0)
        rows = (match_column(channel(str(label)), columns, "spillover") for label in labels)
        order = [places[row.name] if row else -1 for row in rows]
        if sorted(order) == sorted(channels):
            matrix = matrix[[order.index(each) for each in channels]]
    return _checked("spillover: the matrix", channels, matrix)._replace(source="the given matrix")


def of_file(file: FcsDataSet, columns: Sequence[Column]) -> Spillover | None:
    """Return the matrix in a file's keywords, if it has one. A faulty one is refused."""
    for keyword in _KEYWORDS:
        count, *entries = (each.strip() for each in file.keywords.get(keyword, "").split(","))
        entries = entries[:-1] if entries and not entries[-1] else entries
        size = int(count) if re.fullmatch("[0-9]{1,4}", count) else -1
        # MACSQuant lists the channels, and no values, where nothing is to be compensated.
        if not entries or len(entries) == size:
            continue
        if size < 1 or len(entries) not in (size * size, size + size * size):
            raise InvalidInputError(f"{keyword} has too few or too many entries for its size.")
        names, values = entries[: -size * size], entries[-size * size :]
        matrix = _numbers(values).reshape(size, size)
        if names:
            return _checked(keyword, [_place(name, columns, keyword) for name in names], matrix)
        return _unnamed(keyword, matrix, columns)
    return _of_pairs(file, columns)


def _place(name: str, columns: Sequence[Column], keyword: str) -> int:
    """Return the place of a channel that a matrix gives by its name, stain or number."""
    if column := match_column(" ".join(name.split()), columns, keyword):
        return columns.index(column)
    if name in map(str, range(1, len(columns) + 1)):
        return int(name) - 1
    raise InvalidInputError(f"{keyword} names {quoted([name])}, which is no channel of the file.")


def _unnamed(keyword: str, matrix: Floats, columns: Sequence[Column]) -> Spillover:
    """Return a matrix without names, as `$COMP` is, for all channels or the fluorescent ones.

    By FCS 3.0 it has a diagonal of 0, and records the percentages that the instrument subtracted.
    With a diagonal of 1, it is a spillover matrix or, if it subtracts, the inverse of one.
    """
    size = len(matrix)
    channels = list(range(size)) if size == len(columns) else fluorescence(columns)
    if np.isfinite(matrix).all() and not np.diag(matrix).any():
        return Spillover(keyword, channels, np.eye(len(channels)), is_applied=bool(matrix.any()))
    if len(channels) != size:
        raise InvalidInputError(
            f"{keyword} is for {size} channels, and does not say which of "
            f"{quoted(columns[i].name for i in channels)} they are."
        )
    if matrix.sum() < np.trace(matrix) and np.linalg.cond(matrix) < _LARGEST_CONDITION:
        matrix = np.linalg.inv(matrix).astype(float)
        with np.errstate(all="ignore"):
            matrix /= np.diag(matrix)[:, None]
    return _checked(keyword, channels, matrix)


def _of_pairs(file: FcsDataSet, columns: Sequence[Column]) -> Spillover | None:
    """Return the matrix whose entries are `$DFCiTOj`: the percentage of channel i that j gets."""
    source = "$DFCiTOj"
    keys = {(int(m[1]), int(m[2])): key for key in file.keywords if (m := _PAIR.fullmatch(key))}
    if not keys:
        return None
    pairs = dict(zip(keys, _numbers([file.keywords[key] for key in keys.values()]), strict=True))
    spills = {(i, j): value for (i, j), value in pairs.items() if i != j and value}
    places = _numbered(file, columns, {number for pair in spills for number in pair})
    channels = list(places.values())
    # By FCS 2.0 they record what the instrument subtracted before it stored its 1,024 levels.
    is_binned = all(file.is_integer(i + 1) and file.number(f"$P{i + 1}R") <= 1024 for i in channels)
    if file.version < 3 and is_binned:
        return Spillover(source, channels, np.eye(len(channels)), is_applied=bool(spills))
    if not (channels and spills):
        return Spillover(source, [], np.eye(0))
    largest = max(map(abs, pairs.values()))
    # Later files may hold shares, which a diagonal of 1 or the lack of any larger entry shows.
    are_shares = pairs.get((1, 1)) == 1 or (file.version >= 3 and largest <= 1)
    matrix = np.array([[spills.get((i, j), 0) for j in places] for i in places], dtype=float)
    source += " (as shares)" if are_shares else " (as percentages)"
    return _checked(source, channels, np.eye(len(places)) + matrix / (1 if are_shares else 100))


def _numbered(file: FcsDataSet, columns: Sequence[Column], used: set[int]) -> dict[int, int]:
    """Return the place of the channel that each number in `$DFCiTOj` stands for.

    The standard counts all channels. Beckman counts the detectors FL1, FL2 and so on.
    """
    dyes = fluorescence(columns)
    if {n - 1 for n in used} <= set(dyes) and not _BECKMAN.search(file.keywords.get("$CYT", "")):
        return {i + 1: i for i in dyes}
    named = [(int(m[1]), i) for i in dyes if (m := re.match(r"FL(\d{1,3})", columns[i].name))]
    if len(dict(named)) < len(named) and file.version >= 3:
        raise InvalidInputError("$DFCiTOj is for detectors of which the file has several channels.")
    return dict(named or enumerate(dyes, 1))
