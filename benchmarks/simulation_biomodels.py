"""Published models with their initial values varied, against libRoadRunner.

Both record every species at four times. We run as many cells as would take the peer about
30 seconds; its time is scaled up from the first of the same cells.
"""

import csv
from collections.abc import Iterator
from dataclasses import replace
from statistics import geometric_mean
from typing import Any

import libsbml
import numpy as np
import roadrunner
from simulation_peer import Floats, Loop, at_both_settings

from heterocell import Client
from heterocell.schemas.simulation import DEFAULT_ACCURACY

from harness import CORES, SHARED, Comparison, Figure, ratio_range, timed

_FOLDER = SHARED / "data" / "biomodels"
_PEER_SECONDS, _PEER_SHARE, _CHECKED, _TIMES = 30, 0.03, 200, 4
_CV, _PACED = 0.2, 32
# In this model a cell that starts 7% off the published values can run to infinity.
_NARROW = {"BIOMD0000000158": 0.01}


def compare(client: Client) -> Iterator[Comparison | Figure]:
    with (_FOLDER / "index.tsv").open() as index:
        ends = {row["id"]: float(row["t_end"]) for row in csv.DictReader(index, delimiter="\t")}
    yield _first_result(client, "BIOMD0000000220", ends["BIOMD0000000220"])
    pairs = []
    for name, t_end in ends.items():
        pairs.append(_model(client, name, t_end))
        yield from pairs[-1]
    yield ratio_range("BioModels, libRoadRunner at its defaults", [pair[0] for pair in pairs])
    yield ratio_range("BioModels, libRoadRunner at equal accuracy", [pair[1] for pair in pairs])
    each = [min(pair, key=lambda one: one.peer) for pair in pairs]
    yield Comparison(
        f"Geometric mean of the {len(each)} BioModels, each against the peer's faster setting",
        geometric_mean(one.ours for one in each),
        "libRoadRunner",
        geometric_mean(one.peer for one in each),
        25,
        all(one.accurate for one in each),
        f"within the default accuracy in {sum(one.accurate for one in each)}",
    )


def _study(name: str, t_end: float) -> tuple[dict[str, Any], Loop]:
    sbml = (_FOLDER / f"{name}.xml").read_text(encoding="utf-8")
    document, runner = libsbml.readSBMLFromString(sbml), roadrunner.RoadRunner(sbml)
    model = document.getModel()
    selections = {
        each: each if model.getSpecies(each).getHasOnlySubstanceUnits() else f"[{each}]"
        for each in runner.model.getFloatingSpeciesIds()
        if model.getAssignmentRule(each) is None
    }
    medians = {each: runner[chosen] for each, chosen in selections.items() if runner[chosen] > 0}
    # A model that starts empty gets a trace of each species.
    medians = medians or dict.fromkeys(selections, 0.01)
    request = {
        "kind": "simulation",
        "t_end": t_end,
        "seed": 1,
        "vary": {k: {"median": v, "cv": _NARROW.get(name, _CV)} for k, v in medians.items()},
        "readouts": {
            f"{each}@{step}": {"type": "at", "of": each, "time": t_end * step / _TIMES}
            for step in range(1, _TIMES + 1)
            for each in selections
        },
    }
    varied = [selections[each] for each in medians]
    return request, Loop(sbml, [], varied, list(selections.values()), t_end, _TIMES + 1, reset=True)


def _first_result(client: Client, name: str, t_end: float) -> Comparison:
    request, loop = _study(name, t_end)
    # The service is to be warm, and only the model new.
    readouts = {"last": {"type": "final", "of": "C3a"}}
    warming = {"kind": "simulation", "cells": 100_000, "t_end": 720, "readouts": readouts}
    client.run({**warming, "model": "caspase"})

    def upload_and_run() -> Any:
        model = client.upload_model(_FOLDER / f"{name}.xml")
        return client.run({**request, "model": model.id, "cells": 100})

    ours, result = timed(upload_and_run)
    cells = client.table(result.dataset)[list(request["vary"])].to_numpy(float)
    peer, _ = timed(lambda: replace(loop, sbml=loop.sbml + "\n").run(cells))
    title = f"First 100 cells of a new model of {len(loop.recorded)} species, with compilation"
    return Comparison(title, ours, "libRoadRunner", peer, None, ours < 5, "to be within 5 s")


def _model(client: Client, name: str, t_end: float) -> list[Comparison]:
    request, loop = _study(name, t_end)
    request["model"] = client.upload_model(_FOLDER / f"{name}.xml").id
    varied, readouts = list(request["vary"]), list(request["readouts"])
    few = client.table(client.run({**request, "cells": _PACED}).dataset)
    pace, _ = loop.run(few[varied].to_numpy(float))
    request["cells"] = cells = int(float(f"{_PEER_SECONDS * CORES * _PACED / pace:.1g}"))
    client.run(request)
    seconds, result = timed(lambda: client.run(request))
    table = client.table(result.dataset)
    # Where rounding decides a cell's course, we decline it and the peer has no right answer.
    solved = table[table["status"] == "ok"][:_CHECKED]
    checked = solved[varied].to_numpy(float)
    tight = replace(loop, rtol=1e-10, atol=1e-16, points=25 * _TIMES + 1)
    truth = tight.on_all_cores(checked)[1]
    ours = _miss(solved[readouts].to_numpy(float), truth)
    sample = table[varied][: int(cells * _PEER_SHARE)].to_numpy(float)
    declined = int((table["status"] == "inaccurate").sum())
    title = f"{name}, {len(loop.recorded)} species, {cells:,} cells"
    accurate = ours <= DEFAULT_ACCURACY and result.failed_cells == declined
    remark = f"; {declined:,} declined" * (declined > 0)
    return at_both_settings(
        Comparison(title, seconds, "libRoadRunner", 0, 10, accurate, remark),
        ours,
        loop,
        lambda each: _miss(each.run(checked)[1][:, 1:], truth),
        lambda each: each.on_all_cores(sample)[0] * cells / len(sample),
    )


def _miss(values: Floats, truth: Floats) -> float:
    """The 99th percentile over cells of the worst error, as a share of that species' peak."""
    wanted, peaks = truth[:, 25::25], abs(truth).max(axis=1, keepdims=True)
    errors = abs(values.reshape(wanted.shape) - wanted) / peaks.clip(1e-300)
    return float(np.nanquantile(errors.max(axis=(1, 2)), 0.99))
