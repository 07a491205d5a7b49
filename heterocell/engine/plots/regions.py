"""What a classifier of two markers predicts, with some of the cells over it."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch

from heterocell.engine.arrays import Floats
from heterocell.engine.plots import colours, figures
from heterocell.engine.plots.grid import GridFigure
from heterocell.engine.tables.columns import labels, match_label
from heterocell.engine.tables.order import natural_order
from heterocell.schemas.base import Label
from heterocell.schemas.marker_results import Axis, DecisionRegions, MarkersResult
from heterocell.schemas.resources import Column

_CELLS = 800
_MARKS = "ox^+sv"
_TINT = 0.22


def label_of(label: Label) -> str:
    """Return a class label as text, with truth values in lower case."""
    return str(label).lower() if isinstance(label, bool) else str(label)


def region_figure(
    result: MarkersResult,
    region: DecisionRegions,
    read: Callable[[list[str]], pl.DataFrame],
    columns: Sequence[Column] = (),
) -> GridFigure:
    """Draw a pair's decision regions under a sample of the cells, whose columns `read` returns."""
    shown = {column.name: column.label for column in columns}
    names = [
        shown.get(a.marker, a.marker) + " (log scale)" * a.logged for a in (region.x, region.y)
    ]
    figure, axes = figures.single_panel(names[0], names[1], 5.2, 0.8)
    classes = [label_of(each.label) for each in result.classes]
    # The same class has the same colour here as in parallel coordinates.
    ordered = sorted(range(len(classes)), key=lambda k: natural_order(classes[k]))
    shades = colours.assign(ordered)
    tints = [tuple(1 - _TINT * (1 - colours.rgb(shades[k]) / 255)) for k in sorted(shades)]
    x, y = _edges(region.x), _edges(region.y)
    predicted = [[int(digit, 36) for digit in row] for row in region.rows]
    cmap = ListedColormap(tints)
    axes.pcolormesh(x, y, predicted, cmap=cmap, vmin=-0.5, vmax=len(tints) - 0.5, rasterized=True)
    frame = read([region.x.marker, region.y.marker, result.target])
    frame = frame.filter(frame[result.target].is_not_null())
    frame = frame.sample(min(len(frame), _CELLS), seed=0)
    across = _coordinates(frame[region.x.marker], region.x, seed=0)
    up = _coordinates(frame[region.y.marker], region.y, seed=1)
    actual = _classes(result, labels(frame[result.target]))
    entries = {}
    for k in ordered:
        own = actual == k
        mark = _MARKS[ordered.index(k) % len(_MARKS)]
        (points,) = axes.plot(across[own], up[own], mark, c=shades[k], mfc="none", ms=2.6, mew=0.6)
        entries[classes[k]] = Patch(color=tints[k]), points
    for axis, each in ((axes.xaxis, region.x), (axes.yaxis, region.y)):
        figures.format_axis(axis, each.logged)
        if isinstance(each.values[0], str):
            figures.name_axis(figure, axis, [str(label) for label in each.values])
    axes.set(xlim=x[[0, -1]], ylim=y[[0, -1]])
    axes.set_title(f"Predicted class (shade) and {len(frame):,} cells")
    figures.legend(figure, entries, result.target, beside=True)
    return figure


def _edges(axis: Axis) -> Floats:
    if isinstance(axis.values[0], str):
        return np.arange(len(axis.values) + 1, dtype=np.float64) - 0.5
    centres = np.log(axis.values) if axis.logged else np.array(axis.values)
    half = (centres[1] - centres[0]) / 2 or 0.5
    edges = np.linspace(centres[0] - half, centres[-1] + half, len(centres) + 1)
    return np.asarray(np.exp(edges) if axis.logged else edges, dtype=float)


def _coordinates(series: pl.Series, axis: Axis, seed: int) -> Floats:
    if not isinstance(axis.values[0], str):
        return series.cast(pl.Float64, strict=False).to_numpy()
    places = {label: place for place, label in enumerate(axis.values)}
    centres = np.array([places.get(label, np.nan) for label in labels(series)])
    return np.asarray(centres + np.random.default_rng(seed).uniform(-0.3, 0.3, len(series)))


def _classes(result: MarkersResult, actual: pl.Series) -> Floats:
    """Return each cell's index in the result's classes; 0 for the rest against a positive class."""
    present = actual.unique().to_list()
    places = {match_label(each.label, present): k for k, each in enumerate(result.classes)}
    return np.array([places.get(label, 0) for label in actual])
