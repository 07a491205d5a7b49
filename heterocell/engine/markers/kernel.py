"""The Gaussian kernel, and a factor of low rank that stands in for its matrix.

Points are columns: an array of them has one row for each dimension.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import blas, lapack

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.native.machine import compiled, inner

Singles = NDArray[np.float32]

# A block of the kernel matrix stays in the processor's cache.
_BLOCK_VALUES = 65_536
# From here on, distances come faster from a matrix product.
_MANY_DIMENSIONS = 24


@inner
def _decay(row: Floats, gamma: float) -> None:
    """exp(-gamma * row) to 1e-13, as a 64th power, since libm's exp is not vectorised."""
    for i in range(len(row)):
        u = row[i] * (-gamma / 64)
        u = u if u > -0.75 else -0.75
        e = 1 / 24 + u * (1 / 120 + u * (1 / 720 + u * (1 / 5040)))
        e = 1 + u * (1 + u * (1 / 2 + u * (1 / 6 + u * e)))
        for _ in range(6):
            e *= e
        row[i] = e


@inner
def _fill_row(row: Floats, x: Floats, start: int, centres: Floats, j: int, gamma: float) -> None:
    for i in range(len(row)):
        row[i] = 0.0
    for dimension in range(len(x)):
        values, centre = x[dimension, start:], centres[dimension, j]
        for i in range(len(row)):
            difference = values[i] - centre
            row[i] += difference * difference
    _decay(row, gamma)


@compiled
def _fill(block: Floats, x: Floats, start: int, centres: Floats, gamma: float) -> None:
    for j in range(len(block)):
        _fill_row(block[j], x, start, centres, j, gamma)


@compiled
def _decay_all(squared_distances: Floats, gamma: float) -> None:
    _decay(squared_distances, gamma)


def kernel(centres: Floats, x: Floats, gamma: float, cells: slice = slice(None)) -> Floats:
    """One row for each centre, one column for each of the `cells` of x."""
    start, stop, _ = cells.indices(x.shape[1])
    if len(x) < _MANY_DIMENSIONS:
        block = np.empty((centres.shape[1], stop - start))
        _fill(block, x, start, centres, gamma)
        return block
    part = x[:, cells]
    block = centres.T @ (-2 * part)
    block += np.einsum("ij,ij->j", part, part)
    block += np.einsum("ij,ij->j", centres, centres)[:, None]
    _decay_all(np.maximum(block, 0, out=block).reshape(-1), gamma)
    return block


def columns_at(x: Floats, cells: Ints) -> Floats:
    """In the memory order that the compiled code takes, which x[:, cells] is not."""
    return x.take(cells, axis=1)


def _blocks(n_cells: int, n_centres: int) -> list[slice]:
    size = max(256, _BLOCK_VALUES // max(n_centres, 1) // 32 * 32)
    return [slice(start, start + size) for start in range(0, n_cells, size)]


@dataclass(frozen=True)
class Machine:
    """Functions that are each a bias plus a weighted sum of Gaussians."""

    centres: Floats
    # One row for each function.
    weights: Floats
    bias: Floats
    gamma: float

    def __call__(self, x: Floats, cells: slice = slice(None)) -> Singles:
        """Single precision hides rounding errors, so that equal cells tie."""
        x = np.ascontiguousarray(x[:, cells])
        values = np.empty((len(self.bias), x.shape[1]), dtype=np.float32)
        for block in _blocks(x.shape[1], self.centres.shape[1]):
            sums = self.weights @ kernel(self.centres, x, self.gamma, block)
            values[:, block] = sums + self.bias[:, None]
        return values


@compiled
def _pivot(
    x: Floats, mass: Floats, gamma: float, allowed: float, rows: Floats, left: Floats, pivots: Ints
) -> int:
    """Cholesky rows, until the diagonal that is `left`, weighted by `mass`, is small enough."""
    for rank in range(len(rows)):
        total, largest, pivot = 0.0, 0.0, 0
        for i in range(len(left)):
            share = mass[i] * left[i]
            total += share
            if share > largest:
                largest, pivot = share, i
        if rank and total <= allowed:
            return rank
        pivots[rank], row = pivot, rows[rank]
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
        scale = left[pivot] ** -0.5
        for i in range(len(row)):
            row[i] *= scale
            left[i] -= row[i] * row[i]
    return len(rows)


def _candidates(x: Floats, size: int) -> tuple[Ints, Floats]:
    """The outermost cells and a sample of the others, with how many cells each stands for."""
    n = x.shape[1]
    if n <= size:
        return np.arange(n), np.ones(n)
    remoteness = np.zeros(n)
    for values in x:
        remoteness += (values - values.mean()) ** 2
    outer = size // 3
    is_outer = remoteness > np.partition(remoteness, n - outer)[n - outer]
    outermost, others = np.flatnonzero(is_outer), np.flatnonzero(~is_outer)
    sample = others[np.linspace(0, len(others) - 1, size - len(outermost)).astype(np.int64)]
    mass = np.r_[np.ones(len(outermost)), np.full(len(sample), len(others) / len(sample))]
    return np.r_[outermost, sample], mass


class Factor:
    """A pivoted Cholesky factor of the kernel matrix, of at most `max_rank` rows.

    `error` is the mean of the diagonal that it leaves out; it aims at `tolerance`.
    """

    def __init__(self, x: Floats, gamma: float, tolerance: float, max_rank: int) -> None:
        self._x, self._gamma = x, gamma
        n = x.shape[1]
        # A factor says little about other cells once it has used up much of its sample.
        for size in (768, 3072) if len(x) <= 4 else (1536, 3072):
            cells, mass = _candidates(x, size)
            most = min(max_rank, len(cells) if len(cells) == n else size // 5)
            rows, left = np.empty((most, len(cells))), np.ones(len(cells))
            pivots = np.empty(most, dtype=np.int64)
            rank = _pivot(columns_at(x, cells), mass, gamma, tolerance * n, rows, left, pivots)
            self.error = float(mass @ left) / n
            if rank < most or most == max_rank or len(cells) == n:
                break
        self._centres = columns_at(x, cells[pivots[:rank]])
        self._rows = rows[:rank] if len(cells) == n else None
        self._inverse = lapack.dtrtri(np.triu(rows[:rank, pivots[:rank]]))[0]

    def basis(self) -> Singles:
        """The factor's rows and a row of ones. A cell's column is its image in feature space."""
        n, rank = self._x.shape[1], len(self._inverse)
        basis = np.empty((rank + 1, n), dtype=np.float32)
        basis[rank] = 1
        if self._rows is not None:
            basis[:rank] = self._rows
            return basis
        for cells in _blocks(n, rank):
            block = kernel(self._centres, self._x, self._gamma, cells).T
            basis[:rank, cells] = blas.dtrmm(1.0, self._inverse, block, side=1, overwrite_b=1).T
        return basis

    def machine(self, solutions: Floats) -> Machine:
        """From coefficients of the basis, one function to a row."""
        weights = solutions[:, :-1] @ self._inverse.T
        return Machine(self._centres, weights, solutions[:, -1], self._gamma)
