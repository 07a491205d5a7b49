"""The caspase study of Hasenauer et al. 2012, run through a temporary service."""

import json
import time
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table

from heterocell.schemas.jobs import Job
from heterocell.schemas.marker_results import MarkersResult
from heterocell.schemas.mixture_results import MixtureResult
from heterocell.schemas.simulation import SimulationResult
from heterocell.sdk.client import Client
from heterocell.sdk.embedded import local

# The explorer runs the same requests.
_STUDY = json.loads((files("heterocell.service") / "static" / "caspase.json").read_text())
SIMULATION: dict[str, Any] = _STUDY["simulation"]
_CHECKED_DAYS = 5
_MEANINGS = (
    "C8a is the initial active caspase 8; km8, km9, km10 and km12 are the synthesis rates "
    "of IAP, caspase 8, caspase 3 and CARP."
)


def run_demo(out: Path = Path("heterocell-plots")) -> None:
    """Prints the results, and writes the plots into the folder `out`."""
    out.mkdir(parents=True, exist_ok=True)
    console = Console(highlight=False)
    console.print(
        "Starting a temporary service. The first run after installing compiles code, once."
    )
    with local() as client:
        simulation, cells = _step(console, client, "Simulating 100,000 cells", SIMULATION)
        _show_cells(console, cells)
        request = {**_STUDY["markers"], "dataset": simulation}
        markers, scores = _step(console, client, "Scoring markers of survival", request)
        _show_markers(console, scores)
        request = {**_STUDY["mixture"], "dataset": simulation}
        mixture, fit = _step(console, client, "Fitting the times of death", request)
        _show_fit(console, fit)
        title = f"Checking that fit: the same cells for {_CHECKED_DAYS} days"
        _, longer = _step(console, client, title, {**SIMULATION, "t_end": _CHECKED_DAYS * 24 * 60})
        _show_check(console, fit, longer)
        console.print("\n[bold]Drawing the plots")
        written = [
            client.plot(job, name).save(out / f"{job.kind}-{name}.png")
            for job in (simulation, markers, mixture)
            for name in client.plots(job)
        ]
        console.print(f"{len(written)} plots are in {out}", markup=False, soft_wrap=True)


def _step(console: Console, client: Client, title: str, request: dict[str, Any]) -> tuple[Job, Any]:
    console.print(f"\n[bold]{title}")
    began = time.perf_counter()
    job = client.submit({**request, "seed": 1})
    result = client.result(job)
    console.print(f"Done in {time.perf_counter() - began:.1f} s.")
    for warning in result.warnings:
        console.print(f"Note: {warning.message}", markup=False)
    return job, result


def _table(header: list[str], rows: Iterable[list[str]]) -> Table:
    table = Table(header[0])
    for name in header[1:]:
        table.add_column(name, justify="right")
    for row in rows:
        table.add_row(*row)
    return table


def _show_cells(console: Console, result: SimulationResult) -> None:
    death = result.summary["t_death"].model_dump()
    early, late = death["quantiles"]["0.05"], death["quantiles"]["0.95"]
    row = [
        f"{result.cells:,}",
        f"{death['fraction_reached']:.1%}",
        f"{death['median']:.0f} min",
        f"{early:.0f} to {late:.0f} min",
    ]
    console.print(_table(["Cells", "Dead by 12 h", "Median time", "5% to 95%"], [row]))


def _show_markers(console: Console, result: MarkersResult) -> None:
    scores = [score.model_dump() for score in result.scores]
    best_of_size = {len(score["markers"]): score for score in reversed(scores)}
    shown = [s for s in scores if len(s["markers"]) == 1 or s is best_of_size[len(s["markers"])]]
    rows = (
        [
            s["name"],
            f"{s['auc']:.3f}",
            "{:.3f} to {:.3f}".format(*s["auc_ci"]),
            f"{s['tpr']:.1%}",
            f"{s['fpr']:.1%}",
        ]
        for s in shown
    )
    console.print(_table(["Markers", "AUC", "95% interval", "True pos.", "False pos."], rows))
    console.print(
        f"Each single marker, and the best set of each size, of {len(scores)}. {_MEANINGS}"
    )


def _show_fit(console: Console, result: MixtureResult) -> None:
    rows = []
    for name, part in result.conditions["all"].items():
        never = part.median is None
        times = ["never", ""] if never else [f"{part.median:,.0f} min", f"{part.sigma:.2f}"]
        rows.append([name, f"{part.weight:.1%}", *times])
    console.print(_table(["Subpopulation", "Share", "Median time", "σ of log time"], rows))
    console.print(
        "One log-normal peak of deaths, and cells that never die. "
        f"{result.observations.right:,} survivors count as censored at 720 min. "
        f"Log-likelihood {result.log_likelihood:,.1f}, BIC {result.bic:,.1f}."
    )


def _show_check(console: Console, fit: MixtureResult, longer: SimulationResult) -> None:
    alive = 1 - longer.summary["died"].model_dump()["fraction"]
    never = fit.conditions["all"]["surviving"].weight
    console.print(
        f"From the first 12 hours, the fit says that {never:.1%} of the cells never die. "
        f"After {_CHECKED_DAYS} days, {alive:.1%} are still alive."
    )
