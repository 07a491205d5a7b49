"""Draws new cells from a fit, and censors and rounds them as the measured ones were."""

import numpy as np
from scipy import special

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.censoring.observations import STOPPED, Observations, limited
from heterocell.engine.censoring.recording import Recorder
from heterocell.engine.mixtures.fitting.dishes import with_own_fields
from heterocell.engine.mixtures.fitting.fit import MixtureFit
from heterocell.engine.mixtures.modelling.cells import CellCounts
from heterocell.engine.mixtures.modelling.misfit import fitted_shares
from heterocell.schemas.mixture import Limits
from heterocell.schemas.observations import CensorType
from heterocell.schemas.problems import InvalidInputError

MAX_BOOTSTRAP_CELLS = 5_000_000
_MAX_BOOTSTRAP_VALUES = 2_000_000_000


def check_bootstrap(cells: int, draws: int, remedy: str) -> None:
    """Refuse a bootstrap that would take too long."""
    if cells > MAX_BOOTSTRAP_CELLS or cells * draws > _MAX_BOOTSTRAP_VALUES:
        raise InvalidInputError(
            f"draws: this bootstrap would make {draws:,} datasets of {cells:,} cells. The limits "
            f"are {MAX_BOOTSTRAP_CELLS:,} cells in one dataset, and {_MAX_BOOTSTRAP_VALUES:,} in "
            f"all of them together. {remedy}"
        )


class _Copula:
    """A Gaussian copula that makes the rows of a simulated cell agree as the measured ones do."""

    def __init__(self, shares: Floats, ids: Ints, condition: Ints) -> None:
        # A column for each condition, and further ones where a cell has several rows in it.
        pairs = ids * (condition.max() + 1) + condition
        order = np.argsort(pairs, kind="stable")
        repeat = np.empty_like(order)
        repeat[order] = np.arange(len(order)) - np.searchsorted(pairs[order], pairs[order])
        column = np.unique(condition * (repeat.max() + 1) + repeat, return_inverse=True)[1]
        self._places = ids, column
        self._cells = ids.max() + 1
        scores = special.ndtri(shares.clip(1e-6, 1 - 1e-6))
        table = np.zeros((self._cells, column.max() + 1))
        table[self._places] = scores - (np.bincount(column, scores) / np.bincount(column))[column]
        # A column without any spread is independent of the others.
        loadings = np.vstack([np.linalg.qr(table, mode="r"), 1e-9 * np.eye(table.shape[1])])
        self._loadings = np.linalg.qr(loadings / np.linalg.norm(loadings, axis=0), mode="r")

    def draw(self, random: np.random.Generator) -> Floats:
        scores = random.standard_normal((self._cells, len(self._loadings))) @ self._loadings
        return np.asarray(special.ndtr(scores[self._places]))


def bootstrap_of(
    fit: MixtureFit, group: Ints | None = None, own: Ints | None = None
) -> "Resampler":
    """Return a resampler that keeps the differences between dishes, and each cell's rows alike.

    `group` gives the sample's rows other groups, which `own` maps to those of the fit.
    """
    rows = fit.sample.rows
    if fit.ids is not None:
        used = rows.cells > 0
        cells = CellCounts(fit.sample.group if group is None else group, rows)[used]
        return Resampler(fit, cells, own, fit.ids[used])
    source = with_own_fields(fit, fit.sample.cells) if fit.spec.replicate else fit
    return Resampler(source, None if group is None else CellCounts.collapsed(group, rows), own)


