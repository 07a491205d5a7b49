"""The Gaussian kernel, and a low-rank approximation of its matrix.

Arrays of points have the shape (dimensions, points).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import blas, lapack

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.native.machine import WIDTH, compiled, inner, lane_array

Singles = NDArray[np.float32]

# A block of the kernel matrix stays in the processor's cache.
_BLOCK_VALUES = 65_536
# From here on, distances come faster from a matrix product.
_MANY_DIMENSIONS = 24
_MANY_FUNCTIONS = 5
# So many cells of a row stay in the fastest cache.
_ROW_CELLS = 512
# A factor that leaves this much out of the diagonal is not made good by four times its rank.
_HOPELESS_ERROR = 0.15
_CACHED_VALUES = 125_000_000


@inner
def _exp_negative(row: Floats, gamma: float) -> None:
    """Replace row by exp(-gamma * row), to an absolute error of about 1e-13.

    It is the 64th power of a Taylor polynomial, as libm's exp is not vectorised. The exp of
    `native.elementary` is accurate over all floats, which a kernel does not need: it slows a job by
    2 to 5%, and would change the results of a seed.
    """
    for i in range(len(row)):
        u = row[i] * (-gamma / 64)
        u = u if u > -0.75 else -0.75
        e = 1 / 24 + u * (1 / 120 + u * (1 / 720 + u * (1 / 5040)))
        row[i] = 1 + u * (1 + u * (1 / 2 + u * (1 / 6 + u * e)))
    # Two short chains of operations overlap better in the processor than one long one.
    for i in range(len(row)):
        e = row[i]
        for _ in range(6):
            e *= e
        row[i] = e


@inner
def _fill_row(row: Floats, x: Floats, start: int, centres: Floats, j: int, gamma: float) -> None:
    """Fill `row` with the kernel between centre j and the points of x from `start` on."""
    for dimension in range(len(x)):
        values, centre = x[dimension, start:], centres[dimension, j]
        for i in range(len(row)):
            difference = values[i] - centre
            row[i] = difference * difference + (row[i] if dimension else 0.0)
    _exp_negative(row, gamma)


@compiled
def _fill(block: Floats, x: Floats, start: int, centres: Floats, gamma: float) -> None:
    for j in range(len(block)):
        _fill_row(block[j], x, start, centres, j, gamma)


@compiled
def _add_gaussians(
    sums: Floats, x: Floats, centres: Floats, weights: Floats, gamma: float, scratch: Floats
) -> None:
    """Add weights @ kernel(centres, x) to `sums`, a `scratch` row of cells at a time."""
    for start in range(0, x.shape[1], len(scratch)):
        row = scratch[: x.shape[1] - start]
        for j in range(centres.shape[1]):
            _fill_row(row, x, start, centres, j, gamma)
            for function in range(len(sums)):
                part, weight = sums[function, start:], weights[function, j]
                for i in range(len(row)):
                    part[i] += weight * row[i]


@compiled
def _exp_negative_all(squared_distances: Floats, gamma: float) -> None:
    _exp_negative(squared_distances, gamma)


def kernel(centres: Floats, x: Floats, gamma: float, cells: slice = slice(None)) -> Floats:
    """Return the kernel matrix (centres, cells) between the centres and some points of x."""
    start, stop, _ = cells.indices(x.shape[1])
    if len(x) < _MANY_DIMENSIONS:
        block = np.empty((centres.shape[1], stop - start))
        _fill(block, x, start, centres, gamma)
        return block
    part = x[:, cells]
    block = centres.T @ (-2 * part)
    block += np.einsum("ij,ij->j", part, part)
    block += np.einsum("ij,ij->j", centres, centres)[:, None]
    _exp_negative_all(np.maximum(block, 0, out=block).reshape(-1), gamma)
    return block


def columns_at(x: Floats, cells: Ints) -> Floats:
    """Return x[:, cells] in C order, which the compiled code needs."""
    return x.take(cells, axis=1)


def _blocks(n_cells: int, n_centres: int) -> list[slice]:
    size = max(256, _BLOCK_VALUES // max(n_centres, 1) // 32 * 32)
    return [slice(start, start + size) for start in range(0, n_cells, size)]


class KernelRows(NamedTuple):
    """The rows of the kernel matrix of x, each computed when it is first needed.

    Cell i's row is in `cache[slots[i]]`, or absent if that is -1. `n_used[0]` slots are taken. Once
    all but two are, further rows take turns in those two.
    """

    x: Floats
    gamma: float
    cache: Singles
    slots: Ints
    n_used: Ints
    scratch: Floats


def kernel_rows(x: Floats, gamma: float) -> KernelRows:
    """Return a cache for the kernel matrix, which is filled at once where that is faster."""
    n = x.shape[1]
    cache = np.empty((min(n, _CACHED_VALUES // n) + 2, n), dtype=np.float32)
    slots = np.full(n, -1)
    n_filled = len(cache) - 2 if len(x) >= _MANY_DIMENSIONS else 0
    for cells in _blocks(n_filled, n):
        cache[:n_filled][cells] = kernel(x[:, :n_filled][:, cells], x, gamma)
    slots[:n_filled] = np.arange(n_filled)
    return KernelRows(x, float(gamma), cache, slots, np.array([n_filled]), np.empty(n))


@inner
def slot_of(rows: KernelRows, cell: int, is_second: bool) -> int:
    """Return where a cell's row is in the cache. A pair's second row spares its first."""
    slot: int = rows.slots[cell]
    if slot < 0:
        slot = rows.n_used[0]
        if slot < len(rows.cache) - 2:
            rows.slots[cell] = slot
            rows.n_used[0] += 1
        else:
            slot += is_second
        _fill_row(rows.scratch, rows.x, 0, rows.x, cell, rows.gamma)
        for i in range(len(rows.scratch)):
            rows.cache[slot, i] = rows.scratch[i]
    return slot


@dataclass(frozen=True)
class KernelModel:
    """Decision functions that are each a bias plus a weighted sum of Gaussians.

    `centres` is (dimensions, rank), `weights` (functions, rank) and `bias` (functions,).
    """

    centres: Floats
    weights: Floats
    bias: Floats
    gamma: float

    def __call__(self, x: Floats, cells: slice = slice(None)) -> Singles:
        """Return the decision values (functions, cells).

        Single precision hides rounding errors, so that equal cells tie.
        """
        x = np.ascontiguousarray(x[:, cells])
        sums = self.bias[:, None].repeat(x.shape[1], axis=1)
        if len(x) < _MANY_DIMENSIONS and len(sums) < _MANY_FUNCTIONS:
            centres, weights = map(np.ascontiguousarray, (self.centres, self.weights))
            scratch = lane_array(_ROW_CELLS // WIDTH).ravel()
            _add_gaussians(sums, x, centres, weights, self.gamma, scratch)
        else:
            for block in _blocks(x.shape[1], self.centres.shape[1]):
                sums[:, block] += self.weights @ kernel(self.centres, x, self.gamma, block)
        return sums.astype(np.float32)


@compiled
def _pivoted_cholesky(
    x: Floats,
    weights: Floats,
    gamma: float,
    allowed: float,
    rows: Floats,
    residual: Floats,
    pivots: Ints,
) -> int:
    """Fill the factor's `rows` and `pivots`, and return the rank that was needed.

    It stops once the `residual` diagonal, summed with the `weights`, is at most `allowed`.
    """
    for rank in range(len(rows)):
        total = 0.0
        largest, pivot = 0.0, 0
        for i in range(len(residual)):
            share = weights[i] * residual[i]
            total += share
            if share > largest:
                largest, pivot = share, i
        if rank and total <= allowed:
            return rank
        pivots[rank] = pivot
        row = rows[rank]
        _fill_row(row, x, 0, x, pivot, gamma)
        for k in range(0, rank - 3, 4):
            a, b, c, d = rows[k], rows[k + 1], rows[k + 2], rows[k + 3]
            p, q, r, s = a[pivot], b[pivot], c[pivot], d[pivot]
            for i in range(len(row)):
                row[i] -= p * a[i] + q * b[i] + r * c[i] + s * d[i]
        for k in range(rank - rank % 4, rank):
            a, p = rows[k], rows[k, pivot]
            for i in range(len(row)):
                row[i] -= p * a[i]
        scale = residual[pivot] ** -0.5
        for i in range(len(row)):
            row[i] *= scale
            residual[i] -= row[i] * row[i]
    return len(rows)


def _pivot_candidates(x: Floats, size: int) -> tuple[Ints, Floats]:
    """Return the outermost cells and a sample of the others, with their sampling weights."""
    n = x.shape[1]
    if n <= size:
        return np.arange(n), np.ones(n)
    distances = np.zeros(n)
    for values in x:
        distances += (values - values.mean()) ** 2
    outer = size // 3
    is_outer = distances > np.partition(distances, n - outer)[n - outer]
    outermost, others = np.flatnonzero(is_outer), np.flatnonzero(~is_outer)
    sample = others[np.linspace(0, len(others) - 1, size - len(outermost)).astype(np.int64)]
    weights = np.r_[np.ones(len(outermost)), np.full(len(sample), len(others) / len(sample))]
    return np.r_[outermost, sample], weights


class CholeskyFactor:
    """A pivoted Cholesky factor of the kernel matrix (Fine and Scheinberg 2001, JMLR 2:243).

    Rows are added until `error`, the mean of the residual diagonal, is within `tolerance`, or until
    there are `max_rank`. If it `may_give_up`, it also stops once `tolerance` is far out of reach.
    """

    def __init__(
        self, x: Floats, gamma: float, tolerance: float, max_rank: int, may_give_up: bool = False
    ) -> None:
        self._x = x
        self._gamma = gamma
        n = x.shape[1]
        # A factor says little about other cells once it has used up much of its sample.
        for size in (768, 3072) if len(x) <= 4 else (1536, 3072):
            cells, weights = _pivot_candidates(x, size)
            most = min(max_rank, len(cells) if len(cells) == n else size // 5)
            rows = np.empty((most, len(cells)))
            residual = np.ones(len(cells))
            pivots = np.empty(most, dtype=np.int64)
            points = columns_at(x, cells)
            rank = _pivoted_cholesky(points, weights, gamma, tolerance * n, rows, residual, pivots)
            self.error = float(weights @ residual) / n
            is_hopeless = may_give_up and self.error > _HOPELESS_ERROR
            if is_hopeless or rank < most or most == max_rank or len(cells) == n:
                break
        self._centres = columns_at(x, cells[pivots[:rank]])
        self._rows = rows[:rank] if len(cells) == n else None
        self._inverse = lapack.dtrtri(np.triu(rows[:rank, pivots[:rank]]))[0]

    def basis(self) -> Singles:
        """Return the cells' feature vectors (rank + 1, cells): the factor, and a row of ones."""
        n = self._x.shape[1]
        rank = len(self._inverse)
        basis = np.empty((rank + 1, n), dtype=np.float32)
        basis[rank] = 1
        if self._rows is not None:
            basis[:rank] = self._rows
            return basis
        # Single precision is twice as fast, and will do if its rounding is far below `error`.
        rounding = np.finfo(np.float32).eps * np.linalg.norm(self._inverse)
        inverse = self._inverse.astype(np.float32 if rounding**2 < self.error / 100 else float)
        multiply = blas.get_blas_funcs("trmm", [inverse])
        for cells in _blocks(n, rank):
            block = kernel(self._centres, self._x, self._gamma, cells).T
            basis[:rank, cells] = multiply(1.0, inverse, block, side=1, overwrite_b=1).T
        return basis

    def model(self, solutions: Floats) -> KernelModel:
        """Return the model that has these coefficients (functions, rank + 1) of the basis."""
        weights = solutions[:, :-1] @ self._inverse.T
        return KernelModel(self._centres, weights, solutions[:, -1], self._gamma)
