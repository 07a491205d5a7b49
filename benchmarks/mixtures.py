"""Large mixture fits against scikit-learn and surpyval."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import surpyval
from scipy import special, stats
from sklearn.mixture import GaussianMixture

from heterocell import Client

from harness import Comparison, timed


def compare(client: Client) -> Iterator[Comparison]:
    yield _exact(client)
    yield _censored(client)


def _ours(client: Client, cells: pd.DataFrame, observe: dict, family: str) -> tuple[float, float]:
    dataset = client.upload_dataset(cells).id
    request = {"kind": "mixture", "dataset": dataset, "observe": observe, "family": family}
    request |= {"components": 2, "seed": 1}
    client.run(request)
    seconds, result = timed(lambda: client.run(request), repeats=5)
    return seconds, result.log_likelihood


def _verdict(ours: float, theirs: float) -> tuple[bool, str]:
    return ours >= theirs - 1e-6, f"log-likelihood {ours:.3f}, against {theirs:.3f}"


def _exact(client: Client) -> Comparison:
    random, count = np.random.default_rng(1), 1_000_000
    first = random.random(count) < 0.35
    values = np.where(first, random.normal(0, 1, count), random.normal(3, 1.5, count))
    ours, likelihood = _ours(client, pd.DataFrame({"x": values}), {"value": "x"}, "normal")
    peer = GaussianMixture(2, covariance_type="diag", tol=1e-8, max_iter=10_000, random_state=0)
    theirs, _ = timed(lambda: peer.fit(values[:, None]))
    verdict = _verdict(likelihood, peer.score(values[:, None]) * count)
    name = "Two normals, 1,000,000 values"
    return Comparison(name, ours, "scikit-learn GaussianMixture", theirs, 20, *verdict)


def _censored(client: Client) -> Comparison:
    random, count = np.random.default_rng(2), 100_000
    first = random.random(count) < 0.4
    times = np.exp(np.where(first, random.normal(4.5, 0.35, count), random.normal(6.3, 0.5, count)))
    stops = random.uniform(300, 1000, count)
    seen, times = times <= stops, np.minimum(times, stops)
    cells = pd.DataFrame({"minutes": times, "exited": seen})
    ours, likelihood = _ours(client, cells, {"value": "minutes", "event": "exited"}, "lognormal")

    def fit() -> surpyval.MixtureModel:
        model = surpyval.MixtureModel(dist=surpyval.LogNormal, m=2)
        model.fit(x=times, c=(~seen).astype(int))
        return model

    theirs, peer = timed(fit)
    laws = [stats.lognorm(sigma, scale=np.exp(mu)) for mu, sigma in peer.params]
    logs = [np.where(seen, law.logpdf(times), law.logsf(times)) for law in laws]
    verdict = _verdict(likelihood, special.logsumexp(logs, axis=0, b=peer.w[:, None]).sum())
    name = "Two log-normals, 100,000 right-censored values"
    return Comparison(name, ours, "surpyval MixtureModel", theirs, 20, *verdict)
