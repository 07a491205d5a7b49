"""Draws cells of a calibrated population, and measures each as one of the real cells was."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from heterocell.engine.arrays import Bools, Floats, Ints
from heterocell.engine.calibration.fitting.drawing import simulated_by_law
from heterocell.engine.calibration.fitting.fit import CalibratedPopulation
from heterocell.engine.calibration.modelling.cells import CellBlock, MeasuredCells
from heterocell.engine.calibration.modelling.prediction import (
    MeasurePredictor,
)
from heterocell.engine.calibration.uses.conditions import CellConditions
from heterocell.engine.censoring.observations import Observations, limited
from heterocell.engine.censoring.recording import Recorder

# So many values are simulated together.
_AT_ONCE = 1_000_000
# A cell that fails, or that its windows would have hidden, is drawn again in so many rounds. Each
# round doubles the tries for a cell.
_ROUNDS, _MOST_TRIES = 14, 20_000


class Remeasured(NamedTuple):
    """The new values of one measure, in the units of its column.

    `cell` is each one's new cell, and `place` the value that it is like in `MeasuredCells.values`.
    `true` has the noise but no censoring, and is infinite for a threshold that is never reached.
    """

    cell: Ints
    place: Ints
    true: Floats
    recorded: Observations


class Replicated(NamedTuple):
    """New cells. One for which no try succeeded is not `found`, and has no `values`.

    `varied` has the shape (cells, names of `spec.varied`).
    """

    found: Bools
    members: Ints
    varied: Floats
    values: list[Remeasured]


class _Tries(NamedTuple):
    members: Ints
    varied: Floats
    true: dict[int, Floats]


def batch_size(cells: MeasuredCells) -> int:
    """Return how many cells to simulate together, since each is sampled at the times of all."""
    times = sum(pl.Series(values.time).n_unique() for values in cells.values)
    return max(_AT_ONCE // times, math.isqrt(_AT_ONCE // int(cells.sizes[0].max())), 1)


class Replicas:
    """Draws cells, each with the covariates, the times and the censoring of a measured one.

    `measured` holds each measure's rows in the order of `MeasuredCells.values`.
    """

    def __init__(
        self, population: CalibratedPopulation, cells: MeasuredCells, cancelled: Ints
    ) -> None:
        self.population, self.cells, self.cancelled = population, cells, cancelled
        self.conditions = CellConditions(cells)
        self.measured = [
            reading.rows[np.searchsorted(np.sort(source), source)]
            for reading, source in zip(cells.readings, cells.sources, strict=True)
        ]
        self._batch = batch_size(cells)

    def places(self, measure: int, cells: Ints) -> tuple[Ints, Bools]:
        """Return where the values of some cells are, and which exist, in the shape of a block."""
        first, stop = (np.searchsorted(self.cells.owners[measure], cells + k) for k in (0, 1))
        places = first[:, None] + np.arange((stop - first).max(initial=0))
        present = places < stop[:, None]
        return np.where(present, places, 0), present

    @np.errstate(all="ignore")
    def draw(self, like: Ints, random: np.random.Generator) -> Replicated:
        """Return a new cell for each of the measured cells `like`."""
        starts = range(0, len(like), self._batch)
        batches = [self._accepted(like[k : k + self._batch], random) for k in starts]
        values = []
        for number in range(len(self.measured)):
            parts = [(np.zeros(0, dtype=np.int64), np.zeros(0, dtype=np.int64), np.zeros(0))]
            for start, (found, tries) in zip(starts, batches, strict=True):
                if number in tries.true:
                    places, present = self.places(number, like[start : start + self._batch])
                    present &= found[:, None]
                    own = start + present.nonzero()[0]
                    parts.append((own, places[present], tries.true[number][present]))
            cell, place, true = map(np.concatenate, zip(*parts, strict=True))
            values.append(Remeasured(cell, place, true, self._record(number, true, place, random)))
        whole = ((found, tries.members, tries.varied) for found, tries in batches)
        found, members, varied = map(np.concatenate, zip(*whole, strict=True))
        return Replicated(found, members, varied, values)

    def _accepted(self, like: Ints, random: np.random.Generator) -> tuple[Bools, _Tries]:
        """Return which of the cells were found, and a try of each that could have been measured."""
        block = self.cells.block(like)
        predictor = MeasurePredictor(self.cells, [block], self.cancelled)
        kept = self._tried(predictor, block, np.arange(len(like)), random)
        found = self._is_measurable(kept, like)
        for repeat in range(1, _ROUNDS):
            if found.all() or self.cancelled[0]:
                break
            most = min(_MOST_TRIES, self._batch) // int((~found).sum())
            owner = np.flatnonzero(~found).repeat(np.clip(most, 1, 2**repeat))
            tries = self._tried(predictor, block, owner, random)
            good = np.flatnonzero(self._is_measurable(tries, like[owner]))
            owner, first = np.unique(owner[good], return_index=True)
            found[owner] = True
            for old, new in zip(*((*k[:2], *k.true.values()) for k in (kept, tries)), strict=True):
                old[owner] = new[good[first]]
        return found, kept

    def _tried(
        self,
        predictor: MeasurePredictor,
        block: CellBlock,
        owner: Ints,
        random: np.random.Generator,
    ) -> _Tries:
        spec, members = self.population.spec, np.empty(len(owner), dtype=np.int64)
        varied = np.empty((len(owner), len(spec.varied)))
        true = {k: np.empty((len(owner), v.time.shape[1])) for k, v in block.values.items()}
        drawn = simulated_by_law(self.population, predictor, block, owner, random)
        for law, own, values, courses, expected in drawn:
            members[own] = law
            for place, name in enumerate(spec.varied):
                varied[own, place] = values[name] if name in values else spec.model_value(name)
            for k, (mean, sd) in expected.items():
                noisy = mean + sd * random.standard_normal(mean.shape)
                if k in courses.crossings:
                    noisy[np.isinf(courses.crossings[k])] = np.inf
                true[k][own] = self.cells.in_column_units(k, noisy)
        return _Tries(members, varied, true)

    def _is_measurable(self, tries: _Tries, like: Ints) -> Bools:
        good = np.ones(len(like), dtype=bool)
        for number, true in tries.true.items():
            places, present = self.places(number, like)
            true, window = true[:, : places.shape[1]], self.measured[number].window
            is_time = self.cells.spec.measures[number].threshold is not None
            inside = ~np.isnan(true) if is_time else np.isfinite(true)
            if window:
                inside &= (window[0][places] <= true) & (true <= window[1][places])
            good &= (inside | ~present).all(axis=1)
        return good

    @cached_property
    def _recorders(self) -> list[Recorder | None]:
        """By measure, unless all is exact. Each condition's film can end at a time of its own."""
        found: list[Recorder | None] = []
        for number, rows in enumerate(self.measured):
            is_time = self.cells.spec.measures[number].threshold is not None
            owner = self.cells.owners[number][: len(rows.kind)]
            condition, reach = (
                self.conditions.codes[owner] * is_time,
                self.cells.readings[number].reach,
            )
            found.append(Recorder(rows, condition, reach) if is_time or rows.kind.any() else None)
        return found

    def _record(
        self, measure: int, true: Floats, place: Ints, random: np.random.Generator
    ) -> Observations:
        recorder, window = self._recorders[measure], self.measured[measure].window
        rows = (
            recorder.record(true, place, random)[0]
            if recorder
            else Observations.between(true, true)
        )
        rows = limited(rows, self.cells.spec.measures[measure].reader.limits)
        return rows.truncated((window[0][place], window[1][place])) if window else rows
