"""A fitted mixture against its data, as histograms and as survival curves."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from heterocell.engine.arrays import Floats
from heterocell.engine.censoring.asinh import UNSCALED, AsinhScale, default_cofactor
from heterocell.engine.plots import colours, figures
from heterocell.engine.plots.grid import GridFigure
from heterocell.engine.plots.mixtures.measurements import Measurements, Panel
from heterocell.engine.plots.options import named
from heterocell.engine.plots.scales import AxisRange, bin_count, spelled, suits_follow_up, suits_log
from heterocell.schemas.observations import CensorType

_POINTS = 400
# Marks of censored cells: under a histogram, and on a curve, which more of them would hide.
_MOST_MARKS, _MOST_ON_CURVE = 300, 30
# Of many cells, this share at each end is left outside the axis.
_TAIL = 0.0005
_FULLEST_BIN = 0.35
_MOST_BINS = 80
# A component with more groups of cells than this is drawn at the resolution of the bins.
_MOST_PEAKS = 12
# The axis reaches these quantiles of every component, as far as there are cells.
_BULK = np.array([0.02, 0.98])
# A curve lower than this share of the panel gets a mark.
_FLAT = 0.01
# A linear axis hides a peak if a third of the cells lie in this share of it.
_CROWDED = 1 / 30
_DATA = "#b8b8b8"
_UNNAMED = "Components"


def _grid(
    fit: Measurements, conditions: Sequence[str], y: str, is_survival: bool = False
) -> tuple[GridFigure, dict[str, tuple[Axes, Panel]], AxisRange]:
    panels = fit.panels(conditions)
    bounds = np.concatenate([end for each in panels for end in (each.rows.lower, each.rows.upper)])
    # Early censoring times say nothing of where the values begin.
    events = [each.rows[each.rows.censor_type != CensorType.RIGHT] for each in panels]
    firsts = np.concatenate([end for rows in events for end in (rows.lower, rows.upper)])
    bounds = bounds[bounds >= firsts.min()] if len(firsts) else bounds
    bounds = bounds[bounds > 0] if fit.spec.positive and (bounds > 0).any() else bounds
    low = np.quantile(bounds, _TAIL, method="lower")
    inner = bounds[(bounds >= low) & (bounds <= np.quantile(bounds, 1 - _TAIL, method="higher"))]
    bulks = [ends for each in panels for ends in each.quantiles(_BULK).values()]
    reached = np.clip(bulks, bounds.min(), bounds.max())
    ends = np.array([np.nanmin(reached, initial=low), np.nanmax(reached, initial=inner.max())])
    lognormal = any(part.family_name == "lognormal" for part in fit.spec.components)
    is_wide = lognormal and bool(0 < 8 * ends[0] < ends[1])
    log = fit.spec.positive and (suits_log(inner) or is_wide)
    is_time = fit.spec.positive and "event" in fit.spec.reader.names
    if is_survival and is_time and suits_follow_up(inner):
        log, ends[0] = False, 0
    scale = fit.scale if fit.spec.positive or fit.scale.cofactor else _scale_for(inner, ends)
    span = AxisRange.around(ends, log, scale, 0.04)
    titles = [f"n = {each.rows.cells.sum():,.0f}" for each in panels]
    if fit.keys:
        names = (figures.condition_title(key, fit.keys) for key in conditions)
        titles = [f"{name}, {n}" for name, n in zip(names, titles, strict=True)]
    figure, grid = figures.panels(titles, fit.value_name + span.note, y)
    for axes, panel in zip(grid, panels, strict=True):
        panel.log = log
        figures.format_axis(axes.xaxis, log, cofactor=scale.cofactor)
        axes.set_xlim(span.low, span.high)
    triples = zip(conditions, grid, panels, strict=True)
    shown = {key: (axes, each) for key, axes, each in triples if each.rows.cells.any()}
    return figure, shown, span


def _scale_for(values: Floats, ends: Floats) -> AsinhScale:
    """Return an asinh scale if it opens up a peak near 0 that a linear axis would squeeze."""
    some = values[:: 1 + len(values) // 20_000]
    marks = np.quantile(some, np.linspace(0, 1, 31))

    def narrowest_third(scale: AsinhScale) -> float:
        at = scale.forward(marks)
        widths = at[10:] - at[:-10]
        # A pile is narrow on any scale.
        return float(widths[widths > 0].min(initial=np.inf) / np.ptp(scale.forward(ends)))

    if marks[0] == marks[-1] or (linear := narrowest_third(UNSCALED)) > _CROWDED:
        return UNSCALED
    scale = AsinhScale(default_cofactor(some))
    return scale if narrowest_third(scale) > 3 * linear else UNSCALED


def histogram_figure(fit: Measurements, conditions: Sequence[str]) -> GridFigure:
    """Draw the fit over histograms, in which censored cells are shared out as Turnbull's are."""
    figure, shown, span = _grid(fit, conditions, "Share of cells in a bin")
    x = span.spaced(_POINTS + 1)
    entries = dict[str, Any]()
    middles = (x[1:] + x[:-1]) / 2
    parts = dict[str, Any]()
    for key, (axes, panel) in shown.items():
        densities = {name: np.diff(cdf) * _POINTS for name, cdf in panel.cdfs(x).items()}
        # A narrow component gets bins that can show it.
        needed = min(np.sum(list(densities.values()), axis=0).max() / _FULLEST_BIN, _MOST_BINS)
        averaged = any(len(part.weights) > _MOST_PEAKS for part in panel.parts.values())
        bins = max(bin_count(panel.rows.cells.sum()), 0 if averaged else int(needed))
        edges = span.spaced(bins + 1)
        closed = np.isin(panel.rows.censor_type, (CensorType.EXACT, CensorType.INTERVAL))
        bounds = _past_open_start(panel, edges)
        estimated = -np.diff(panel.survival(bounds))
        observed = estimated if closed.all() or panel.rows.window else _observed(panel, bounds)
        bars = partial(axes.stairs, edges=edges, fill=True)
        entries["Cells"] = bars(np.minimum(observed, estimated), color=_DATA)
        if (estimated - observed).max() > 0.02 * estimated.max():
            entries["Censored cells, shared out"] = bars(estimated, color="#e4e4e4", zorder=0.5)
        curves = {name: density / bins for name, density in densities.items()}
        if averaged:
            # Each cell adds a narrow peak of its own, so the curve is the share in a sliding bin.
            below, above = (panel.cdfs(span.moved(middles, by / bins)) for by in (-0.5, 0.5))
            curves = {name: above[name] - below[name] for name in curves}
        total = np.sum(list(curves.values()), axis=0)
        (entries["Model"],) = axes.plot(middles, total, color=colours.INK, linewidth=0.8, zorder=4)
        top = max(estimated.max(), min(total.max(), 3 * estimated.max())) or total.max() or 1
        parts |= _draw_parts(figure, axes, fit, key, middles, curves, top)
        axes.set_ylim(-0.07 * top, 1.05 * top)
        figures.note(figure, axes, _tail_notes(panel, span))
        entries |= _censoring_marks(axes, panel, partial(np.full_like, fill_value=-0.035 * top))
        figures.format_axis(axes.yaxis, percent=True)
    first = {
        k: entries[k] for k in ("Cells", "Censored cells, shared out", "Model") if k in entries
    }
    # The space keeps a component that a user has called Model apart from the model.
    order = dict.fromkeys([*fit.result.subpopulations, *fit.components, _UNNAMED])
    figures.legend(figure, first | {f"{k} ": parts[k] for k in order if k in parts} | entries)
    return figure


