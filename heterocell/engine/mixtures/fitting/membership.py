"""Which component each cell belongs to, as columns beside its own."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from heterocell.engine.arrays import Floats
from heterocell.engine.mixtures.fitting.fit import MixtureFit
from heterocell.engine.mixtures.likelihood.fields import probabilities
from heterocell.engine.mixtures.likelihood.layout import plain
from heterocell.engine.mixtures.modelling.specification import Specification
from heterocell.schemas.observations import CensorType
from heterocell.schemas.resources import Column

_MOST_LIKELY = "component"
_OUTLIER = "outlier"


def membership_columns(
    spec: Specification, names: Sequence[str], outliers: bool = False
) -> list[Column]:
    """Return the columns of a fit's dataset: the input's, then those of the memberships.

    The memberships of an earlier fit are dropped.
    """
    added = [Column(name=f"p_{name}", type="number", role="membership") for name in names]
    added.append(Column(name=_MOST_LIKELY, type="text", role="membership"))
    if outliers:
        added.append(Column(name=_OUTLIER, type="boolean", role="membership"))
    observed = set(spec.reader.names.values())
    taken = {column.name for column in added}
    own = [
        column.model_copy(update={"role": "observed"}) if column.name in observed else column
        for column in spec.columns
        if column.role != "membership"
    ]
    return [c.model_copy(update={"name": _unused_name(c.name, taken, spec)}) for c in own] + added


def _unused_name(name: str, taken: set[str], spec: Specification) -> str:
    """Return an input column's name, with a suffix if a column of the fit has taken it."""
    if name in taken:
        used = taken | {column.name for column in spec.columns}
        while name in used:
            name += "_input"
    return name


def memberships(fit: MixtureFit, places: slice) -> Floats:
    """Return the posterior probabilities of some rows, with the shape (components, rows).

    Components are in the order of `spec.names`. An outlier has NaN.
    """
    rows, group = fit.sample.rows[places], fit.sample.group[places]
    censor_type = rows.censor_type
    logs = np.empty((len(fit.names), len(group)))
    kinds = [kind for kind in CensorType if (censor_type == kind).any()]
    for kind in kinds:
        chosen = np.flatnonzero(censor_type == kind) if len(kinds) > 1 else slice(None)
        ends = [rows.lower] if kind == CensorType.EXACT else [rows.lower, rows.upper]
        bounds = np.array([end[chosen] for end in ends])
        which = plain(group[chosen])
        for k, part in enumerate(fit.spec.components):
            own = fit.fields.T[fit.model.offsets[k] : fit.model.offsets[k + 1]]
            with np.errstate(divide="ignore"):
                log_weights = np.log(own[0].clip(0))
            log_p = probabilities(part.family, kind, bounds, own[1:], which)[0]
            logs[fit.spec.names.index(fit.names[k]), chosen] = log_p + log_weights[which]
    logs -= logs.max(axis=0)
    np.exp(logs, out=logs)
    logs /= logs.sum(axis=0)
    start, stop, _ = places.indices(len(fit.sample.group))
    outliers = fit.sample.outliers
    logs[:, outliers[(start <= outliers) & (outliers < stop)] - start] = np.nan
    return logs


def with_memberships(
    spec: Specification, names: Sequence[str], frame: pl.DataFrame, shares: Floats, outliers: bool
) -> pl.DataFrame:
    """Return the rows with their `shares` by component, and the likeliest component of each.

    `shares` is NaN where a row has no such component, or no fit.
    """
    own = [frame[column.name] for column in spec.columns if column.role != "membership"]
    best = np.full(len(frame), -1.0)
    likeliest = np.full(len(frame), len(names), dtype=np.uint8)
    for k, share in enumerate(shares):
        likeliest[share > best] = k
        np.fmax(best, share, out=best)
    added = [pl.Series(share, nan_to_null=True) for share in shares]
    added.append(pl.Series([*names, None])[likeliest])
    if outliers:
        added.append(pl.Series(likeliest == len(names)))
    columns = zip([*own, *added], membership_columns(spec, names, outliers), strict=True)
    return pl.DataFrame([series.alias(column.name) for series, column in columns])
