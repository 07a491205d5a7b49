"""The plots of a transform: its gates on the cells, and its tracks against time."""

from collections.abc import Mapping
from functools import partial

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from scipy.ndimage import gaussian_filter

from heterocell.engine.arrays import Floats
from heterocell.engine.plots import colours, figures
from heterocell.engine.plots.gallery import Plots
from heterocell.engine.plots.grid import GridFigure
from heterocell.engine.plots.options import named
from heterocell.engine.plots.parallel.cells import PlottedCells
from heterocell.engine.plots.scales import padded, suits_log
from heterocell.engine.plots.tables import dataset_plots
from heterocell.engine.tables.polygons import on_scales
from heterocell.engine.tables.samples import GateSample, TraceSample, unpacked
from heterocell.schemas.readouts import Crossing, Rhythm
from heterocell.schemas.table_jobs import PerCell, Polygon, TransformRequest

_DENSITY_BINS = 96
# This share of the values at each end of an axis may lie beyond it.
_WILD = 0.001


def transform_plots(
    request: TransformRequest, cells: PlottedCells, samples: Mapping[str, np.ndarray]
) -> Plots:
    """Yield a transform's parallel coordinates, traces and gates. `samples` is what it kept."""
    yield from dataset_plots(cells)
    if spec := request.per_cell:
        for number, formula in enumerate(dict.fromkeys(each.of for each in spec.readouts.values())):
            if (fields := unpacked(f"traces{number}", samples)) and len(fields["cells"]):
                drawing = partial(_traces, spec, formula, TraceSample(**fields), cells)
                yield f"traces-{formula}", drawing
    for number, polygon in enumerate(request.gates):
        if fields := unpacked(f"gate{number}", samples):
            name = polygon.name or f"{polygon.x}-{polygon.y}"
            yield f"gate-{name}", partial(_gate, polygon, GateSample(**fields))


def _traces(spec: PerCell, formula: str, sample: TraceSample, cells: PlottedCells) -> GridFigure:
    """Draw single tracks in the colour of their fate, with the thresholds of the formula."""
    log = suits_log(sample.values)
    figure, axes = figures.single_panel(
        sample.labels[0], sample.labels[1] + " (log scale)" * log, 5.6
    )
    fates = [name for name, each in spec.readouts.items() if each.type == "reaches"]
    colour = fates[0] if fates else cells.default_colour()
    classes = cells.classes(colour)
    starts = np.flatnonzero(np.diff(sample.cells, prepend=-1))
    codes = classes.codes[sample.cells[starts]]
    shades = [classes.colours[code] for code in codes]
    points = np.column_stack([sample.times, sample.values])
    alpha = float(np.clip(6 / np.sqrt(len(starts)), 0.4, 0.9))
    tracks = np.split(points, starts[1:])
    axes.add_collection(LineCollection(tracks, colors=shades, linewidths=0.5, alpha=alpha))
    ends = points[np.append(starts[1:], len(points)) - 1]
    axes.scatter(ends[:, 0], ends[:, 1], s=4, c=shades, linewidths=0, zorder=3)
    entries = {
        classes.labels[k]: Line2D([], [], color=classes.colours[k]) for k in np.unique(codes)
    }
    entries = {"unknown" if k == "empty" else k: line for k, line in entries.items() if colour}
    for each in spec.readouts.values():
        level = each.threshold if isinstance(each, Crossing | Rhythm) else None
        if each.of == formula and isinstance(level, float) and (level > 0 or not log):
            entries["Threshold"] = axes.axhline(level, color=colours.INK, ls="--", lw=0.7)
    figures.format_axis(axes.yaxis, log)
    axes.autoscale_view()
    axes.set_title(f"{len(starts):,} of {cells.cells:,} tracks; a dot marks the last frame")
    figures.legend(figure, entries, colour, beside=True)
    return figure


def _gate(polygon: Polygon, sample: GateSample) -> GridFigure:
    """Draw a polygon on the cells that came to it. Those inside are coloured by their density."""
    names = zip(sample.labels, polygon.scales, strict=True)
    x, y = (name + f" ({scale} scale)" * (scale != "linear") for name, scale in names)
    figure, axes = figures.single_panel(x, y, 4.2, 1)
    vertices = np.array(polygon.vertices)
    points = sample.points.copy()
    for k, axis in enumerate((axes.xaxis, axes.yaxis)):
        log = polygon.scales[k] == "log"
        cofactor = polygon.cofactors[k] if polygon.scales[k] == "asinh" else None
        figures.format_axis(axis, log, cofactor=cofactor)
        values = points[np.isfinite(points[:, k]) & ((points[:, k] > 0) | (not log)), k]
        bulk = np.quantile(values, [_WILD, 1 - _WILD]) if len(values) else values
        ends = np.sort([*bulk, *vertices[:, k]])[[0, -1]]
        # As on a cytometer, what lies beyond the axis is drawn on its edge.
        points[:, k] = points[:, k].clip(*ends)
        transform = axis.get_transform()
        limits = transform.inverted().transform(padded(transform.transform(ends), False, 0.03))
        (axes.set_ylim if k else axes.set_xlim)(*limits)
    density = _density(on_scales(polygon, points))
    order = np.argsort(density)
    inside = colours.ramp(density).T / 255
    shades = np.where(sample.inside[:, None], inside, 0.75 - 0.45 * density[:, None])
    size = float(np.clip(8000 / max(len(points), 1), 0.8, 9))
    points, shades = points[order], shades[order]
    axes.scatter(points[:, 0], points[:, 1], s=size, c=shades, linewidths=0, rasterized=True)
    # Lines are straight on the axes as drawn, and so on the polygon's own scales.
    axes.fill(*vertices.T, fill=False, edgecolor=colours.INK, linewidth=1)
    kept, arrived = sample.counts
    share = f" ({kept / arrived:.1%})" if arrived else ""
    axes.set_title(
        f"{kept:,} of {arrived:,} cells{share} are in {named(polygon.name or 'the gate')}"
    )
    return figure


def _density(points: Floats) -> Floats:
    """Return how crowded it is around each of the points (n, 2), from 0 to 1."""
    if not len(points):
        return np.zeros(0)
    places = (points - points.min(axis=0)) / np.maximum(np.ptp(points, axis=0), 1e-300)
    bins = tuple((places * (_DENSITY_BINS - 1)).astype(np.int64).T)
    counts = np.zeros((_DENSITY_BINS, _DENSITY_BINS))
    np.add.at(counts, bins, 1)
    smooth = gaussian_filter(counts, 1.5)[bins]
    return np.asarray(np.sqrt(smooth / smooth.max()))
