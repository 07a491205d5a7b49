"""A dataset's rows as numbers, the same rows for every set of markers."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import polars as pl

from heterocell.engine.arrays import Bools, Floats, Ints
from heterocell.engine.markers.data import screening, targets
from heterocell.engine.markers.data.roles import Roles
from heterocell.engine.markers.data.transforms import with_best_scale
from heterocell.engine.markers.data.units import Units, find_units, numbers_the_rows
from heterocell.engine.markers.data.variables import Variable, coded_labels
from heterocell.engine.tables.censored_times import lost_early
from heterocell.engine.tables.columns import lookalike_warnings, refuse_first
from heterocell.engine.tables.groups import is_empty, partition
from heterocell.engine.tables.selection import SelectedRows
from heterocell.engine.tables.tracks.per_cell import TRACK_COLUMNS
from heterocell.schemas.base import Notice
from heterocell.schemas.markers import MarkersRequest
from heterocell.schemas.problems import InvalidInputError, quoted
from heterocell.schemas.resources import Column

MAX_LEVELS = 50
MAX_GROUPS = 2000


class FeatureTable:
    """The features and the target, on the rows that have them all.

    Attributes:
        features: The columns that may be markers.
        values: One array (rows,) for each feature.
        y: The target (rows,), as numbers or as indices into its classes.
        clusters: Codes (rows,) of the groups that no split may divide; None for independent rows.
        parts: The rows of each value of `by`, or all rows under an empty name.
        has_leakage: Whether the request insists on a feature that the target was made from.
    """

    def __init__(self, request: MarkersRequest, roles: Roles, selection: SelectedRows) -> None:
        self._request = request
        self._roles = roles
        self.features: list[Variable] = []
        self.values: list[Floats] = []
        variable, self.y, notices = targets.read_target(request, roles.target, selection)
        self.warnings = [*selection.warnings, *notices]
        if not roles.target.censored:
            self.y = self._without_lost(roles.target, self.y, selection)
        _check_target_has_values(variable, self.y)
        self.not_reached = int(np.isinf(self.y).sum())
        units = _units(roles, selection.frame, self.y)
        columns = screening.without_ids(roles, units.ids, self.warnings)
        links = screening.recorded_sources(roles, columns)
        dropped = screening.leaky_to_drop(roles, links, {c.name for c in columns}, self.warnings)
        self._read_features([c for c in columns if c.name not in dropped], selection, variable)
        selection = self._define_target(variable, selection)
        self._check_constants()
        found = screening.duplicates_of_target(
            roles, self.features, self.values, self.target, self.y, set(links), self.warnings
        )
        names = {feature.name for feature in self.features}
        dropped |= screening.leaky_to_drop(roles, found, names, self.warnings)
        self.has_leakage = not (links | found).keys() <= dropped
        self._drop_features(dropped)
        for k, values in enumerate(self.values):
            self.features[k] = self._with_transform(self.features[k], values, selection)
        self.clusters, self.cluster_column = screening.clusters_of(
            roles, units, selection.frame, self.warnings
        )
        self.by = roles.by.name if roles.by else None
        self.parts = self._partition(selection)
        self.counts = selection.counts

    def _warn(self, code: str, message: str) -> None:
        self.warnings.append(Notice(code=code, message=message))

    def _without_lost(self, column: Column, values: Floats, selection: SelectedRows) -> Floats:
        """Return NaN in place of "not reached" where the track ended too early to tell."""
        time = self._roles.tracked_time(column)
        if time is None or not (lost := lost_early(selection.frame, time.name)).any():
            return values
        message = (
            f"{column.name!r} is unknown for {lost.sum():,} cells whose track ends early, so they "
            "are left out."
        )
        self._warn("tracks_lost", message)
        return np.where(lost, np.nan, values)

    def _drop_features(self, names: Collection[str]) -> None:
        kept = [k for k, feature in enumerate(self.features) if feature.name not in names]
        self.features = [self.features[k] for k in kept]
        self.values = [self.values[k] for k in kept]

    def _read_features(
        self, columns: list[Column], selection: SelectedRows, target: Variable
    ) -> None:
        """Read the columns. An unusable one is refused if it was named, and otherwise left out."""
        reasons = []
        for column in columns:
            try:
                variable, values = _read_feature(column, selection, self._roles.categorical)
                values = self._without_lost(column, values, selection)
                _check_gaps(column.name, np.isnan(values), target, self.y, self._roles.named)
            except InvalidInputError as error:
                if self._roles.named:
                    raise
                reasons.append(str(error).removeprefix("features: "))
                continue
            self.warnings += lookalike_warnings(column.name, variable.levels or [])
            self.features.append(variable)
            self.values.append(values)
        if not self.features:
            raise InvalidInputError(f"features: no column can be a marker: {reasons[0]}")
        for reason in reasons[: screening.MOST_NOTICES]:
            self._warn("column_left_out", f"Not a feature: {reason}")

    def _define_target(self, variable: Variable, selection: SelectedRows) -> SelectedRows:
        """Set `target`, drop the rows that lack any value, and return the rows that remain."""
        missing = ~np.isfinite(self.y)
        for column in filter(None, (self._roles.by, self._roles.groups)):
            missing |= is_empty(selection.frame[column.name])
        missing |= self._incomplete_rows(missing)
        if variable.levels is not None and not missing.all():
            self.target, notices = targets.define_classes(
                variable, self._roles.target, self.y[~missing], self._request.positive
            )
            self.warnings += notices
            self.y = self.target.from_variable(self.y)
            missing |= np.isnan(self.y)
        selection = selection.without_missing(missing)
        if missing.any():
            self.y = self.y[~missing]
            self.values = [each[~missing] for each in self.values]
        if variable.levels is None:
            self.target = targets.Target(self._quantity(variable, selection), [], [])
        if self.not_reached:
            known = "are within its detector's limits"
            if variable.censored:
                known = "reached its threshold"
            message = (
                f"{variable.name!r} is predicted only for the {len(self.y):,} cells that {known}. "
                f"The other {self.not_reached:,} are left out, as their value is not known."
            )
            self._warn("target_censored", message)
        return selection

    def _incomplete_rows(self, lost: Bools) -> Bools:
        """Return a mask of the rows that lack a feature and are not `lost` already."""
        missing = np.zeros(len(lost), dtype=bool)
        counts = Counter[str]()
        for feature, values in zip(self.features, self.values, strict=True):
            if (gaps := np.isnan(values) & ~lost).any():
                missing |= gaps
                counts[feature.name] = int(gaps.sum())
        if not counts:
            return missing
        where = ", ".join(f"{count:,} in {name!r}" for name, count in counts.most_common(5))
        if (missing | lost).all():
            raise InvalidInputError(
                f"features: every row lacks a value ({where}). Leave out the emptiest features."
            )
        message = (
            f"{missing.sum():,} rows lack a feature's value ({where}) and are left out for every "
            "set. To keep them, leave those features out."
        )
        self._warn("missing_values", message)
        return missing

    def _check_constants(self) -> None:
        """Warn of constant features, and drop them unless the request names them."""
        pairs = zip(self.features, self.values, strict=True)
        constant = [feature.name for feature, values in pairs if values.min() == values.max()]
        fault = f"{quoted(constant)} have one value in every row"
        if len(constant) == len(self.features):
            raise InvalidInputError(f"features: {fault}. Name a feature that varies.")
        if constant:
            fate = "predict nothing" if self._roles.named else "are left out"
            self._warn("constant_features", f"The features {fault}, and {fate}.")
            self._drop_features(() if self._roles.named else constant)

    def _with_transform(
        self, variable: Variable, values: Floats, selection: SelectedRows
    ) -> Variable:
        if variable.levels is not None or self._request.transform == "none":
            return variable
        if self._request.transform == "log":
            series = selection.frame[variable.name]
            refuse_first(pl.Series(values <= 0), series, "transform", "positive", selection.rows)
            return replace(variable, logged=True)
        return with_best_scale(variable, values)

    def _quantity(self, variable: Variable, selection: SelectedRows) -> Variable:
        """Return the target of a regression, on the scale that it is trained on."""
        if self.y.min() == self.y.max():
            raise InvalidInputError(
                f"target: column {variable.name!r} is {self.y[0]:g} in every row that is used, so "
                "there is nothing to predict. Choose another target, or keep more rows."
            )
        # A probability of 1e-9 means 0: neither its logarithm nor its relative error says anything.
        if self._roles.target.role == "membership" and self._request.transform != "log":
            return variable
        return replace(self._with_transform(variable, self.y, selection), censored=False)

    def _partition(self, selection: SelectedRows) -> dict[str, Ints]:
        """Return the rows of each value of `by`, in the order in which the values first occur."""
        if self.by is None:
            return {"": np.arange(len(self.y))}
        if (count := selection.frame[self.by].n_unique()) > MAX_GROUPS:
            raise InvalidInputError(
                f"by: column {self.by!r} has {count:,} different values, and a job takes "
                f"up to {MAX_GROUPS:,}. Keep fewer with where."
            )
        parts = partition(selection, self.by)
        self.warnings += lookalike_warnings(self.by, parts)
        return dict(sorted(parts.items(), key=lambda part: int(part[1][0])))


def _units(roles: Roles, frame: pl.DataFrame, y: Floats) -> Units:
    """Find the ids and the repeated units, among the rows whose target is known."""
    candidates = [column for column in roles.unit_candidates() if column.name in frame.schema]
    known = np.isfinite(y)
    rows = frame if known.all() else frame.filter(known)
    tracked = {column.name for column in roles.columns}.issuperset(TRACK_COLUMNS)
    units = find_units(rows, candidates, roles.target.name, y[known], tracked)
    if roles.named:
        return units
    # In a table that is sorted by class, the row number would be a perfect marker.
    counters = [c.name for c in roles.features if not c.role and numbers_the_rows(frame[c.name])]
    return Units(units.ids + counters, units.column if roles.finds_units else None)


def _check_target_has_values(variable: Variable, y: Floats) -> None:
    if np.isfinite(y).any():
        return
    if variable.censored:
        raise InvalidInputError(
            f"target: no cell reached the threshold of {variable.name!r}. "
            "Lower the threshold, or simulate for longer."
        )
    raise InvalidInputError(f"target: column {variable.name!r} is empty. Choose another.")


def _read_feature(
    column: Column, selection: SelectedRows, categorical: set[str]
) -> tuple[Variable, Floats]:
    series = selection.frame[column.name]
    if column.name not in categorical and not targets.holds_labels(series):
        variable = Variable(column.name, censored=column.censored)
        return variable, variable.read(series, column, "features", selection.rows)
    if column.censored:
        raise InvalidInputError(f"categorical: {column.name!r} is a time. Leave it out.")
    count = series.drop_nulls().n_unique()
    if count > min(MAX_LEVELS, max(2, series.count() // 2)):
        raise InvalidInputError(
            f"features: column {column.name!r} has {count:,} different labels, too many to learn "
            f"from. A feature has up to {MAX_LEVELS}, and two cells for each."
        )
    return coded_labels(series)


def _check_gaps(name: str, gaps: Bools, target: Variable, y: Floats, named: bool) -> None:
    """Refuse a feature that is mostly empty, or empty for a whole class.

    Rows with a gap are lost to every set, and a time of death has a gap for every survivor.
    """
    known = np.isfinite(y)
    share = gaps[known].mean()
    if share == 1 or (share > 0.5 and not named):
        raise InvalidInputError(
            f"features: column {name!r} is empty in {share:.0%} of the rows. Leave it out, "
            "or keep the rows that have it with where."
        )
    for place, level in enumerate(target.levels or () if share else ()):
        own = gaps[y == place]
        if len(own) >= targets.MIN_CLASS_CELLS and own.all():
            raise InvalidInputError(
                f"features: column {name!r} is empty wherever the target is {level!r}. "
                "Leave it out."
            )
