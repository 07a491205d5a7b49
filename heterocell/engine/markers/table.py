"""A dataset's rows as numbers, the same rows for every set of markers."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from heterocell.engine.arrays import Bools, Floats, Ints
from heterocell.engine.markers.roles import Roles
from heterocell.engine.markers.screening import (
    clusters_of,
    recorded_sources,
    set_aside,
    twins,
    without_ids,
)
from heterocell.engine.markers.targets import (
    MIN_CLASS_CELLS,
    Target,
    define_classes,
    holds_labels,
    read_target,
)
from heterocell.engine.markers.transforms import with_best_scale
from heterocell.engine.markers.units import Units, find_units, numbers_the_rows
from heterocell.engine.markers.variables import Variable, levels_of, places
from heterocell.engine.tables.columns import lookalike_warnings, refuse_first
from heterocell.engine.tables.selection import SelectedRows
from heterocell.schemas.base import Notice, RowCounts
from heterocell.schemas.markers import MarkersRequest
from heterocell.schemas.problems import InvalidInputError, quoted
from heterocell.schemas.resources import Column

MAX_LEVELS = 50
MAX_GROUPS = 2000


@dataclass
class FeatureTable:
    features: list[Variable]
    # One array for each feature.
    values: list[Floats]
    target: Target
    # Numbers, or places in the target's classes.
    y: Floats
    # Cells with one number stay on one side of a split. None if every cell stands alone.
    clusters: Ints | None
    cluster_column: str | None
    by: str | None
    # The rows of each value of `by`, or all of them under an empty name.
    parts: dict[str, Ints]
    counts: RowCounts
    not_reached: int
    warnings: list[Notice]
    # Features that the target was made from, and that the request insists on.
    sources: list[str]


def read_table(request: MarkersRequest, roles: Roles, selection: SelectedRows) -> FeatureTable:
    frame = selection.frame
    variable, y, notices = read_target(
        request, roles.target, frame[roles.target.name], selection.rows
    )
    _check_target_has_values(variable, y)
    units = _units(roles, frame, y)
    columns = without_ids(roles, units.ids, notices)
    links = recorded_sources(roles, columns)
    recorded = set_aside(roles, links, [column.name for column in columns], notices)
    columns = [column for column in columns if column.name not in recorded.left_out]
    features, values = _read_features(roles, columns, selection, variable, y, notices)
    missing = ~np.isfinite(y)
    for column in filter(None, (roles.by, roles.groups)):
        series = frame[column.name]
        missing |= (
            (series.fill_nan(None) if column.type == "number" else series).is_null().to_numpy()
        )
    missing |= _gaps(features, values, missing, notices)
    not_reached = int(np.isinf(y).sum())
    if variable.levels is not None and not missing.all():
        target, about_classes = define_classes(
            variable, roles.target, y[~missing], request.positive
        )
        notices += about_classes
        y = target.from_variable(y)
        missing |= np.isnan(y)
    selection = selection.without_missing(missing)
    if missing.any():
        y, values = y[~missing], [each[~missing] for each in values]
    if variable.levels is None:
        target = _define_quantity(request, roles.target, variable, y, selection)
    if not_reached:
        known = "reached its threshold" if variable.censored else "are within its detector's limits"
        message = (
            f"{variable.name!r} is regressed among the {len(y):,} cells that {known}. "
            f"The other {not_reached:,} are left out."
        )
        notices.append(Notice(code="target_censored", message=message))
    features, values = _without_constants(roles, features, values, notices)
    found = twins(roles, features, values, target, y, set(links), notices)
    restated = set_aside(roles, found, [feature.name for feature in features], notices)
    kept = [k for k, feature in enumerate(features) if feature.name not in restated.left_out]
    values = [values[k] for k in kept]
    features = [features[k] for k in kept]
    features = [
        _with_transform(request, each, own, selection)
        for each, own in zip(features, values, strict=True)
    ]
    clusters, cluster_column = clusters_of(roles, units, selection.frame, notices)
    parts = _parts(roles.by, selection.frame, notices)
    return FeatureTable(
        features=features,
        values=values,
        target=target,
        y=y,
        clusters=clusters,
        cluster_column=cluster_column,
        by=roles.by.name if roles.by else None,
        parts=parts,
        counts=selection.counts,
        not_reached=not_reached,
        warnings=selection.warnings + notices,
        sources=recorded.scored + restated.scored,
    )


def _units(roles: Roles, frame: pl.DataFrame, y: Floats) -> Units:
    """Search the rows whose target is known, as only those are used."""
    candidates = [column for column in roles.unit_candidates() if column.name in frame.schema]
    known = np.isfinite(y)
    rows = frame if known.all() else frame.filter(known)
    units = find_units(rows, candidates, roles.target.name, y[known])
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


def _read_features(
    roles: Roles,
    columns: list[Column],
    selection: SelectedRows,
    target: Variable,
    y: Floats,
    notices: list[Notice],
) -> tuple[list[Variable], list[Floats]]:
    """A column that cannot be a feature is refused if it was named, and otherwise left out."""
    features, values, reasons = [], [], []
    for column in columns:
        series = selection.frame[column.name]
        try:
            variable = _variable(column, series, column.name in roles.categorical)
            read = variable.read(series, column, "features", selection.rows)
            _check_gaps(column.name, np.isnan(read), target, y, roles.named)
        except InvalidInputError as error:
            if roles.named:
                raise
            reasons.append(str(error).removeprefix("features: "))
            continue
        notices += lookalike_warnings(column.name, variable.levels or [])
        features.append(variable)
        values.append(read)
    if not features:
        raise InvalidInputError(f"features: no column can be a marker: {reasons[0]}")
    notices += [Notice(code="column_left_out", message=f"Not a feature: {r}") for r in reasons[:20]]
    return features, values


def _variable(column: Column, series: pl.Series, categorical: bool) -> Variable:
    if not categorical and not holds_labels(series):
        return Variable(column.name, censored=column.censored)
    if column.censored:
        raise InvalidInputError(f"categorical: {column.name!r} is a time. Leave it out.")
    count = series.drop_nulls().n_unique()
    if count > min(MAX_LEVELS, max(2, series.count() // 2)):
        raise InvalidInputError(
            f"features: column {column.name!r} has {count:,} different labels, too many to learn "
            f"from. A feature has up to {MAX_LEVELS}, and two cells for each."
        )
    return Variable(column.name, levels_of(series))


def _check_gaps(name: str, gaps: Bools, target: Variable, y: Floats, named: bool) -> None:
    """Rows with a gap are lost to every set, and a time of death has one for every survivor."""
    known = np.isfinite(y)
    share = gaps[known].mean()
    if share == 1 or (share > 0.5 and not named):
        raise InvalidInputError(
            f"features: column {name!r} is empty in {share:.0%} of the rows. Leave it out, "
            "or keep the rows that have it with where."
        )
    for place, level in enumerate(target.levels or () if share else ()):
        own = gaps[y == place]
        if len(own) >= MIN_CLASS_CELLS and own.all():
            raise InvalidInputError(
                f"features: column {name!r} is empty wherever the target is {level!r}. "
                "Leave it out."
            )


def _gaps(
    features: list[Variable], values: list[Floats], lost: Bools, notices: list[Notice]
) -> Bools:
    """The rows that lack a feature, and are not `lost` already."""
    missing, counts = np.zeros(len(lost), dtype=bool), {}
    for feature, own in zip(features, values, strict=True):
        gaps = np.isnan(own) & ~lost
        if gaps.any():
            missing |= gaps
            counts[feature.name] = int(gaps.sum())
    if not counts:
        return missing
    worst = sorted(counts, key=counts.__getitem__, reverse=True)[:5]
    where = ", ".join(f"{counts[name]:,} in {name!r}" for name in worst)
    if (missing | lost).all():
        raise InvalidInputError(
            f"features: every row lacks a value ({where}). Leave out the emptiest features."
        )
    message = (
        f"{missing.sum():,} rows lack a feature's value ({where}) and are left out for every set. "
        "To keep them, leave those features out."
    )
    notices.append(Notice(code="missing_values", message=message))
    return missing


def _without_constants(
    roles: Roles, features: list[Variable], values: list[Floats], notices: list[Notice]
) -> tuple[list[Variable], list[Floats]]:
    varying = [place for place, own in enumerate(values) if own.min() < own.max()]
    if len(varying) == len(features):
        return features, values
    constant = [f.name for f, own in zip(features, values, strict=True) if own.min() == own.max()]
    if not varying:
        raise InvalidInputError(
            f"features: {quoted(constant)} have one value in every row. Name a feature that varies."
        )
    fate = "predict nothing" if roles.named else "are left out"
    message = f"The features {quoted(constant)} have one value in every row, and {fate}."
    notices.append(Notice(code="constant_features", message=message))
    if roles.named:
        return features, values
    return [features[place] for place in varying], [values[place] for place in varying]


def _with_transform(
    request: MarkersRequest, variable: Variable, values: Floats, selection: SelectedRows
) -> Variable:
    if variable.levels is not None or request.transform == "none":
        return variable
    if request.transform == "log":
        series = selection.frame[variable.name]
        refuse_first(pl.Series(values <= 0), series, "transform", "positive", selection.rows)
        return replace(variable, logged=True)
    return with_best_scale(variable, values)


def _define_quantity(
    request: MarkersRequest, column: Column, variable: Variable, y: Floats, selection: SelectedRows
) -> Target:
    if y.min() == y.max():
        raise InvalidInputError(
            f"target: column {variable.name!r} is {y[0]:g} in every row that is used, so there "
            "is nothing to predict. Choose another target, or keep more rows."
        )
    # A probability of 1e-9 means 0: neither its logarithm nor its relative error says anything.
    if column.role == "membership" and request.transform != "log":
        return Target(variable, [], [])
    variable = replace(_with_transform(request, variable, y, selection), censored=False)
    return Target(variable, [], [])


def _parts(by: Column | None, frame: pl.DataFrame, notices: list[Notice]) -> dict[str, Ints]:
    if by is None:
        return {"": np.arange(len(frame))}
    series = frame[by.name]
    if series.n_unique() > MAX_GROUPS:
        raise InvalidInputError(
            f"by: column {by.name!r} has {series.n_unique():,} different values, and a job takes "
            f"up to {MAX_GROUPS:,}. Keep fewer with where."
        )
    levels = levels_of(series)
    notices += lookalike_warnings(by.name, levels)
    codes = places(series, levels).astype(np.int16)
    ends = np.cumsum(np.bincount(codes))[:-1]
    parts = zip(levels, np.split(np.argsort(codes, kind="stable"), ends), strict=True)
    return dict(sorted(parts, key=lambda part: int(part[1][0])))
