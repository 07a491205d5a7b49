"""Mixtures of several columns against scikit-learn and mclust; and 10,000,000 cells."""

import shutil
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import psutil
from contest import WARMING_CELLS, Contest, our_fit
from sklearn.mixture import GaussianMixture

import heterocell
from heterocell import Client

from harness import CORES, Comparison, Figure, descendants, ratio_range, timed


class Case(NamedTuple):
    """Normal components of unequal size and shape."""

    cells: int
    columns: int
    components: int

    @property
    def names(self) -> list[str]:
        return [f"channel{j}" for j in range(self.columns)]

    @property
    def title(self) -> str:
        return f"{self.components} components, {self.columns} columns, {self.cells:,} cells"

    @property
    def request(self) -> dict[str, Any]:
        return {"observe": self.names, "family": "normal", "components": self.components}

    def drawn(self) -> tuple[pd.DataFrame, dict[str, Any]]:
        """Return the cells, and their truth as a start for scikit-learn."""
        random, (count, size, parts) = np.random.default_rng(0), self
        weights = random.dirichlet(np.full(parts, 2.0))
        means = random.normal(0, 2.5, (parts, size))
        factors = random.normal(0, 0.35, (parts, size, size))
        covariances = factors @ factors.mT + 0.3 * np.eye(size)
        labels = random.choice(parts, count, p=weights)
        values = random.standard_normal((count, size))
        for k, root in enumerate(np.linalg.cholesky(covariances)):
            values[labels == k] = values[labels == k] @ root.T + means[k]
        truth = {"weights_init": weights, "means_init": means}
        truth["precisions_init"] = np.linalg.inv(covariances)
        return pd.DataFrame(values, columns=self.names, copy=False), truth


SMALLER = [Case(5000, 2, 3), Case(50_000, 4, 6)]
LARGE, LARGEST = Case(1_000_000, 8, 10), Case(10_000_000, 8, 10)
_TARGET, _MOST_BYTES = 8, 3e9
# Tighter tolerances first, and then more starts.
_LADDER = [
    [{}],
    *([{"tol": tol, "max_iter": 1000}] for tol in (1e-4, 1e-5, 1e-6, 1e-7)),
    *([{"tol": tol, "max_iter": 1000, "n_init": 5}] for tol in (1e-3, 1e-5, 1e-7)),
]
_MCLUST = """
suppressMessages(library(mclust))
given <- commandArgs(TRUE)
values <- readBin(given[1], "double", file.size(given[1]) / 8)
cells <- matrix(values, ncol = as.integer(given[2]), byrow = TRUE)
fitted <- function(rows) Mclust(rows, as.integer(given[3]), "VVV", verbose = FALSE)
invisible(fitted(head(cells, 300)))
set.seed(1)
time <- system.time(fit <- fitted(cells))
cat(time[["elapsed"]], sprintf("%.3f", fit$loglik))
"""


def compare(client: Client) -> Iterator[Comparison | Figure]:
    defaults, equal, in_r = [], [], []
    for case in (*SMALLER, LARGE):
        cells, truth = case.drawn()
        values = np.ascontiguousarray(cells)
        ours = our_fit(client, cells, repeats=3, **case.request)

        def fit(rows: np.ndarray = values, case: Case = case, **given: Any) -> Callable[[], float]:
            peer = GaussianMixture(case.components, **{"random_state": 0, **given}).fit(rows)
            return lambda: peer.score(rows) * len(rows)

        fit(values[:WARMING_CELLS])
        best = fit(tol=1e-8, reg_covar=0, init_params="random_from_data", **truth)()
        short = best - ours.log_likelihood
        yield Figure(case.title, f"we end {short:.3f} below a start from the truth", short < 0.05)
        contest = Contest(case.title, ours, "scikit-learn", fit)
        # Its time and its optimum vary with its seed, so the run of median time stands for three.
        target, note = _TARGET if case is LARGE else None, "; its defaults but for the seed"
        runs = [contest.at({"random_state": k}, target, note) for k in range(3)]
        defaults.append(sorted(runs, key=lambda each: each.peer)[1])
        yield defaults[-1]
        if case is LARGE:
            continue
        equal.append(contest.at_equal_accuracy(_LADDER))
        yield equal[-1]
        if found := _mclust(values, case.components):
            gap = ours.log_likelihood - found[1]
            accuracy = gap > -1e-3, f"it ends {gap:,.3f} below our log-likelihood"
            peer = "mclust at its defaults", found[0]
            in_r.append(Comparison(case.title, ours.seconds, *peer, None, *accuracy))
            yield in_r[-1]
        else:
            yield Figure(case.title, "mclust was not timed: no Rscript on PATH has it.")
    yield _memory()
    yield ratio_range("several columns, scikit-learn at its defaults", defaults)
    yield ratio_range("several columns, scikit-learn at equal accuracy", equal)
    if in_r:
        yield ratio_range("several columns, mclust at its defaults", in_r)


def _mclust(values: np.ndarray, components: int) -> tuple[float, float] | None:
    """Its seconds, without those of starting R and reading the cells, and its log-likelihood."""
    if not (rscript := shutil.which("Rscript")):
        return None
    if subprocess.run(
        [rscript, "-e", "library(mclust)"], capture_output=True, check=False
    ).returncode:
        return None
    with tempfile.TemporaryDirectory() as folder:
        values.tofile(path := Path(folder, "cells"))
        done = subprocess.run(
            [rscript, "-e", _MCLUST, str(path), str(values.shape[1]), str(components)],
            capture_output=True,
            check=True,
            text=True,
        )
    seconds, log_likelihood = map(float, done.stdout.split())
    return seconds, log_likelihood


def _memory() -> Figure:
    """In a service of its own, which has not seen the upload."""
    others, peaks, done = descendants(), [0], threading.Event()
    with tempfile.TemporaryDirectory() as folder:
        with heterocell.local(Path(folder), workers=0, progress=False) as client:
            cells, truth = LARGEST.drawn()
            request = {"kind": "mixture", "dataset": client.upload_dataset(cells).id, "seed": 1}
            request |= LARGEST.request
            del cells
        with heterocell.local(Path(folder), workers=CORES, progress=False) as client:

            def watch(service: set[psutil.Process]) -> None:
                while not done.wait(0.02):
                    peaks.extend(each.memory_info().rss for each in service if each.is_running())

            client.run(
                request
                | {"observe": LARGEST.names[:2], "where": "abs(channel2) < 0.05", "components": 1}
            )
            watcher = threading.Thread(target=watch, args=(descendants() - others,))
            watcher.start()
            try:
                seconds, result = timed(lambda: client.run(request))
            finally:
                done.set()
                watcher.join()
    weights = sorted(each.weight for each in result.conditions["all"].values())
    right = np.allclose(weights, np.sort(truth["weights_init"]), atol=5 * LARGEST.cells**-0.5)
    text = f"{seconds:.1f} s; the largest process reaches {max(peaks) / 1e9:.2f} GB (limit 3)"
    return Figure(LARGEST.title, text, right and max(peaks) < _MOST_BYTES)
