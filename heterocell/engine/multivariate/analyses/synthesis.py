"""Cells drawn from a fit of several columns, each measured like a real one."""

from functools import cached_property

import numpy as np
import polars as pl

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.mixtures.analyses import synthesis
from heterocell.engine.multivariate.fitting.fit import MultivariateFit
from heterocell.engine.multivariate.likelihood.layout import INTERVAL, LEFT, MISSING, RIGHT
from heterocell.engine.multivariate.modelling.columns import bounds_of
from heterocell.engine.multivariate.modelling.specification import MultivariateSpecification
from heterocell.engine.tables.groups import places_by_code
from heterocell.schemas.mixture import Limits
from heterocell.schemas.problems import InvalidInputError
from heterocell.schemas.resources import Column

# A cell outside its window is drawn again, up to so many times.
_MOST_DRAWS = 100_000
_SIDES = np.array([[-0.5], [0.5]])
_ENDINGS = ("", "_lower", "_upper")


def _design_columns(spec: MultivariateSpecification) -> dict[str, Column]:
    names = [name for name in spec.design_columns if name not in spec.observed]
    return {each.name: each for each in spec.columns if each.name in names}


def synthetic_columns(spec: MultivariateSpecification) -> list[Column]:
    """Return the columns of a synthetic table: those of the design, then those that are drawn."""
    columns = [
        Column(name=k, type=each.type, role=each.role and "group", order=each.order)
        for k, each in _design_columns(spec).items()
    ]
    columns.append(Column(name="component", type="text", role="membership"))
    columns += [
        Column(name=name + end, type="number", role="observed")
        for name in spec.observed
        for end in _ENDINGS
    ]
    taken: set[str] = set()
    for column in reversed(columns):
        while column.name in taken:
            column.name += "_input"
        taken.add(column.name)
    return columns


class MeasuredSampler:
    """Draws cells that have the group, the window, the limits and the gaps of measured rows."""

    def __init__(self, fit: MultivariateFit) -> None:
        self._fit, self._cells = fit, fit.sample.cells
        self._components = fit.model.components(fit.x)
        self._roots = np.linalg.cholesky(self._components.covariances)

    def draw(self, like: Ints, random: np.random.Generator) -> tuple[Floats, Ints]:
        """Return true values (columns, rows) on the fitted scale, and each one's component."""
        values, component = self._unrestricted(like, random)
        if self._cells.windows is None:
            return values, component
        outside = np.arange(len(like))
        windows = np.array(bounds_of(self._cells.windows))[..., like * self._cells.own_windows]
        for _ in range(_MOST_DRAWS):
            low, high = windows[..., outside]
            outside = outside[
                ((values[:, outside] < low) | (values[:, outside] > high)).any(axis=0)
            ]
            if not len(outside):
                return values, component
            values[:, outside], component[outside] = self._unrestricted(like[outside], random)
        raise InvalidInputError(
            "fit: almost none of its cells pass its gate, so none can be drawn."
        )

    def _unrestricted(self, like: Ints, random: np.random.Generator) -> tuple[Floats, Ints]:
        weights, means, _, df = self._components
        group, count = self._cells.group[like], weights.shape[1]
        ends = weights.cumsum(axis=1)[group]
        component = (random.random((len(like), 1)) * ends[:, -1:] >= ends).sum(axis=1)
        values = random.standard_normal((len(like), means.shape[2]))
        for code, rows in enumerate(
            places_by_code(self._fit.model.stratum[group] * count + component)
        ):
            if len(rows):
                own = divmod(code, count)
                mixing = (
                    1 if np.isinf(df[own]) else random.chisquare(df[own], (len(rows), 1)) / df[own]
                )
                values[rows] = means[own] + values[rows] @ self._roots[own].T / np.sqrt(mixing)
        return values.T, component

    def recorded(self, values: Floats, like: Ints) -> Floats:
        """Return the bounds (2, columns, rows) that would be recorded, in the columns' units."""
        sample, bounds = self._fit.sample, np.empty((2, *values.shape))
        measured = self._cells[like].values
        for j, (column, reader) in enumerate(zip(sample.columns, sample.spec.readers, strict=True)):
            true, kinds = column.to_column_units(values[j]), measured.kind[j]
            bounds[:, j] = true
            if step := column.reach[1] - column.reach[0]:
                bounds[:, j] = column.origin + step * (
                    np.floor((true - column.origin) / step) + _SIDES + 0.5
                )
            elif (ranged := kinds == INTERVAL).any():
                width = 2 * measured.half_width[j, ranged]
                steps = np.round((values[j, ranged] - measured.value[j, ranged]) / width)
                bounds[:, j, ranged] = column.to_column_units(
                    measured.value[j, ranged] + width * (steps + _SIDES)
                )
            limits, piles = reader.limits or Limits(), column.reading.piles
            floors = [limits.lower, *(each.upper for each in piles if each.side == "lower")]
            ceilings = [limits.upper, *(each.lower for each in piles if each.side == "upper")]
            own = column.to_column_units(measured.value[j])
            floor = np.where(
                kinds == LEFT, own, min((e for e in floors if e is not None), default=-np.inf)
            )
            ceiling = np.where(
                kinds == RIGHT, own, max((e for e in ceilings if e is not None), default=np.inf)
            )
            low, high = bounds[:, j]
            cases = [kinds == MISSING, true <= floor, true >= ceiling]
            low[:] = np.select(cases, [-np.inf, -np.inf, ceiling], low)
            high[:] = np.select(cases, [np.inf, floor, np.inf], high)
        return bounds


class MultivariateSynthesiser:
    """Draws a table with `cells` in each condition, or by default as many as were measured."""

    def __init__(self, fit: MultivariateFit, cells: int | None, seed: int) -> None:
        self._fit, self._sampler, self._cells, self._seed = fit, MeasuredSampler(fit), cells, seed
        self.rows = synthesis.rows_of(cells, len(fit.conditions), fit.sample.n_cells)

    @cached_property
    def _by_condition(self) -> tuple[Ints, Floats, Ints]:
        """The rows in the order of their conditions, their running count, and each one's cells."""
        condition, count = self._fit.sample.condition, self._fit.sample.cells.count
        order = np.argsort(condition, kind="stable")
        return order, count[order].cumsum(), np.bincount(condition, count).astype(np.int64)

    def table(self, start: int, stop: int) -> pl.DataFrame:
        """Return a range of the rows. It depends only on the seed and the range."""
        fit, (order, counted, sizes) = self._fit, self._by_condition
        random, places = np.random.default_rng([self._seed, start]), np.arange(start, stop)
        if self._cells is not None:
            condition = places // self._cells
            places = (sizes.cumsum() - sizes)[condition] + random.integers(sizes[condition])
        like = order[np.searchsorted(counted, places, "right")]
        values, component = self._sampler.draw(like, random)
        bounds = self._sampler.recorded(values, like)
        series = [fit.sample.selection.frame[name][like] for name in _design_columns(fit.spec)]
        series.append(pl.Series(fit.names)[np.argsort(fit.order)[component]])
        for j, column in enumerate(fit.sample.columns):
            for numbers in (column.to_column_units(values[j]), *bounds[:, j]):
                series.append(
                    pl.Series(np.where(np.isinf(numbers), np.nan, numbers), nan_to_null=True)
                )
        pairs = zip(series, synthetic_columns(fit.spec), strict=True)
        return pl.DataFrame([each.alias(column.name) for each, column in pairs])
