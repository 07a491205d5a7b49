"""The rows that a fit of several columns works on."""

from copy import copy
from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl

from heterocell.engine.arrays import Bools, Floats, Ints
from heterocell.engine.censoring.notices import reading_warnings
from heterocell.engine.mixtures.modelling.sample import Sample
from heterocell.engine.multivariate.likelihood.cells import CellValues
from heterocell.engine.multivariate.likelihood.layout import EXACT, LEFT, MISSING, RIGHT, Values
from heterocell.engine.multivariate.modelling.columns import (
    ObservedColumn,
    between,
    rounded,
    scaled,
    with_jacobian,
)
from heterocell.engine.multivariate.modelling.specification import (
    MultivariateSpecification,
    about_item,
)
from heterocell.engine.tables.columns import numbers
from heterocell.engine.tables.groups import places_by_code
from heterocell.engine.tables.selection import SelectedRows
from heterocell.schemas.base import Notice
from heterocell.schemas.observations import Censoring, CensorType
from heterocell.schemas.problems import InvalidInputError, quoted

# A column is refused if the others leave less than this share of its variance unexplained.
_COLLINEAR = 1e-9
_CHECKED_ROWS = 2000


class MultivariateSample:
    """The `cells` of a fit, and the `design` of their groups: conditions, replicates, covariates.

    A row is kept if any of its values is known. `stored` repeats how an earlier job read the rows.
    """

    def __init__(
        self,
        spec: MultivariateSpecification,
        selection: SelectedRows,
        stored: Censoring | None = None,
    ) -> None:
        self.spec = spec
        missing = np.array([reader.missing(selection.frame) for reader in spec.readers])
        empty = np.logical_and.reduce(missing)
        kept = selection.without_missing(empty)
        self.design, group = _design(spec, kept)
        self.selection = kept.without_missing(group < 0)
        if len(self.selection.frame) < len(empty):
            missing, group = missing[:, ~empty][:, group >= 0], group[group >= 0]
        self.groups = self.design.groups
        self.columns: list[ObservedColumn] = []
        # How each value was read, also where the likelihood takes a narrow interval as exact.
        self.read_as = np.full(missing.shape, MISSING, dtype=np.int8)
        self._log_jacobian: Floats | None = None
        self.whole = self.cells = self._read(missing, group, stored)
        # The rows that are set aside. They keep their places in `cells`, with a count of 0.
        self.outliers: Ints = np.zeros(0, dtype=np.int64)
        self.spreads = np.array([each.spread for each in self.columns])
        self._check()

    def _read(self, missing: Bools, group: Ints, stored: Censoring | None) -> CellValues:
        spec, selection = self.spec, self.selection
        value, kind = np.empty(missing.shape), np.empty_like(self.read_as)
        half_width, rounding = np.zeros((len(value), 0)), np.zeros(len(value))
        windows = {}
        strata = self.dishes[group] if self.dishes.any() else group
        for j, (name, reader) in enumerate(zip(spec.observed, spec.readers, strict=True)):
            lacking = missing[j].any()
            known = np.flatnonzero(~missing[j]) if lacking else slice(None)
            own = replace(
                selection, frame=selection.frame[list(dict.fromkeys(reader.names.values()))]
            )
            with about_item(j):
                if missing[j].all():
                    raise InvalidInputError(f"observe: column {name!r} has no value. Leave it out.")
                own = own.without_missing(missing[j])
                earlier = stored and stored.columns[name]
                reading = reader.read(own, spec.family.positive, strata[known], earlier)
            found = {
                "rounded_to": reading.rounded_to,
                "piles": list(reading.piles),
                "gate": reading.gate,
            }
            about = Censoring(
                exact=0, left=0, right=0, interval=0, cofactor=reading.scale.cofactor, **found
            )
            warnings = list(reading_warnings(reading, group[:0], reading.piles, 0))
            part, column = scaled(
                ObservedColumn(
                    name, spec.family.positive, reading.scale, 0, about, reading.reach, warnings
                ),
                reading,
            )
            self.columns.append(column)
            if lacking:
                value[j], kind[j] = np.nan, MISSING
            value[j, known], kind[j, known], rounding[j] = part.value, part.kind, part.rounding
            self.read_as[j, known] = reading.rows.censor_type
            if part.half_width is not None:
                half_width = half_width if half_width.size else np.zeros(value.shape)
                half_width[j, known] = part.half_width
            if part.log_jacobian is not None:
                if self._log_jacobian is None:
                    self._log_jacobian = np.zeros(len(group))
                self._log_jacobian[known] += part.log_jacobian
            if reading.rows.window:
                windows[j] = (
                    known,
                    np.array([column.to_fitted_scale(e) for e in reading.rows.window]),
                )
        count = np.ones(len(group))
        if spec.count:
            count = np.array(numbers(selection.frame[spec.count], "observe.count", selection.rows))
        values = Values(value, kind, half_width, rounding)
        return CellValues(values, count, group, _windows(windows, len(value), len(group)))

    @property
    def dishes(self) -> Ints:
        """Return for each group the number of its combination of condition and replicate."""
        pairs = self.groups.condition * (self.replicate.max() + 1) + self.replicate
        return np.asarray(np.unique(pairs, return_inverse=True)[1])

    @property
    def replicate(self) -> Ints:
        """Return each group's replicate, which is 0 if the request names none."""
        column = self.spec.design.replicate
        return self.groups.levels[column].codes if column else 0 * self.groups.condition

    @property
    def values(self) -> Floats:
        """Return the values or bounds (columns, rows) on the fitted scale; NaN where missing."""
        return self.cells.values.value

    @property
    def condition(self) -> Ints:
        """Return the number of each row's condition."""
        return self.groups.condition[self.cells.group]

    @property
    def n_cells(self) -> int:
        """Return the number of cells, outliers aside."""
        return int(self.cells.count.sum())

    @property
    def log_jacobian(self) -> float:
        """Return what takes the log-likelihood from the fitted scales to the columns' units."""
        return 0.0 if self._log_jacobian is None else float(self._log_jacobian @ self.cells.count)

    def rows_by_condition(self, most: int) -> list[Ints]:
        """Return up to `most` evenly spaced rows of each condition, among those that have cells."""
        rows = np.flatnonzero(self.cells.count)
        found = [rows]
        if (count := len(self.groups.conditions)) > 1:
            found = [rows[each] for each in places_by_code(self.condition[rows])]
        return [each[:: 1 + len(each) // most] for each in found] + [rows[:0]] * (
            count - len(found)
        )

    def without(self, outliers: Ints) -> "MultivariateSample":
        """Return a copy with just these rows set aside."""
        other = copy(self)
        other.outliers, other.cells = outliers, self.whole
        if len(outliers):
            other.cells = self.whole.counted(self.whole.count.copy())
            other.cells.count[outliers] = 0
        return other

    def cells_within(self, bounds: Floats, like: Ints) -> tuple[CellValues, float]:
        """Return cells in the groups of these rows, and their `log_jacobian`.

        `bounds`, of shape (2, columns, rows), are in the columns' units.
        """
        parts = [
            rounded(
                with_jacobian(column, between(*column.to_fitted_scale(bounds[:, j]))), column.spread
            )
            for j, column in enumerate(self.columns)
        ]
        value, kind = (np.array([part[field] for part in parts]) for field in (0, 1))
        half_width = np.array(
            [0 * like if part.half_width is None else part.half_width for part in parts], float
        )
        values = Values(value, kind, half_width, np.array([part.rounding for part in parts]))
        measured = self.cells[like]
        log_jacobian = sum(
            part.log_jacobian.sum() for part in parts if part.log_jacobian is not None
        )
        return CellValues(values, np.ones(len(like)), measured.group, measured.windows), float(
            log_jacobian
        )

    @cached_property
    def by_dish(self) -> "MultivariateSample":
        """The same rows, with each dish as a condition that shares nothing."""
        request, design = self.spec.request, self.spec.design
        changes = {
            "condition": list(dict.fromkeys([*design.condition_columns, design.replicate])),
            "components": len(design.names),
            "family": self.spec.family_name,
        }
        changes |= {"replicate": None, "shared": [], "structure": {}, "parameters": {}}
        spec = MultivariateSpecification(request.model_copy(update=changes), self.spec.columns)
        return MultivariateSample(spec, self.selection, self.censoring())

    def censoring(self) -> Censoring:
        """Return how the values were read: in all, and in each column."""
        aside, columns = int(self.whole.count[self.outliers].sum()), {}
        for column, kinds in zip(self.columns, self.read_as, strict=True):
            counts = np.array([self.n_cells, 0, 0, 0, 0])
            if kinds.any():
                counts = np.bincount(kinds, self.cells.count, MISSING + 1)
            named = {kind.name.lower(): int(counts[kind]) for kind in CensorType}
            update = {**named, "missing": int(counts[MISSING]), "outliers": aside}
            columns[column.name] = column.reading.model_copy(update=update)
        totals = {
            name: sum(getattr(each, name) for each in columns.values())
            for name in ("exact", "left", "right", "interval", "missing")
        }
        return Censoring(**totals, rounded_to=None, outliers=aside, columns=columns)

    @property
    def warnings(self) -> list[Notice]:
        """Return warnings of what was decided about the rows without the request saying so."""
        by_code: dict[str, list[tuple[str, str]]] = {}
        for column in self.columns:
            for each in column.warnings:
                by_code.setdefault(each.code, []).append((column.name, each.message))
        found = list(self.design.warnings)
        for code, ((name, message), *others) in by_code.items():
            also = f" Likewise in {quoted(name for name, _ in others)}." if others else ""
            found.append(Notice(code=code, message=f"In column {name!r}: {message}{also}"))
        return found

    def _check(self) -> None:
        counted, values = self.cells.count > 0, self.cells.values
        for j, column in enumerate(self.columns):
            kinds = values.kind[j]
            for side, name in ((LEFT, "left"), (RIGHT, "right")):
                if kinds[0] and ((kinds == side) | (kinds == MISSING) | ~counted).all():
                    raise InvalidInputError(
                        f"observe.{j}: every value of {column.name!r} is {name}-censored, so no "
                        "distribution can be fitted. Check event and limits, or leave it out."
                    )
            if not column.spread:
                raise InvalidInputError(
                    f"observe.{j}: all cells have the same value in {column.name!r}. Leave it out."
                )
        # A table of counts may have few rows, but its intervals keep the likelihood finite.
        if (
            rows := np.count_nonzero(counted)
        ) < self.spec.fewest_rows and not values.half_width.size:
            raise InvalidInputError(
                f"observe: {rows:,} rows are too few for the covariance of {len(self.columns)} "
                f"columns, which takes {self.spec.fewest_rows}. Give fewer columns, or covariance "
                "as diagonal."
            )
        if self.spec.request.covariance != "diagonal":
            self._refuse_collinear()

    def _refuse_collinear(self) -> None:
        some = self.cells[:: 1 + len(self.cells) // _CHECKED_ROWS].values
        complete = some.value[:, (some.kind == EXACT).all(axis=0)].T / self.spreads
        if len(complete) <= 2 * len(self.columns):
            return
        centred = complete - np.median(complete, axis=0)
        # Each row counts alike, so that one wild row cannot make the columns look collinear.
        rows = np.column_stack([np.ones(len(centred)), centred])
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
        unexplained = np.linalg.qr(rows).R.diagonal()[1:] ** 2 / (rows[:, 1:] ** 2).sum(0).clip(
            1e-300
        )
        for j in np.flatnonzero((unexplained < _COLLINEAR) & centred.any(axis=0)):
            raise InvalidInputError(
                f"observe.{j}: column {self.columns[j].name!r} follows exactly from those before "
                "it, as a copy or a sum does. Leave it out."
            )


def _design(spec: MultivariateSpecification, selection: SelectedRows) -> tuple[Sample, Ints]:
    """Return a sample with a row for each group, and each row's group; -1 for no label."""
    frame, names, cells = selection.frame, spec.design_columns, spec.cells_column
    index = np.zeros(len(frame), dtype=np.int64)
    first = index[:1]
    if names:
        distinct = (
            frame[names].with_row_index(cells).unique(names, keep="first", maintain_order=True)
        )
        first = distinct[cells].to_numpy()
        numbered = distinct.with_columns(pl.int_range(pl.len()).alias(cells))
        joined = frame[names].join(numbered, names, "left", nulls_equal=True, maintain_order="left")
        index = joined[cells].to_numpy()
    count = None
    if spec.count:
        # A faulty count is refused by its row, once the columns are read.
        count = np.ceil(numbers(frame[spec.count], "observe.count", selection.rows)).clip(0, 1e9)
    sizes = pl.Series(cells, np.bincount(index, count), dtype=pl.Float64)
    table = pl.DataFrame([*(frame[name][first] for name in names), sizes])
    rows = selection.rows[first]
    design = Sample(spec.design, replace(selection, frame=table, rows=rows, gates={}))
    group = np.full(len(table), -1)
    group[np.searchsorted(rows.to_numpy(), design.selection.rows.to_numpy())] = design.group
    return design, group[index] if names else index


def _windows(
    found: dict[int, tuple[Ints | slice, Floats]], columns: int, rows: int
) -> Values | None:
    """Return the windows of truncation, given some columns' known rows and their two ends."""
    if not found:
        return None
    alike = all(isinstance(k, slice) and (ends == ends[:, :1]).all() for k, ends in found.values())
    both = np.full((2, columns, 1 if alike else rows), np.inf) * [[[-1]], [[1]]]
    for j, (known, ends) in found.items():
        both[:, j, known] = ends[:, :1] if alike else ends
    value, kind, half_width, *_ = between(*both)
    assert half_width is not None
    return Values(value, kind, half_width, np.zeros(columns))
