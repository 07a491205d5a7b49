"""Marker scoring against exact and approximate SVMs, and how it scales with the training cells."""

import threading
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any

import markers_peer as peers
import numpy as np
import pandas as pd

from heterocell import Client

from backends import caspase
from harness import Comparison, Figure, ratio_range, timed

TRAIN, TEST = 10_000, 20_000
SMALL_TABLES = (60, 2000, 300)
SCALING_CELLS = (100_000, 1_000_000)


def simulate(client: Client, cells: int) -> str:
    return str(client.run(caspase(cells)).dataset)


def tasks_of(table: pd.DataFrame, result: Any, scores: list[Any]) -> list[peers.Task]:
    """The peers get each feature on the scale that we chose, and our gamma and C."""
    x = table[result.features].astype(float)
    x = x.apply(lambda values: np.log(values) if values.name in result.logged else values)
    x = (x - x.mean()) / x.std()
    y = table[result.target].to_numpy(bool if result.classes else float)
    return [peers.Task(x[s.markers].to_numpy(), y, TRAIN, s.gamma, s.C) for s in scores]


def against_peers(
    client: Client,
    pool: ProcessPoolExecutor,
    name: str,
    request: dict[str, Any],
    target: float | None,
    stride: int,
) -> list[Comparison]:
    """Against the exact SVM, and Nyström's features at equal accuracy and at their defaults.

    The peers need minutes for all sets, so they are timed on every `stride`-th one, and scaled.
    """
    request = {"kind": "markers", "train_size": TRAIN, "test_size": TEST, "seed": 1, **request}
    client.run(request)
    ours, result = timed(lambda: client.run(request), repeats=3)
    table = client.table(request["dataset"]).dropna(subset=request["target"]).head(TRAIN + TEST)
    compared = result.scores[::stride]
    tasks = tasks_of(table, result, compared)
    figure = "AUC" if result.classes else "median relative error"
    own = np.array([s.observed if result.classes else -s.median_relative_error for s in compared])
    timing = f", timed on {len(tasks)} of the {len(result.scores)} sets" if stride > 1 else ""

    def comparison(
        peer: str, run: tuple[float, list[float]], target: float | None = None, equal: bool = True
    ) -> Comparison:
        seconds, theirs = run
        leads = own - theirs
        return Comparison(
            name=name,
            ours=ours,
            peer_name=peer + timing,
            peer=seconds * len(result.scores) / len(tasks),
            target=target,
            # The two draw different test cells, so single scores differ by chance.
            accurate=not equal or (leads.mean() > -0.005 and leads.min() > -0.02),
            accuracy=f"mean {figure}: ours {abs(own.mean()):.4f}, theirs "
            f"{abs(np.mean(theirs)):.4f}; our least lead {leads.min():+.4f}",
        )

    exact = peers.time_exact(pool, tasks)
    fewest = list(pool.map(peers.fewest_components, tasks, exact[1]))
    at_equal = peers.time_warm(pool, peers.nystroem, tasks, fewest)
    short = int((np.subtract(exact[1], at_equal[1]) > peers.EQUAL_SCORE).sum())
    ladder = f"Nystroem with the fewest components for each set ({min(fewest)} to {max(fewest)}"
    ladder += f"; it stays below the exact score on {short})" if short else ")"
    at_defaults = peers.time_warm(pool, peers.nystroem_at_defaults, tasks)
    return [
        comparison("scikit-learn-intelex", exact, target),
        comparison(ladder, at_equal),
        comparison("Nystroem at its defaults", at_defaults, equal=False),
    ]


def narrow_kernel(client: Client) -> dict[str, Any]:
    """A fate that alternates in bands, which a smooth kernel cannot follow."""
    rng = np.random.default_rng(2)
    z = rng.standard_normal((TRAIN + TEST, 4))
    drive = np.sin(3 * z[:, 0]) + np.sin(2 * z[:, 1]) * np.cos(2 * z[:, 2])
    table = pd.DataFrame(np.exp(0.4 * z)).add_prefix("m")
    dataset = client.upload_dataset(table.assign(fate=drive > rng.normal(0, 0.4, len(z)))).id
    return {"dataset": dataset, "target": "fate", "max_size": 4, "svm": {"gamma": 2}}


def small_tables(client: Client, pool: ProcessPoolExecutor) -> Iterator[Comparison | Figure]:
    """Regression on 15 sets. The peer is timed on a part of the last table's sets."""
    for cells in SMALL_TABLES:
        z = np.random.default_rng(cells).standard_normal((5, cells))
        y = np.sin(2 * z[0]) + 0.6 * z[1] * z[2] + 0.4 * z[1] + 0.4 * z[4]
        table = pd.DataFrame(z[:4].T).add_prefix("m").assign(y=y)
        request = {"kind": "markers", "dataset": client.upload_dataset(table).id, "target": "y"}
        request |= {"max_size": 4, "transform": "none", "seed": 1}
        untuned = client.run(request | {"tune": False})
        default, _ = timed(partial(client.run, request), repeats=3)
        ours, result = timed(partial(client.run, request | {"tune": True}), repeats=3)
        text = f"{default:.2f} s by default, and {ours:.2f} s with every set tuned"
        yield Figure(f"Markers, regression on {cells:,} rows", text)
    compared = untuned.scores[::2]
    peer, theirs = peers.time_warm(pool, peers.tuned, tasks_of(table, untuned, compared))
    observed = {each.name: each.observed for each in result.scores}
    own = np.mean([observed[each.name] for each in compared])
    yield Comparison(
        name=f"Markers, regression with every set tuned on {cells:,} rows",
        ours=ours,
        peer_name=f"scikit-learn's GridSearchCV, timed on {len(compared)} of {len(observed)} sets",
        peer=peer * len(observed) / len(compared),
        target=None,
        accurate=own > np.mean(theirs) - 0.02,
        accuracy=f"mean R²: ours {own:.3f}, theirs {np.mean(theirs):.3f}",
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
        for cells in SCALING_CELLS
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


def compare(client: Client) -> Iterator[Comparison | Figure]:
    cells = {"dataset": simulate(client, 10 * TRAIN), "max_size": 5}
    cases = [
        ("all 31 subsets", {**cells, "target": "died"}, 20, 2),
        ("regression of the time of death", {**cells, "target": "t_death"}, 10, 2),
        ("all pairs among 30 features", thirty_features(client), 10, 22),
        ("15 subsets under a narrow kernel", narrow_kernel(client), None, 1),
    ]
    found = []
    with peers.one_thread_each() as pool:
        for name, *case in cases:
            found.append(against_peers(client, pool, f"Markers, {name}", *case))
            yield from found[-1]
        yield from small_tables(client, pool)
    yield scaling(client)
    exact, at_equal, at_defaults = zip(*found, strict=True)
    yield ratio_range("markers against scikit-learn-intelex", exact)
    yield ratio_range("markers against Nystroem at its defaults", at_defaults)
    fastest = [min(pair, key=lambda each: each.peer) for pair in zip(exact, at_equal, strict=True)]
    yield ratio_range("markers against the fastest peer at equal accuracy", fastest)