class Resampler:
    """Draws cells, each `like` a row of `cells`. `own` maps their groups to those of the fit."""

    def __init__(
        self,
        fit: MixtureFit,
        cells: CellCounts | None = None,
        own: Ints | None = None,
        ids: Ints | None = None,
    ) -> None:
        self.fit, self.cells = fit, fit.sample.cells if cells is None else cells
        self.own_group = self.cells.group if own is None else own[self.cells.group]
        self.condition = fit.model.groups.condition[self.own_group]
        rows, law = self.cells.rows, fit.spec.request.censoring
        self._copula = None
        if ids is not None:
            low, high = fitted_shares(fit.cdf, CellCounts(self.own_group, rows))
            self._copula = _Copula((low + high) / 2, ids, self.condition)
        self._law_side = CensorType[law.side.upper()] if law else None
        reach, scale = fit.sample.reading.reach, fit.sample.scale
        self.recorder = Recorder(rows, self.condition, reach, scale, self._law_side)
        limits = fit.spec.reader.limits
        self._limits = limits and Limits(**{k: v and scale.forward(v) for k, v in limits})

    def bootstrap(self, random: np.random.Generator) -> tuple[Ints, Observations]:
        """Return the groups and the observations of as many new cells as were measured."""
        like = np.repeat(np.arange(len(self.cells)), self.cells.rows.cells.astype(np.int64))
        return self.cells.group[like], self.recorded(self.draw(like, random)[0], like, random)

    def draw(self, like: Ints, random: np.random.Generator) -> tuple[Floats, Ints]:
        """Return the true value and the component of a new cell for each of the rows `like`."""
        fit, parts = self.fit, self.fit.spec.components
        window = self.cells.rows.window
        group = self.own_group[like]
        low, high = np.zeros((len(parts), 1)), np.ones((len(parts), 1))
        if window:
            laws = [(part.family, fit.fields_of(k, group)) for k, part in enumerate(parts)]
            ends = [[law.cdf(end[like], *own) for law, own in laws] for end in window]
            low, high = np.array(ends)
        weights = fit.fields.T[fit.model.offsets[: len(parts)]][:, group].clip(0)
        cumulative = (weights * (high - low)).cumsum(axis=0)
        quantiles = self._copula.draw(random)[like] if self._copula else random.random(len(like))
        reached = quantiles * cumulative[-1]
        component = (reached > cumulative).sum(axis=0)
        values = np.empty(len(like))
        for k, part in enumerate(parts):
            own = np.flatnonzero(component == k)
            given = fit.fields_of(k, group[own])
            if not (window or self._copula):
                values[own] = part.family.draw(len(own), random, *given)
                continue
            if self._copula:
                before = cumulative[k - 1, own] if k else 0
                shares = (reached[own] - before) / (cumulative[k, own] - before)
            else:
                shares = random.random(len(own))
            if window:
                shares = low[k, own] + (high - low)[k, own] * shares
            values[own] = part.family.quantile(shares, *given)
        if fit.spec.positive:
            values = np.maximum(values, np.finfo(float).tiny)
        return np.clip(values, window[0][like], window[1][like]) if window else values, component

    def stops(self, like: Ints, random: np.random.Generator) -> Floats:
        """Return the least and the most that could be recorded of cells, as (2, cells)."""
        earliest, latest = self.recorder.stops(np.zeros(len(like)), like, random)
        if self._limits and self._limits.lower is not None:
            earliest = earliest.clip(min=self._limits.lower)
        if self._limits and self._limits.upper is not None:
            latest = latest.clip(max=self._limits.upper)
        return np.array([earliest, latest])

    def recorded(self, values: Floats, like: Ints, random: np.random.Generator) -> Observations:
        """Return what would have been recorded of cells with these true values."""
        fit, window = self.fit, self.cells.rows.window
        rows, earliest, latest = self.recorder.record(values, like, random)
        if self._law_side:
            law = fit.spec.parts[-1].family
            sign = 1 if self._law_side == CensorType.RIGHT else -1
            fields = fit.fields_of(len(fit.names), self.own_group[like])
            stop = law.draw(len(like), random, *fields)
            first = sign * stop < np.minimum(sign * values, latest if sign > 0 else -earliest)
            if any(reach := fit.sample.reading.reach):
                stop = self.recorder.ranges(stop, random)[1] - reach[1]
            rows.lower[first], rows.upper[first] = stop[first], stop[first]
            rows.kind[first] = self._law_side + STOPPED
        rows = limited(rows, self._limits)
        return rows.truncated((window[0][like], window[1][like])) if window else rows
