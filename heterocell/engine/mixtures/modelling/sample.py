"""The rows that a fit works on, in groups that share a condition and covariates."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
import polars as pl

from heterocell.engine.arrays import Bools, Floats, Ints
from heterocell.engine.censoring.notices import reading_warnings
from heterocell.engine.censoring.observations import STOPPED, Observations, ObservedValues
from heterocell.engine.distributions.family import DataRange
from heterocell.engine.formulas.expression import Expr
from heterocell.engine.mixtures.modelling.cells import CellCounts
from heterocell.engine.mixtures.modelling.specification import CONDITION, Slot, Specification
from heterocell.engine.tables.columns import lookalike_warnings, match_label, measurements
from heterocell.engine.tables.conditions import conditions_of
from heterocell.engine.tables.groups import Levels, is_empty, levels_of, partition, places_by_code
from heterocell.engine.tables.selection import SelectedRows
from heterocell.schemas.base import Notice
from heterocell.schemas.observations import Censoring, CensorType, Pile
from heterocell.schemas.problems import InvalidInputError, suggestion

MAX_REPLICATES = 200


@dataclass
class Groups:
    """The level of each column of labels, and each covariate, by group in order of condition."""

    levels: dict[str, Levels]
    covariates: dict[str, Floats]

    @property
    def conditions(self) -> list[str]:
        """Return the labels of the conditions."""
        return self.levels[CONDITION].labels

    @property
    def condition(self) -> Ints:
        """Return the number of each group's condition."""
        return self.levels[CONDITION].codes


def presence_table(
    names: Sequence[str],
    structure: Mapping[str, Sequence[str]],
    conditions: list[str],
    strict: bool,
) -> Bools:
    """Return which components each condition has, with the shape (conditions, components).

    With `strict`, it is an error if `structure` names a condition that no row has.
    """
    present = np.ones((len(conditions), len(names)), dtype=bool)
    places = {label: place for place, label in enumerate(conditions)}
    for wanted, listed in structure.items():
        label = wanted if wanted in places else match_label(wanted, conditions)
        if label is not None:
            present[places[label]] = [name in listed for name in names]
        elif strict:
            hint = suggestion(wanted, conditions)
            raise InvalidInputError(f"structure: no row has the condition {wanted!r}. {hint}")
    return present


def conditions_using(spec: Specification, present: Bools) -> dict[Slot | str, Bools]:
    """Return for each slot and covariate whether it enters the likelihood of each condition."""
    found: dict[Slot | str, Bools] = {}

    def note(roots: Sequence[Expr], conditions: Bools) -> None:
        for each in spec.symbols_in(roots):
            found[each.value] = found.get(each.value, conditions) | conditions

    everywhere = np.ones(len(present), dtype=bool)
    for k, part in enumerate(spec.parts):
        here = present[:, k] if k < len(spec.components) else everywhere
        note(list(part.fields.values()), here)
        note([part.weight] if part.weight else [], here & (present.sum(axis=1) > 1))
    note([spec.scale, spec.offset], everywhere)
    sharing = present[:, list(spec.logits)]
    for index, slot in enumerate(spec.logits.values()):
        # The first of a condition's free weights is the reference of the others.
        own = slot.column is not None
        others = sharing[:, :index] if own else np.delete(sharing, index, axis=1)
        found[slot] = sharing[:, index] & others.any(axis=1)
    return found


