"""A table of cells drawn from a fit."""

import numpy as np
import polars as pl

from heterocell.engine.mixtures.analyses.resampling import Resampler
from heterocell.engine.mixtures.fitting.fit import MixtureFit
from heterocell.engine.mixtures.modelling.specification import Specification
from heterocell.engine.tables.row_formulas import RowFormula
from heterocell.engine.tables.saturation import saturating
from heterocell.schemas.problems import InvalidInputError
from heterocell.schemas.resources import Column

MAX_SYNTHETIC_ROWS = 100_000_000


def rows_of(cells: int | None, conditions: int, measured: int) -> int:
    """Return the rows of a table with `cells` in each condition, or refuse too many."""
    rows = measured if cells is None else cells * conditions
    if rows > MAX_SYNTHETIC_ROWS:
        raise InvalidInputError(
            f"cells: that makes {rows:,} rows in all conditions together, and the limit is "
            f"{MAX_SYNTHETIC_ROWS:,}. Ask for fewer cells."
        )
    return rows


def _design(spec: Specification) -> dict[str, Column]:
    """Return the columns that describe a group, by their keys in `Groups`."""
    columns = {
        name: Column(name=name, type="text", role="group")
        for name in (*spec.condition_columns, *spec.level_columns)
        if name not in spec.covariates
    }
    columns |= {name: Column(name=name, type="number") for name in spec.covariates}
    for source in spec.columns:
        if source.name in columns:
            columns[source.name].order = source.order
    return columns


def _may_be_truncated(spec: Specification) -> bool:
    """Return whether the request, or a gate, may give cells a window. The fit need not have run."""
    gated = [column.name for column in spec.columns if column.gate]
    needed = RowFormula(spec.request.where, spec.columns, "where").needed
    gated += needed
    if any(c.name in needed and (c.compensated or c.formula) for c in spec.columns):
        gated += saturating(spec.columns)
    names = spec.reader.names
    stated = spec.request.observed[0].truncation or "truncation.lower" in names
    return bool(stated) or names.get("value") in gated


def synthetic_columns(spec: Specification) -> list[Column]:
    """Return the columns of a synthetic table: those of the design, then those that are drawn."""
    window = ["window_lower", "window_upper"] if _may_be_truncated(spec) else []
    drawn = [Column(name="component", type="text", role="membership")]
    observed = ("value", "lower", "upper", *window)
    drawn += [Column(name=name, type="number", role="observed") for name in observed]
    taken = {column.name for column in drawn}
    design = [
        c.model_copy(update={"name": c.name + "_input" * (c.name in taken)})
        for c in _design(spec).values()
    ]
    return design + drawn


class Synthesiser:
    """Draws cells, each with the covariates and follow-up of a measured one of its condition."""

    def __init__(self, fit: MixtureFit, cells: int | None, seed: int) -> None:
        self._fit, self._resampler = fit, Resampler(fit)
        self._cells = cells
        self._seed = seed
        self._windowed = _may_be_truncated(fit.spec)
        counts = self._resampler.cells.rows.cells
        sizes = np.bincount(self._resampler.condition, counts)
        self._sizes = sizes[sizes > 0]
        self._counted = counts.cumsum()
        self.rows = rows_of(cells, len(self._sizes), fit.sample.n_cells)

    def table(self, start: int, stop: int) -> pl.DataFrame:
        """Return a range of the rows. It depends only on the seed and the range."""
        fit, resampler, groups = self._fit, self._resampler, self._fit.model.groups
        random = np.random.default_rng([self._seed, start])
        places = np.arange(start, stop)
        if self._cells is not None:
            sizes, ends = (a[places // self._cells] for a in (self._sizes, self._sizes.cumsum()))
            places = (ends - sizes).astype(np.int64) + random.integers(sizes.astype(np.int64))
        like = np.searchsorted(self._counted, places, "right")
        values, component = resampler.draw(like, random)
        rows = resampler.recorded(values, like, random)
        group = resampler.cells.group[like]
        series = [
            pl.Series(groups.covariates[key][group])
            if key in groups.covariates
            else pl.Series(groups.levels[key].labels)[groups.levels[key].codes[group]]
            for key in _design(fit.spec)
        ]
        series.append(pl.Series(fit.names)[component])
        window = (rows.window or np.full((2, len(like)), np.inf)) if self._windowed else ()
        for numbers in map(fit.sample.scale.as_recorded, (values, *rows.bounds(), *window)):
            series.append(pl.Series(np.where(np.isinf(numbers), np.nan, numbers), nan_to_null=True))
        pairs = zip(series, synthetic_columns(fit.spec), strict=True)
        return pl.DataFrame([each.alias(column.name) for each, column in pairs])
