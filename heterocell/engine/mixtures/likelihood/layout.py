"""The arrays that compiled code works on.

Cells with the same condition and covariates form a group. A group's slots hold parameters, from
which one kernel computes its fields: for each component a weight, then its family's fields.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.native.lanes import Buffer


def plain(array: np.ndarray) -> np.ndarray:
    """Return the array contiguous and writeable, since numba compiles anew for other layouts."""
    return np.require(array, requirements=("C", "W"))


class Mode(IntEnum):
    """What one pass over the rows computes."""

    VALUE = 0
    DERIVATIVES = 1
    # The value, and how many cells each spread rests on.
    SUPPORT = 2
    # In place of the likelihood, how near the fields are to targets.
    TARGETS = 3


class Wiring(NamedTuple):
    """The arrays that map parameters to the fields of each group."""

    kernel: int
    # By group: the parameter in each slot, and the kernel's other inputs.
    slots: Ints
    constants: Floats
    # The kernel's outputs after the fields: (field, slot), then (field, slot, slot).
    jacobian_entries: Ints
    hessian_entries: Ints
    # By field: its `Scale`, and the field that is its unit, or -1 if it has none.
    fields: Ints
    # Where each component's fields start, and then where the last one's end.
    offsets: Ints
    # By group and component: ABSENT, else the parameter that sets the spread, or -1.
    owners: Ints


class Unknowns(NamedTuple):
    """What the compiled loop knows of each parameter, on the scale of the search.

    In `natural`, the fixed values follow those of the free parameters.
    """

    lower: Floats
    upper: Floats
    scale: Ints
    natural: Floats
    # Of a normal prior: the mean, the precision, and whether it is on the logarithm.
    priors: Floats
    # The least damping.
    floor: Floats
    # Spreads beyond these have collapsed.
    narrowest: Floats
    # The curvature is kept by rows, from column `first[i]` on; entry (i, j) is at `row[i] + j`.
    first: Ints
    row: Ints


class Terms(NamedTuple):
    """The likelihood, as a signed sum over segments of rows of one group and one `CensorType`."""

    groups: Ints
    cells: Floats
    # Where each of those groups' segments start.
    segment_starts: Ints
    segments: Ints
    lower: Floats
    upper: Floats
    counts: Floats
    # By component, see `kernels.addresses`.
    addresses: Ints
    exp: int
    log: int


# The columns of `Terms.segments`. A segment's mixture of the components FIRST up to LAST is
# multiplied by the censoring law's probability of FACTOR, unless that is -1, and averaged over
# NODES points of each row's interval. Only COUNTED segments give a spread its support.
START, STOP, FIRST, LAST, CENSOR_TYPE, FACTOR, NODES, SIGN, COUNTED = range(9)
# In `Wiring.owners`, and in a row of `Terms.addresses`.
ABSENT, SETUP, FRACTION = -2, 4, 8
GAUSS_NODES = 8
_nodes, _weights = np.polynomial.legendre.leggauss(GAUSS_NODES)
GAUSS_PLACES, GAUSS_LOG_WEIGHTS = (_nodes + 1) / 2, np.log(_weights / 2)


class Sums(NamedTuple):
    """The derivatives and sums that one evaluation leaves behind."""

    gradient: Floats
    # The negative Hessian.
    curvature: Floats
    # How far a step in each parameter moves the fields, squared and summed over cells.
    metric: Floats
    # By parameter: the cells with a closed range that it rests on, and the two heaviest rows.
    support: Floats
    # The gradient and Hessian of one group in its fields.
    by_field: Floats
    by_fields: Floats


class Scratch(NamedTuple):
    """Working memory in SIMD lanes: for a block of rows, and for the kernel of the fields."""

    rows: Buffer
    fields: Buffer
