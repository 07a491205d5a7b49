"""Data against model: bands over time, histograms, survival curves, single cells and residuals."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from scipy import special

from heterocell.engine.arrays import Floats
from heterocell.engine.calibration.uses.panels import Check, CheckPanel
from heterocell.engine.plots import figures
from heterocell.engine.plots.colours import BLUE, GREY, INK, PALE, RED
from heterocell.engine.plots.grid import GridFigure
from heterocell.engine.plots.options import named

# With more times than this, the data's quantiles are lines without markers.
_MOST_MARKERS = 40
_TREND_BINS = 15


def _label(check: Check) -> str:
    return check.label + (" (log scale)" if check.log else " (asinh scale)" * bool(check.cofactor))


def _value_axis(axis: Axis, check: Check) -> None:
    figures.format_axis(axis, check.log, cofactor=check.cofactor)


def _grid(panels: Sequence[CheckPanel], x: str, y: str) -> tuple[GridFigure, list[Axes]]:
    return figures.panels([each.title for each in panels], x, y)


def _line(colour: str, style: str = "-", marker: str = "") -> Line2D:
    return Line2D([], [], color=colour, linestyle=style, marker=marker)  # type: ignore[arg-type]


def bands_figure(check: Check, panels: Sequence[CheckPanel]) -> GridFigure:
    """Draw the data's 10%, 50% and 90% quantiles over time on the model's bands."""
    figure, grid = _grid(panels, check.time_label, _label(check))
    for axes, (_, arrays) in zip(grid, panels, strict=True):
        time, data, model = arrays["time"], arrays["data"].T, arrays["model"].T
        for place in (0, 1):
            axes.fill_between(time, model[place], model[-1 - place], color=BLUE, alpha=0.2, lw=0)
        axes.plot(time, model[2], color=BLUE)
        marker = "o" if len(time) <= _MOST_MARKERS else ""
        axes.plot(time, data[2], color=INK, marker=marker, markersize=2.5, linewidth=0.8)
        axes.plot(time, data[[0, -1]].T, color=INK, linestyle="--", linewidth=0.7)
        _value_axis(axes.yaxis, check)
    entries = {
        "Data: median": _line(INK),
        "Data: 10% and 90%": _line(INK, "--"),
        "Model: median": _line(BLUE),
        "Model: middle 50% and 80%": Patch(color=BLUE, alpha=0.3, linewidth=0),
    }
    figures.legend(figure, entries)
    return figure


def histogram_figure(check: Check, panels: Sequence[CheckPanel]) -> GridFigure:
    """Draw the data's histograms with the model's. Censored cells stand at their bounds."""
    figure, grid = _grid(panels, _label(check), "Share of cells")
    for axes, (_, arrays) in zip(grid, panels, strict=True):
        edges = arrays["edges"]
        axes.stairs(arrays["data"], edges, fill=True, color=PALE)
        axes.stairs(arrays["model"], edges, baseline=None, color=BLUE, linewidth=1)
        _value_axis(axes.xaxis, check)
        figures.format_axis(axes.yaxis, percent=True)
        axes.set(xlim=edges[[0, -1]], ylim=(0, None))
    figures.legend(figure, {"Data": Patch(color=PALE), "Model": _line(BLUE)})
    return figure


def survival_figure(check: Check, panels: Sequence[CheckPanel]) -> GridFigure:
    """Draw the data's Kaplan-Meier or Turnbull curves with the model's."""
    figure, grid = _grid(
        panels, f"Time of {named(check.label)}", "Share of cells without the event"
    )
    for axes, (_, arrays) in zip(grid, panels, strict=True):
        axes.plot(arrays["time"], arrays["model"], color=BLUE)
        axes.step(arrays["time"], arrays["data"], where="post", color=INK, linewidth=0.8)
        figures.share_axis(axes.yaxis)
    figures.legend(figure, {"Data": _line(INK), "Model": _line(BLUE)})
    return figure


def cells_figure(check: Check, panels: Sequence[CheckPanel]) -> GridFigure:
    """Draw single cells' values with the model at their own estimates."""
    figure, grid = _grid(panels, check.time_label, _label(check))
    for axes, (_, arrays) in zip(grid, panels, strict=True):
        time, value, censored = arrays["time"], arrays["value"], arrays["censored"] > 0
        size = 2.5 if len(time) <= _MOST_MARKERS else 1
        axes.plot(time[~censored], value[~censored], "o", color=INK, markersize=size)
        axes.plot(time[censored], value[censored], "_", color=RED)
        axes.plot(arrays["grid"], arrays["curve"], color=BLUE)
        _value_axis(axes.yaxis, check)
    entries = {"Measured": _line(INK, "", "o"), "Model at the cell's estimates": _line(BLUE)}
    if any(each.arrays["censored"].any() for each in panels):
        entries["Censored here"] = _line(RED, "", "_")
    figures.legend(figure, entries, "From the best fit to the worst")
    return figure


def residuals_figure(check: Check, panels: Sequence[CheckPanel]) -> GridFigure:
    """Draw residuals against time and fitted values, and against a standard normal's quantiles."""
    arrays = panels[0].arrays
    residual = arrays["residual"]
    against = {"time": check.time_label, "fitted": f"Fitted {named(_label(check))}"}
    against = {k: v for k, v in against.items() if len(np.unique(arrays.get(k, []))) > 1}
    what = "Residual, in sds of noise" if "fitted" in arrays else "Normal score in the model"
    figure, grid = figures.panels([""] * (len(against) + 1), y=what)
    for axes, (name, label) in zip(grid, against.items(), strict=False):
        axes.plot(arrays[name], residual, ".", color=GREY, markersize=2, alpha=0.5, rasterized=True)
        axes.axhline(0, color=INK, linewidth=0.6)
        axes.plot(*_trend(arrays[name], residual), color=RED)
        axes.set_xlabel(label)
        if name == "fitted":
            _value_axis(axes.xaxis, check)
    expected = special.ndtri((np.arange(len(residual)) + 0.5) / max(len(residual), 1))
    grid[-1].axline((0, 0), slope=1, color=INK, linewidth=0.6)
    grid[-1].plot(expected, np.sort(residual), ".", color=GREY, markersize=2, rasterized=True)
    grid[-1].set_xlabel("Normal quantile")
    entries = {check.label: _line(GREY, "", "."), "Expected": _line(INK)}
    figures.legend(figure, entries | ({"Running mean": _line(RED)} if against else {}))
    return figure


def _trend(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Return the means of x and y in bins of x that hold about equally many points."""
    count = int(np.clip(len(x) // 20, 2, _TREND_BINS))
    edges = np.quantile(x, np.arange(1, count) / count)
    bins = np.unique(np.searchsorted(edges, x, "right"), return_inverse=True)[1]
    sizes = np.bincount(bins)
    return np.bincount(bins, x) / sizes, np.bincount(bins, y) / sizes
