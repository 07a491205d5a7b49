"""Mixtures of one column against scikit-learn and surpyval, on several data sets.

Each peer is timed warm: at its defaults, and at the cheapest settings that reach our optimum.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import surpyval
from contest import WARMING_CELLS, Contest, our_fit
from scipy import special, stats
from sklearn.mixture import GaussianMixture

from heterocell import Client

from harness import Comparison, Figure, ratio_range

# Ever tighter, so the first to be accurate is the loosest. 1e-3 is the default.
_TOLERANCES = [[{}], *([{"tol": float(f"1e-{k}")}] for k in range(4, 11))]
# surpyval takes no tolerance, but has two ways to iterate.
_METHODS = [[{}, {"em": "squarem"}]]


class Case(NamedTuple):
    """Normal components, or the logarithms of log-normal ones."""

    name: str
    cells: int
    weights: tuple[float, ...]
    means: tuple[float, ...]
    spreads: tuple[float, ...]
    # Over scikit-learn at a tolerance of 1e-8, or over surpyval at its defaults.
    target: float | None = None

    def values(self) -> np.ndarray:
        random = np.random.default_rng(self.cells)
        member = random.choice(len(self.weights), self.cells, p=self.weights)
        return random.normal(np.take(self.means, member), np.take(self.spreads, member))

    @property
    def title(self) -> str:
        return f"{self.name}, {self.cells:,} values"


EXACT = [
    Case("Two normals 3 SD apart, 35% and 65%", 1_000_000, (0.35, 0.65), (0, 3), (1, 1), 40),
    Case("Two normals 3 SD apart, 50% each", 500_000, (0.5, 0.5), (0, 3), (1, 1)),
    Case("Two normals 6 SD apart, 20% and 80%", 300_000, (0.2, 0.8), (0, 6), (1, 1)),
    Case("Two normals, 5% in a shoulder", 50_000, (0.95, 0.05), (0, 3), (1, 0.7)),
    Case("Four normals", 100_000, (0.4, 0.3, 0.2, 0.1), (0, 4, 7, 12), (1, 0.8, 1.1, 1.5)),
    Case("Three normals", 2000, (0.5, 0.3, 0.2), (0, 3.5, 8), (1, 1, 1.5)),
]
CENSORED = [
    Case("Two log-normals, right-censored", 100_000, (0.4, 0.6), (4.5, 6.3), (0.35, 0.5), 20),
    Case("Two overlapping log-normals, right-censored", 10_000, (0.7, 0.3), (4.8, 5.8), (0.4, 0.3)),
    Case("Three log-normals, right-censored", 2000, (0.3, 0.4, 0.3), (3, 4.5, 6), (0.3, 0.3, 0.4)),
]


def compare(client: Client) -> Iterator[Comparison | Figure]:
    ranges = []
    for peer, cases, contest_of, ladder, targeted in (
        ("scikit-learn", EXACT, _exact, _TOLERANCES, {"tol": 1e-8}),
        ("surpyval", CENSORED, _censored, _METHODS, {}),
    ):
        defaults, equal = [], []
        for case in cases:
            contest = contest_of(client, case)
            defaults.append(contest.at({}, None if targeted else case.target))
            equal.append(contest.at_equal_accuracy(ladder))
            yield from (defaults[-1], equal[-1])
            if targeted and case.target:
                yield contest.at(targeted, case.target)
        ranges.append(ratio_range(f"one column, {peer} at its defaults", defaults))
        ranges.append(ratio_range(f"one column, {peer} at equal accuracy", equal))
    yield from ranges


def _exact(client: Client, case: Case) -> Contest:
    values, count = case.values(), len(case.weights)
    ours = our_fit(
        client, pd.DataFrame({"x": values}), observe="x", family="normal", components=count
    )

    def fit(rows: np.ndarray = values[:, None], **given: Any) -> Callable[[], float]:
        # In one column "diag" is the default's model, and quicker.
        options = {"max_iter": 10_000, **given} if given else {}
        peer = GaussianMixture(count, covariance_type="diag", random_state=0, **options).fit(rows)
        return lambda: peer.score(rows) * len(rows)

    fit(values[:WARMING_CELLS, None])
    return Contest(case.title, ours, "scikit-learn", fit)


def _censored(client: Client, case: Case) -> Contest:
    times, count = np.exp(case.values()), len(case.weights)
    stops = np.random.default_rng(0).uniform(300, 1000, case.cells)
    seen, times = times <= stops, np.minimum(times, stops)
    cells = pd.DataFrame({"minutes": times, "exited": seen})
    observe = {"value": "minutes", "event": "exited"}
    ours = our_fit(client, cells, observe=observe, family="lognormal", components=count)

    def log_likelihood(peer: surpyval.MixtureModel) -> float:
        laws = [stats.lognorm(sigma, scale=np.exp(mu)) for mu, sigma in peer.params]
        logs = [np.where(seen, law.logpdf(times), law.logsf(times)) for law in laws]
        return special.logsumexp(logs, axis=0, b=peer.w[:, None]).sum()

    def fit(rows: int = case.cells, **given: Any) -> Callable[[], float]:
        peer = surpyval.MixtureModel(dist=surpyval.LogNormal, m=count)
        peer.fit(x=times[:rows], c=(~seen[:rows]).astype(int), **given)
        return partial(log_likelihood, peer)

    fit(WARMING_CELLS)
    return Contest(case.title, ours, "surpyval", fit)
