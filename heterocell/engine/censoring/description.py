"""Nonparametric summaries of censored or true-or-false values, and distances between them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.censoring.notices import reading_warnings
from heterocell.engine.censoring.observations import Observations
from heterocell.engine.censoring.reader import ObservationReader
from heterocell.engine.censoring.turnbull import checked_turnbull
from heterocell.engine.tables.columns import find_column, paired_labels
from heterocell.engine.tables.conditions import conditions_of, lacks_label, named_columns
from heterocell.engine.tables.groups import (
    Levels,
    combined_codes,
    is_named_as_dish,
    levels_of,
    places_by_code,
)
from heterocell.engine.tables.selection import RowFilter
from heterocell.engine.tables.shares import share_summary
from heterocell.schemas.base import Notice
from heterocell.schemas.mixture import Observe
from heterocell.schemas.observations import Censoring, CensorType
from heterocell.schemas.problems import InvalidInputError, quoted
from heterocell.schemas.resources import Column
from heterocell.schemas.table_jobs import (
    ConditionSummary,
    Curve,
    Described,
    DescribeRequest,
    Distance,
    ShareSummary,
)

_LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)
_CURVE_POINTS = 500
_MOST_CONDITIONS = 2000
# Leaving out up to this share of the rows moves no share by more than as much.
_FEW_MISSING = 0.02
# A share that misses a level by no more than this has reached it.
_ROUNDING = 1e-9


class SurvivalEstimate:
    """Turnbull's estimate of the distribution of some rows."""

    def __init__(self, rows: Observations) -> None:
        self.rows = rows
        self.steps, self.converged = checked_turnbull(rows)

    @cached_property
    def known(self) -> tuple[float, float]:
        """Return the range in which the curve is known, which leaves out an open end."""
        lower, upper = self.steps.lower, self.steps.upper
        low = upper[0] if np.isinf(lower[0]) else -np.inf
        return low, lower[-1] if np.isinf(upper[-1]) else np.inf

    @property
    def omits_cells(self) -> bool:
        """Tell whether cells were seen where the curve has none, as truncation can bring about."""
        if self.rows.window is None:
            return False
        lower, upper = self.rows[self.rows.cells > 0].bounds()
        return bool(lower.max() > self.steps.upper[-1] or upper.min() < self.steps.lower[0])

    def described(self, rounded_to: float | None) -> ConditionSummary:
        """Return the counts, the quantiles and the survival curve."""
        counts = {
            kind.name.lower(): int(self.rows.cells[self.rows.censor_type == kind].sum())
            for kind in CensorType
        }
        ends = self.steps.upper[np.isfinite(self.steps.upper)]
        places = np.linspace(0, len(ends) - 1, min(len(ends), _CURVE_POINTS))
        shown = np.unique(ends[places.round().astype(int)])
        survival = (1 - self.steps.cdf(shown)).clip(0)
        until = float(self.steps.lower[-1]) if np.isposinf(self.steps.upper[-1]) else None
        return ConditionSummary(
            cells=sum(counts.values()),
            observations=Censoring(**counts, rounded_to=rounded_to),
            quantiles={str(level): self._quantile(level) for level in _LEVELS},
            estimator="turnbull" if counts["left"] or counts["interval"] else "kaplan_meier",
            curve=Curve(values=shown.tolist(), survival=survival.tolist(), until=until),
        )

    def _quantile(self, level: float) -> float | None:
        """Return the quantile, or None if it lies in a range that is open."""
        reached = self.steps.shares.cumsum()
        step = int(np.searchsorted(reached, level - _ROUNDING))
        lower, upper, share = (float(each[step]) for each in self.steps)
        if not np.isfinite(upper - lower):
            return None
        return float(upper - (upper - lower) * max(reached[step] - level, 0) / share)


class DatasetSummary(NamedTuple):
    """A dataset's description, with the estimate of each condition and any warnings."""

    described: Described
    estimates: dict[str, SurvivalEstimate]
    warnings: list[Notice]