def _draw_parts(
    figure: GridFigure,
    axes: Axes,
    fit: Measurements,
    condition: str,
    x: Floats,
    curves: dict[str, Floats],
    top: float,
) -> dict[str, Any]:
    """Draw the subpopulations of `auto` in colour; of another fit, the components it asked for."""
    entries = dict[str, Any]()
    members = {name: [name] for name in curves}
    found = {k: v.conditions.get(condition) for k, v in fit.result.subpopulations.items()}
    joined = {name: each.components for name, each in found.items() if each and fit.merged}
    if fit.weighed != fit.components:
        members = joined
    for name, colour in colours.assign(fit.weighed if len(fit.components) > 1 else []).items():
        own = [curves[each] for each in members.get(name, ())]
        if np.any(own):
            (entries[name],) = axes.plot(x, np.sum(own, axis=0), color=colour, lw=1.7)
            if (curve := np.sum(own, axis=0)).max() < _FLAT * top:
                axes.plot(x[curve.argmax()], 0.04 * top, "v", color=colour)
        for curve in own if len(own) > 1 else ():
            (entries[_UNNAMED],) = axes.plot(x, curve, color=colour, lw=0.6, dashes=(3, 2))
    if joined and members is not joined:
        notes = [f"{name} = {' + '.join(map(named, own))}" for name, own in joined.items()]
        figures.note(figure, axes, notes)
    return entries


