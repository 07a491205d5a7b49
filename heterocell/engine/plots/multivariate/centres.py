"""The heat map of the subpopulations' medians in every column."""

from collections.abc import Sequence

import numpy as np

from heterocell.engine.plots import figures
from heterocell.engine.plots.grid import GridFigure
from heterocell.engine.plots.multivariate.fitted import FittedClouds, joined
from heterocell.engine.plots.options import font_size, named
from heterocell.engine.plots.scales import compact

_RANGE = (0.01, 0.99)


def centres_figure(fit: FittedClouds, rows: Sequence[tuple[str, str | None]]) -> GridFigure:
    """Draw a row for each subpopulation in a condition; for None, over all conditions alike."""
    columns = range(len(fit.channels))
    clouds = [(fit.overall if c is None else fit.clouds({c: 1.0}))[name] for name, c in rows]
    medians = np.array([[each.quantiles(k, [0.5])[0] for k in columns] for each in clouds])
    whole = joined(list(fit.overall.values()))
    low, high = np.array([whole.quantiles(k, _RANGE) for k in columns]).T
    # A rare subpopulation may lie beyond nearly all cells.
    centres = np.array([each.moments[0] for each in fit.overall.values()])
    low, high = np.minimum(low, centres.min(axis=0)), np.maximum(high, centres.max(axis=0))
    levels = (medians - low) / (high - low)

    labels = [name if c is None else f"{name}, {named(c)}" for name, c in rows]
    width = 2.3 + 0.5 * len(columns) + 0.06 * max(map(len, labels))
    figure = GridFigure(min(width, figures.WIDTH))
    figure.name_spacing = 16
    names = [each.label for each in fit.channels]
    texts = {(i, k): compact(fit.channels[k].back(x), 3) for (i, k), x in np.ndenumerate(medians)}
    style = {"cmap": "viridis", "vmin": 0, "vmax": 1, "edgecolors": "white", "lw": 0.3}
    image = figures.heat_map(figure, levels, (names, labels), texts, **style)

    shares = [each.weights.sum() for each in clouds]
    bars = figure.add_panel(0, 1, ylim=(len(rows) - 0.5, -0.5), xticks=[], yticks=[])
    figure.column_widths[1] = 3.6 * font_size(8)
    drawn = bars.barh(range(len(rows)), shares, 0.75, color=[fit.shades[k] for k, _ in rows])
    percents = [f"{compact(100 * each, 3 if each > 0.1 else 2)}%" for each in shares]
    figures.label_bars(figure, bars, drawn, percents)
    averaged = rows[0][1] is None and len(fit.fit.conditions) > 1
    bars.set_title("Mean share" if averaged else "Share")
    bars.spines[:].set_visible(False)
    figures.colour_bar(figure, image, "Median in its column").set_ticks([0, 1], ["Low", "High"])
    return figure
