"""Reads observations from the columns that a request's `observe` names."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import polars as pl

from heterocell.engine.arrays import Bools, Floats, Ints
from heterocell.engine.censoring.asinh import AsinhScale, default_cofactor
from heterocell.engine.censoring.gates import gate_window
from heterocell.engine.censoring.observations import (
    STOPPED,
    Kinds,
    Observations,
    ObservedValues,
    limited,
)
from heterocell.engine.censoring.piles import PileFinder, Side
from heterocell.engine.censoring.rounding import grid_step, log_grid_step
from heterocell.engine.tables.censored_times import AFTER, ENTRY, UNTIL, frame_columns
from heterocell.engine.tables.columns import (
    bounded_numbers,
    find_column,
    match_label,
    measurements,
    refuse_first,
    truths,
)
from heterocell.engine.tables.groups import coded, is_empty
from heterocell.engine.tables.selection import SelectedRows
from heterocell.schemas.base import Label
from heterocell.schemas.mixture import Fates, Limits, Observe, Truncation
from heterocell.schemas.observations import Censoring, CensorType, Window
from heterocell.schemas.problems import InvalidInputError, quoted
from heterocell.schemas.resources import Bins, Column

# Sums of counts up to this size stay exact in floating point.
_MOST_CELLS = 1e12
_NOT_POSITIVE_HINT = (
    'For compensated values, use the family normal with observe.scale "asinh" instead. For '
    "values below a detection limit, give observe.limits.lower."
)
_PILE_TYPES = {"lower": CensorType.LEFT, "upper": CensorType.RIGHT, "inner": CensorType.INTERVAL}


class ObservationReader:
    """Reads the columns that `observe` names. Building it checks the names."""

    def __init__(self, observe: Observe, columns: Sequence[Column]) -> None:
        self._observe = observe
        event = observe.event
        window = observe.truncation or Truncation()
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
            frames = frame_columns(found["value"], columns)
            if AFTER in frames and observe.interval is None:
                self.names["after"] = frames[AFTER]
            if ENTRY in frames and observe.truncation is None:
                self.names["truncation.lower"] = frames[ENTRY]
                entry = Truncation(lower=frames[ENTRY])
                self._observe = observe.model_copy(update={"truncation": entry})
        detector = found["value"].detector if "value" in found else None
        self._bins = detector.bins if detector else None
        self.limits = observe.limits
        if detector and observe.limits is None:
            self.limits = Limits(lower=detector.lower, upper=detector.upper)
        for field, column in found.items():
            if column.type == "boolean" and field in ("value", "lower", "upper"):
                raise InvalidInputError(
                    f"observe.{field}: column {column.name!r} holds true and false. "
                    "Name a column of measured values."
                )

    def check_scale(self, positive: bool) -> None:
        """Refuse the asinh scale for a family that has only values above 0."""
        if positive and self._observe.scale:
            raise InvalidInputError(
                "observe.scale: asinh takes the place of a logarithm, so it needs a family that "
                "allows values below 0, such as normal or student_t."
            )

    def missing(self, frame: pl.DataFrame) -> Bools:
        """Return whether each row lacks a value that is needed to read it."""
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
        """Return what is known of each row's value.

        `positive` says that no component has values at or below 0. A fit gives `strata`, which
        numbers the sets of rows that may each end in a pile. Piles are then censored, and gates
        truncate. `stored` repeats how an earlier job read these rows.
        """
        self.check_scale(positive)
        observed, stopped, fates = self._events(selection)
        count = self._counts(selection) if "count" in self.names else None
        if "value" in self.names:
            reading = self._values(selection, observed, stopped, count, stored)
        else:
            bounded = self._bounds(selection, observed, stopped)
            reading = ObservedValues(bounded, bounded.upper)
        rows = replace(reading.rows, count=count)
        reading = replace(reading, rows=rows, stated=rows, fates=fates)
        if self._observe.scale:
            cofactor = (stored or self._observe).cofactor
            scale = AsinhScale(cofactor or default_cofactor(reading.recorded, count))
            reading = replace(reading, scale=scale)
        if strata is not None and "value" in self.names:
            reading = self._with_piles(reading, strata, positive, stored)
            column = self.names["value"]
            if stored:
                reading = replace(reading, gate=stored.gate)
            elif (gate := selection.gates.get(column)) and self._observe.truncation != Truncation():
                reading = replace(reading, gate=gate_window(gate, column, reading.rows, positive))
        rows = reading.rows
        if positive:
            faulty = (rows.upper <= 0) & (rows.censor_type != CensorType.RIGHT)
            self._refuse(selection, faulty, "above 0, as the family needs", hint=_NOT_POSITIVE_HINT)
        return replace(reading, rows=self._truncated(selection, rows, reading.gate))

    def _with_piles(
        self, reading: ObservedValues, strata: Ints, positive: bool, stored: Censoring | None
    ) -> ObservedValues:
        """Return the reading with the cells of each pile censored to the pile's range."""
        rows = reading.rows
        closed = (rows.kind == CensorType.EXACT) | (rows.kind == CensorType.INTERVAL)
        places = slice(None) if closed.all() else np.flatnonzero(closed)
        finder = PileFinder(reading.recorded[places], rows[places], strata[places])
        piles = stored.piles if stored else finder.find(self._unstated_sides(), positive)
        if not piles:
            return reading
        lower, upper, kind = rows.lower.copy(), rows.upper.copy(), rows.kind.copy()
        pile_of = np.full(len(kind), -1)
        for index, pile in enumerate(piles):
            members = np.flatnonzero(closed)[finder.members(pile)]
            lower[members] = pile.upper if pile.lower is None else pile.lower
            upper[members] = pile.lower if pile.upper is None else pile.upper
            kind[members] = _PILE_TYPES[pile.side]
            pile_of[members] = index
        rows = Observations(lower, upper, kind, rows.count)
        return replace(reading, rows=rows, piles=tuple(piles), pile=pile_of)

    def _unstated_sides(self) -> list[Side]:
        """Return where to look for piles: where no limit or event column explains ties."""
        if self._observe.limits == Limits() or "after" in self.names:
            return []
        limits = self.limits or Limits()
        stated: dict[Side, bool] = {
            "lower": limits.lower is not None,
            "upper": limits.upper is not None or "event" in self.names or "until" in self.names,
            "inner": "event" in self.names,
        }
        return [side for side, is_stated in stated.items() if not is_stated]

    def _counts(self, selection: SelectedRows) -> Floats:
        count = self._numbers(selection, "count")
        faulty = ~((count >= 0) & (count <= _MOST_CELLS)) | (count != np.floor(count))
        self._refuse(selection, faulty, "a whole number of cells", "count")
        return count

    def _numbers(self, selection: SelectedRows, field: str) -> Floats:
        return measurements(selection.frame[self.names[field]], f"observe.{field}", selection.rows)

    def _refuse(
        self, selection: SelectedRows, faulty: Bools, wanted: str, field: str = "", hint: str = ""
    ) -> None:
        """Raise an error that names the first faulty row, if there is one."""
        if faulty.any():
            field = field or ("value" if "value" in self.names else "upper")
            series = selection.frame[self.names[field]]
            with _with_hint(hint):
                refuse_first(pl.Series(faulty), series, f"observe.{field}", wanted, selection.rows)

    def _events(
        self, selection: SelectedRows
    ) -> tuple[Bools, Bools, tuple[list[str], Ints] | None]:
        """Return whether each row had the event, whether its recording stopped, and the fates."""
        event = self._observe.event
        if event is None:
            observed = np.ones(len(selection.frame), dtype=bool)
            return observed, ~observed, None
        series = selection.frame[self.names["event"]]
        if isinstance(event, str):
            with _with_hint("For another coding, give event as column, observed and censored."):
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
        """Read a column of values, and widen them to ranges if they were rounded or binned."""
        series = selection.frame[self.names["value"]]
        kind = np.zeros(len(series), dtype=np.int8)
        kind[~observed], kind[stopped] = CensorType.RIGHT, CensorType.RIGHT + STOPPED
        if series.dtype == pl.String:
            values = self._parse_text(selection, kind)
        else:
            values = self._numbers(selection, "value")
        if "until" in self.names:
            kind[np.isnan(values)] = CensorType.RIGHT + STOPPED
            values = np.where(np.isnan(values), self._numbers(selection, "until"), values)
        self._refuse(selection, ~np.isfinite(values), "a finite number")
        rows = limited(Observations(values, values, kind), self.limits)
        closed = rows.kind == CensorType.EXACT
        if "after" in self.names:
            after, until = (self._numbers(selection, field) for field in ("after", "until"))
            lower, upper = np.where(closed & (after < until), [after, until], rows.lower)
            return ObservedValues(_widened(rows, lower, upper), values)
        interval = self._observe.interval
        counted = count is not None and bool((count[closed] > 1).any())
        bins = self._grid(rows.lower[closed], counted, stored) if interval is None else None
        if bins and bins.scale == "log":
            lower, upper = (rows.lower * 10 ** (end * bins.step * closed) for end in (-0.5, 0.5))
            return ObservedValues(_widened(rows, lower, upper), values)
        step = stored.rounded_to if stored else bins.step if bins else None
        reach = (-step / 2, step / 2) if step else (-(interval or 0.0), 0.0)
        if reach[0]:
            rows = _widened(rows, rows.lower + reach[0] * closed, rows.lower + reach[1] * closed)
        return ObservedValues(rows, values, reach, step)

    def _grid(self, values: Floats, counted: bool, stored: Censoring | None) -> Bins | None:
        """Return the detector's bins, or else the grid that these uncensored values lie on."""
        # A job that read its values on a log grid has neither a step of rounding nor exact values.
        if self._bins or (stored and (stored.rounded_to or stored.exact)):
            return self._bins
        linear = grid_step(values, counted)
        if step := log_grid_step(values, counted, linear):
            return Bins(scale="log", step=step)
        return Bins(scale="linear", step=linear) if linear else None

    def _parse_text(self, selection: SelectedRows, kind: Kinds) -> Floats:
        """Return the numbers in a text column, and mark in `kind` those that are bounds, as <5."""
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
        """Read a pair of columns with lower and upper bounds."""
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
        """Return the rows with the window that the request and the gate leave open."""
        window = self._observe.truncation or Truncation()
        if window == Truncation() and gate is None:
            return rows
        ends = []
        for (side, given), open_end in zip(window, (-np.inf, np.inf), strict=True):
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


