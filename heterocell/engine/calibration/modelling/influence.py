"""Which model names can change what is measured, and which unused columns seem to."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from scipy import special

from heterocell.engine.calibration.modelling.cells import MeasuredCells
from heterocell.engine.calibration.modelling.specification import CalibrationSpecification
from heterocell.engine.calibration.modelling.unknowns import columns_among
from heterocell.engine.formulas import expression as ex
from heterocell.engine.formulas.expression import Expr
from heterocell.engine.formulas.parser import parse
from heterocell.engine.models.network import RateOf
from heterocell.schemas.base import Notice
from heterocell.schemas.problems import InvalidInputError

_MOST_LEVELS = 24
# A column seems to act if chance and a trifling effect are both ruled out.
_CHANCE, _LEAST_SHARE = 1e-5, 0.05


def _acting(spec: CalibrationSpecification) -> set[str]:
    """Return the model names that some measure depends on, directly or through others."""
    network = spec.network
    causes: dict[str, list[Expr | None]] = {k: [r.rate] for k, r in network.reactions.items()}
    for name, each in network.variables.items():
        causes[name] = [each.initial, each.rule, each.rate_rule, each.volume]
    for name, reaction in network.reactions.items():
        for species, change in reaction.changes.items():
            causes[species] += [ex.symbol(name), change]
    for event in network.events:
        for name, value in event.assignments.items():
            causes[name] += [value, event.trigger, event.delay, event.priority]
    for intervention in spec.request.interventions:
        for name, formula in intervention.set.items():
            causes[name].append(parse(formula, f"interventions: {name}", network.symbol_named))
    found: set[str] = set()
    waiting = [e for measure in spec.measures for e in (*measure.of_rows, *measure.of_crossing)]
    while waiting:
        values = [each.value for each in ex.symbols_in(waiting)]
        new = {v.name if isinstance(v, RateOf) else v for v in values} & causes.keys() - found
        found |= new
        waiting = [cause for name in new for cause in causes[name] if cause]
    return found


def refuse_idle_names(spec: CalibrationSpecification) -> None:
    """Refuse a dose, or a name to estimate, that no measure depends on."""
    if spec.network.searched or spec.network.has_delays:
        return
    acting = _acting(spec)
    for law in spec.laws:
        for name, value in law.fixed.items():
            columns = columns_among(ex.symbols_in([value]))
            if name not in acting and (columns or spec.used_by([value]).any()):
                use = f"column {columns[0]!r} would go unused" if columns else "it has no estimate"
                raise InvalidInputError(
                    f"{name!r} has no effect on what is measured, so {use}. Name the symbol "
                    "that the model's equations use, or measure something that it acts on."
                )
        for name, marginal in law.varied.items():
            if name not in acting and spec.used_by([marginal.location, marginal.scale]).any():
                raise InvalidInputError(
                    f"vary: {name!r} has no effect on what is measured, so its spread cannot be "
                    "estimated. Drop it, or give its centre and its spread."
                )


def unused_columns(cells: MeasuredCells, table: pl.DataFrame) -> Iterator[Notice]:
    """Yield a warning for each column that looks like a dose, and that the request does not use.

    It has a few values, and cells with different ones differ in a measure. `table` has a row for
    each cell, and holds columns of the data.
    """
    used = {name for item in cells.items for name in item.selection.frame.columns}
    # A dose that only helps to name the cells is still unused.
    covariates = {name.casefold() for name in cells.spec.covariates}
    used -= {key for keys in cells.spec.keys for key in keys if key.casefold() not in covariates}
    for series in table.select(pl.selectors.numeric()).drop(used, strict=False):
        if not 1 < series.n_unique() <= min(_MOST_LEVELS, len(series) / 3):
            continue
        levels = series.rank("dense").fill_null(0).to_numpy().astype(np.int64)
        for number, measure in enumerate(cells.spec.measures):
            if _differs(cells, number, levels):
                message = (
                    f"Nothing uses column {series.name!r}, but {measure.name!r} differs between "
                    "its values. If it is a dose, give it to the model in set. If it marks "
                    "groups, use it in a formula, or choose one group with where. If it names "
                    "tracked cells, give it as cell."
                )
                yield Notice(code="column_unused", message=message)
                break


def _differs(cells: MeasuredCells, measure: int, levels: np.ndarray) -> bool:
    """Return whether cells of different levels differ, beyond what times and covariates explain."""
    real = cells.owners[measure] < cells.n_cells
    owner, values = cells.owners[measure][real], cells.values[measure]
    columns = [values.time[real], *(column[owner] for column in cells.covariates.values())]
    frame = pl.DataFrame({"design": pl.DataFrame(columns).hash_rows(), "cell": owner})
    frame = frame.with_columns(value=values.centre[real], level=levels[owner]).drop_nans()
    offset = pl.col("value") - pl.col("value").mean().over("design")
    frame = frame.with_columns(offset).group_by("cell", "level", maintain_order=True).mean()
    total = float(np.var(frame["value"].to_numpy()))
    between = float(np.var(frame.select(pl.col("value").mean().over("level")).to_numpy()))
    count = frame["level"].n_unique()
    if count < 2 or len(frame) <= count or not between > _LEAST_SHARE * total:
        return False
    ratio = between / (count - 1) / (max(total - between, 1e-300) / (len(frame) - count))
    return bool(special.fdtrc(count - 1, len(frame) - count, ratio) < _CHANCE)
