"""The range that gates have cut a column to, as it passes through formulas and stacking."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from heterocell.engine.arrays import Floats
from heterocell.engine.formulas.expression import Expr, evaluate
from heterocell.schemas.resources import Column, Gate

Function = Callable[[Floats], Floats]
# Monotonicity is tested at about this many of the observed values.
_PROBES = 1000


def with_gates(columns: Sequence[Column], gates: Mapping[str, Gate]) -> list[Column]:
    """Write the gates of a selection into the columns of the dataset that is made from it."""
    return [c.model_copy(update={"gate": gates[c.name]}) if c.name in gates else c for c in columns]


def function_of(formula: Expr, symbol: Expr, values: Floats) -> Floats:
    """Evaluate a formula of one symbol at each of the values."""
    return np.broadcast_to(evaluate([formula], {symbol: values})[0], values.shape)


def between(lower: float, upper: float) -> Gate | None:
    """Make a gate from ends that are infinite where they are open."""
    ends = [float(end) if math.isfinite(end) else None for end in (lower, upper)]
    return None if ends == [None, None] else Gate(lower=ends[0], upper=ends[1])


def _ends(gate: Gate | None) -> tuple[float, float]:
    lower = -math.inf if gate is None or gate.lower is None else gate.lower
    upper = math.inf if gate is None or gate.upper is None else gate.upper
    return lower, upper


def intersection(gates: Iterable[Gate | None]) -> Gate | None:
    """Combine gates that the same rows have all passed."""
    lower = -math.inf
    upper = math.inf
    for gate in gates:
        if gate and gate.ambiguous:
            return gate
        lower = max(lower, _ends(gate)[0])
        upper = min(upper, _ends(gate)[1])
    return between(lower, upper)


def common_gate(parts: Sequence[tuple[Gate | None, Floats]], cause: str) -> Gate | None:
    """Find the gate of several sets of rows together, from each one's gate and values.

    A set that lost no rows on one side agrees with any bound there that its values keep to.
    """
    for gate, _ in parts:
        if gate and gate.ambiguous:
            return gate
    ends = []
    for side, sign in enumerate((1, -1)):
        # With the sign, an upper bound is handled as a lower one.
        bounds = [sign * _ends(gate)[side] for gate, _ in parts]
        cuts = [bound for bound in bounds if math.isfinite(bound)] or [-math.inf]
        outside = any((sign * values < min(cuts)).any() for _, values in parts)
        if outside or not math.isclose(min(cuts), max(cuts), rel_tol=1e-12):
            return Gate(ambiguous=cause)
        ends.append(sign * min(cuts))
    return between(*ends)


def mapped_gate(gate: Gate | None, source: str, function: Function, kept: Floats) -> Gate | None:
    """Carry the gate of column `source`, whose values are `kept`, through a function of it."""
    if gate is None or gate.ambiguous:
        return gate
    ends = np.array(_ends(gate))
    probes = np.sort(np.append(kept[:: max(1, len(kept) // _PROBES)], ends))
    images = function(probes[np.isfinite(probes)])
    images = images[np.isfinite(images)]
    changes = np.diff(images)
    rounding = 1e-12 * np.abs(images[1:])
    rises = (changes > rounding).any()
    falls = (changes < -rounding).any()
    if rises and falls:
        return Gate(ambiguous=f"it both rises and falls with {source!r}, which was gated")
    if not (rises or falls):
        return None
    outward = np.array([-np.inf, np.inf])
    order = slice(None, None, 1 if rises else -1)
    inside = np.where(np.isfinite(ends), function(ends), np.nan)[order]
    with np.errstate(over="ignore"):
        outside = function(np.nextafter(ends, outward))[order]
    # Rounding must neither let in the value that a strict bound left out, nor put a kept one out.
    inside = np.where(inside == outside, np.nextafter(inside, -outward), inside)
    return widened_gate(between(*inside), function(kept))


def widened_gate(gate: Gate | None, values: Floats) -> Gate | None:
    """Widen a gate as far as it takes to hold the values."""
    if gate is None or gate.ambiguous:
        return gate
    lower, upper = _ends(gate)
    return between(np.fmin.reduce(values, initial=lower), np.fmax.reduce(values, initial=upper))