def _refuse_lost_fate(event: pl.Series, valueless: Bools) -> None:
    """Refuse a table in which most rows of one fate have no value.

    Survivors are often written down with no time. To leave them out would bias the fit.
    """
    fates, codes = coded(event)
    known = ~is_empty(event)
    lacking = np.bincount(codes[known & valueless], minlength=len(fates))
    rows = np.bincount(codes[known], minlength=len(fates))
    for k in np.flatnonzero(2 * lacking > rows) if (2 * lacking < rows).any() else ():
        raise InvalidInputError(
            f"observe: {lacking[k]:,} of the {rows[k]:,} rows with {quoted([fates[k]])} in column "
            f"{event.name!r} have no value. Fill in when each was last seen, since leaving "
            "them out would bias the result. If that is what you want, do it with where."
        )


def _listed_as(label: str, listed: Sequence[Label]) -> list[int]:
    """Return the places in `listed` that spell a label exactly, or else in another way."""
    exact = [k for k, each in enumerate(listed) if each == label]
    return exact or [k for k, each in enumerate(listed) if match_label(each, [label])]


@contextmanager
def _with_hint(hint: str) -> Iterator[None]:
    """Append a hint to the message of an error in the input."""
    try:
        yield
    except InvalidInputError as error:
        raise InvalidInputError(f"{error} {hint}".strip()) from None


def _widened(rows: Observations, lower: Floats, upper: Floats) -> Observations:
    kind = np.where(lower < upper, np.int8(CensorType.INTERVAL), rows.kind)
    return Observations(lower, upper, kind)
