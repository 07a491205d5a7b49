"""Nonparametric summaries of censored values, and the distance between two sets of them."""

from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np

from heterocell.engine.arrays import Floats
from heterocell.engine.censoring.observations import Observations
from heterocell.engine.censoring.reader import ObservationReader
from heterocell.engine.censoring.turnbull import checked_turnbull
from heterocell.engine.tables.columns import paired_labels
from heterocell.engine.tables.groups import is_empty, partition
from heterocell.engine.tables.selection import SelectedRows
from heterocell.schemas.base import Notice
from heterocell.schemas.observations import Censoring, CensorType
from heterocell.schemas.problems import InvalidInputError, quoted
from heterocell.schemas.table_jobs import ConditionSummary, Curve, Described, Distance

_LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)
_CURVE_POINTS = 500
_MOST_CONDITIONS = 2000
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
        return ConditionSummary(
            cells=sum(counts.values()),
            observations=Censoring(**counts, rounded_to=rounded_to),
            quantiles={str(level): self._quantile(level) for level in _LEVELS},
            estimator="turnbull" if counts["left"] or counts["interval"] else "kaplan_meier",
            curve=Curve(values=shown.tolist(), survival=survival.tolist()),
        )

    def _quantile(self, level: float) -> float | None:
        """Return the quantile, or None if it lies in a range that is open."""
        reached = self.steps.shares.cumsum()
        step = int(np.searchsorted(reached, level - _ROUNDING))
        lower, upper, share = (float(each[step]) for each in self.steps)
        if not np.isfinite(upper - lower):
            return None
        return float(upper - (upper - lower) * max(reached[step] - level, 0) / share)


class DatasetSummary:
    """The estimate of each condition in a dataset's `column`, its description and its warnings."""

    def __init__(
        self, dataset: str, selection: SelectedRows, reader: ObservationReader, column: str | None
    ) -> None:
        missing = reader.missing(selection.frame)
        if column:
            missing = missing | is_empty(selection.frame[column])
        selection = selection.without_missing(missing)
        groups = partition(selection, column) if column else {"all": slice(None)}
        if len(groups) > _MOST_CONDITIONS:
            raise InvalidInputError(
                f"condition: it has {len(groups):,} values; the limit is {_MOST_CONDITIONS:,}."
            )
        reading = reader.read(selection, positive=False)
        parts = {name: reading.rows[places] for name, places in groups.items()}
        self.estimates = {k: SurvivalEstimate(own) for k, own in parts.items() if own.cells.any()}
        conditions = {k: each.described(reading.rounded_to) for k, each in self.estimates.items()}
        self.described = Described(dataset=dataset, rows=selection.counts, conditions=conditions)
        self.warnings = [*selection.warnings, *_estimate_warnings(dataset, self.estimates)]


def _estimate_warnings(dataset: str, estimates: dict[str, SurvivalEstimate]) -> Iterator[Notice]:
    if names := [name for name, each in estimates.items() if not each.converged]:
        message = (
            f"Turnbull's estimate has not converged for {quoted(names)} of {dataset}, so its "
            "curve and quantiles are uncertain."
        )
        yield Notice(code="estimate_not_converged", message=message)
    if names := [name for name, each in estimates.items() if each.omits_cells]:
        message = (
            f"The curve for {quoted(names)} of {dataset} rests on the few cells that truncation "
            "lets be seen at one end, and misses others. Leave those few out, or fit a mixture."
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
