"""The events of an FCS file, in linear units, with each detector's limits and bins."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from heterocell.engine.arrays import Floats
from heterocell.engine.tables.combining import Table
from heterocell.engine.tables.formats.fcs import spillover
from heterocell.engine.tables.formats.fcs.segments import FcsDataSet, faulty
from heterocell.engine.tables.formats.fcs.unmixing import Unmixing
from heterocell.engine.tables.formats.names import column_names, numbered_apart
from heterocell.engine.tables.formats.upload import Upload, UploadLimits
from heterocell.schemas.problems import InvalidInputError
from heterocell.schemas.resources import Bins, Column, Detector, Reading

# Floating-point values with a wider range than this stay as they are, whatever $PnE says.
_MOST_LOG_LEVELS = 4096
_MOST_DATA_SETS = 2000


class _Amplifier(NamedTuple):
    """How stored values become linear ones: see $PnE and $PnG in FCS 3.1.

    A log amplifier spreads its decades over the range, and a linear one has a gain.
    """

    levels: float
    decades: float = 0
    offset: float = 1
    gain: float = 1

    def linear(self, stored: Floats) -> Floats:
        if not self.decades:
            return stored if self.gain == 1 else stored / self.gain
        with np.errstate(over="ignore"):
            return self.offset * 10 ** (self.decades / self.levels * stored)

    def detector(self, is_integer: bool, largest: float) -> Detector | None:
        if self.levels <= 1:
            return None
        lower, upper = self.linear(np.array([0, self.levels - 1]))
        if not is_integer:
            # Such values go below 0, and some instruments state a range that they exceed.
            return Detector(lower=None, upper=upper, bins=None) if largest <= self.levels else None
        step = self.decades / self.levels if self.decades else 1 / self.gain
        bins = Bins(scale="log" if self.decades else "linear", step=step)
        return Detector(lower=lower, upper=upper, bins=bins)


def _amplifier(file: FcsDataSet, channel: int) -> _Amplifier:
    levels = file.number(f"$P{channel}R")
    # A gain of 0 is written where none was set.
    gain = file.number(f"$P{channel}G", 0) or file.number(f"CYTEKP{channel:02d}G", 0) or 1
    stated = file.keywords.get(f"$P{channel}E", "0,0")
    try:
        decades, offset = map(float, (stated if "," in stated else f"{stated},0").split(","))
    except ValueError:
        decades = offset = -1
    if (
        not (0 <= decades < 100 and 0 <= offset < 1e100 and gain > 1e-100)
        or decades > 0 >= levels - 1
    ):
        raise faulty(f"has an impossible range, gain or amplification in channel {channel}")
    if decades and not file.is_integer(channel) and (file.version > 3 or levels > _MOST_LOG_LEVELS):
        return _Amplifier(levels)
    return _Amplifier(levels, decades, offset or 1, gain)


def data_sets(path: Path) -> list[FcsDataSet]:
    """Return the data sets of an FCS file, of which most files have one."""
    found = [FcsDataSet(path)]
    while len(found) < _MOST_DATA_SETS and (following := found[-1].following()):
        found.append(following)
    return found


class Tube:
    """One data set of an FCS file: its channels, and the matrix that it carries or is given."""

    def __init__(
        self, path: Path, data_set: int | None, matrix: Table | None, limits: UploadLimits
    ) -> None:
        found = data_sets(path)
        if (data_set or 1) > len(found):
            raise InvalidInputError(f"data_set: the file holds only {len(found)}.")
        self.file = file = found[(data_set or 1) - 1]
        self._limits = limits
        self.notes = []
        self.saturated = 0
        if len(found) > 1 and not data_set:
            self.notes.append(
                f"The file holds {len(found)} data sets, of which the first was read. "
                "For another, give data_set."
            )
        limits.check(count := file.whole("$PAR"))
        if not count:
            raise faulty("has no channels")
        self._describe_channels(count)
        self._fault = None
        self.spillover = spillover.of_table(matrix, self.columns) if matrix else None
        try:
            own = spillover.of_file(file, self.columns)
        except InvalidInputError as error:
            own, self._fault = None, None if matrix else f"The file's matrix is faulty: {error}"
        if matrix and own and own.is_applied:
            raise InvalidInputError(
                f"spillover: the instrument has compensated these values already, by {own.source}. "
                "Export them uncompensated, or give the data_set that holds them so."
            )
        self.spillover = self.spillover or own

    @property
    def has_spillover(self) -> bool:
        """Whether the values need a matrix that the tube has, even a faulty one."""
        return bool(self._fault or (self.spillover and self.spillover.mixed()))

    def _describe_channels(self, count: int) -> None:
        file = self.file
        channels = range(1, count + 1)
        stains = [" ".join(file.keywords.get(f"$P{n}S", "").split())[:200] for n in channels]
        stated = [file.keywords.get(f"$P{n}N") or stains[n - 1] for n in channels]
        names = column_names(numbered_apart([" ".join(name.split()) for name in stated]))
        # This pass also refuses a faulty layout before anything is stored.
        blocks = file.blocks(self._limits)
        largest = np.max([[np.fmax.reduce(each) for each in block] for block in blocks], axis=0)
        self.columns: list[Column] = []
        self._amplifiers = []
        for n, name, stain in zip(channels, names, stains, strict=True):
            column = Column(name=name, type="number")
            if name.casefold() == "time" or file.keywords.get(f"$P{n}TYPE", "").lower() == "time":
                amplifier = _Amplifier(0)
            else:
                amplifier = _amplifier(file, n)
                column.stain = stain if stain.casefold() not in ("", name.casefold()) else None
                column.detector = amplifier.detector(file.is_integer(n), largest[n - 1])
            self.columns.append(column)
            self._amplifiers.append(amplifier)
        self._largest = np.array(list(map(_Amplifier.linear, self._amplifiers, largest)))

    def read(self, compensate: bool) -> Upload:
        """Return the events. Gains and log amplifiers are undone first, and spillover after."""
        matrix = self.spillover
        reading = Reading(format="fcs", compensated=compensate, notes=list(self.notes))
        if compensate and matrix is None:
            cause = self._fault or "The file has no spillover matrix."
            raise InvalidInputError(f"compensate: {cause} Give your own as spillover.")
        if matrix and matrix.is_applied:
            reading.compensated = True
            reading.notes.append(f"The instrument has compensated the values, by {matrix.source}.")
        elif matrix and not matrix.mixed():
            reading.notes.append("The matrix shows no spillover: there is nothing to compensate.")
        elif matrix and compensate:
            return self._compensated(matrix, reading)
        elif self.has_spillover:
            note = self._fault or "The file has a spillover matrix. To apply it, give compensate."
            reading.notes.append(note)
            for i in matrix.mixed() if matrix else spillover.fluorescence(self.columns):
                self.columns[i].compensated = False
        return Upload(self.columns, reading, map(_series, self._linear()))

    def _linear(self) -> Iterator[list[Floats]]:
        for block in self.file.blocks(self._limits):
            yield list(map(_Amplifier.linear, self._amplifiers, block))

    def _compensated(self, matrix: spillover.Spillover, reading: Reading) -> Upload:
        unmixing = Unmixing(matrix, self.columns)
        if (self._largest[matrix.channels] >= unmixing.tops).any():
            self.saturated = unmixing.find_limits(self._linear())
        for i, limit in zip(unmixing.mixed, unmixing.limits, strict=True):
            detector = Detector(lower=None, upper=limit, bins=None) if limit < np.inf else None
            self.columns[i].detector, self.columns[i].compensated = detector, True
        for i in matrix.sources():
            self.columns[i].compensated = True
        reading.notes.append(f"Compensated by {matrix.source}.")
        return Upload(self.columns, reading, map(_series, map(unmixing.applied, self._linear())))


def saturation_notes(tubes: Iterable[Tube]) -> list[str]:
    """Say how many events lost a value when these tubes were compensated."""
    if not (count := sum(tube.saturated for tube in tubes)):
        return []
    return [
        f"{count:,} events saturate a channel. There they count as its limit or more, and they "
        "lack a compensated value in the channels that it spills into."
    ]


def _series(block: list[Floats]) -> list[pl.Series]:
    return [pl.Series(values, nan_to_null=True) for values in block]
