"""Censors and rounds new values as some measured ones were."""

import numpy as np

from heterocell.engine.arrays import Bools, Floats, Ints
from heterocell.engine.censoring.asinh import UNSCALED, AsinhScale
from heterocell.engine.censoring.kaplan_meier import hazards
from heterocell.engine.censoring.observations import Observations
from heterocell.engine.tables.groups import places_by_code
from heterocell.schemas.observations import CensorType

# So many random ranges, within so many rows of a new value, are tested for whether they hold it.
_NEIGHBOURS, _NEIGHBOURHOOD = 12, 3


class _CensoringTimes:
    """Draws when the recording of a cell would stop, by the Kaplan-Meier curve of the censoring.

    A censored cell keeps its own time, and another draws one from beyond its value. This is the
    conditional bootstrap of Davison and Hinkley (1997, Bootstrap Methods, section 3.5).
    """

    def __init__(
        self,
        times: Floats,
        stopped: Bools,
        rows: Observations,
        by_condition: list[Ints],
        entries: Floats | None,
    ) -> None:
        self._times, self._stopped = times, stopped
        self._survived, self._end = np.zeros(len(times)), np.zeros(len(times), dtype=np.int64)
        tables, sums = [], []
        length, total = 0, 0.0
        for own in filter(len, by_condition):
            # Where an event and a stop are tied, the event came first.
            ordered = np.where(stopped[own], times[own], np.nextafter(times[own], -np.inf))
            entered = None if entries is None else entries[own]
            distinct, shares = hazards(ordered, rows.cells[own], stopped[own][None], entered)
            summed = total - np.log1p(-shares[0].clip(0, 1 - 1e-15)).cumsum()
            length, total = length + len(distinct), summed[-1]
            self._survived[own], self._end[own] = summed[np.searchsorted(distinct, ordered)], length
            tables.append(distinct)
            sums.append(summed)
        self._table, self._sums = np.concatenate(tables), np.concatenate(sums)

    def draw(self, like: Ints, endless: Bools, random: np.random.Generator) -> Floats:
        """Return a time for each of the rows `like`; inf if its recording would not stop.

        An `endless` cell, which has no event, stops at its condition's last time at the latest.
        """
        hazard = self._survived[like] + random.exponential(size=len(like))
        place = np.searchsorted(self._sums, hazard)
        drawn = self._table[np.minimum(place, self._end[like] - 1)]
        drawn = np.where((place < self._end[like]) | endless, drawn, np.inf)
        return np.where(self._stopped[like], self._times[like], drawn)


def _on_the_grid(closed: Observations) -> int:
    """Return the first row whose range lies on the same grid as most cells' ranges do."""
    wide = closed.upper > closed.lower
    if not wide.all() or not wide.any():
        return 0
    phases = np.round(closed.upper / (closed.upper - closed.lower) * 1000) % 1000
    commonest = np.bincount(phases.astype(np.int64), closed.cells).argmax()
    return int((phases == commonest).argmax())


class Recorder:
    """Records new values, each `like` one of the measured `rows`, which are on the `scale`.

    Each `condition` has its own censoring times. `reach` is that of `ObservedValues`. On the
    `law_side`, the rows whose recording stopped are left to a law that the caller draws from.
    """

    def __init__(
        self,
        rows: Observations,
        condition: Ints,
        reach: tuple[float, float],
        scale: AsinhScale = UNSCALED,
        law_side: CensorType | None = None,
    ) -> None:
        self._reach, self._scale = reach, scale
        closed = rows[np.isin(rows.censor_type, [CensorType.EXACT, CensorType.INTERVAL])]
        # A grid is even in the units of the column.
        closed = closed.mapped(scale.as_recorded)
        self._closed = closed[np.argsort(closed.lower + closed.upper, kind="stable")]
        self._typical = _on_the_grid(self._closed)
        self._stops = {}
        middles = (rows.lower + rows.upper) / 2
        by_condition = places_by_code(condition)
        for side, sign in ((CensorType.LEFT, -1), (CensorType.RIGHT, 1)):
            stopped = rows.kind == side if side == law_side else rows.censor_type == side
            # With no closed range at all, each cell was looked at once, at its own bound.
            stopped |= not len(self._closed.kind)
            entries = sign * rows.window[sign < 0] if rows.window else None
            times = sign * middles
            self._stops[sign] = _CensoringTimes(times, stopped, rows, by_condition, entries)

    def stops(self, values: Floats, like: Ints, random: np.random.Generator) -> list[Floats]:
        """Return the least and the most that could be recorded of each cell."""
        sides = self._stops.items()
        return [sign * stops.draw(like, sign * values == np.inf, random) for sign, stops in sides]

    def record(
        self, values: Floats, like: Ints, random: np.random.Generator
    ) -> tuple[Observations, Floats, Floats]:
        """Return what is known of each value, and the least and the most that could be recorded."""
        earliest, latest = self.stops(values, like, random)
        below, above = values <= earliest, values > latest
        lower, upper = self.ranges(np.where(np.isfinite(values), values, 0), random)
        lower = np.where(below, -np.inf, np.where(above, latest, lower))
        upper = np.where(below, earliest, np.where(above, np.inf, upper))
        return Observations.between(lower, upper), earliest, latest

    def ranges(self, values: Floats, random: np.random.Generator) -> tuple[Floats, Floats]:
        """Return a measured range that holds each value, or a near one moved by whole widths."""
        closed = self._closed
        before, after = self._reach
        if not closed.kind.any():
            return values, values
        scale, scaled = self._scale, values
        values = scale.back(scaled)
        # A typical range fixes the grid, since the lowest or highest may be a stray off it.
        chosen = np.full(len(values), self._typical)
        if before == after:
            middles, counts = (closed.lower + closed.upper) / 2, closed.cells.cumsum()
            nearest = np.searchsorted(middles, values)
            top = len(counts) - 1
            ends = np.clip([nearest - _NEIGHBOURHOOD, nearest + _NEIGHBOURHOOD - 1], 0, top)
            first, last = (counts - closed.cells)[ends[0]], counts[ends[1]]
            # A random neighbour decides whether a value is exact. The two nearest are tried last.
            tries = [counts.searchsorted(random.uniform(first, last)) for _ in range(_NEIGHBOURS)]
            chosen = tries[0]
            inexact = closed.kind[chosen] != CensorType.EXACT
            for place in reversed([*tries, (nearest - 1).clip(0), nearest.clip(0, top)]):
                holds = (closed.lower[place] < values) & (values <= closed.upper[place])
                chosen = np.where(holds & inexact, place, chosen)
        lower, upper = closed.lower[chosen], closed.upper[chosen]
        with np.errstate(all="ignore"):
            shift = (upper - lower) * np.ceil((values - upper) / (upper - lower))
        exact = lower == upper
        lower, upper = (
            np.where(exact, scaled, scale.forward(end + shift)) for end in (lower, upper)
        )
        return lower, upper
