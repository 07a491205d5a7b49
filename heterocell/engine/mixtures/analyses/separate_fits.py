"""Combines the separate fits of the groups of `by` into one result."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from heterocell.engine.arrays import Bools, Floats, Ints
from heterocell.engine.mixtures.fitting.report import gathered
from heterocell.schemas.base import Notice
from heterocell.schemas.mixture_results import FittedMixture, GroupFit
from heterocell.schemas.problems import InvalidInputError, quoted


def combined_fit(groups: Mapping[str, GroupFit], has_condition: bool) -> FittedMixture:
    """Return the groups that succeeded as one fit. It is an error if none did."""
    if fits := {label: each.fit for label, each in groups.items() if each.fit}:
        return gathered(fits, has_condition)
    label, first = next(iter(groups.items()))
    raise InvalidInputError(f"No group could be fitted. In {label!r}: {first.error}")


def combined_memberships(
    rows: Ints, arrays: Mapping[str, np.ndarray], kind: str
) -> tuple[Floats, Bools]:
    """Return the memberships of `rows`, as (names, rows), and whether each row was fitted.

    `arrays` has group N's rows as `rowsN`, and their memberships under `kind` and N. What no group
    gives is NaN.
    """
    parts = [
        (arrays["rows" + k.removeprefix(kind)], v) for k, v in arrays.items() if k.startswith(kind)
    ]
    shares = np.full((max(len(part) for _, part in parts), len(rows)), np.nan)
    fitted = np.zeros(len(rows), dtype=bool)
    for own, part in parts:
        places = np.searchsorted(rows, own)
        shares[: len(part), places] = part
        fitted[places] = True
    return shares, fitted


def combined_warnings(
    groups: Mapping[str, GroupFit], warnings: Mapping[str, Sequence[Notice]]
) -> Iterator[Notice]:
    """Yield one warning for each code, with the message of the first group that has it."""
    if failed := [label for label, each in groups.items() if each.error]:
        yield Notice(
            code="groups_failed",
            message=f"No fit was found for {quoted(failed)}. The result's groups give the reasons.",
        )
    by_code: dict[str, dict[str, str]] = {}
    for label, own in warnings.items():
        for each in own:
            by_code.setdefault(each.code, {})[label] = each.message
    for code, messages in by_code.items():
        first, *others = messages
        also = f" Likewise in {quoted(others)}." if others else ""
        yield Notice(code=code, message=f"In {first!r}: {messages[first]}{also}")