class Describer:
    """What a request asks of one dataset. Building it checks the names."""

    def __init__(self, request: DescribeRequest, observe: Observe, columns: list[Column]) -> None:
        self._columns = columns
        self._filter = RowFilter(request.where, columns)
        self._conditions = named_columns(request.condition, columns, "condition")
        self._replicate = named_columns(request.replicate, columns, "replicate")
        value = find_column(observe.value, columns, "observe.value") if observe.value else None
        self._label = value.label if value else None
        self.is_share = value is not None and value.type == "boolean"
        if value and self.is_share:
            if observe != Observe(value=observe.value, count=observe.count):
                raise InvalidInputError(
                    f"observe: column {value.name!r} holds true and false, which are counted. "
                    "Give only value, and count if a row stands for several cells."
                )
            # As the exact values 0 and 1, they have distances as any other values do.
            as_number = value.model_copy(update={"type": "number"})
            columns = [as_number if column is value else column for column in columns]
            observe = observe.model_copy(update={"interval": 0})
        elif self._replicate:
            raise InvalidInputError(
                "replicate: it gives the interval of a share, and so needs a true-or-false column. "
                "Derive one, such as x > 5, or list the replicate's column in condition."
            )
        if set(self._replicate) & set(self._conditions):
            raise InvalidInputError("replicate: name a column that is not in condition.")
        self._reader = ObservationReader(observe, columns)

    @classmethod
    def of_each(cls, request: DescribeRequest, columns: Sequence[list[Column]]) -> list[Self]:
        """Return a describer for each dataset of a request, given the columns of each."""
        observe = request.observe
        each = observe if isinstance(observe, list) else [observe] * len(columns)
        found = [cls(request, *pair) for pair in zip(each, columns, strict=True)]
        if len({describer.is_share for describer in found}) > 1:
            raise InvalidInputError(
                "observe: it is true or false in some datasets only. Derive such a column in each."
            )
        return found

    def summary(self, dataset: str, read: Callable[[list[str]], pl.DataFrame]) -> DatasetSummary:
        """Describe the dataset. `read` returns its named columns."""
        labelling = [*self._conditions, *self._replicate]
        dishes = self._unnamed_dishes()
        selection = self._filter.select(read, [*self._reader.names.values(), *labelling, *dishes])
        missing = self._reader.missing(selection.frame) | lacks_label(selection.frame, labelling)
        # With no model, nothing can be said of the cells beyond a gate.
        selection = replace(selection.without_missing(missing), gates={})
        labels, codes = conditions_of(selection, self._conditions)
        if len(labels) > _MOST_CONDITIONS:
            raise InvalidInputError(
                f"condition: it has {len(labels):,} values; the limit is {_MOST_CONDITIONS:,}."
            )
        reading = self._reader.read(selection, False, None if self.is_share else codes)
        places: Sequence[Ints | slice] = places_by_code(codes) if len(labels) > 1 else [slice(None)]
        parts = {k: (own, reading.rows[own]) for k, own in zip(labels, places, strict=True)}
        parts = {label: part for label, part in parts.items() if part[1].cells.any()}
        estimates = {label: SurvivalEstimate(rows) for label, (_, rows) in parts.items()}
        warnings = [*selection.warnings, *_estimate_warnings(dataset, estimates)]
        if (lacking := selection.counts.missing) > _FEW_MISSING * len(missing):
            message = (
                f"{lacking:,} of {len(missing):,} rows lack a value, and are left out. The result "
                "is biased if those cells differ from the rest, as lost tracks and saturated "
                "events do. For the share of tracked cells that die, describe a time_to."
            )
            warnings.append(Notice(code="rows_left_out", message=message))
        conditions: dict[str, ConditionSummary | ShareSummary]
        if self.is_share:
            replicates = self._replicate and levels_of(selection, self._replicate[0], "replicate")
            shares = {k: _share(rows, replicates or None, own) for k, (own, rows) in parts.items()}
            conditions = dict(shares)
            warnings += _share_warnings(shares, [selection.frame[name] for name in dishes], codes)
        else:
            conditions = {k: each.described(reading.rounded_to) for k, each in estimates.items()}
            warnings += reading_warnings(reading, np.zeros(0, dtype=np.int64), reading.piles, 0)
        described = Described(
            dataset=dataset, label=self._label, rows=selection.counts, conditions=conditions
        )
        return DatasetSummary(described, estimates, warnings)

    def _unnamed_dishes(self) -> list[str]:
        """List the columns that look like the replicates of a share, if the request names none."""
        if self._replicate or not self.is_share:
            return []
        return [column.name for column in self._columns if is_named_as_dish(column.name)]


