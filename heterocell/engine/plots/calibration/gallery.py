"""Which plots a calibration has."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from heterocell.engine.calibration.uses.panels import unpacked_checks
from heterocell.engine.plots.calibration import checks
from heterocell.engine.plots.gallery import Plots, pages
from heterocell.engine.plots.options import ordered
from heterocell.engine.plots.parallel.cells import PlottedCells
from heterocell.engine.plots.parallel.figure import parallel_figure

_FIGURES = {
    "bands": checks.bands_figure,
    "survival": checks.survival_figure,
    "histogram": checks.histogram_figure,
    "cells": checks.cells_figure,
    "residuals": checks.residuals_figure,
}


def calibration_plots(kept: Mapping[str, np.ndarray], cells: PlottedCells) -> Plots:
    """Yield the plots of a calibration, from its kept arrays and its dataset."""
    found = unpacked_checks(kept)
    for kind, figure in _FIGURES.items():
        for check in (each for each in found if each.kind == kind):
            ranks = {title: k for k, title in enumerate(ordered(p.title for p in check.panels))}
            every = sorted(check.panels, key=lambda panel: ranks[panel.title])
            for page, panels in pages(f"{kind}-{check.name}", every):
                yield page, partial(figure, check, panels)
    varied = [column.name for column in cells.columns if column.role == "varied"]
    if len(varied) > 1:
        is_mixed = any(column.role == "membership" for column in cells.columns)
        colour = "subpopulation" if is_mixed else None
        yield "estimates", partial(parallel_figure, cells, varied, colour, len(varied))
