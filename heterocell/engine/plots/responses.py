"""How a simulation's readouts differ between its conditions, and respond to a dose."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
from matplotlib.lines import Line2D

from heterocell.engine.arrays import Floats
from heterocell.engine.plots import colours, figures
from heterocell.engine.plots.gallery import ROWS, Plots, pages
from heterocell.engine.plots.grid import GridFigure
from heterocell.engine.plots.options import named, ordered
from heterocell.engine.plots.parallel.cells import PlottedCells
from heterocell.engine.plots.scales import spelled
from heterocell.engine.tables.shares import wilson_interval
from heterocell.schemas.simulation import (
    Condition,
    FractionSummary,
    Outcome,
    SimulationRequest,
    SimulationResult,
    TimeSummary,
)

Read = Callable[[str, list[str] | None], pl.DataFrame]
"""Returns the named columns of a dataset, or all of them."""
_MOST_LINES = 20
# One for each condition that does not state the dose.
_DASHES = ("--", ":", "-.")


class Response(NamedTuple):
    """A summary of a readout over the conditions, with the label of its axis."""

    label: str
    is_share: bool
    # By condition: the lower end, the value and the upper end.
    values: Floats


def response_plots(
    request: SimulationRequest, result: SimulationResult, cells: PlottedCells, read: Read
) -> Plots:
    """Yield the plots of each readout by condition, and against a dose if there is one."""
    if len(result.conditions) < 2:
        return
    is_table = isinstance(request.conditions, str)
    doses = _table_doses(read(str(request.conditions), None)) if is_table else _doses(request)
    doses = {name: values for name, values in doses.items() if _n_levels(values) > 1}
    labels = {column.name: column.label for column in cells.columns}
    doses = {labels.get(name, name): values for name, values in doses.items()}
    for name in request.readouts:
        if doses:
            yield f"dose-{name}", partial(_dose_response, result, name, labels[name], doses)
        for page, part in pages(f"conditions-{name}", ordered(result.conditions), ROWS):
            yield page, partial(_by_condition, result, name, labels[name], part)


def _n_levels(values: Floats) -> int:
    return len(np.unique(values[np.isfinite(values)]))


def _table_doses(table: pl.DataFrame) -> dict[str, Floats]:
    return {s.name: s.cast(pl.Float64).to_numpy() for s in table if s.dtype.is_numeric()}


def _doses(request: SimulationRequest) -> dict[str, Floats]:
    """Return each number that conditions set, by condition; NaN if unset and without a default."""
    conditions = request.inline_conditions().values()
    given = [_numbers_in(condition) for condition in conditions]
    defaults = request.set | {f"factor on {k}": 1.0 for each in conditions for k in each.scale}
    names = dict.fromkeys(name for each in given for name in each)
    return {k: np.array([each.get(k, defaults.get(k, np.nan)) for each in given]) for k in names}


def _numbers_in(condition: Condition) -> dict[str, float]:
    numbers = {**condition.set, **{f"factor on {k}": v for k, v in condition.scale.items()}}
    for place, each in enumerate(condition.interventions, 1):
        which = "intervention" + (f" {place}" if len(condition.interventions) > 1 else "")
        numbers |= {f"{k} at {which}": v for k, v in each.set.items() if not isinstance(v, str)}
        numbers[f"time of {which}"] = each.at
    return numbers


def _responses(outcomes: Sequence[Outcome], name: str, shown: str) -> list[Response]:
    summaries = [each.summary[name] for each in outcomes]
    fields = [each.model_dump() for each in summaries]
    cells = np.array([max(each.cells - each.failed_cells, 1) for each in outcomes])

    def share(field: str, label: str) -> Response:
        """Return a share with Wilson's interval."""
        found = np.array([each[field] for each in fields], dtype=float)
        low, high = wilson_interval(found, cells)
        return Response(f"{label}, 95% interval", True, np.array([low, found, high]))

    if isinstance(summaries[0], FractionSummary):
        return [share("fraction", f"Share with {named(shown)}")]
    quartiles = [[each["quantiles"][level] for each in fields] for level in ("0.25", "0.5", "0.75")]
    spread = Response(f"{shown}, median and quartiles", False, np.array(quartiles, dtype=float))
    if isinstance(summaries[0], TimeSummary):
        reached = spread._replace(label=f"{shown}, median and quartiles if reached")
        return [reached, share("fraction_reached", "Share reached")]
    return [spread]


def _by_condition(
    result: SimulationResult, name: str, shown: str, conditions: Sequence[str]
) -> GridFigure:
    responses = _responses([result.conditions[each] for each in conditions], name, shown)
    figure, grid = figures.row_panels(conditions, [each.label for each in responses])
    for axes, (_, is_share, (low, middle, high)) in zip(grid, responses, strict=True):
        axes.hlines(range(len(conditions)), low, high, color=colours.BLUE)
        axes.plot(middle, range(len(conditions)), "o", color=colours.BLUE)
        if is_share:
            figures.share_axis(axes.xaxis)
    return figure


def _dose_response(
    result: SimulationResult, name: str, shown: str, doses: dict[str, Floats]
) -> GridFigure:
    """Draw a readout against the dose with the most levels, with a line per mix of the others."""
    dose = max(doses, key=lambda each: _n_levels(doses[each]))
    x = doses[dose]
    labels = list(result.conditions)
    responses = _responses(list(result.conditions.values()), name, shown)
    # A dose that moves in step with the first, such as the same in other units, makes no lines.
    others = {k: v for k, v in doses.items() if _n_levels(v) < _n_levels(x) or _is_grid(x, v)}
    others.pop(dose, None)
    lines: dict[str, list[int]] = {}
    dosed = np.flatnonzero(np.isfinite(x))
    for row in dosed[np.lexsort([x[dosed], *(v[dosed] for v in others.values())])].tolist():
        parts = (
            f"{named(k)} = {spelled(v[row], 4)}" for k, v in others.items() if np.isfinite(v[row])
        )
        lines.setdefault(", ".join(parts) or "Nothing else changed", []).append(row)
    joined = len(lines) <= _MOST_LINES
    lines = lines if joined else {"": dosed.tolist()}
    figure, grid = figures.panels([""] * len(responses))
    shades = colours.ordered(len(lines)) if len(lines) > 1 else [colours.BLUE]
    entries: dict[str, Line2D] = {}
    controls = np.flatnonzero(np.isnan(x))
    if len(controls) > len(_DASHES):
        grid[0].set_title(f"{len(_DASHES)} of {len(controls):,} conditions without this dose")
    for axes, (label, is_share, values) in zip(grid, responses, strict=True):
        for (key, places), shade in zip(lines.items(), shades, strict=True):
            low, middle, high = values[:, places]
            (line,) = axes.plot(x[places], middle, "o-" if joined else ".", color=shade)
            if joined:
                axes.fill_between(x[places], low, high, color=shade, alpha=0.2, linewidth=0)
            entries |= {key: line} if len(lines) > 1 else {}
        for place, dashes in zip(controls, _DASHES, strict=False):
            entries[labels[place]] = axes.axhline(values[1, place], color=colours.GREY, ls=dashes)
        axes.set_ylabel(label)
        figures.dose_axis(axes, dose, x[dosed])
        if is_share:
            figures.share_axis(axes.yaxis)
    figures.legend(figure, entries)
    return figure


def _is_grid(x: Floats, other: Floats) -> bool:
    """Tell whether some level of x occurs with several levels of the other dose."""
    n_pairs = np.unique(np.nan_to_num([x, other]), axis=1).shape[1]
    return bool(n_pairs > _n_levels(x) + np.isnan(x).any())