class Sample:
    """The observations of a fit, with each row's `group`.

    `rows`, `cells` and `piles` are on the `scale` of the fit. `stored` repeats how an earlier job
    read these rows.
    """

    def __init__(
        self, spec: Specification, selection: SelectedRows, stored: Censoring | None = None
    ) -> None:
        self.selection = selection = selection.without_missing(_missing(spec, selection))
        self._warnings = list(selection.warnings)
        levels = {CONDITION: conditions_of(selection, spec.condition_columns)}
        levels |= {name: levels_of(selection, name, "a formula") for name in spec.level_columns}
        parts = {name: levels_of(selection, name, "condition") for name in spec.condition_columns}
        for column, each in (parts | levels).items():
            self._warnings += lookalike_warnings(column, each.labels) if column else []
        strata = levels[CONDITION].codes
        if spec.replicate:
            replicates = levels[spec.replicate]
            strata = strata * len(replicates.labels) + replicates.codes
        self.reading = spec.reader.read(selection, spec.positive, strata, stored)
        self.scale = self.reading.scale
        self.rows = self.scale.of_rows(self.reading.rows)
        # The rows that are set aside. They keep their places, with a count of 0.
        self.outliers: Ints = np.zeros(0, dtype=np.int64)
        covariates = {
            name: np.nan_to_num(measurements(selection.frame[name], "a formula", selection.rows))
            for name in spec.covariates
        }
        self.group = levels[CONDITION].codes
        keys = [each.codes for each in levels.values()][1:]
        keys += [np.unique(values, return_inverse=True)[1] for values in covariates.values()]
        for codes in keys:
            combined = self.group * (codes.max() + 1) + codes
            self.group = np.unique(combined, return_inverse=True)[1]
        if keys or parts:
            first = np.empty(self.group.max() + 1, dtype=np.int64)
            first[self.group] = np.arange(len(self.group))
            levels |= parts
            levels = {name: Levels(each.labels, each.codes[first]) for name, each in levels.items()}
            covariates = {name: values[first] for name, values in covariates.items()}
        else:
            labels = levels[CONDITION].labels
            levels = {CONDITION: Levels(labels, np.arange(len(labels)))}
        self.groups = Groups(levels, covariates)
        self.present = presence_table(
            spec.names, spec.request.structure, self.groups.conditions, strict=not spec.by
        )
        self._check(spec)

    def without(self, outliers: Ints, reading: ObservedValues | None = None) -> "Sample":
        """Return a copy with just these rows set aside, and with `reading` if one is given."""
        if reading is None and np.array_equal(outliers, self.outliers):
            return self
        other = copy(self)
        other.reading = reading or self.reading
        for name, attribute in vars(Sample).items():
            if isinstance(attribute, cached_property):
                vars(other).pop(name, None)
        count = other.reading.rows.cells.copy()
        count[outliers] = 0
        rows = self.scale.of_rows(reading.rows) if reading else self.rows
        other.rows = replace(rows, count=count)
        other.outliers = outliers
        return other

    @property
    def measured(self) -> Observations:
        """Return `rows` in the units of the column."""
        return replace(self.reading.rows, count=self.rows.count)

    @cached_property
    def by_kind(self) -> np.ndarray:
        """Return the number of cells of each kind of row (see `STOPPED`)."""
        if self.rows.count is None:
            return np.array([np.sum(self.rows.kind == kind) for kind in range(2 * STOPPED)])
        return np.bincount(self.rows.kind, self.rows.count, 2 * STOPPED)

    @property
    def n_cells(self) -> int:
        """Return the number of cells, outliers aside."""
        return int(self.by_kind.sum())

    @cached_property
    def cells(self) -> CellCounts:
        """Return the distinct rows with their counts."""
        return CellCounts.collapsed(self.group, self.rows)

    @cached_property
    def thinned(self) -> CellCounts:
        """Return the small copy of `cells` on which the search for an optimum runs."""
        return self.cells.thinned(self.groups.condition, self.groups.covariates.values())

    @cached_property
    def finely_binned(self) -> CellCounts:
        """Return the larger copy of `cells` on which the optima of a search are compared."""
        return self.cells.finely_binned(self.groups.condition)

    @cached_property
    def axis(self) -> Callable[[bool], DataRange]:
        """Return `cells.axis`, which computes the range on each scale only once."""
        return cache(self.cells.axis)

    def rows_by_condition(self) -> list[Ints]:
        """Return the places of each condition's rows."""
        return places_by_code(self.groups.condition[self.group])

    def censoring(self) -> Censoring:
        """Return how the cells were read, as a result reports it."""
        counts = self.by_kind.reshape(2, -1).sum(axis=0)
        reading = self.reading
        return Censoring(
            **{kind.name.lower(): int(counts[kind]) for kind in CensorType},
            rounded_to=reading.rounded_to,
            outliers=int(reading.rows[self.outliers].cells.sum()),
            piles=list(reading.piles),
            gate=reading.gate,
            cofactor=self.scale.cofactor,
        )

    @cached_property
    def piles(self) -> list[Pile]:
        """Return the piles that have cells which are not set aside."""
        return list(map(self.scale.of_pile, self._measured_piles))

    @cached_property
    def _measured_piles(self) -> list[Pile]:
        pile = self.reading.pile
        kept = set() if pile is None else set(pile[self.rows.cells > 0].tolist())
        return [each for index, each in enumerate(self.reading.piles) if index in kept]

    @property
    def warnings(self) -> list[Notice]:
        """Return warnings of what was decided about the rows without the request saying so."""
        found = reading_warnings(self.reading, self.outliers, self._measured_piles, self.n_cells)
        return [*self._warnings, *found]

    def _check(self, spec: Specification) -> None:
        counts = self.censoring()
        law = spec.request.censoring
        if not self.n_cells:
            raise InvalidInputError("observe.count: every count is 0, so there are no cells.")
        for side, count in (("left", counts.left), ("right", counts.right)):
            if count == self.n_cells:
                raise InvalidInputError(
                    f"observe: every cell is {side}-censored, so no distribution can be fitted. "
                    "Check event and limits."
                )
        count = len(self.groups.levels[spec.replicate].labels) if spec.replicate else 2
        if not 2 <= count <= MAX_REPLICATES:
            raise InvalidInputError(
                f"replicate: column {spec.replicate!r} has {count:,} different values. "
                f"The spread between replicates takes from 2 to {MAX_REPLICATES}."
            )
        if law and "truncation.lower" in spec.reader.names:
            raise InvalidInputError(
                "censoring: it cannot be modelled where tracks start late. Leave those tracks "
                "out with where and give observe.truncation as {}, or leave censoring out."
            )
        if law and self.reading.gate:
            raise InvalidInputError(
                "censoring: it cannot be modelled where a gate has cut the observed values. "
                "Leave out the gate, or censoring."
            )
        time = spec.ode_time.value
        if np.min(self.groups.covariates.get(time, 0) if isinstance(time, str) else time) < 0:
            raise InvalidInputError("ode.time: a time is below 0, where the model starts.")
        if law and not self.by_kind[STOPPED + CensorType[law.side.upper()]]:
            raise InvalidInputError(
                f"censoring: no cell has a censoring time on the {law.side}. "
                "Change side, or leave censoring out."
            )


