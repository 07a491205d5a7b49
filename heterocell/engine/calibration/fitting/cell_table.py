"""A calibration's dataset: a row for each cell, with its columns, own estimates and membership."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from heterocell.engine.arrays import Floats
from heterocell.engine.calibration.fitting.study import Calibrated
from heterocell.engine.calibration.integrals.integral import log_sum
from heterocell.engine.calibration.modelling.cells import Read
from heterocell.engine.calibration.modelling.specification import CalibrationSpecification
from heterocell.engine.tables.units import short_unit
from heterocell.schemas.resources import Column

CELL, ITEM, SUBPOPULATION = "cell", "item", "subpopulation"


def _own_columns(spec: CalibrationSpecification) -> list[Column]:
    columns = [Column(name=CELL, type="text", role="id")]
    if sum(item.cell is None for item in spec.request.data) and len(spec.request.data) > 1:
        columns.append(Column(name=ITEM, type="integer", role="group"))
    for name in spec.varied:
        shown = f"{name}_estimate" if name.casefold() in (CELL, ITEM, SUBPOPULATION) else name
        unit = short_unit(spec.network.variables[name].units)
        columns.append(Column(name=shown, type="number", role="varied", unit=unit))
    if len(spec.laws) > 1:
        columns += [
            Column(name=f"p_{law.name}", type="number", role="membership") for law in spec.laws
        ]
        columns.append(Column(name=SUBPOPULATION, type="text", role="membership"))
    return columns


def _carried(spec: CalibrationSpecification) -> Iterator[tuple[int, str, Column]]:
    """Yield each column of the data that the dataset may carry: its item, its name and itself."""
    own = {column.name.casefold() for column in _own_columns(spec)}
    first: dict[str, Column] = {}
    for item, (keys, columns) in enumerate(zip(spec.keys, spec.columns, strict=True)):
        for column in columns:
            if [column.name] == keys or column.role in ("membership", "status"):
                continue
            name = column.name
            while name.casefold() in own or first.get(name, column).type != column.type:
                name += "_input"
            role = None if column.role == "varied" else column.role
            change = {"name": name, "role": role, "gate": None}
            yield item, column.name, first.setdefault(name, column.model_copy(update=change))


def cell_columns(spec: CalibrationSpecification) -> list[Column]:
    """Return the columns that the dataset can have. It drops those that change within a cell."""
    return _own_columns(spec) + list({c.name: c for _, _, c in _carried(spec)}.values())


@np.errstate(all="ignore")
def _estimates(outcome: Calibrated) -> tuple[dict[str, Floats], Floats]:
    """Return each cell's estimates by name, and its memberships, shape (subpopulations, cells).

    An estimate is the value at the posterior mean of the latent vector, which for a log-normal is
    the geometric mean. Subpopulations count by membership.
    """
    likelihood = outcome.fit.likelihood
    spec, cells = likelihood.spec, likelihood.cells
    order = np.argsort(np.concatenate([part.members for part in likelihood.parts]))[: cells.n_cells]
    logs = np.hstack([each.logs for each in outcome.assessments])[:, order]
    shares = np.exp(logs - log_sum(logs))
    known = outcome.fit.population.known(
        {k: v[: cells.n_cells] for k, v in cells.covariates.items()}
    )
    by_law = [
        law.values(np.vstack([each.latent[k] for each in outcome.assessments])[order], known)
        for k, law in enumerate(spec.laws)
    ]
    estimates = {}
    for name in spec.varied:
        values = np.array(
            [np.broadcast_to(v.get(name, spec.model_value(name)), len(order)) for v in by_law]
        )
        logged = not (values <= 0).any()
        mean = np.where(shares > 0, shares * (np.log(values) if logged else values), 0).sum(axis=0)
        estimates[name] = np.exp(mean) if logged else mean
    return estimates, shares


def cell_table(outcome: Calibrated, read: Read) -> tuple[pl.DataFrame, list[Column]]:
    """Return the dataset with its columns."""
    spec, cells = outcome.fit.likelihood.spec, outcome.fit.likelihood.cells
    estimates, shares = _estimates(outcome)
    columns = _own_columns(spec)
    labels, items = [cells.labels], [pl.Series([None] * len(cells.labels), dtype=pl.Int64)]
    for number, (measured, rows) in enumerate(zip(spec.request.data, cells.items, strict=True)):
        if measured.cell is None:
            labels.append(f"{number}:" + rows.selection.rows.cast(pl.String))
            items.append(pl.Series(np.full(len(rows.cell), number)))
    own = [
        pl.concat(labels),
        *([pl.concat(items)] if columns[1:2] and columns[1].name == ITEM else []),
    ]
    own += [pl.Series(values, nan_to_null=True) for values in estimates.values()]
    if len(spec.laws) > 1:
        own += [pl.Series(share, nan_to_null=True) for share in shares]
        own.append(pl.Series([law.name for law in spec.laws])[shares.argmax(axis=0)])
    table = {column.name: series for column, series in zip(columns, own, strict=True)}
    frames = [
        read(m.dataset, None)[rows.selection.rows]
        for m, rows in zip(spec.request.data, cells.items, strict=True)
    ]
    for item, name, column in _carried(spec):
        series = frames[item][name]
        present = series.is_not_null().to_numpy()
        cell, series = cells.items[item].cell[present], series.filter(present)
        found = series.clear(cells.n_cells).scatter(cell, series)
        if spec.request.data[item].cell and not found[cell].equals(series):
            continue
        if column.name not in table:
            columns.append(column)
        table[column.name] = table[column.name].fill_null(found) if column.name in table else found
    return pl.DataFrame(table), columns
