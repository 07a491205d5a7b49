"""The 26-parameter Mad2 fit and its backward selection, against NumPy and SciPy.

The baseline is the likelihood in NumPy with its analytic gradient, and L-BFGS-B from 100
Latin-hypercube starts, which are shared out over the cores.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import optimize, special, stats

from heterocell import Client

from harness import CORES, SHARED, Comparison, timed

_STRAINS = ["wt_a", "mad2_200", "mad2_80", "mad2_65_p50", "mad2_65_p188"]
_STRAINS += ["mad2_40", "mad2_20", "mad2_10", "mad2_0"]
_STARTS, _INTERVAL = 100, 5
_PEER = "NumPy and L-BFGS-B, 100 starts"
# The wild type's mu and log sigma; then, for each mutant, those of its fast cells and their weight.
_MU, _LOG_SIGMA, _WEIGHT = (np.log(5), np.log(2000)), (np.log(0.05), np.log(2)), (0, 1)
_BOUNDS = np.array([_MU, _LOG_SIGMA, *[_MU] * 8, *[_LOG_SIGMA] * 8, *[_WEIGHT] * 8])


class _Baseline:
    def __init__(self, cells: pd.DataFrame) -> None:
        rows = cells.value_counts(["strain", "minutes", "exited"]).reset_index()
        self.count, exited = rows["count"].to_numpy(float), rows["exited"].to_numpy() == 1
        self.strain = rows["strain"].map(_STRAINS.index).to_numpy()
        minutes = rows["minutes"].to_numpy(float)
        self.ends = np.log([minutes - _INTERVAL * exited, np.where(exited, minutes, 1e300)])[
            :, None
        ]

    def __call__(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        own = np.column_stack([(4, 0, 0), theta[2:].reshape(3, 8)])[:, self.strain]
        mu = np.array([np.full(len(self.count), theta[0]), own[0]])
        sigma = np.exp([np.full(len(self.count), theta[1]), own[1]])
        weights, z = np.array([1 - own[2], own[2]]), (self.ends - mu) / sigma
        side = np.where(z[0] > 0, -1, 1)
        tails, heights = special.ndtr(side * z), np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
        masses = side * (tails[1] - tails[0])
        total = (weights * masses).sum(axis=0) + 1e-300
        share = self.count / total
        by_mu = share * weights * (heights[0] - heights[1]) / sigma
        by_sigma = share * weights * (z[0] * heights[0] - z[1] * heights[1])
        fast = (by_mu[1], by_sigma[1], share * (masses[1] - masses[0]))
        gradient = [
            [by_mu[0].sum(), by_sigma[0].sum()],
            *(np.bincount(self.strain, g)[1:] for g in fast),
        ]
        return -self.count @ np.log(total), -np.concatenate(gradient)

    def maximise(self, starts: np.ndarray) -> list[float]:
        return [
            -optimize.minimize(self, x, jac=True, method="L-BFGS-B", bounds=_BOUNDS).fun
            for x in starts
        ]


def _baseline(cells: pd.DataFrame, cores: int) -> tuple[float, list[float]]:
    baseline = _Baseline(cells)
    starts = stats.qmc.scale(stats.qmc.LatinHypercube(26, rng=0).random(_STARTS), *_BOUNDS.T)
    with Parallel(cores) as pool:

        def fit() -> list[float]:
            parts = pool(
                delayed(baseline.maximise)(part) for part in np.array_split(starts, 5 * CORES)
            )
            return [value for part in parts for value in part]

        fit()
        return timed(fit, repeats=3)


def compare(client: Client) -> Iterator[Comparison]:
    table = SHARED / "data" / "memo" / "sac.csv"
    request = {
        "kind": "mixture",
        "dataset": client.upload_dataset(table).id,
        "where": {"strain": _STRAINS},
        "condition": "strain",
        "observe": {"value": "minutes", "event": "exited", "interval": _INTERVAL},
        "family": "lognormal",
        "components": [{"name": "wild_type", "mu": "mu_wt", "sigma": "sigma_wt"}, {"name": "fast"}],
        "structure": {"wt_a": ["wild_type"]},
        "parameters": {"mu_wt": {}, "sigma_wt": {}},
        "seed": 1,
    }
    selection = {"kind": "selection", "fit": client.submit(request).id, "seed": 1}
    client.run(selection)
    fitting, fit = timed(lambda: client.run(request), repeats=9)
    selecting, selected = timed(lambda: client.run(selection), repeats=5)
    cells = pd.read_csv(table)
    cells = cells[cells["strain"].isin(_STRAINS)]
    theirs, values = _baseline(cells, CORES)
    serial, _ = _baseline(cells, 1)
    best = selected.ranking[0]
    accuracy = (
        f"log-likelihood {fit.log_likelihood:.2f} with no collapsed component, against "
        f"{max(values):.2f} with no such guard"
    )
    # The selected model lies inside the full one, which must do at least as well.
    sound = fit.n_parameters == 26 and fit.log_likelihood >= best.log_likelihood - 0.01
    for peer, seconds in ((f"{_PEER}, in one process", serial), (f"{_PEER}, on all cores", theirs)):
        yield Comparison("Mad2 fit, 26 parameters", fitting, peer, seconds, 5, sound, accuracy)
    name = f"Mad2 backward selection, {len(selected.ranking)} models"
    accuracy = f"BIC {best.bic:.2f}, against MEMO's 5379.68"
    right = abs(best.bic - 5379.68) < 0.03
    yield Comparison(name, selecting, f"3 fits by {_PEER}", 3 * theirs, 1, right, accuracy)