def split_by(spec: Specification, selection: SelectedRows) -> tuple[SelectedRows, dict[str, Ints]]:
    """Return the rows that have a label in the column `by`, and each label's places among them."""
    selection = selection.without_missing(is_empty(selection.frame[str(spec.by)]))
    return selection, partition(selection, str(spec.by))


def _missing(spec: Specification, selection: SelectedRows) -> Bools:
    """Return whether each row must be left out for lack of a value.

    A covariate is needed only in the conditions whose formulas use it. A condition is left out if
    all of its counts are 0.
    """
    frame = selection.frame
    missing = spec.reader.missing(frame)
    for name in filter(None, (*spec.condition_columns, spec.replicate)):
        missing = missing | is_empty(frame[name])
    if spec.condition and "count" in spec.reader.names:
        counted = frame[spec.reader.names["count"]].cast(pl.Float64, strict=False).to_numpy() != 0
        codes = conditions_of(selection, spec.condition_columns).codes
        missing = missing | ((np.bincount(codes, counted & ~missing) == 0)[codes] & counted.any())
    empty = {name: is_empty(frame[name]) for name in (*spec.level_columns, *spec.covariates)}
    if any(rows.any() for rows in empty.values()):
        labels, codes = conditions_of(selection, spec.condition_columns)
        present = presence_table(spec.names, spec.request.structure, labels, strict=False)
        for key, conditions in conditions_using(spec, present).items():
            if column := key.column if isinstance(key, Slot) else key:
                missing = missing | (empty[column] & conditions[codes])
    return missing
