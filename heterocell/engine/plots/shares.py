"""Each subpopulation's share by condition and by dose, for fits of one column and of several."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from heterocell.engine.arrays import Floats
from heterocell.engine.plots import colours, figures
from heterocell.engine.plots.gallery import ROWS, Plots, pages
from heterocell.engine.plots.grid import GridFigure
from heterocell.engine.plots.options import named
from heterocell.engine.plots.parallel.cells import PlottedCells, shown_columns
from heterocell.engine.tables.conditions import condition_labels
from heterocell.schemas.mixture_results import Estimate, GroupedComponents

_COLUMNS = 4
# So many of a dataset's columns are tried as doses.
_MOST_DOSES = 12
_FIRST_ROWS = 10_000
Doses = Mapping[str, float]
"""A column's value in each condition."""


def share_plots(result: GroupedComponents, conditions: Sequence[str], keys: Sequence[str]) -> Plots:
    """Yield the plot of the shares, if there are any. The columns `keys` make the conditions."""
    if len(result.subpopulations) > 1:
        bands = -(-len(result.subpopulations) // _COLUMNS)
        for page, part in pages("shares", conditions, ROWS // bands):
            yield page, partial(shares_figure, result, part, keys)


def interval_ends(estimates: Sequence[Estimate | None], absent: float) -> Floats:
    """Return lower ends, estimates and upper ends (3, n), with NaN where there is no interval."""
    rows = [(e.lower, e.estimate, e.upper) if e else (None, absent, None) for e in estimates]
    return np.array(rows, dtype=float).reshape(-1, 3).T


def shares_figure(
    result: GroupedComponents, conditions: Sequence[str], keys: Sequence[str]
) -> GridFigure:
    """Draw a panel for each subpopulation, with a bar for each condition; one panel for one."""
    shades = colours.assign(list(result.subpopulations))
    found = {k: [v.conditions.get(c) for c in conditions] for k, v in result.subpopulations.items()}
    if len(conditions) == 1:
        figure, grid = figures.row_panels(list(found), ["Share of cells"])
        panels = [([own[0] for own in found.values()], list(shades.values()))]
    else:
        figure, grid = _grid(list(found), conditions)
        figure.shared_labels = {"x": "Share of cells", "y": "/".join(map(named, keys))}
        panels = [(own, [shades[name]] * len(own)) for name, own in found.items()]
    entries = dict[str, Any]()
    for axes, (own, fill) in zip(grid, panels, strict=True):
        low, middle, high = interval_ends([each.share if each else None for each in own], 0)
        assigned = [each.assigned_share if each else np.nan for each in own]
        rows = np.arange(len(own))
        axes.barh(rows, middle, 0.7, color=fill, alpha=0.75)
        entries["Fitted share, 95% interval"] = axes.hlines(rows, low, high, colours.INK, lw=1)
        style: dict[str, Any] = {"color": colours.INK, "mfc": "white", "ms": 2.8, "mew": 0.6}
        (entries["Share of assigned cells"],) = axes.plot(
            assigned, rows, "o", **style, clip_on=False
        )
        figures.format_axis(axes.xaxis, percent=True, most=4 if len(grid) > 2 else 6)
        axes.set_xlim(0, min(1.08 * np.nanmax([*high, *middle, *assigned, 1e-3]), 1.02))
    figures.legend(figure, entries)
    return figure


def _grid(names: list[str], conditions: Sequence[str]) -> tuple[GridFigure, list[Any]]:
    columns = figures.fitting_columns(len(names), _COLUMNS)
    is_wide = columns > 2 or max(map(len, conditions)) > 24
    figure = GridFigure(figures.WIDTH if is_wide else 4.8)
    figure.name_spacing = 11.5
    grid = [figures.row_panel(figure, *divmod(k, columns), conditions) for k in range(len(names))]
    for axes, name in zip(grid, names, strict=True):
        axes.set_title(name)
        axes.grid(False, axis="y")
    return figure, grid


def dose_columns(
    cells: PlottedCells, keys: Sequence[str], first: Collection[str] = ()
) -> dict[str, Doses]:
    """Return the numeric columns that differ only between the conditions that `keys` make."""
    numeric = [
        column.name
        for column in shown_columns(cells.columns)
        if column.type in ("number", "integer") and column.role not in ("observed", "membership")
    ]
    numeric.sort(key=lambda name: name not in first)
    # The fit renames an input column whose name it needs.
    if set(keys) - {column.name for column in cells.columns if column.role != "membership"}:
        return {}
    frame = cells.frame([*keys, *numeric[:_MOST_DOSES]])
    found: dict[str, Doses] = {}
    for name in numeric[:_MOST_DOSES]:
        own = frame[list(dict.fromkeys([*keys, name]))]
        # The first rows rule most columns out.
        if not own.head(_FIRST_ROWS).unique()[list(keys)].is_unique().all():
            continue
        distinct = own.unique()
        pairs = pl.DataFrame(
            {"condition": condition_labels(distinct, keys), "value": distinct[name]}
        )
        known = pairs.drop_nulls().drop_nans()
        if pairs["condition"].is_unique().all() and known["value"].n_unique() > 1:
            found[name] = dict(known.iter_rows())
    return found


def dose_figure(
    weights: Mapping[str, Mapping[str, Estimate]], shown: Sequence[str], label: str, doses: Doses
) -> GridFigure:
    """Draw some of the `weights`, which are by name and then by condition, against a dose."""
    figure, axes = figures.single_panel(label, "Share of cells, 95% interval", 4.8)
    fitted = {condition for each in weights.values() for condition in each}
    conditions = sorted(fitted & doses.keys(), key=lambda each: (doses[each], each))
    x = np.array([doses[each] for each in conditions], dtype=float)
    entries = dict[str, Any]()
    shades = colours.assign(list(weights))
    for name in shown:
        colour = shades[name]
        low, middle, high = interval_ends([weights[name].get(each) for each in conditions], 0)
        axes.vlines(x, low, high, color=colour, linewidth=0.8)
        if np.diff(x).all():
            # A weight of 0 or 1 has no interval. Where another has none, the band has a gap.
            band = np.where(np.isnan(low) & np.isin(middle.round(4), (0, 1)), middle, [low, high])
            axes.fill_between(x, *band, color=colour, alpha=0.15, linewidth=0)
            axes.plot(x, middle, color=colour, linewidth=0.8)
        entry = name + ", in a condition" * (len(shown) < 4)
        (entries[entry],) = axes.plot(x, middle, "o", color=colour, mfc="white", zorder=3)
    return finished_dose_figure(figure, label, x, entries)


def finished_dose_figure(
    figure: GridFigure, label: str, x: Floats, entries: Mapping[str, Any]
) -> GridFigure:
    """Give a figure of weights against a dose its axes and its legend."""
    (axes,) = figure.axes
    figures.dose_axis(axes, label, x)
    figures.share_axis(axes.yaxis)
    figures.legend(figure, entries)
    return figure
