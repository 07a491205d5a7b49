"""The names that cause each readout's spread, ranked."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from heterocell.engine.plots import colours, figures
from heterocell.engine.plots.gallery import ROWS, Plots, pages
from heterocell.engine.plots.grid import GridFigure
from heterocell.engine.plots.options import named
from heterocell.schemas.sensitivity import Sensitivities, SensitivityResult

_TOTAL = "#9ccbe8"
_BAR = 0.38


def sensitivity_plots(result: SensitivityResult) -> Plots:
    """Yield each readout's ranking over all conditions, then in each of them."""
    for condition, found in (("", result), *result.conditions.items()):
        for readout, indices in found.indices.items():
            name = f"ranking-{readout}" + f"-{condition}" * bool(condition)
            title = condition or "Within all conditions" * bool(result.conditions)
            for page, names in pages(name, list(indices), ROWS):
                yield page, partial(_ranking, found, readout, names, title)


def _ranking(found: Sensitivities, readout: str, names: Sequence[str], title: str) -> GridFigure:
    """Draw a pair of bars for each name, on a scale that all pages share."""
    indices, noise = found.indices[readout], found.intrinsic_noise.get(readout)
    labels = [*names, *["intrinsic noise"] * bool(noise)]
    figure, (axes,) = figures.row_panels(labels, [f"Share of the variance of {named(readout)}"])
    figure.name_spacing = 16
    rows = np.arange(len(names), dtype=float)
    own = [indices[name] for name in names]
    bars = [
        ("Total", _TOTAL, rows - _BAR / 2, [(i.total, *i.total_ci) for i in own]),
        ("By itself", colours.BLUE, rows + _BAR / 2, [(i.first, *i.first_ci) for i in own]),
    ]
    if noise:
        bars.append(("Noise", colours.GREY, rows[-1:] + 1, [(noise.share, *noise.share_ci)]))
    entries: dict[str, Patch | Line2D] = {}
    for label, colour, places, values in bars:
        shares, low, high = np.array(values).T
        axes.barh(places, shares, _BAR, color=colour)
        axes.hlines(places, low, high, color=colours.INK, linewidth=0.7)
        entries[label] = Patch(color=colour)
    entries["95% interval"] = Line2D([], [], color=colours.INK, linewidth=0.7)
    ends = [max(i.first_ci[1], i.total_ci[1]) for i in indices.values()]
    axes.set_xlim(0, 1.04 * max(*ends, noise.share_ci[1] if noise else 0, 0.01))
    axes.grid(False, axis="y")
    figures.format_axis(axes.xaxis, percent=True)
    if len(names) < len(indices):
        first = list(indices).index(names[0]) + 1
        ranks = f"Ranks {first} to {first + len(names) - 1} of {len(indices)}"
        title = ". ".join(filter(None, [named(title), ranks]))
    axes.set_title(title)
    figures.legend(figure, entries)
    return figure
