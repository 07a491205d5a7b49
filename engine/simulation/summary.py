"""What a simulation's readouts come to."""

import math
from collections.abc import Callable

import numpy as np
import polars as pl

from heterocell.engine.arrays import Bools, Floats
from heterocell.engine.simulation.experiment import Experiment
from heterocell.engine.simulation.workspace import Status
from heterocell.engine.statistics import quantiles_of
from heterocell.schemas.base import Notice
from heterocell.schemas.simulation import (
    FractionSummary,
    Outcome,
    Summary,
    TimeSummary,
    ValueSummary,
)

_CAUSES = {
    Status.TOO_MANY_STEPS: "took too many steps; shorten t_end, or look for a very fast oscillation",
    Status.NOT_FINITE: "blew up or reached an undefined rate; look for a division by 0",
    Status.ENDLESS_EVENTS: "had events that kept triggering each other",
    Status.NEGATIVE_DELAY: "had an event whose delay is negative or undefined",
    Status.CONSTRAINT_BROKEN: "broke one of the model's constraints",
    Status.READOUT_UNDEFINED: "ended with a readout's formula undefined",
    Status.NO_STEADY_STATE: "never came to rest; look for an oscillation or a species that piles up",
    Status.NEGATIVE_RATE: "had a negative rate; write each direction as its own reaction",
    Status.NEGATIVE_COUNT: "used up a molecule that was not there; rates must be 0 without reactants",
    Status.INPUT_MISSING: "lack a value in the given table",
}


def summarise(
    experiment: Experiment, read: Callable[[str], pl.Series]
) -> tuple[Outcome, dict[str, Outcome], list[Notice]]:
    """The whole, each condition, and warnings. `read` gives one column, so memory holds one."""
    request, warnings = experiment.request, list(experiment.design.warnings)
    statuses = read("status")
    good = (statuses == "ok").to_numpy()
    for status, cause in _CAUSES.items() if not good.all() else ():
        if count := (statuses == status.name.lower()).sum():
            message = f"{count:,} cells have status {status.name.lower()}: they {cause}."
            warnings.append(Notice(code="cells_failed", message=message))
    del statuses
    names = experiment.condition_names if request.conditions else []
    parts = [slice(i * experiment.cells, (i + 1) * experiment.cells) for i in range(len(names))]
    parts.insert(0, slice(None))
    outcomes = [
        Outcome(cells=len(good[part]), failed_cells=int((~good[part]).sum()), summary={})
        for part in parts
    ]
    for name, readout in request.readouts.items():
        values = read(name).cast(pl.Float64).to_numpy()
        for outcome, part in zip(outcomes, parts, strict=True):
            outcome.summary[name] = _summary(readout.type, values[part], good[part])
        if warning := _warning(name, readout.type, values, good):
            warnings.append(warning)
    return outcomes[0], dict(zip(names, outcomes[1:], strict=True)), warnings


def _summary(kind: str, values: Floats, good: Bools) -> Summary:
    known, cells = values[np.isfinite(values)], int(good.sum())
    mean = float(known.mean()) if len(known) else None
    if kind == "reaches":
        return FractionSummary(fraction=mean)
    known.sort()
    quantiles = quantiles_of(known)
    if kind != "time_to":
        return ValueSummary(mean=mean, median=quantiles["0.5"], quantiles=quantiles)
    middle = known[(cells - 1) // 2 : cells // 2 + 1]
    return TimeSummary(
        mean=mean,
        median=quantiles["0.5"],
        quantiles=quantiles,
        fraction_reached=len(known) / cells if cells else None,
        median_all=float(middle.mean()) if len(known) > cells // 2 else None,
    )


def _warning(name: str, kind: str, values: Floats, good: Bools) -> Notice | None:
    unknown = int((good & ~(abs(values) < math.inf)).sum())
    if kind in ("reaches", "time_to"):
        reached = (values > 0).any() if kind == "reaches" else unknown < good.sum()
        message = f"No cell reached the threshold of {name!r}. Check it, or raise t_end."
        return None if reached or not good.any() else Notice(code="never_reached", message=message)
    message = (
        f"{name!r} is infinite or undefined in {unknown:,} cells; its summary leaves them out."
    )
    return Notice(code="readout_undefined", message=message) if unknown else None
