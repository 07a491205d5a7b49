import pytest

from support import run_kind


@pytest.fixture(scope="session")
def simulate():
    """Gives the result and its tables. `model` is Antimony or SBML."""

    def run(model, datasets=None, **request):
        cells = {} if "cells_from" in request else {"cells": 1}
        request = {"kind": "simulation", "model": "mine", **cells, **request}
        return run_kind(request, datasets, {"mine": model})

    return run


@pytest.fixture(scope="session")
def read(simulate):
    """One readout of one cell that must not fail."""

    def run(model, kind, of, t_end, options=None, **fields):
        readouts = {"value": {"type": kind, "of": of, **fields}}
        _, tables = simulate(model, t_end=t_end, readouts=readouts, **options or {})
        assert tables["dataset"]["status"].to_list() == ["ok"]
        return tables["dataset"]["value"].item()

    return run
