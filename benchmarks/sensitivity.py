"""Sobol's indices of every rate constant, against SALib over libRoadRunner.

The peer runs a fixed number of cells, and we are then asked for intervals as narrow as its widest.
Its time is that of its sampling, its loop on all cores and its analysis, without loading the model.
At its defaults it also estimates second-order indices, which takes about twice the runs, and solves
to rtol 1e-6. At equal accuracy it leaves those out, and solves to 1e-5.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import libsbml
import numpy as np
import roadrunner
from SALib.analyze import sobol as analysis
from SALib.sample import sobol as sampling
from simulation_peer import Floats, Loop

from heterocell import Client
from heterocell.engine.models.model_files import built_in_sbml

from harness import SHARED, Comparison, Figure, ratio_range, timed

_CV, _TARGET = 0.3, 20
# At its defaults, the peer is timed on one in so many of the cells.
_PART = 8
_MAPK, _APOPTOSIS = (SHARED / "data" / "biomodels" / f"BIOMD{n:010}.xml" for n in (10, 102))
# The species of the caspase model that start from the ratio of two of the cell's constants.
_RATIOS = {
    "IAP": ("km8", "k8"),
    "C8": ("km9", "k9"),
    "C3": ("km10", "k10"),
    "CARP": ("km12", "k12"),
}


def compare(client: Client, cells: int = 4096) -> Iterator[Comparison | Figure]:
    pairs = []
    for study in _studies(client):
        pairs.append(_compared(client, *study, cells))
        yield from pairs[-1]
    yield ratio_range("Sobol indices, SALib at its defaults", [pair[0] for pair in pairs])
    yield ratio_range("Sobol indices, SALib at equal accuracy", [pair[1] for pair in pairs])


def _studies(
    client: Client,
) -> Iterator[tuple[str, dict[str, Any], Loop, Callable[[Floats], Floats]]]:
    """A title, our request, the peer's loop, and its readout of the cells' time courses."""
    peak = {"type": "max", "of": "MAPK_PP", "from": 4500}
    request = {"model": client.upload_model(_MAPK).id, "t_end": 9000, "readouts": {"y": peak}}
    loop = Loop(_with_global_parameters(_MAPK.read_text()), [], [], ["[MAPK_PP]"], 9000, 181)
    yield "MAPK_PP's peak after 4,500 s", request, loop, lambda paths: paths[:, 90:].max(axis=1)
    died = {"type": "reaches", "of": "C3a", "threshold": 5000}
    request = {"model": "caspase", "t_end": 720, "readouts": {"y": died}}
    loop = Loop(built_in_sbml("caspase"), [], [], ["[C3a]"], 720, 73)
    yield "a caspase cell's fate", request, loop, lambda paths: 1.0 * (paths.max(axis=1) >= 5000)
    last = {"type": "final", "of": "C3_star"}
    request = {"model": client.upload_model(_APOPTOSIS).id, "t_end": 5000, "readouts": {"y": last}}
    loop = Loop(_APOPTOSIS.read_text(), [], [], ["[C3_star]"], 5000)
    yield "active caspase-3 in BIOMD0000000102", request, loop, lambda paths: paths[:, -1]


def _with_global_parameters(sbml: str) -> str:
    """libRoadRunner can set only these. `J1.V2` becomes `J1_V2`."""
    document, properties = libsbml.readSBMLFromString(sbml), libsbml.ConversionProperties()
    properties.addOption("promoteLocalParameters", True)
    document.convert(properties)
    return str(libsbml.writeSBMLToString(document))


def _compared(
    client: Client,
    title: str,
    request: dict[str, Any],
    loop: Loop,
    readout: Callable[[Floats], Floats],
    cells: int,
) -> tuple[Comparison, Comparison]:
    request = {**request, "kind": "sensitivity", "vary_all": {"parameters": {"cv": _CV}}, "seed": 1}
    names = client.run({**request, "cells": 2048}).vary_all.parameters
    ids = [name.replace(".", "_") for name in names]
    # The first call loads SALib's code, as ours is loaded.
    _salib(loop, ids, readout, 16, calc_second_order=False)
    at_defaults = _PART * _salib(loop, ids, readout, cells // _PART)[0]
    peer, theirs = _salib(replace(loop, rtol=1e-5), ids, readout, cells, calc_second_order=False)
    width = 2 * float(max(theirs["S1_conf"].max(), theirs["ST_conf"].max()))
    ours, result = timed(lambda: client.run({**request, "width": width}), repeats=3)
    found = [result.indices["y"][name] for name in names]
    own = np.array([[(i.first, *i.first_ci), (i.total, *i.total_ci)] for i in found])
    widths = own[:, :, 2] - own[:, :, 1]
    gaps = abs(own[:, :, 0] - np.transpose([theirs["S1"], theirs["ST"]]))
    # Twice the 95% margin of a difference, since there are some 40 of them.
    margins = 2 * np.hypot(widths / 2, np.transpose([theirs["S1_conf"], theirs["ST_conf"]]))
    name = f"Sobol indices of {len(names)} constants for {title}"
    equal = Comparison(
        f"{name}; at equal accuracy",
        ours,
        f"SALib over libRoadRunner, {cells * (len(names) + 2):,} runs",
        peer,
        _TARGET,
        bool(widths.max() <= width and (gaps <= margins).all()),
        f"widest interval {widths.max():.3f} from {result.runs:,} runs, against {width:.3f}; "
        f"indices at most {gaps.max():.3f} apart",
    )
    scaled = f"SALib over libRoadRunner (scaled from 1/{_PART} of the cells)"
    name = f"{name}; at the peer's defaults"
    return replace(equal, name=name, peer_name=scaled, peer=at_defaults, target=None), equal


def _salib(
    loop: Loop, names: list[str], readout: Callable[[Floats], Floats], cells: int, **options: bool
) -> tuple[float, dict[str, Floats]]:
    runner = roadrunner.RoadRunner(loop.sbml)
    sigma = math.sqrt(math.log1p(_CV**2))
    problem = {
        "num_vars": len(names),
        "names": names,
        "bounds": [[math.log(runner[name]), sigma] for name in names],
        "dists": ["lognorm"] * len(names),
    }
    drawing, drawn = timed(lambda: sampling.sample(problem, cells, seed=1, **options))
    own = dict(zip(names, drawn.T, strict=True))
    starts = {f"[{k}]": runner[f"[{k}]"] for k in runner.model.getFloatingSpeciesIds()}
    if loop.sbml == built_in_sbml("caspase"):
        starts |= {f"[{k}]": own[a] / own[b] for k, (a, b) in _RATIOS.items()}
    loop = replace(loop, parameters=names, species=list(starts))
    rows = np.column_stack(np.broadcast_arrays(*own.values(), *starts.values()))
    solving, paths = loop.on_all_cores(rows)
    values = readout(paths[..., 0])
    analysing, found = timed(lambda: analysis.analyze(problem, values, seed=1, **options))
    return drawing + solving + analysing, found
