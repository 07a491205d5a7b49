"""Calibration beside nlmixr2, and how its cost grows with the traces and the snapshots."""

import json
from collections.abc import Iterator
from string import Template
from typing import Any

import calibration_peer as peer
import numpy as np
import polars as pl

from heterocell import Client

from harness import SHARED, Comparison, Figure, timed

# On the transfection traces, SAEM is timed at these numbers of iterations.
FEW, MORE = 5, 15
# A fit that ends within this of the best log-likelihood is as accurate as the best.
AS_GOOD = 0.5
TRACES, SNAPSHOT_CELLS = 100, 50_000
RESPONSE = b"x' = k * u - g * x; x = 0; k = 1; g = 1; u = 1"


def _case(client: Client, name: str) -> tuple[dict[str, Any], dict[str, float]]:
    """A reference study's request, with its files uploaded, and the likelihood to reach."""
    case = json.loads((SHARED / "cases" / f"calibration-{name}.json").read_text())
    model, table = (SHARED / case["uploads"][each] for each in ("model", "table"))
    ids = {"model": client.upload_model(model).id, "table": client.upload_dataset(table).id}
    (step,) = case["steps"]
    request = json.loads(Template(json.dumps(step["job"])).substitute(ids))
    return request, step["expect"]["log_likelihood"]


def _transfection(
    client: Client, request: dict[str, Any], expected: dict[str, float]
) -> Comparison:
    saem = peer.transfection_seconds(FEW, MORE)
    ours, fit = timed(lambda: client.run(request))
    return Comparison(
        "200 transfection traces; at the peer's defaults",
        ours,
        f"nlmixr2's SAEM ({MORE} iterations, scaled to {peer.DEFAULT_ITERATIONS})",
        saem,
        30,
        fit.log_likelihood >= expected["at_least"],
        f"log-likelihood {fit.log_likelihood:,.1f}, where {expected['at_least']:,} is needed",
    )


def _theophylline(client: Client) -> Iterator[Comparison]:
    fits = peer.theophylline_fits()
    request, expected = _case(client, "theophylline")
    client.run(request)
    ours, fit = timed(lambda: client.run(request), 3)
    least = expected["near"] - AS_GOOD
    # The fastest way that is as good or, if none is, that comes nearest.
    matched = min(fits, key=lambda way: (max(least - fits[way][1], 0), fits[way][0]))
    for setting, way in {
        "the peer's defaults": next(iter(fits)),
        "equal accuracy": matched,
    }.items():
        seconds, theirs = fits[way]
        yield Comparison(
            f"12 theophylline traces; at {setting}",
            ours,
            f"nlmixr2's {way}",
            seconds,
            None,
            fit.log_likelihood >= least,
            f"log-likelihood {fit.log_likelihood:.2f}, against {theirs:.2f}",
        )


def _snapshots(cells: int) -> pl.DataFrame:
    """Two subpopulations of `RESPONSE`, at three doses and four times."""
    random = np.random.default_rng(cells)
    dose, hours = random.choice([1, 3, 10], cells), random.choice([0.5, 1, 3, 10], cells)
    k = np.where(random.random(cells) < 0.3, 6, 1.5) * random.lognormal(0, 0.25, cells)
    g = random.lognormal(np.log(0.5), 0.3, cells)
    x = k * dose * -np.expm1(-g * hours) / g * random.lognormal(0, 0.15, cells)
    return pl.DataFrame({"dose": dose, "hours": hours, "x": x})


def _growth(
    client: Client, name: str, request: dict[str, Any], datasets: list[str], most: float
) -> Figure:
    """How much longer a request takes on the second dataset, which is ten times the first."""
    (item,) = request["data"]
    (few, small), (many, large) = (
        timed(lambda each=each: client.run({**request, "data": [{**item, "dataset": each}]}))
        for each in datasets
    )
    sizes = f"{small.n_observations:,} in {few:.3g} s, {large.n_observations:,} in {many:.3g} s"
    text = f"{sizes}: {many / few:.2f} times the cost; the target is at most {most}"
    return Figure(f"Ten times the {name}", text, many / few <= most)


def compare(client: Client) -> Iterator[Comparison | Figure]:
    request, expected = _case(client, "transfection")
    # As for the peer, the first run compiles and is not timed.
    fit = client.run(request)
    try:
        yield _transfection(client, request, expected)
        yield from _theophylline(client)
    except peer.NoPeerError as reason:
        yield Figure("Calibration beside nlmixr2", f"not compared, since {reason}")
    drawn = [fit.synthesize(cells, seed=1).dataset for cells in (TRACES, 10 * TRACES)]
    yield _growth(client, "traces", request, drawn, 12)

    request, expected = _case(client, "ngf")
    ours, fit = timed(lambda: client.run(request))
    text = f"{ours:.3g} s, where about 60 is the target; log-likelihood {fit.log_likelihood:,.1f}"
    met = ours < 75 and fit.log_likelihood >= expected["at_least"]
    yield Figure("57,890 neurons in snapshots", text, met)

    request = {
        "kind": "calibration",
        "model": client.upload_model(RESPONSE).id,
        "set": {"u": "dose"},
        "vary": {"g": {}},
        "subpopulations": {name: {"vary": {"k": {}}} for name in ("low", "high")},
        "data": [
            {"time": "hours", "measures": {"x": {"of": "x", "noise": "lognormal", "sd": 0.15}}}
        ],
        "seed": 1,
    }
    sizes = SNAPSHOT_CELLS // 10, SNAPSHOT_CELLS, 10 * SNAPSHOT_CELLS
    warm_up, *tables = (client.upload_dataset(_snapshots(cells)).id for cells in sizes)
    client.run({**request, "data": [{**request["data"][0], "dataset": warm_up}]})
    yield _growth(client, "snapshot cells", request, tables, 2)
