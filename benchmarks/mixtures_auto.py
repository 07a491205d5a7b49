"""How long `auto` takes, with each family on measured cells, and on small and large tables."""

from collections.abc import Iterator
from typing import Any

import polars as pl
from width_study import measurements

from heterocell import Client

from harness import SHARED, Figure, timed

_FAMILIES = ("normal", "lognormal", "gamma", "weibull", "loglogistic", "student_t", "johnsonsu")
_SIZES = (1000, 500_000)


def compare(client: Client) -> Iterator[Figure]:
    divisions = {"observe": {"value": "hours", "event": "divided"}, "condition": "dose"}
    for cells in _SIZES:
        name = f"auto, gamma, {cells:,} censored times in 6 conditions"
        yield _timed(client, name, measurements(cells), family="gamma", **divisions)
    erk = pl.read_csv(SHARED / "data" / "memo" / "ngf_erk.csv", infer_schema_length=None)
    for family in _FAMILIES:
        name = f"auto, {family}, {len(erk):,} cells of ngf_erk.csv in 11 conditions"
        yield _timed(client, name, erk, family=family, observe="perk", condition="condition")


def _timed(client: Client, name: str, cells: pl.DataFrame, **given: Any) -> Figure:
    """From submission to result, after one untimed fit."""
    request = {"kind": "mixture", "dataset": client.upload_dataset(cells).id, "seed": 1, **given}
    request["components"] = "auto"
    client.run(request)
    seconds, result = timed(lambda: client.run(request), repeats=3)
    counts = [len(each) for each in result.conditions.values()]
    found = f"{min(counts)} to {max(counts)} components, BIC {result.bic:,.1f}"
    return Figure(name, f"{seconds:.2f} s; {found}")
