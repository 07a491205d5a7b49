"""Small synthetic studies, and short ways to fit them."""

import json

import numpy as np
import polars as pl
from scipy import stats

from heterocell.engine.mixtures.fitting.study import MixtureStudy
from heterocell.engine.mixtures.modelling.sample import Sample
from heterocell.engine.mixtures.modelling.specification import Specification
from heterocell.engine.tables.selection import RowFilter
from heterocell.schemas.mixture import MixtureRequest

from support import SHARED, Bench


class _Fisk(type(stats.fisk)):
    """SciPy's `fisk`, except where it loses half its digits in the upper tail."""

    def _ppf(self, q, c):
        return np.exp(stats.logistic.ppf(q) / c)

    def _logsf(self, x, c):
        return stats.logistic.logsf(c * np.log(x))


# By family: some fields, and the same law in SciPy.
LAWS = {
    "normal": ((2.0, 0.7), lambda mu, sigma: stats.norm(mu, sigma)),
    "lognormal": ((1.0, 0.5), lambda mu, sigma: stats.lognorm(sigma, scale=np.exp(mu))),
    "gamma": ((3.0, 0.8), lambda shape, rate: stats.gamma(shape, scale=1 / rate)),
    "weibull": ((1.7, 4.0), lambda shape, scale: stats.weibull_min(shape, scale=scale)),
    "loglogistic": ((3.0, 4.0), lambda shape, scale: _Fisk(a=0)(shape, scale=scale)),
    "student_t": ((2.0, 0.7, 4.0), lambda mu, sigma, df: stats.t(df, mu, sigma)),
    "johnsonsu": ((-0.6, 1.3, 2.0, 1.5), stats.johnsonsu),
}
EXACT = {"value": "x", "interval": 0}


def bench_of(**columns):
    return Bench({"cells": pl.DataFrame(columns, nan_to_null=True)})


def request(**given):
    return {
        "kind": "mixture",
        "dataset": "cells",
        "observe": EXACT,
        "family": "normal",
        "components": 1,
    } | given


def fit(columns, **given):
    return bench_of(**columns).run(request(**given))[0]


def codes(result):
    return {warning.code for warning in result.warnings}


def two_normals(count, seed=0, weight=0.3, gap=4.0):
    random = np.random.default_rng(seed)
    first = random.random(count) < weight
    return np.where(first, random.normal(0, 1, count), random.normal(gap, 0.8, count))


def model_of(bench, given):
    """The model of a request, without a search."""
    parsed = MixtureRequest.model_validate(given)
    spec = Specification(parsed, bench.columns(parsed.dataset))
    selection = RowFilter(parsed.where, spec.columns).select(
        lambda names: bench.frame(parsed.dataset, names), spec.needed_columns
    )
    sbml = bench.sbml(parsed.ode.model) if parsed.ode else ""
    return MixtureStudy(spec, Sample(spec, selection), sbml, np.zeros(1, dtype=np.int64)).model(
        len(spec.components)
    )


def reference_case(name):
    """A bench with the case's uploads, and its steps by name."""
    case = json.loads((SHARED / "cases" / f"{name}.json").read_text().replace('"$', '"'))
    frames = {
        k: pl.read_csv(SHARED / v, infer_schema_length=None) for k, v in case["uploads"].items()
    }
    return Bench(frames), {step["name"]: step for step in case["steps"]}
