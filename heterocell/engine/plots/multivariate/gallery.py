"""Which plots a mixture of several columns has."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import polars as pl

from heterocell.engine.censoring.reader import ObservationReader
from heterocell.engine.plots.gallery import ROWS, Plots, pages
from heterocell.engine.plots.mixtures.gallery import membership_figure, search_plots
from heterocell.engine.plots.multivariate.centres import centres_figure
from heterocell.engine.plots.multivariate.fitted import FittedClouds
from heterocell.engine.plots.multivariate.measured import FitRows
from heterocell.engine.plots.multivariate.pairs import matrix_figure, pair_figure
from heterocell.engine.plots.options import ordered
from heterocell.engine.plots.parallel.cells import PlottedCells
from heterocell.engine.plots.shares import dose_columns, dose_figure, share_plots
from heterocell.engine.tables.columns import find_column
from heterocell.engine.tables.conditions import named_columns
from heterocell.schemas.mixture import MixtureRequest, Replicates
from heterocell.schemas.mixture_results import MixtureResult

# So many columns share a matrix, and so many pairs get a plot of their own.
_IN_MATRIX, _MOST_PAIRS = 8, 4


def multivariate_plots(
    request: MixtureRequest,
    result: MixtureResult,
    cells: PlottedCells,
    read: Callable[[list[str], int, int], pl.DataFrame],
) -> Plots:
    """Yield a fit's plots. `cells` is its dataset, whose rows `read(names, start, stop)` gives."""
    columns = cells.columns
    fits = {k: each.fit for k, each in result.groups.items() if each.fit} or {"": result}
    readers = [ObservationReader(each, columns) for each in request.observed]
    by_name = dict(zip(result.observations.columns, readers, strict=True))
    keys = named_columns(request.condition, columns, "condition")
    scaled = request.replicate.column if isinstance(request.replicate, Replicates) else None
    replicate = scaled and find_column(scaled, columns, "replicate").name
    rows = FitRows(columns, result.rows.used, read, by_name, keys, replicate)
    by = request.by and find_column(request.by, columns, "by").name
    for group, fit in fits.items():
        clouds = FittedClouds(fit, {column.name: column.label for column in columns})
        own = replace(rows, group=(by, group)) if by else rows
        yield from _of_one_fit(clouds, own, f"-{group}" if by else "")
    yield from share_plots(result, ordered(result.conditions), [by, *keys] if by else keys)
    if len(result.subpopulations) > 1:
        shares = {
            name: {condition: each.share for condition, each in own.conditions.items()}
            for name, own in result.subpopulations.items()
        }
        if len(result.conditions) > 1 and not (by and keys):
            for column, doses in dose_columns(cells, [by] if by else keys).items():
                drawing = partial(dose_figure, shares, list(shares), cells.label(column), doses)
                yield f"weight-{column}", drawing
        yield "membership", partial(membership_figure, cells, True)
    yield from search_plots(result)


def _of_one_fit(fit: FittedClouds, rows: FitRows, suffix: str) -> Plots:
    ranked = fit.ranked()
    # Matrices of about equal size, so that none is left with one column.
    size = -(-len(ranked) // -(-len(ranked) // _IN_MATRIX))
    for page, part in pages(f"pairs{suffix}", ranked, size):
        yield page, partial(matrix_figure, fit, rows, sorted(part))
    conditions = ordered(fit.fit.conditions)
    for start in range(0, min(len(ranked) - 1, 2 * _MOST_PAIRS), 2):
        x, y = sorted(ranked[start : start + 2])
        name = f"pair-{fit.channels[x].name}-{fit.channels[y].name}{suffix}"
        for page, shown in pages(name, conditions):
            yield page, partial(pair_figure, fit, rows, (x, y), shown)
    yield f"centres{suffix}", partial(centres_figure, fit, [(name, None) for name in fit.overall])
    entries = [
        (name, condition)
        for name, each in fit.fit.subpopulations.items()
        for condition in (conditions if len(conditions) > 1 else ())
        if condition in each.conditions and each.conditions[condition].share.estimate > 1e-6
    ]
    for page, some in pages(f"centres-by-condition{suffix}", entries, ROWS):
        yield page, partial(centres_figure, fit, some)
