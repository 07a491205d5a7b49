"""A study that uses every kind of job, on a model and data that no other benchmark has."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from heterocell import Client

Request = dict[str, Any]

# A kinase cascade with Michaelis-Menten steps, and a phosphatase that it induces.
MODEL = b"""
species R = 1, Ra = 0, M = 5, Ma = 0, E = 8, Ea = 0, P = 0.1
R -> Ra; bind * ligand * R - 0.1 * Ra
M => Ma; 2 * Ra * M / (1 + M)
Ma => M; off * Ma / (0.5 + Ma)
E => Ea; 0.8 * Ma * E / (2 + E)
Ea => E; (0.3 + P) * Ea / (1 + Ea)
=> P; induce * Ea^2 / (9 + Ea^2)
P => ; 0.02 * P
ligand = 1; bind = 0.05; off = 0.6; induce = 0.05
"""
_DOSES = 6
_FRAMES = 20


def measurements(cells: int) -> pl.DataFrame:
    """Times of division, of which the fast kind is more common at a higher dose."""
    random = np.random.default_rng(27)
    dose = random.integers(0, _DOSES, cells)
    stains = {f"stain{i}": random.lognormal(4, 0.6, cells).round(2) for i in range(4)}
    stains["stain3"] = (stains["stain3"] * np.sqrt(stains["stain1"] / stains["stain2"])).round(2)
    is_fast = random.random(cells) < 0.15 * dose * (stains["stain0"] > 40)
    hours = np.where(is_fast, random.gamma(12, 0.7, cells), random.gamma(9, 2.6, cells))
    times = {"hours": np.minimum(hours, 36).round(6), "divided": hours < 36}
    return pl.DataFrame({"dose": dose, **stains, **times})


def requests(client: Client, table: str, cells: int) -> Iterator[tuple[str, Request]]:
    """Each kind of job, with a title. The jobs that they refer to are run here."""
    for request in (*_on_the_model(client, cells), *_on_the_times(client, table)):
        yield request["kind"], request
    stains = {"kind": "mixture", "dataset": table, "observe": ["stain0", "stain1", "stain2"]}
    yield "mixture of 3 columns", {**stains, "family": "lognormal", "components": "auto"}
    regression = {"kind": "markers", "dataset": table, "target": "stain3"}
    yield "markers of a quantity", {**regression, "features": ["stain0", "stain1", "stain2"]}
    yield "transform of tracks", _tracks(client, cells)


def _tracks(client: Client, rows: int) -> Request:
    track, frame = np.indices((rows // _FRAMES, _FRAMES)).reshape(2, -1)
    level = frame + np.random.default_rng(28).normal(0, 2, rows)
    spots = client.upload_dataset(pl.DataFrame({"track": track, "frame": frame, "level": level}))
    readouts = {
        "rate": {"type": "slope", "of": "level"},
        "onset": {"type": "time_to", "of": "level", "threshold": 18},
    }
    per_cell = {"cell": "track", "time": "frame", "readouts": readouts}
    return {"kind": "transform", "dataset": spots.id, "per_cell": per_cell}


def _on_the_model(client: Client, cells: int) -> Iterator[Request]:
    simulation = {
        "kind": "simulation",
        "model": client.upload_model(MODEL).id,
        "cells": cells,
        "t_end": 120,
        "vary": {name: {"cv": 0.3} for name in ("R", "M", "E", "off", "induce")},
        "readouts": {
            "peak": {"type": "max", "of": "Ea"},
            "responds": {"type": "reaches", "of": "Ea", "threshold": 3},
        },
    }
    yield simulation
    population = client.run({**simulation, "seed": 1}).id
    markers = {"kind": "markers", "dataset": population, "target": "responds"}
    yield markers
    yield {"kind": "apply", "predictor": client.run(markers).id, "dataset": population}
    yield {**simulation, "kind": "sensitivity", "cells": cells // 8}
    snapshot = {"level": {"type": "final", "of": "Ea"}}
    measured = {**simulation, "t_end": 20, "vary": {"E": {"cv": 0.3}}, "readouts": snapshot}
    levels = client.run({**measured, "seed": 2}).data(columns=["level"])
    levels *= np.random.default_rng(29).lognormal(0, 0.1, (cells, 1))
    measures = {"level": {"of": "Ea", "noise": "lognormal", "sd": 0.1}}
    data = [{"dataset": client.upload_dataset(levels).id, "time": 20, "measures": measures}]
    yield {"kind": "calibration", "model": simulation["model"], "vary": {"E": {}}, "data": data}


def _on_the_times(client: Client, table: str) -> Iterator[Request]:
    observed = {"observe": {"value": "hours", "event": "divided"}, "condition": "dose"}
    yield {"kind": "describe", "datasets": [table], **observed}
    yield {
        "kind": "transform",
        "dataset": table,
        "derive": {"ratio": "log(stain0 / stain1)"},
        "where": "stain2 > 20",
    }
    mixture = {"kind": "mixture", "dataset": table, "family": "gamma", **observed, "seed": 1}
    yield {**mixture, "components": "auto"}
    two = {**mixture, "components": 2, "shared": ["shape", "rate"]}
    fit, other = client.run(two).id, client.run({**two, "shared": ["shape"]}).id
    yield {"kind": "comparison", "fits": [fit, other]}
    yield {"kind": "goodness_of_fit", "fit": fit}
    for kind in ("selection", "profile", "prediction", "synthesis", "posterior"):
        yield {"kind": kind, "fit": fit}
