"""Tables with a known answer, and a short way to score them."""

import numpy as np
import polars as pl

from support import run_kind


def table(x, y, **more):
    return pl.DataFrame({**{f"x{k}": column for k, column in enumerate(x.T)}, "y": y, **more})


def shifted(n, shifts, seed=0, share=0.5):
    """Normal features whose means differ between the classes. The rows are sorted by class."""
    y = np.arange(n) < share * n
    x = np.random.default_rng(seed).standard_normal((n, len(shifts)))
    return table(x + np.outer(y, shifts), y)


def request(**fields):
    return {"kind": "markers", "dataset": "cells", "target": "y", **fields}


def score(frame, **fields):
    return run_kind(request(**fields), {"cells": frame})[0]


def by_name(result):
    return {each.name: each for each in result.scores}


def codes(result):
    return {warning.code for warning in result.warnings}
