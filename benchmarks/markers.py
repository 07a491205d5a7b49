"""Marker scoring against scikit-learn-intelex, and how it scales with the training cells."""

import multiprocessing
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from heterocell import Client

from harness import CORES, Comparison, timed

TRAIN, TEST = 10_000, 20_000
CENTRES = {"km8": 464, "km9": 507, "km10": 81.9, "km12": 40}
VARY = {"C8a": {"median": 4000, "cv": 0.4}} | {
    k: {"mean": v, "cv": 0.4} for k, v in CENTRES.items()
}
DEATH = {"of": "C3a", "threshold": 5000}
# The peer needs many minutes for all pairs among 30, so it is timed on every so many.
PAIR_STRIDE = 15


def simulate(client: Client, cells: int) -> str:
    readouts = {"died": {"type": "reaches", **DEATH}, "t_death": {"type": "time_to", **DEATH}}
    request = {"kind": "simulation", "model": "caspase", "cells": cells, "t_end": 720}
    return str(client.run({**request, "vary": VARY, "readouts": readouts, "seed": 1}).dataset)


def peer_score(x: np.ndarray, y: np.ndarray, threads: int, members: Sequence[int]) -> float:
    """With the settings that are our defaults at this size."""
    from sklearnex.svm import SVC, SVR

    train, test = x[:TRAIN, members], x[TRAIN:, members]
    if y.dtype == bool:
        model = SVC(gamma=0.04, class_weight="balanced", n_jobs=threads).fit(train, y[:TRAIN])
        return float(roc_auc_score(y[TRAIN:], model.decision_function(test)))
    logs = np.log(y[:TRAIN])
    model = SVR(gamma=0.04, epsilon=0.01, n_jobs=threads).fit(
        train, (logs - logs.mean()) / logs.std()
    )
    predicted = np.exp(model.predict(test) * logs.std() + logs.mean())
    return float(np.median(np.abs(predicted / y[TRAIN:] - 1)))


def time_peer(x: np.ndarray, y: np.ndarray, sets: list[list[int]]) -> tuple[float, list[float]]:
    """With one set on each core or all cores on each set, whichever is faster in a trial."""
    with ProcessPoolExecutor(CORES, multiprocessing.get_context("spawn")) as pool:
        ways = [
            lambda some: list(pool.map(partial(peer_score, x, y, 1), some)),
            lambda some: list(map(partial(peer_score, x, y, CORES), some)),
        ]
        for way in ways:
            way(sets[:CORES])
        trial = sets[:: max(1, len(sets) // (2 * CORES))][: 2 * CORES]
        fastest = min(ways, key=lambda way: timed(partial(way, trial))[0])
        return timed(partial(fastest, sets))


def against_peer(
    client: Client, name: str, request: dict[str, Any], target: float, stride: int = 1
) -> Comparison:
    request = {"kind": "markers", "train_size": TRAIN, "test_size": TEST, "seed": 1, **request}
    client.run(request)
    ours, result = timed(lambda: client.run(request), repeats=3)
    table = client.table(request["dataset"]).dropna(subset=request["target"]).head(TRAIN + TEST)
    x = np.log(table[result.features].to_numpy(float))
    y = table[request["target"]].to_numpy(bool if result.classes else float)
    compared = result.scores[::stride]
    sets = [[result.features.index(marker) for marker in each.markers] for each in compared]
    peer, theirs = time_peer((x - x.mean(axis=0)) / x.std(axis=0), y, sets)
    if result.classes:
        figure = "auc"
        leads = np.subtract([each.observed for each in compared], theirs)
    else:
        figure = "median_relative_error"
        leads = np.subtract(theirs, [each.median_relative_error for each in compared])
    timing = f", timed on {len(sets)} of the {len(result.scores)} sets" if stride > 1 else ""
    return Comparison(
        name=name,
        ours=ours,
        peer_name=f"scikit-learn-intelex{timing}",
        peer=peer * len(result.scores) / len(sets),
        target=target,
        # The two draw different test cells, so single scores differ by chance.
        accurate=leads.mean() > -0.005 and leads.min() > -0.02,
        accuracy=f"our lead in {figure}: mean {leads.mean():+.4f}, least {leads.min():+.4f}",
    )


def thirty_features(client: Client) -> dict[str, Any]:
    rng = np.random.default_rng(1)
    z = rng.standard_normal((TRAIN + TEST, 30))
    drive = z @ 0.8 ** np.arange(30) + z[:, 3] * z[:, 7] + rng.standard_normal(len(z))
    table = pd.DataFrame(np.exp(0.4 * z)).add_prefix("m")
    pairs = [list(pair) for pair in combinations(table.columns, 2)]
    dataset = client.upload_dataset(table.assign(fate=drive > 0)).id
    return {"dataset": dataset, "target": "fate", "sets": pairs}


def bytes_below(process: Path) -> int:
    """The memory of a process's descendants, with shared pages counted once. Linux only."""
    total = 0
    with suppress(OSError, IndexError):
        for child in [c for t in process.glob("task/*/children") for c in t.read_text().split()]:
            folder = Path("/proc", child)
            own = (folder / "smaps_rollup").read_text().split("Pss:")[1].split()[0]
            total += 1024 * int(own) + bytes_below(folder)
    return total


def peak_bytes(client: Client, request: dict[str, Any]) -> tuple[int, int]:
    """Of the service, before a job and at most while it runs."""
    job, peak = threading.Thread(target=client.run, args=[request]), 0
    idle = bytes_below(Path("/proc/self"))
    job.start()
    while job.is_alive():
        peak = max(peak, bytes_below(Path("/proc/self")))
        job.join(0.05)
    return idle, peak


def scaling(client: Client) -> Comparison:
    request = {"kind": "markers", "target": "died", "seed": 1}
    small, large = (
        {**request, "dataset": simulate(client, cells + TEST), "train_size": cells}
        for cells in (100_000, 1_000_000)
    )
    client.run(small)
    short, fewer = timed(lambda: client.run(small), repeats=3)
    idle, peak = peak_bytes(client, large)
    long, more = timed(lambda: client.run(large))
    return Comparison(
        name="Markers, 25 sets of up to 3, trained on 1,000,000 cells",
        ours=long,
        peer_name="10 times our time for 100,000 cells",
        peer=10 * short,
        target=0.8,
        accurate=peak - idle < 2e9 and more.scores[0].auc > fewer.scores[0].auc - 0.005,
        accuracy=f"{long / short:.1f} times the time; it adds {(peak - idle) / 1e9:.2f} GB "
        f"to the idle service's {idle / 1e9:.2f} GB",
    )


def compare(client: Client) -> Iterator[Comparison]:
    caspase = {"dataset": simulate(client, 100_000), "max_size": 5}
    yield against_peer(client, "Markers, all 31 subsets", {**caspase, "target": "died"}, 20)
    yield against_peer(
        client, "Markers, regression of the time of death", {**caspase, "target": "t_death"}, 10
    )
    yield against_peer(
        client, "Markers, all pairs among 30 features", thirty_features(client), 10, PAIR_STRIDE
    )
    yield scaling(client)
