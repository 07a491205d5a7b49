"""Which component each cell belongs to, as columns beside its own."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from heterocell.engine.arrays import Floats
from heterocell.engine.distributions.kernels import CensorType
from heterocell.engine.mixtures.fitting.fit import MixtureFit
from heterocell.engine.mixtures.likelihood.fields import probabilities
from heterocell.engine.mixtures.likelihood.layout import plain
from heterocell.engine.mixtures.modelling.specification import Specification
from heterocell.schemas.resources import Column

_MOST_LIKELY = "component"
_OUTLIER = "outlier"


def membership_columns(
    spec: Specification, names: Sequence[str], outliers: bool = False
) -> list[Column]:
    """The dataset's own, less those of an earlier fit; then a probability for each component."""
    added = [Column(name=f"p_{name}", type="number", role="membership") for name in names]
    added.append(Column(name=_MOST_LIKELY, type="text", role="membership"))
    if outliers:
        added.append(Column(name=_OUTLIER, type="boolean", role="membership"))
    observed, taken = set(spec.reader.names.values()), {column.name for column in added}
    own = [
        column.model_copy(update={"role": "observed"}) if column.name in observed else column
        for column in spec.columns
        if column.role != "membership"
    ]
    return [c.model_copy(update={"name": _apart(c.name, taken, spec)}) for c in own] + added


def _apart(name: str, taken: set[str], spec: Specification) -> str:
    """An input column keeps its name unless the fit needs it."""
    if name in taken:
        used = taken | {column.name for column in spec.columns}
        while name in used:
            name += "_input"
    return name


def memberships(fit: MixtureFit, places: slice) -> Floats:
    """By component, in the order of the names before the fit, and by row. NaN for an outlier."""
    rows, group, offsets = fit.sample.rows[places], fit.sample.group[places], fit.model.offsets
    fields, seen = fit.fields.T, rows.censor_type
    logs = np.empty((len(fit.names), len(group)))
    kinds = [kind for kind in CensorType if (seen == kind).any()]
    for kind in kinds:
        chosen = np.flatnonzero(seen == kind) if len(kinds) > 1 else slice(None)
        bounds = np.array(
            [rows.lower[chosen], rows.upper[chosen]][: 1 if kind == CensorType.EXACT else 2]
        )
        which = plain(group[chosen])
        for k, part in enumerate(fit.spec.components):
            own = fields[offsets[k] + 1 : offsets[k + 1]]
            place = fit.spec.names.index(fit.names[k])
            with np.errstate(divide="ignore"):
                weights = np.log(fields[offsets[k]].clip(0))
            logs[place, chosen] = (
                probabilities(part.family, kind, bounds, own, which)[0] + weights[which]
            )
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
    """`shares` is NaN where a row has no such component, or no fit."""
    own = [frame[column.name] for column in spec.columns if column.role != "membership"]
    best, likeliest = np.full(len(frame), -1.0), np.full(len(frame), len(names), dtype=np.uint8)
    for k, share in enumerate(shares):
        likeliest[share > best] = k
        np.fmax(best, share, out=best)
    added = [pl.Series(share, nan_to_null=True) for share in shares]
    added.append(pl.Series([*names, None])[likeliest])
    if outliers:
        added.append(pl.Series(likeliest == len(names)))
    columns = zip([*own, *added], membership_columns(spec, names, outliers), strict=True)
    return pl.DataFrame([series.alias(column.name) for series, column in columns])
