"""What censored values come to without a model, and how far two sets of them lie apart."""

from functools import cached_property

import numpy as np

from heterocell.engine.arrays import Floats
from heterocell.engine.censoring.observations import Observations
from heterocell.engine.censoring.turnbull import checked_turnbull
from heterocell.engine.distributions.kernels import CensorType
from heterocell.schemas.observations import Censoring
from heterocell.schemas.table_jobs import Curve, Distance, ValueSummary

_LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)
_CURVE_POINTS = 500
_ROUNDING = 1e-9


class SurvivalEstimate:
    def __init__(self, rows: Observations) -> None:
        self.rows = rows
        self.steps, self.converged = checked_turnbull(rows)

    @cached_property
    def known(self) -> tuple[float, float]:
        """Where the curve is known: not inside an open range at either end."""
        lower, upper = self.steps.lower, self.steps.upper
        return upper[0] if np.isinf(lower[0]) else -np.inf, lower[-1] if np.isinf(
            upper[-1]
        ) else np.inf

    @property
    def omits_cells(self) -> bool:
        """Tell whether cells were seen where the curve has none, as truncation can bring about."""
        if self.rows.window is None:
            return False
        lower, upper = self.rows[self.rows.cells > 0].bounds()
        return bool(lower.max() > self.steps.upper[-1] or upper.min() < self.steps.lower[0])

    def described(self, rounded_to: float | None) -> ValueSummary:
        kinds = {
            "exact": CensorType.EXACT,
            "left": CensorType.LEFT,
            "right": CensorType.RIGHT,
            "interval": CensorType.INTERVAL,
        }
        counts = {
            name: int(self.rows.cells[self.rows.censor_type == kind].sum())
            for name, kind in kinds.items()
        }
        ends = self.steps.upper[np.isfinite(self.steps.upper)]
        shown = np.unique(
            ends[np.linspace(0, len(ends) - 1, min(len(ends), _CURVE_POINTS)).round().astype(int)]
        )
        return ValueSummary(
            cells=sum(counts.values()),
            observations=Censoring(**counts, rounded_to=rounded_to),
            quantiles={str(level): self._quantile(level) for level in _LEVELS},
            estimator="turnbull" if counts["left"] or counts["interval"] else "kaplan_meier",
            curve=Curve(
                values=shown.tolist(), survival=(1 - self.steps.cdf(shown)).clip(0).tolist()
            ),
        )

    def _quantile(self, level: float) -> float | None:
        reached = self.steps.shares.cumsum()
        step = int(np.searchsorted(reached, level - _ROUNDING))
        lower, upper, share = (float(each[step]) for each in self.steps)
        value = (
            upper - (upper - lower) * max(reached[step] - level, 0) / share
            if np.isfinite(upper - lower)
            else None
        )
        return value if value is None else float(value)


def distance(first: SurvivalEstimate, second: SurvivalEstimate) -> Distance | None:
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
