"""The loops over a block of rows, written so that the compiler turns them into vector code."""

import math
from functools import partial

import numpy as np

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.multivariate.likelihood.layout import (
    PassScratch,
    PassSums,
)
from heterocell.engine.multivariate.likelihood.rectangles import (
    LOG_ROOT_TWO_PI,
)
from heterocell.engine.native.machine import inner

# A component this far below a row's best in log density has no share in it.
_NEGLIGIBLE = 30.0
_LOG_SERIES = tuple(8 / k for k in range(27, 0, -2))
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(13, -1, -1))
# A sum is turned into vector code only if its terms may be added in any order.
_summing = partial(inner, fastmath={"reassoc", "contract"})


@_summing
def dot(first: Floats, second: Floats, size: int) -> float:
    """Return the sum of the first products."""
    total = 0.0
    for i in range(size):
        total += first[i] * second[i]
    return total


@_summing
def add_products(weights: Floats, lines: Floats, count: int, size: int, moments: Floats) -> None:
    """Add the weighted sums of some lines to the last row of `moments`, and their products above.

    Two lines go against two at a time, which halves the loads. `count` is even.
    """
    for j in range(0, count, 2):
        a, b = lines[j], lines[j + 1]
        sum_a = sum_b = aa = ab = bb = 0.0
        for i in range(size):
            wa, wb = weights[i] * a[i], weights[i] * b[i]
            sum_a, sum_b = sum_a + wa, sum_b + wb
            aa, ab, bb = aa + wa * a[i], ab + wa * b[i], bb + wb * b[i]
        moments[-1, j] += sum_a
        moments[-1, j + 1] += sum_b
        moments[j, j] += aa
        moments[j + 1, j] += ab
        moments[j + 1, j + 1] += bb
        for m in range(0, j, 2):
            c, d = lines[m], lines[m + 1]
            ac = ad = bc = bd = 0.0
            for i in range(size):
                wa, wb = weights[i] * a[i], weights[i] * b[i]
                ac, ad, bc, bd = ac + wa * c[i], ad + wa * d[i], bc + wb * c[i], bd + wb * d[i]
            moments[j, m] += ac
            moments[j, m + 1] += ad
            moments[j + 1, m] += bc
            moments[j + 1, m + 1] += bd


@inner
def digamma(x: float) -> float:
    """Return the derivative of the log gamma function, which numba lacks."""
    return (math.lgamma(x * 1.00001) - math.lgamma(x * 0.99999)) / (x * 0.00002)


@inner
def _earlier(
    factors: Floats, lines: Floats, m: int, known: int, work: PassScratch
) -> tuple[Floats, float]:
    return (lines[m], factors[m]) if m < known else (work.lines[4], 0.0)


@inner
def exact_part(
    means: Floats, df: float, k: int, p: int, q: int, size: int, work: PassScratch
) -> None:
    """Whiten a block's exact values for one component, and find their log densities.

    The rows of the censored columns are left as the values less their conditional means.
    """
    root, logs, distances = work.roots[k], work.terms[0, k], work.terms[1, k]
    for i in range(size):
        distances[i] = 0.0
    constant, lines = 0.0, work.whitened[k]
    for j in range(p + q):
        own, given, mean = lines[j], work.block[j], means[work.order[j]]
        known, inverse = min(j, p), 1 / root[j, j] if j < p else 1.0
        constant += math.log(inverse) - LOG_ROOT_TWO_PI if j < p else 0.0
        # Four earlier columns are taken off in one sweep. Those that are lacking count 0 times.
        for m in range(0, max(known, 1), 4):
            a, times_a = _earlier(root[j], lines, m, known, work)
            b, times_b = _earlier(root[j], lines, m + 1, known, work)
            c, times_c = _earlier(root[j], lines, m + 2, known, work)
            d, times_d = _earlier(root[j], lines, m + 3, known, work)
            if m + 4 < known or j >= p:
                out = own if m + 4 >= known else work.lines[1 if m % 8 else 3]
                for i in range(size):
                    taken = mean + times_a * a[i] + times_b * b[i] + times_c * c[i] + times_d * d[i]
                    out[i] = given[i] - taken
                given, mean = out, 0.0
                continue
            for i in range(size):
                taken = mean + times_a * a[i] + times_b * b[i] + times_c * c[i] + times_d * d[i]
                score = (given[i] - taken) * inverse
                own[i] = score
                distances[i] += score * score
    precisions, tails = work.terms[2, k], work.terms[3, k]
    if df == math.inf:
        for i in range(size):
            logs[i] += constant - 0.5 * distances[i]
            precisions[i] = 1.0
        return
    shape = (df + p) / 2
    constant += math.lgamma(shape) - math.lgamma(df / 2) + df / 2 * math.log(df / 2)
    at_shape = digamma(shape)
    for i in range(size):
        rate = (df + distances[i]) / 2
        log_rate = math.log(rate)
        logs[i] += constant - shape * log_rate
        precisions[i] = shape / rate
        tails[i] = at_shape - log_rate - precisions[i]


@inner
def normalise(logs: Floats, size: int, densities: Floats, totals: Floats) -> None:
    """Turn log densities (components, rows) into memberships, and fill in the rows' own."""
    for i in range(size):
        densities[i], totals[i] = -math.inf, 0.0
    for k in range(len(logs)):
        own = logs[k]
        for i in range(size):
            densities[i] = own[i] if own[i] > densities[i] else densities[i]
    for k in range(len(logs)):
        own = logs[k]
        for i in range(size):
            # exp(x) as exp(x / 64)^64, since a call to libm would run one row at a time.
            below = own[i] - densities[i]
            counts = below > -_NEGLIGIBLE
            x, power = below / 64 if counts else 0.0, 0.0
            for coefficient in _EXP_SERIES:
                power = power * x + coefficient
            for _ in range(6):
                power *= power
            own[i] = power if counts else 0.0
            totals[i] += own[i]
    for i in range(size):
        # Likewise the logarithm, from the series of atanh for a fourth root.
        root = math.sqrt(math.sqrt(totals[i]))
        z, series = (root - 1) / (root + 1), 0.0
        for coefficient in _LOG_SERIES:
            series = series * (z * z) + coefficient
        densities[i] += z * series
        totals[i] = 1 / totals[i] if totals[i] else 0.0
    for k in range(len(logs)):
        own = logs[k]
        for i in range(size):
            own[i] *= totals[i]


@inner
def note_rows(rows: Ints, size: int, sums: PassSums, work: PassScratch) -> None:
    """Write a block's memberships, and its distances from the components that explain it."""
    nearest = work.lines[3]
    for i in range(size):
        nearest[i] = math.inf
    for k in range(len(sums.memberships)):
        shares, distances, out = work.terms[0, k], work.terms[1, k], sums.memberships[k]
        for i in range(size):
            nearest[i] = distances[i] if shares[i] > 0 and distances[i] < nearest[i] else nearest[i]
        for i in range(size):
            out[np.uint64(rows[i])] = shares[i]
    for i in range(size):
        sums.distances[rows[i]] = nearest[i]
