from typing import NamedTuple

import numba
import numpy as np

from heterocell.engine.native.lanes import Buffer, lane_bits, lane_sum, larger, where
from heterocell.engine.native.machine import WIDTH, inner
from heterocell.engine.native.references import by_reference


class Work(NamedTuple):
    rows: Buffer
    factor: float
    totals: np.ndarray


@inner
def fill(work, row):
    x = work.rows[0]
    work.rows[row] = where((x > 1) & ~(x >= 4), abs(x - 9), -x) * work.factor
    (work.rows + 2)[0] = larger(x, 2) / 2
    work.rows[2, 0] = 7.0
    work.totals[0] = lane_sum(x)
    return lane_bits(x < 2)


@numba.njit
def fill_twice(work):
    return fill(by_reference(work), 1) + fill(by_reference(work), 3)


def test_lanes_compute_like_arrays():
    work = Work(Buffer(4), 3.0, np.zeros(1))
    work.rows.array[0] = x = np.arange(WIDTH)
    assert fill_twice(work) == 2 * 0b11
    assert (work.rows.array[[1, 3]] == 3 * np.where((x > 1) & (x < 4), abs(x - 9), -x)).all()
    assert work.rows.array[2].tolist() == [7, *np.maximum(x[1:], 2) / 2]
    assert work.totals[0] == x.sum()
    assert len(fill.signatures) == 1
