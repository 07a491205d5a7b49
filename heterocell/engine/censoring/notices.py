"""Warnings about how values were read: outliers that were set aside, piles, and gates."""

from collections.abc import Iterator, Sequence

import numpy as np

from heterocell.engine.arrays import Ints
from heterocell.engine.censoring.observations import ObservedValues
from heterocell.schemas.base import Notice
from heterocell.schemas.observations import Pile
from heterocell.schemas.problems import quoted

_PILE_MEANINGS = {"lower": "that or less", "upper": "that or more", "inner": "all alike"}


def reading_warnings(
    reading: ObservedValues, outliers: Ints, piles: Sequence[Pile], n_cells: int
) -> Iterator[Notice]:
    """Yield the warnings. `piles` and `n_cells` are what is left without the rows in `outliers`."""
    if count := int(reading.rows[outliers].cells.sum()):
        values = [f"{each:g}" for each in np.unique(reading.recorded[outliers])]
        message = (
            f"Set aside: {count:,} of {n_cells + count:,} cells, at {quoted(values)}. "
            "They lie apart from the others, and no component explains them. The fit's dataset "
            "marks them. To fit them too, give outliers as keep."
        )
        yield Notice(code="outliers_set_aside", message=message)
    if piles:
        taken = [
            f"{each.cells:,} cells at {each.value:g} are taken as {_PILE_MEANINGS[each.side]}"
            for each in piles
        ]
        message = (
            f"Far more cells share a value than chance allows: {'; '.join(taken[:5])}. "
            "Give observe.limits to say otherwise; {} means that there are no limits."
        )
        yield Notice(code="values_piled", message=message)
    if gate := reading.gate:
        ends = [f"{side} end {end:g}" for side, end in gate if end is not None]
        message = (
            f"A gate has cut the observed values ({', '.join(ends)}), so the components and "
            "their weights describe the cells before that cut. To take the kept cells as the "
            "whole population, give observe.truncation as {}."
        )
        yield Notice(code="gate_truncates", message=message)
