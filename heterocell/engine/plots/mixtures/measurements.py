"""The cells that a mixture was fitted to, beside what the fit says of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.censoring.asinh import AsinhScale
from heterocell.engine.censoring.observations import Observations
from heterocell.engine.censoring.turnbull import Steps, turnbull
from heterocell.engine.formulas.expression import Expr
from heterocell.engine.mixtures.fitting.marginal import MarginalComponent
from heterocell.engine.mixtures.fitting.reported import ReportedFits
from heterocell.engine.plots.mixtures.estimates import weighted_median
from heterocell.schemas.mixture_results import Estimate


@dataclass
class Panel:
    """One condition's observations, and the fitted components of its distribution."""

    rows: Observations
    parts: dict[str, MarginalComponent]
    # The values at which cells pile up.
    piles: Sequence[float] = ()
    # The scale on which the estimate spreads the share of a range evenly.
    log: bool = False

    @cached_property
    def steps(self) -> Steps:
        """Return Turnbull's estimate. On a log scale, a range that reaches 0 counts as open."""
        # Rows in order are looked up several times as fast.
        steps = turnbull(self.rows[np.argsort(self.rows.lower)])
        if not self.log:
            return steps
        return steps._replace(lower=np.where(steps.lower > 0, steps.lower, -np.inf))

    def survival(self, x: Floats) -> Floats:
        """Return the nonparametric estimate of the share of cells above each x."""
        lower, upper, shares = self.steps
        if self.log:
            with np.errstate(divide="ignore"):
                lower, upper, x = (np.log(each.clip(0)) for each in (lower, upper, x))
        return 1 - Steps(lower, upper, shares).cdf(x)

    def quantiles(self, shares: Floats) -> dict[str, Floats]:
        """Return about these quantiles of each component that holds a cell or more."""
        cells = self.rows.cells.sum()
        return {
            name: np.array([weighted_median(each, part.weights) for each in part.quantile(shares)])
            for name, part in self.parts.items()
            if len(part.fields) and round(part.weights.sum() * cells) >= 1
        }

    def cdfs(self, x: Floats) -> dict[str, Floats]:
        """Return each component's weighted CDF at x, within the widest window of truncation."""
        opens, closes = self.rows.window or (np.full(1, -np.inf), np.full(1, np.inf))
        ends = np.array([opens.min(), closes.max()])
        found = {k: part.cdf(np.append(ends, x.clip(*ends))) for k, part in self.parts.items()}
        inside = max(sum(each[1] - each[0] for each in found.values()), 1e-300)
        return {name: (each[2:] - each[0]) / inside for name, each in found.items()}

    def cdf(self, x: Floats) -> Floats:
        return np.asarray(np.sum(list(self.cdfs(x).values()), axis=0))


class Measurements:
    """A fit and its data, read when a plot needs them."""

    def __init__(self, fits: ReportedFits) -> None:
        self.fits = fits
        self.spec = fits.spec
        self.result = fits.result

    @cached_property
    def components(self) -> list[str]:
        present = {name for each in self.result.conditions.values() for name in each}
        return [name for name in self.spec.names if name in present]

    @cached_property
    def merged(self) -> bool:
        """Return whether the subpopulations differ from the components."""
        return list(self.result.subpopulations) not in ([], self.components)

    @cached_property
    def weighed(self) -> list[str]:
        """Return what plots of weights show: the subpopulations of `auto`, or the components."""
        automatic = self.spec.request.components == "auto"
        return list(self.result.subpopulations) if automatic and self.merged else self.components

    def weight(self, condition: str, name: str) -> Estimate | None:
        """Return the weight of one of `weighed`, or None in a condition that lacks it."""
        if name not in self.components:
            found = self.result.subpopulations[name].conditions.get(condition)
            return found.share if found else None
        component = self.result.conditions[condition].get(name)
        return component.intervals["weight"] if component else None

    @property
    def keys(self) -> list[str]:
        """Return the columns whose labels make the keys of the result's `conditions`."""
        return [*filter(None, [self.spec.by]), *self.spec.condition_columns]

    def label(self, column: str) -> str:
        """Return a column's name with its unit."""
        return next((each.label for each in self.spec.columns if each.name == column), column)

    @property
    def value_name(self) -> str:
        """Return the axis label of the observed value."""
        names = self.spec.reader.names
        if "value" in names:
            return self.label(names["value"])
        return f"Value between columns {names['lower']} and {names['upper']}"

    @property
    def scale(self) -> AsinhScale:
        """Return the scale of the value's axis. With `by`, it is that of the first group."""
        return self.fits.scale(next(iter(self.result.conditions)))

    def panels(self, wanted: Sequence[str]) -> list[Panel]:
        """Return a panel for each of these keys of the result's `conditions`."""
        self.fits.selection()
        parts = [self.fits.parts(key, as_measured=True) for key in wanted]
        rows = [self.fits.sample(key).measured[self.places(key)] for key in wanted]
        piles = [[pile.value for pile in self.fits.sample(key).reading.piles] for key in wanted]
        return [Panel(*each) for each in zip(rows, parts, piles, strict=True)]

    def places(self, key: str) -> Ints:
        """Return the places of a condition's rows in its sample, without its outliers."""
        first, last = self.fits.groups(key)[[0, -1]]
        sample = self.fits.sample(key)
        own = np.flatnonzero((sample.group >= first) & (sample.group <= last))
        return np.setdiff1d(own, sample.outliers, assume_unique=True)

    def weight_columns(self) -> list[str]:
        """Return the columns that the formulas of weights use."""
        return self._columns_in([part.weight for part in self.spec.components if part.weight])

    def field_columns(self) -> list[str]:
        """Return the columns that the formulas of the components' fields use."""
        return self._columns_in([f for part in self.spec.components for f in part.fields.values()])

    def _columns_in(self, formulas: Sequence[Expr]) -> list[str]:
        used = {each.value for each in self.spec.symbols_in(formulas)}
        return [name for name in self.spec.covariates if name in used]
