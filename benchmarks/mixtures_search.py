"""How often the default search of a hard mixture ends below the best of 1,000 starts."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from heterocell import Client
from heterocell.schemas.mixture_results import MixtureResult

from harness import Figure

_SEEDS = range(2000, 2300)
_REFERENCE_STARTS = 1000
_TARGET = 0.02
# A fit that is further than this below the best log-likelihood has missed it.
_SAME = 0.01
_FAMILIES = {"normal": 0.7, "lognormal": 0.15, "weibull": 0.1, "gamma": 0.05}


def compare(client: Client) -> Iterator[Figure]:
    missed = 0
    for seed in _SEEDS:
        cells, request = problem(seed)
        request["dataset"] = client.upload_dataset(cells).id
        jobs = [client.submit(request | {"starts": each}) for each in (None, _REFERENCE_STARTS)]
        default, reference = (client.result(job) for job in jobs)
        missed += _has_missed(default, reference)
    share = missed / len(_SEEDS)
    text = (
        f"{missed} of {len(_SEEDS)} ({share:.1%}) end below the best (target: under {_TARGET:.0%})"
    )
    yield Figure(f"Hard mixtures, against {_REFERENCE_STARTS:,} starts", text, share < _TARGET)


def _has_missed(default: MixtureResult, reference: MixtureResult) -> bool:
    """A fit with a collapsed component is worse than any without one."""
    collapsed = [
        any(each.code == "collapsed_component" for each in fit.warnings)
        for fit in (default, reference)
    ]
    if any(collapsed):
        return not collapsed[1]
    return default.log_likelihood < reference.log_likelihood - _SAME


def problem(seed: int) -> tuple[pl.DataFrame, dict[str, Any]]:
    """Return cells from 2 to 6 overlapping components, and the request that fits as many.

    Neighbours lie 1 to 3 standard deviations apart. One problem in five is right-censored.
    """
    random = np.random.default_rng(seed)
    components = int(random.integers(2, 7))
    cells = int(np.exp(random.uniform(np.log(100), np.log(3000))))
    family = str(random.choice(list(_FAMILIES), p=list(_FAMILIES.values())))
    spreads = np.exp(random.uniform(-0.7, 0.7, components))
    gaps = random.uniform(1, 3, components - 1) * (spreads[1:] + spreads[:-1]) / 2
    centres = np.append(0, gaps.cumsum())
    member = random.choice(components, cells, p=random.dirichlet(np.full(components, 2)))
    values = _draw(random, family, centres[member], spreads[member])
    end = np.quantile(values, random.uniform(0.7, 0.95)) if random.random() < 0.2 else np.inf
    request = {
        "kind": "mixture",
        "observe": {"value": "x", "event": "seen", "interval": 0},
        "family": family,
        "components": components,
        "seed": seed,
    }
    return pl.DataFrame({"x": np.minimum(values, end), "seen": values <= end}), request


def _draw(
    random: np.random.Generator, family: str, centre: np.ndarray, spread: np.ndarray
) -> np.ndarray:
    """Draw one value for each centre. A positive family has a fifth of both on the log scale."""
    if family == "normal":
        return random.normal(centre, spread)
    scale = np.exp(centre / 5)
    spread = spread / 5
    if family == "lognormal":
        return scale * random.lognormal(0, spread)
    if family == "weibull":
        return scale * random.weibull(np.pi / np.sqrt(6) / spread)
    return scale * random.gamma(spread**-2, spread**2)
