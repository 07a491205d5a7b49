"""What is known of each cell's value, read from the columns that `observe` names."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from heterocell.engine.arrays import Bools, Floats, Ints
from heterocell.engine.censoring.piles import PileFinder, Side
from heterocell.engine.censoring.rounding import grid_step
from heterocell.engine.distributions.kernels import CensorType
from heterocell.engine.tables.censored_times import UNTIL
from heterocell.engine.tables.columns import (
    bounded_numbers,
    find_column,
    match_label,
    numbers,
    refuse_first,
    truths,
)
from heterocell.engine.tables.groups import coded, is_empty
from heterocell.engine.tables.selection import SelectedRows
from heterocell.schemas.base import Label
from heterocell.schemas.mixture import Fates, Limits, Observe, Truncation
from heterocell.schemas.observations import Censoring, Pile, Window
from heterocell.schemas.problems import InvalidInputError, quoted
from heterocell.schemas.resources import Column

Kinds = NDArray[np.int8]
# Added to the kind of an open row whose bound is a censoring time, not a limit or another fate.
STOPPED = 4
_MOST_CELLS = 1e12
_SEEN_IN_PILE = {"lower": CensorType.LEFT, "upper": CensorType.RIGHT, "inner": CensorType.INTERVAL}


@dataclass(frozen=True)
class Observations:
    """By row. An open row has its one bound as both `lower` and `upper`."""

    lower: Floats
    upper: Floats
    kind: Kinds
    count: Floats | None = None
    # The window of truncation, infinite where it is open.
    window: tuple[Floats, Floats] | None = None

    @classmethod
    def between(cls, lower: Floats, upper: Floats) -> Self:
        """From bounds that are infinite where they are open."""
        below, above = np.isneginf(lower), np.isposinf(upper)
        kind = np.where(lower == upper, CensorType.EXACT, CensorType.INTERVAL).astype(np.int8)
        kind[below], kind[above] = CensorType.LEFT, CensorType.RIGHT
        return cls(np.where(below, upper, lower), np.where(above, lower, upper), kind)

    def __getitem__(self, rows: Ints | Bools | slice) -> Self:
        lower = self.lower[rows]
        return replace(
            self,
            lower=lower,
            upper=lower if self.upper is self.lower else self.upper[rows],
            kind=self.kind[rows],
            count=None if self.count is None else self.count[rows],
            window=self.window and (self.window[0][rows], self.window[1][rows]),
        )

    @property
    def censor_type(self) -> Kinds:
        return self.kind & np.int8(STOPPED - 1)

    @property
    def cells(self) -> Floats:
        return np.ones(len(self.kind)) if self.count is None else self.count

    def bounds(self) -> tuple[Floats, Floats]:
        """Infinite where they are open."""
        return (
            np.where(self.censor_type == CensorType.LEFT, -np.inf, self.lower),
            np.where(self.censor_type == CensorType.RIGHT, np.inf, self.upper),
        )

    def truncated(self, window: tuple[Floats, Floats]) -> "Observations":
        """A range holds only what the window admits."""
        if (
            not self.kind.any()
            and (window[0] <= self.lower).all()
            and (self.upper <= window[1]).all()
        ):
            return replace(self, window=window)
        lower, upper = self.bounds()
        inside = self.between(np.maximum(lower, window[0]), np.minimum(upper, window[1]))
        return replace(inside, count=self.count, window=window)


@dataclass(frozen=True)
class ObservedValues:
    rows: Observations
    # One number for each row: its value as it was written down, or its last bound.
    recorded: Floats
    # A recorded value v stands for the range from v + reach[0] to v + reach[1].
    reach: tuple[float, float] = (0.0, 0.0)
    rounded_to: float | None = None
    # With competing fates: their names, and each row's, which is -1 if it was censored.
    fates: tuple[list[str], Ints] | None = None
    # The rows before piles and truncation.
    stated: Observations | None = None
    piles: tuple[Pile, ...] = ()
    # By row: the place of its pile in `piles`, or -1. None if there are no piles.
    pile: Ints | None = None
    gate: Window | None = None


class Reader:
    """Building it checks the names."""

    def __init__(self, observe: Observe, columns: Sequence[Column]) -> None:
        self._observe = observe
        event, window = observe.event, observe.truncation or Truncation()
        named = {
            **observe.model_dump(include={"value", "lower", "upper", "count"}),
            "event": event.column if isinstance(event, Fates) else event,
            "truncation.lower": window.lower,
            "truncation.upper": window.upper,
        }
        found = {
            field: find_column(name, columns, f"observe.{field}")
            for field, name in named.items()
            if isinstance(name, str)
        }
        self.names = {field: column.name for field, column in found.items()}
        if "value" in found and found["value"].censored:
            self.names["until"] = found["value"].name + UNTIL
        detector = found["value"].detector if "value" in found else None
        self._bins, self.limits = detector.bins if detector else None, observe.limits
        if detector and observe.limits is None:
            self.limits = Limits(lower=detector.lower, upper=detector.upper)
        for field, column in found.items():
            if column.type == "boolean" and field in ("value", "lower", "upper"):
                raise InvalidInputError(
                    f"observe.{field}: column {column.name!r} holds true and false. "
                    "Name a column of measured values."
                )

    def missing(self, frame: pl.DataFrame) -> Bools:
        empty = {field: is_empty(frame[name]) for field, name in self.names.items()}
        either = [empty[field] for field in ("value", "until", "lower", "upper") if field in empty]
        needed = [empty[field] for field in ("event", "count") if field in empty]
        valueless = np.asarray(np.all(either, axis=0))
        if "event" in self.names and valueless.any():
            _refuse_lost_fate(frame[self.names["event"]], valueless)
        return np.asarray(np.any([valueless, *needed], axis=0))

    def read(
        self,
        selection: SelectedRows,
        positive: bool,
        strata: Ints | None = None,
        stored: Censoring | None = None,
    ) -> ObservedValues:
        """`positive`: no component has values at or below 0.

        A fit gives `strata`, the sets of rows that may each end in a pile. Piles are then
        censored, and gates truncate. `stored` repeats how an earlier job read these rows.
        """
        observed, stopped, fates = self._events(selection)
        count = self._counts(selection) if "count" in self.names else None
        if "value" in self.names:
            reading = self._values(selection, observed, stopped, count, stored)
        else:
            bounded = self._bounds(selection, observed, stopped)
            reading = ObservedValues(bounded, bounded.upper)
        rows = replace(reading.rows, count=count)
        reading = replace(reading, rows=rows, stated=rows, fates=fates)
        if strata is not None and "value" in self.names:
            reading = self._with_piles(reading, strata, positive, stored)
            gate = stored.gate if stored else self._gate(selection, reading.rows, positive)
            reading = replace(reading, gate=gate)
        rows = reading.rows
        if positive:
            self._refuse(
                selection,
                (rows.upper <= 0) & (rows.censor_type != CensorType.RIGHT),
                "above 0, as the family needs",
                hint="Or give observe.limits.lower to take such values as below a detection "
                "limit, or choose a family such as normal.",
            )
        return replace(reading, rows=self._truncated(selection, rows, reading.gate))

    def _with_piles(
        self, reading: ObservedValues, strata: Ints, positive: bool, stored: Censoring | None
    ) -> ObservedValues:
        rows = reading.rows
        closed = (rows.kind == CensorType.EXACT) | (rows.kind == CensorType.INTERVAL)
        places = slice(None) if closed.all() else np.flatnonzero(closed)
        own = rows[places]
        finder = PileFinder(
            reading.recorded[places], own.lower, own.upper, own.count, strata[places]
        )
        piles = stored.piles if stored else finder.find(self._unstated_sides(), positive)
        if not piles:
            return reading
        lower, upper, kind = rows.lower.copy(), rows.upper.copy(), rows.kind.copy()
        pile_of = np.full(len(kind), -1)
        for index, pile in enumerate(piles):
            members = np.flatnonzero(closed)[finder.members(pile)]
            lower[members] = pile.upper if pile.lower is None else pile.lower
            upper[members] = pile.lower if pile.upper is None else pile.upper
            kind[members] = _SEEN_IN_PILE[pile.side]
            pile_of[members] = index
        rows = Observations(lower, upper, kind, rows.count)
        return replace(reading, rows=rows, piles=tuple(piles), pile=pile_of)

    def _unstated_sides(self) -> list[Side]:
        """Where a pile is looked for: not at an end that a limit or an event column speaks of."""
        if self._observe.limits == Limits():
            return []
        limits = self.limits or Limits()
        stated: dict[Side, bool] = {
            "lower": limits.lower is not None,
            "upper": limits.upper is not None or "event" in self.names or "until" in self.names,
            "inner": "event" in self.names,
        }
        return [side for side, is_stated in stated.items() if not is_stated]

    def _gate(self, selection: SelectedRows, rows: Observations, positive: bool) -> Window | None:
        """The truncation that follows from a gate on the observed column."""
        column = self.names["value"]
        gate = selection.gates.get(column)
        if gate is None or self._observe.truncation == Truncation():
            return None
        cause = gate.ambiguous
        if gate.upper is not None and (rows.kind == CensorType.RIGHT + STOPPED).any():
            cause = "censored cells passed its upper end whatever their true values"
        if cause:
            raise InvalidInputError(
                f"observe: column {column!r} was gated, but not to one range: {cause}. Fit the "
                "cells without that gate, or give observe.truncation as {} to take the kept "
                "cells as the whole population."
            )
        lower, upper = rows.bounds()
        least = -np.inf if gate.lower is None else _gate_end(gate.lower, lower, upper)
        most = np.inf if gate.upper is None else -_gate_end(-gate.upper, -upper, -lower)
        window = Window(
            lower=least if least > (np.finfo(float).tiny if positive else -np.inf) else None,
            upper=most if most < np.inf else None,
        )
        return None if window.lower is None and window.upper is None else window

    def _counts(self, selection: SelectedRows) -> Floats:
        count = self._numbers(selection, "count")
        faulty = ~((count >= 0) & (count <= _MOST_CELLS)) | (count != np.floor(count))
        self._refuse(selection, faulty, "a whole number of cells", "count")
        return count

    def _numbers(self, selection: SelectedRows, field: str) -> Floats:
        return numbers(selection.frame[self.names[field]], f"observe.{field}", selection.rows)

    def _refuse(
        self, selection: SelectedRows, faulty: Bools, wanted: str, field: str = "", hint: str = ""
    ) -> None:
        if faulty.any():
            field = field or ("value" if "value" in self.names else "upper")
            series = selection.frame[self.names[field]]
            with _adding(hint):
                refuse_first(pl.Series(faulty), series, f"observe.{field}", wanted, selection.rows)

    def _events(
        self, selection: SelectedRows
    ) -> tuple[Bools, Bools, tuple[list[str], Ints] | None]:
        """Whether each row had the event, whether its recording stopped, and the fates."""
        event = self._observe.event
        if event is None:
            observed = np.ones(len(selection.frame), dtype=bool)
            return observed, ~observed, None
        series = selection.frame[self.names["event"]]
        if isinstance(event, str):
            with _adding("For another coding, give event as column, observed and censored."):
                observed = truths(series, "observe.event", selection.rows).to_numpy()
            return observed, ~observed, None
        present, codes = coded(series)
        groups = (event.observed, event.competing, event.censored)
        listed = [each for group in groups for each in group]
        role_at = np.repeat(np.arange(len(groups)), list(map(len, groups)))
        # By label: its place in `listed`. Spellings that share one are one fate.
        places = np.full(len(present), -1)
        for k, label in enumerate(present):
            if len(set(role_at[found := _listed_as(label, listed)])) > 1:
                raise InvalidInputError(f"observe.event: {label!r} is listed twice. Keep one.")
            places[k] = found[0] if found else -1
        self._refuse(selection, places[codes] < 0, f"one of {quoted(listed)}", "event")
        roles = role_at[places]
        fates = list(dict.fromkeys(places[roles < 2].tolist()))
        names = [present[places.tolist().index(place)] for place in fates]
        fate = np.array([fates.index(k) if k in fates else -1 for k in places.tolist()])[codes]
        return roles[codes] == 0, roles[codes] == 2, (names, fate) if event.competing else None

    def _values(
        self,
        selection: SelectedRows,
        observed: Bools,
        stopped: Bools,
        count: Floats | None,
        stored: Censoring | None,
    ) -> ObservedValues:
        series = selection.frame[self.names["value"]]
        kind = np.zeros(len(series), dtype=np.int8)
        kind[~observed], kind[stopped] = CensorType.RIGHT, CensorType.RIGHT + STOPPED
        if series.dtype == pl.String:
            values = self._typed(selection, kind)
        else:
            values = self._numbers(selection, "value")
        if "until" in self.names:
            kind[np.isnan(values)] = CensorType.RIGHT + STOPPED
            values = np.where(np.isnan(values), self._numbers(selection, "until"), values)
        self._refuse(selection, ~np.isfinite(values), "a finite number")
        rows = limited(Observations(values, values, kind), self.limits)
        closed, interval = rows.kind == CensorType.EXACT, self._observe.interval
        bins, step = self._bins if interval is None else None, None
        if bins and bins.scale == "log":
            lower, upper = (rows.lower * 10 ** (end * bins.step * closed) for end in (-0.5, 0.5))
            return ObservedValues(_widened(rows, lower, upper), values)
        if stored:
            step = stored.rounded_to
        elif interval is None:
            counted = count is not None and bool((count[closed] > 1).any())
            step = bins.step if bins else grid_step(rows.lower[closed], counted)
        reach = (-step / 2, step / 2) if step else (-(interval or 0.0), 0.0)
        if reach[0]:
            rows = _widened(rows, rows.lower + reach[0] * closed, rows.lower + reach[1] * closed)
        return ObservedValues(rows, values, reach, step)

    def _typed(self, selection: SelectedRows, kind: Kinds) -> Floats:
        """Numbers among which some are bounds, as in <5. Notes those in `kind`."""
        text = selection.frame[self.names["value"]].str.strip_chars().str.to_lowercase()
        text = text.replace({k.strip().lower(): v for k, v in self._observe.censored.items()})
        values, below, above = bounded_numbers(text)
        kind[below], kind[above] = CensorType.LEFT + STOPPED, CensorType.RIGHT + STOPPED
        if values.has_nulls():
            word = selection.frame[self.names["value"]][values.is_null().arg_true()[0]][:80]
            hint = f'If it stands for a bound, give observe.censored such as {{"{word}": ">40"}}.'
            if any(map(str.isdigit, word)):
                hint = "Write each value as one plain number, and a duration in one unit."
            self._refuse(selection, values.is_null().to_numpy(), "a number", hint=hint)
        return values.to_numpy()

    def _bounds(self, selection: SelectedRows, observed: Bools, stopped: Bools) -> Observations:
        lower, upper = (self._numbers(selection, field) for field in ("lower", "upper"))
        lower = np.where(np.isnan(lower), -np.inf, lower)
        upper = np.where(np.isnan(upper) | ~observed, np.inf, upper)
        self._refuse(selection, lower > upper, "at or above the row's lower bound")
        unbounded = np.isinf(lower) & np.isinf(upper)
        self._refuse(selection, unbounded, "a finite bound, and the row has no other", "lower")
        rows = Observations.between(lower, upper)
        rows.kind[(np.isinf(lower) | np.isinf(upper)) & (observed | stopped)] += STOPPED
        return limited(rows, self.limits)

    def _truncated(
        self, selection: SelectedRows, rows: Observations, gate: Window | None
    ) -> Observations:
        window = self._observe.truncation or Truncation()
        if window == Truncation() and gate is None:
            return rows
        ends = []
        for side, given, open_end in (
            ("lower", window.lower, -np.inf),
            ("upper", window.upper, np.inf),
        ):
            if isinstance(given, str):
                values = self._numbers(selection, f"truncation.{side}")
                ends.append(np.where(np.isnan(values), open_end, values))
            else:
                ends.append(np.full(len(rows.kind), open_end if given is None else given))
        if gate and gate.lower is not None:
            np.maximum(ends[0], gate.lower, out=ends[0])
        if gate and gate.upper is not None:
            np.minimum(ends[1], gate.upper, out=ends[1])
        inside = rows.truncated((ends[0], ends[1]))
        emptied = (inside.censor_type == CensorType.EXACT) & (rows.censor_type != CensorType.EXACT)
        outside = emptied | (inside.lower > inside.upper) | (ends[0] >= ends[1])
        self._refuse(selection, outside, "inside the row's window of observe.truncation")
        return inside


def _gate_end(bound: float, lower: Floats, upper: Floats) -> float:
    """The least true value that passes a lower bound on the recorded ones.

    A rounded value passes or fails with its whole range. Minus infinity if cells of any value pass.
    """
    first = int(lower.argmin())
    next_to_bound = lower[first] - bound < upper[first] - lower[first] < np.inf
    return float(lower[first] if next_to_bound else min(bound, lower[first]))


def _refuse_lost_fate(event: pl.Series, valueless: Bools) -> None:
    """Survivors are often written down with no time. To leave them out would bias everything."""
    (fates, codes), known = coded(event), ~is_empty(event)
    lacking, rows = (
        np.bincount(codes[each], minlength=len(fates)) for each in (known & valueless, known)
    )
    for k in np.flatnonzero(2 * lacking > rows) if (2 * lacking < rows).any() else ():
        raise InvalidInputError(
            f"observe: {lacking[k]:,} of the {rows[k]:,} rows with {quoted([fates[k]])} in column "
            f"{event.name!r} have no value. Fill in when each was last seen, since leaving "
            "them out would bias the result. If that is what you want, do it with where."
        )


def _listed_as(label: str, listed: Sequence[Label]) -> list[int]:
    """The places that name a label: as it is spelled, or else in another way."""
    exact = [k for k, each in enumerate(listed) if each == label]
    return exact or [k for k, each in enumerate(listed) if match_label(each, [label])]


@contextmanager
def _adding(hint: str) -> Iterator[None]:
    try:
        yield
    except InvalidInputError as error:
        raise InvalidInputError(f"{error} {hint}".strip()) from None


def _widened(rows: Observations, lower: Floats, upper: Floats) -> Observations:
    kind = np.where(lower < upper, np.int8(CensorType.INTERVAL), rows.kind)
    return Observations(lower, upper, kind)


def limited(rows: Observations, limits: Limits | None) -> Observations:
    if limits is None:
        return rows
    lower, upper, kind = rows.lower.copy(), rows.upper.copy(), rows.kind.copy()
    if limits.lower is not None:
        beyond = (upper <= limits.lower) & (rows.censor_type != CensorType.RIGHT)
        lower[beyond], upper[beyond], kind[beyond] = limits.lower, limits.lower, CensorType.LEFT
    if limits.upper is not None:
        beyond = (lower >= limits.upper) & (rows.censor_type != CensorType.LEFT)
        lower[beyond], upper[beyond], kind[beyond] = limits.upper, limits.upper, CensorType.RIGHT
    return Observations(lower, upper, kind)
