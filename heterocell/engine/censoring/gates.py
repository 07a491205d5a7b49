"""The truncation that follows from a gate on the observed column."""

import numpy as np

from heterocell.engine.arrays import Floats
from heterocell.engine.censoring.observations import STOPPED, Observations
from heterocell.schemas.observations import CensorType, Window
from heterocell.schemas.problems import InvalidInputError
from heterocell.schemas.resources import Gate


def gate_window(gate: Gate, column: str, rows: Observations, positive: bool) -> Window | None:
    """Return the range of true values that pass the gate, or None if all do."""
    cause = gate.ambiguous
    if gate.upper is not None and (rows.kind == CensorType.RIGHT + STOPPED).any():
        cause = "censored cells passed its upper end whatever their true values"
    if cause:
        raise InvalidInputError(
            f"observe: column {column!r} was gated, but not to one range: {cause}. Fit the "
            "cells without that gate, or give observe.truncation as {} to take the kept "
            "cells as the whole population."
        )
    lower, upper = rows.bounds()
    least = -np.inf if gate.lower is None else _gate_end(gate.lower, lower, upper)
    most = np.inf if gate.upper is None else -_gate_end(-gate.upper, -upper, -lower)
    window = Window(
        lower=least if least > (np.finfo(float).tiny if positive else -np.inf) else None,
        upper=most if most < np.inf else None,
    )
    return None if window.lower is None and window.upper is None else window


def _gate_end(bound: float, lower: Floats, upper: Floats) -> float:
    """Return the least true value that passes a lower bound on the recorded ones.

    A rounded value passes or fails with its whole range. The result is minus infinity if cells of
    any value pass.
    """
    first = int(lower.argmin())
    next_to_bound = lower[first] - bound < upper[first] - lower[first] < np.inf
    return float(lower[first] if next_to_bound else min(bound, lower[first]))
