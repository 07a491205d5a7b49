"""Runs nlmixr2 on the reference studies, and judges its estimates by a likelihood of our own."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import polars as pl
from scipy import special, stats

from harness import CORES, SHARED

DEFAULT_ITERATIONS = 500
_FOLDER = SHARED / "data" / "calibration"
_NO_NLMIXR2 = 3
_DRAWS = 2**17


class NoPeerError(Exception):
    """nlmixr2 cannot be run here."""


def _measured(script: str, table: str, *iterations: int) -> list[list[float]]:
    """The numbers of each line that an R script marks as measured."""
    if not (rscript := shutil.which("Rscript")):
        raise NoPeerError("Rscript is not on PATH")
    command = [rscript, Path(__file__).with_name(script), _FOLDER / table, CORES, *iterations]
    run = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if run.returncode == _NO_NLMIXR2:
        raise NoPeerError("R has no nlmixr2 (conda-forge's r-nlmixr2)")
    if run.returncode:
        raise RuntimeError(f"nlmixr2 failed: {run.stderr[-300:]}")
    lines = [line.split() for line in run.stdout.splitlines() if line.startswith("measured")]
    return [list(map(float, line[1:])) for line in lines]


def transfection_seconds(few: int, more: int) -> float:
    """SAEM's seconds at its defaults, on the line through two smaller numbers of iterations."""
    ((short, long),) = _measured(
        "calibration_transfection.R", "transfection_synthetic.csv", few, more
    )
    return short + (long - short) * (DEFAULT_ITERATIONS - few) / (more - few)


def theophylline_fits() -> dict[str, tuple[float, float]]:
    """The seconds and the log-likelihood of each way to fit. The first is SAEM at its defaults."""
    ways = {f"SAEM, {n} iterations": n for n in (DEFAULT_ITERATIONS, 100, 25)} | {"FOCEi": 0}
    fits = _measured("calibration_theophylline.R", "theophylline.csv", *ways.values())
    return {
        way: (seconds, theophylline_log_likelihood(*estimates))
        for way, (seconds, *estimates) in zip(ways, fits, strict=True)
    }


def theophylline_log_likelihood(*estimates: float) -> float:
    """The closed form, averaged over quasi-random people. It takes what the R script prints."""
    ka, volume, cl0, beta, *spreads, noise = estimates
    factors = np.exp(stats.qmc.MultivariateNormalQMC(np.zeros(3), rng=1).random(_DRAWS) * spreads)
    total = 0.0
    for person in pl.read_csv(_FOLDER / "theophylline.csv").partition_by("id"):
        medians = [ka, volume, cl0 * np.exp(beta * person["weight"][0])]
        a, v, clearance = (factors * medians).T[:, :, None]
        k, hours = clearance / v, person["time"].to_numpy()
        curves = person["dose"][0] * a / (v * (a - k)) * (np.exp(-k * hours) - np.exp(-a * hours))
        logs = stats.norm.logpdf(person["concentration"].to_numpy(), curves, noise).sum(axis=1)
        total += special.logsumexp(logs) - np.log(_DRAWS)
    return float(total)
