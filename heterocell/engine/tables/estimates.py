"""The estimates of separate fits as a table, with one row for each group and condition."""

import re
from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from heterocell.engine.tables.columns import labels
from heterocell.engine.tables.combining import Table
from heterocell.engine.tables.conditions import condition_labels
from heterocell.engine.tables.constants import constant_columns
from heterocell.engine.tables.groups import combined_codes, ordered_codes
from heterocell.schemas.mixture_results import Estimate, FittedMixture
from heterocell.schemas.resources import Column

_COUNTS = ("n_observations", "n_subpopulations", "n_components")


def estimates_table(
    rows: Table, by: str, conditions: Sequence[str], fits: Mapping[str, FittedMixture | None]
) -> Table:
    """Return each fit's estimates, beside the columns of `rows` that have one value in its group.

    `fits` is by label of the column `by`, with None where the fit failed. That group's estimates
    are empty.
    """
    keys = [by, *conditions]
    frame = rows.frame.drop_nulls(keys)
    orders = {column.name: column.order for column in rows.columns}
    codes = combined_codes([pl.Series(ordered_codes(frame[k], orders[k]).codes) for k in keys])
    own = [column for column in rows.columns if column.role != "membership" or column.name in keys]
    table = constant_columns(Table(own, frame), codes, int(codes.max()) + 1)
    names = condition_labels(table.frame, conditions) if conditions else ["all"] * len(table.frame)
    records = [
        dict(_values(fit, condition)) if (fit := fits.get(group)) else {}
        for group, condition in zip(labels(table.frame[by]), names, strict=True)
    ]
    for name in dict.fromkeys(name for record in records for name in record):
        values = pl.Series([record.get(name) for record in records], dtype=pl.Float64)
        column = Column(name=name, type="integer" if name in _COUNTS else "number", role="readout")
        while column.name in table.frame.columns:
            column.name += "_fit"
        table = table.extended(column, values.cast(pl.Int64) if name in _COUNTS else values, "by")
    return table


def _values(fit: FittedMixture, condition: str) -> Iterator[tuple[str, float | None]]:
    """Yield the columns of one row. The count of cells and the scores are the whole group's."""
    components = fit.conditions.get(condition, {})
    present = {
        k: own for k, v in fit.subpopulations.items() if (own := v.conditions.get(condition))
    }
    yield from zip(_COUNTS, (fit.n_observations, len(present), len(components)), strict=True)
    yield from (("log_likelihood", fit.log_likelihood), ("bic", fit.bic))
    for name, each in present.items():
        if name not in components:
            yield from _with_interval(f"{name}_share", each.share)
            yield from _with_interval(f"{name}_median", each.median) if each.median else ()
    for name, component in components.items():
        yield f"{name}_median", component.median
        for field, estimate in component.intervals.items():
            yield from _with_interval(f"{name}_{field}", estimate)
    fields = tuple(f"{name}." for each in fit.conditions.values() for name in each)
    for name, estimate in fit.parameters.items():
        if not name.startswith(fields):
            # A formula can name k_wt as it stands, but not k[wt].
            yield from _with_interval(re.sub(r"[.\[]", "_", name.removesuffix("]")), estimate)


def _with_interval(name: str, estimate: Estimate) -> Iterator[tuple[str, float | None]]:
    yield name, estimate.estimate
    yield from ((f"{name}_{end}", getattr(estimate, end)) for end in ("se", "lower", "upper"))