def _past_open_start(panel: Panel, edges: Floats) -> Floats:
    """Return edges that keep a left-censored share out of the bin that holds its bound."""
    return edges.clip(panel.steps.upper[0]) if np.isneginf(panel.steps.lower[0]) else edges


def _observed(panel: Panel, edges: Floats) -> Floats:
    """Return the share of the cells in each bin that are exact or interval-censored."""
    rows = panel.rows[np.isin(panel.rows.censor_type, (CensorType.EXACT, CensorType.INTERVAL))]
    # Each is placed within its range as the estimate places all cells.
    below, above = -panel.survival(rows.lower), -panel.survival(rows.upper)
    exact = above <= below
    order = np.argsort(rows.upper[exact])
    reached = np.append(0, rows.cells[exact][order].cumsum())
    counted = reached[np.searchsorted(rows.upper[exact][order], edges, "right")].astype(float)
    cells, starts, widths = rows.cells[~exact], below[~exact], (above - below)[~exact]
    counted += [(cells * ((k - starts) / widths).clip(0, 1)).sum() for k in -panel.survival(edges)]
    return np.asarray(np.diff(counted) / panel.rows.cells.sum())


def _bound_text(bound: float, panel: Panel, span: AxisRange) -> str:
    """Spell a censoring bound with four digits, or with all that it has before the point."""
    # A pile's range reaches a hair past its value.
    hair = 1e-8 * span.high - 1e-8 * span.low
    bound = next((value for value in panel.piles if abs(bound - value) < hair), bound)
    return spelled(bound, int(np.clip(len(f"{abs(bound):.0f}"), 4, 7)))


def _tail_notes(panel: Panel, span: AxisRange) -> list[str]:
    """Return notes on the shares beyond the censoring bounds, as estimated and as modelled."""
    lower, upper, shares = panel.steps
    least, most = (_bound_text(bound, panel, span) for bound in (upper[0], lower[-1]))
    notes = []
    if np.isneginf(lower[0]):
        notes.append((f"≤ {least}", shares[0], panel.cdf(upper[:1])[0]))
    if np.isposinf(upper[-1]):
        notes.append((f"> {most}", shares[-1], 1 - panel.cdf(lower[-1:])[0]))
    notable = [note for note in notes if max(note[1:]) >= 0.005]
    return [f"{where}: {data:.0%}, model {model:.0%}" for where, data, model in notable]


def _censoring_marks(
    axes: Axes, panel: Panel, height: Callable[[Floats], Floats], most: int = _MOST_MARKS
) -> dict[str, Any]:
    entries = {}
    kinds = (CensorType.LEFT, "<", "Left-censored"), (CensorType.RIGHT, "|", "Censored")
    for kind, mark, label in kinds:
        at = np.unique(panel.rows.lower[(panel.rows.censor_type == kind) & (panel.rows.cells > 0)])
        if len(at := at[:: 1 + len(at) // most]):
            (entries[f"{label} here"],) = axes.plot(at, height(at), mark, c="#555555", mew=0.5)
    return entries


def survival_figure(fit: Measurements, conditions: Sequence[str]) -> GridFigure:
    """Draw the fit's survival curves over the Kaplan-Meier or Turnbull estimates."""
    figure, shown, span = _grid(fit, conditions, figures.SURVIVAL, is_survival=True)
    # Fine enough to show every step of the estimate that the eye can.
    x = span.spaced(5 * _POINTS)
    entries = dict[str, Any]()
    kinds = {int(kind) for _, panel in shown.values() for kind in np.unique(panel.rows.censor_type)}
    name = "Kaplan-Meier" if kinds <= {CensorType.EXACT, CensorType.RIGHT} else "Turnbull"
    for axes, panel in shown.values():
        steps = panel.steps
        known = x >= (steps.upper[0] if np.isneginf(steps.lower[0]) else -np.inf)
        known &= x <= (steps.lower[-1] if np.isposinf(steps.upper[-1]) else np.inf)
        curve = x[known], panel.survival(x[known])
        (entries[f"{name} estimate"],) = axes.plot(*curve, color=colours.INK, lw=0.8, zorder=3)
        (entries["Model"],) = axes.plot(x[::5], 1 - panel.cdf(x[::5]), color=colours.RED, lw=1.7)
        entries |= _censoring_marks(axes, panel, panel.survival, _MOST_ON_CURVE)
        figures.share_axis(axes.yaxis)
    figures.legend(figure, entries)
    return figure
