"""The caspase population and Gillespie's method against libRoadRunner, and growth with size."""

from collections.abc import Iterator
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from simulation_peer import Floats, Loop, at_both_settings

import heterocell
from heterocell import Client
from heterocell.engine.models.model_files import to_sbml
from heterocell.schemas.simulation import DEFAULT_ACCURACY

from backends import caspase
from harness import CORES, Comparison, descendants, timed

_SYNTHESES = ["km8", "km9", "km10", "km12"]
_GENE = b"""
substanceOnly species mRNA = 0, protein = 0
=> mRNA; 2
mRNA => ; mRNA
mRNA => mRNA + protein; 10 * mRNA
protein => ; 0.2 * protein
"""
_PEER_CELLS, _CHECKED = 10_000, 2000
_GIGABYTE = 1e9


def compare(client: Client) -> Iterator[Comparison]:
    yield from _caspase(client, 100_000, 25)
    yield from _caspase(client, 1_000_000, 75)
    yield _gillespie(client)
    yield _growth()


def _caspase(client: Client, count: int, target: float) -> list[Comparison]:
    """Errors are those of the timed job's first cells, against the peer at rtol 1e-11."""
    loop, request = _peer_loop(), caspase(count)
    client.run(request)
    seconds, result = timed(lambda: client.run(request), 5)
    table = client.table(result.dataset)[:_PEER_CELLS]
    cells = _peer_cells(table)
    checked = cells[:_CHECKED]
    truth = _deaths(replace(loop, rtol=1e-11), checked)
    ours = _miss(table["t_death"][:_CHECKED].to_numpy(float, na_value=np.nan), truth)
    name, peer = f"{count:,} caspase cells", f"libRoadRunner (scaled from {_PEER_CELLS:,})"
    return at_both_settings(
        Comparison(name, seconds, peer, 0, target, ours <= DEFAULT_ACCURACY, ""),
        ours,
        loop,
        lambda each: _miss(_deaths(each, checked), truth),
        lambda each: each.on_all_cores(cells)[0] * count / _PEER_CELLS,
    )


def _miss(times: Floats, truth: Floats) -> float:
    """The 99th percentile of the errors of cells that die. A wrong fate is an error of 1."""
    errors = np.nan_to_num(abs(times / truth - 1), nan=1)
    return float(np.quantile(errors[~np.isnan(times) | ~np.isnan(truth)], 0.99))


def _peer_loop() -> Loop:
    """An event notes the time of death and halts the cell, so that the rest costs nothing."""
    text = files("heterocell.engine.models").joinpath("caspase.ant").read_text()
    lines = [
        "{}; alive * ({})".format(*line.split("; ")) if line.startswith("  v") else line
        for line in text.removesuffix("end\n").splitlines()
    ]
    lines += ["alive = 1; t_death = 0", "at C3a >= 5000: t_death = time, alive = 0", "end"]
    sbml = to_sbml("\n".join(lines).encode())
    species = ["C8a", "C3a", "C3a_IAP", "C8a_CARP", "IAP", "C8", "C3", "CARP"]
    return Loop(sbml, [*_SYNTHESES, "alive", "t_death"], species, ["t_death"], 720)


def _peer_cells(cells: pd.DataFrame) -> Floats:
    """The rows that `_peer_loop` takes."""
    parameters = cells[_SYNTHESES].assign(alive=1, t_death=0)
    species = cells[["C8a"]].assign(C3a=0, C3a_IAP=0, C8a_CARP=0)
    resting = cells[_SYNTHESES] / [1.16e-2, 3.9e-3, 3.9e-3, 1e-3]
    return np.hstack([parameters, species, resting], dtype=float)


def _deaths(loop: Loop, cells: Floats) -> Floats:
    times = loop.run(cells)[1][:, -1, 0]
    return np.where(times > 0, times, np.nan)


def _gillespie(client: Client) -> Comparison:
    cells, t_end = 50_000, 100
    request = {
        "kind": "simulation",
        "model": client.upload_model(_GENE).id,
        "method": "ssa",
        "cells": cells,
        "t_end": t_end,
        "seed": 1,
        "readouts": {"count": {"type": "final", "of": "protein"}},
    }
    client.run(request)
    seconds, result = timed(lambda: client.run(request), 3)
    counts = client.table(result.dataset)["count"]
    loop = Loop(to_sbml(_GENE), [], ["mRNA", "protein"], ["protein"], t_end, stochastic=True)
    peer, _ = loop.on_all_cores(np.zeros((cells, 2)))
    mean, fano = counts.mean(), counts.var() / counts.mean()
    exact_mean, exact_fano = 100, 1 + 10 / 1.2
    return Comparison(
        f"Gillespie's method on {cells:,} cells of a bursting gene",
        seconds,
        "libRoadRunner",
        peer,
        3,
        abs(mean / exact_mean - 1) < 0.005 and abs(fano / exact_fano - 1) < 0.03,
        f"mean {mean:.2f} and Fano factor {fano:.2f}; exactly {exact_mean} and {exact_fano:.2f}",
    )


def _growth() -> Comparison:
    """On a service of its own, so that no other job counts towards the peak."""
    others = descendants()
    with heterocell.local(workers=CORES, progress=False) as client:
        # Until the workers have loaded every kind of job, they are slower.
        timed(lambda: client.run(caspase(1_000_000)), 2)
        small, _ = timed(lambda: client.run(caspase(1_000_000)), 3)
        large, _ = timed(lambda: client.run(caspase(10_000_000)))
        peak = max(map(_peak_bytes, descendants() - others))
    return Comparison(
        "10,000,000 caspase cells",
        large,
        "11 times our 1,000,000",
        11 * small,
        1,
        peak < _GIGABYTE,
        f"the largest process peaked at {peak / _GIGABYTE:.2f} GB",
    )


def _peak_bytes(process: psutil.Process) -> int:
    status = Path("/proc", str(process.pid), "status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].partition("kB")[0] or 0)
