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
# A tenth of the default, since each draw costs the same.
_DRAWS = 19


def measurements(cells: int) -> pl.DataFrame:
    """Times of division, of which the fast kind is more common at a higher dose."""
    random = np.random.default_rng(27)
    dose = random.integers(0, _DOSES, cells)
    stains = {f"stain{i}": random.lognormal(4, 0.6, cells).round(2) for i in range(4)}
    is_fast = random.random(cells) < 0.15 * dose * (stains["stain0"] > 40)
    hours = np.where(is_fast, random.gamma(12, 0.7, cells), random.gamma(9, 2.6, cells))
    times = {"hours": np.minimum(hours, 36).round(6), "divided": hours < 36}
    return pl.DataFrame({"dose": dose, **stains, **times})


def requests(client: Client, table: str, cells: int) -> Iterator[Request]:
    """One of each kind. The jobs that they refer to are run here."""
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
    yield {"kind": "comparison", "fits": [fit, other], "draws": _DRAWS}
    yield {"kind": "goodness_of_fit", "fit": fit, "draws": _DRAWS}
    for kind in ("selection", "profile", "prediction", "synthesis", "posterior"):
        yield {"kind": kind, "fit": fit}