def _share(rows: Observations, replicates: Levels | None, places: Ints | slice) -> ShareSummary:
    """Return the share of ones among the rows, which lie at these places of the selection."""
    codes = replicates.codes[places] if replicates else np.zeros(len(rows.kind), dtype=np.int64)
    true, cells = np.bincount(codes, rows.cells * rows.lower), np.bincount(codes, rows.cells)
    present = np.flatnonzero(cells)
    labels = [replicates.labels[k] for k in present] if replicates else None
    return share_summary(true[present].astype(float), cells[present].astype(float), labels)


def _share_warnings(
    shares: Mapping[str, ShareSummary], dishes: list[pl.Series], conditions: Ints
) -> Iterator[Notice]:
    if alone := [label for label, each in shares.items() if each.lower is None]:
        message = f"The share of {quoted(alone)} rests on one replicate, and so has no interval."
        yield Notice(code="one_replicate", message=message)
    several = (
        s.name
        for s in dishes
        if combined_codes([pl.Series(conditions), s]).max() > conditions.max()
    )
    if name := next(several, None):
        message = (
            f"The intervals take cells as independent, though column {name!r} has several values "
            "in one condition. Give it as replicate to allow for the differences between them."
        )
        yield Notice(code="replicates_ignored", message=message)


def _estimate_warnings(dataset: str, estimates: dict[str, SurvivalEstimate]) -> Iterator[Notice]:
    if names := [name for name, each in estimates.items() if not each.converged]:
        message = (
            f"Turnbull's estimate has not converged for {quoted(names)} of {dataset}, so its "
            "curve and quantiles are uncertain."
        )
        yield Notice(code="estimate_not_converged", message=message)
    if names := [name for name, each in estimates.items() if each.omits_cells]:
        message = (
            f"The curve for {quoted(names)} of {dataset} is unreliable: truncation leaves only a "
            "few cells at one end, and the curve follows those and misses the others. Leave "
            "those few out, or fit a mixture."
        )
        yield Notice(code="too_few_at_risk", message=message)


def paired_distances(
    first: Mapping[str, SurvivalEstimate], second: Mapping[str, SurvivalEstimate]
) -> tuple[dict[str, Distance | None], list[Notice]]:
    """Return the distance in each condition that both datasets have, and warnings of the others."""
    pairs = paired_labels(list(first), list(second))
    if not pairs:
        return {}, [Notice(code="no_common_condition", message="No condition is in both datasets.")]
    warnings = []
    for which, names, paired in (("first", first, pairs), ("second", second, set(pairs.values()))):
        if alone := [name for name in names if name not in paired]:
            message = f"Only the {which} dataset has {quoted(alone)}, so there is no distance."
            warnings.append(Notice(code="condition_in_one_dataset", message=message))
    return {a: distance(first[a], second[b]) for a, b in pairs.items()}, warnings


def distance(first: SurvivalEstimate, second: SurvivalEstimate) -> Distance | None:
    """Return the Kolmogorov and Wasserstein distances over the range where both CDFs are known."""
    knots = np.concatenate([*first.steps[:2], *second.steps[:2]])
    low, high = max(first.known[0], second.known[0]), min(first.known[1], second.known[1])
    knots = np.unique(knots[np.isfinite(knots) & (knots >= low) & (knots <= high)])
    if not len(knots):
        return None

    def gap(x: Floats) -> Floats:
        return first.steps.cdf(x) - second.steps.cdf(x)

    # Between two knots the gap is a straight line, which may cross 0.
    start, end = gap(knots[:-1]), gap(np.nextafter(knots[1:], -np.inf))
    size = np.abs(start) + np.abs(end)
    height = np.where(start * end < 0, (start**2 + end**2) / np.maximum(size, 1e-300), size) / 2
    largest = np.abs(np.append(gap(knots), end)).max()
    return Distance(lower=knots[0], upper=knots[-1], largest=largest, area=height @ np.diff(knots))
