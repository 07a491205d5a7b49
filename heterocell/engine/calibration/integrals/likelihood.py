"""The marginal likelihood of all cells, as a sum of parts that can be computed apart."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
import polars as pl

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.calibration.integrals.integral import (
    NO_CHANCE,
    Anchors,
    Integral,
    IntegralTerms,
)
from heterocell.engine.calibration.integrals.snapshots import SnapshotIntegral
from heterocell.engine.calibration.integrals.traces import TraceIntegral
from heterocell.engine.calibration.modelling.cells import MeasuredCells
from heterocell.engine.inference.priors import log_density_derivatives
from heterocell.engine.inference.scale import Scale
from heterocell.engine.inference.scoring import Ascent, Scores
from heterocell.engine.tables.groups import places_by_code
from heterocell.schemas.problems import InvalidInputError

MAX_TRACES = 50_000
# Cells share draws if they have no more values than this, or no more names vary.
_FEW = 2
# With more snapshots than this, those of few cells are cheaper cell by cell.
_MANY_SNAPSHOTS, _SMALL_SNAPSHOT = 100, 16
_BLOCK_CELLS, _BLOCK_VALUES, _BLOCK_TIMES = 512, 10_000, 400
_SEARCH_CELLS, _SEARCH_VALUES = 40, 2000
# The draws of all traces together at effort 1, and the fewest for one cell.
_DRAWS, _LEAST_DRAWS = 2048, 16
# Steps of differences, in `Ascent.units`. The time of reaching a threshold can jump to never,
# which only a wide step sees.
_SMOOTH_STEP, _WIDE_STEP = 1e-5, 0.05
# A change of a cell's log-likelihood is a jump if it is this many times that on the other side.
_JUMP = 8
_SLACK = 0.003


class MarginalLikelihood:
    """The parts of the likelihood: groups of snapshots, then blocks of traces.

    `snapshots` lists the cells of each snapshot, by group, and `traces` the other cells.
    """

    def __init__(self, cells: MeasuredCells, seed: int, cancelled: Ints) -> None:
        self.cells, self.spec, self.seed, self.cancelled = cells, cells.spec, seed, cancelled
        self.snapshots, self.traces = _sorted_out(cells)
        if len(self.traces) > MAX_TRACES:
            raise InvalidInputError(
                f"data: {len(self.traces):,} cells each need simulations of their own, as they are "
                f"traces or differ in a time or a covariate; the limit is {MAX_TRACES:,}. Take a "
                "sample of them, or round the covariate with a transform."
            )
        self._draws = max(_DRAWS // max(len(self.traces), 16), _LEAST_DRAWS)

    def _blocks(self, members: Ints, most: int) -> list[Integral]:
        """Return blocks of traces, each with few enough sample times for one run of the solver."""
        if not len(members):
            return []
        sizes = self.cells.sizes[0][members]
        times = len(np.unique(np.concatenate([values.time for values in self.cells.values])))
        size = min(_BLOCK_CELLS, max(_BLOCK_VALUES / sizes.mean(), 8), most)
        if times > max(_BLOCK_TIMES, 2 * sizes.max()):
            size = min(size, max(_BLOCK_TIMES / sizes.mean(), 4))
        count = int(np.ceil(len(members) / size))
        ordered = members[np.argsort(sizes, kind="stable")]
        blocks = np.array_split(ordered, min(count + (count > 1) * count % 2, len(members)))
        return [
            TraceIntegral(self.cells, block, self._draws, [self.seed, 1, k], self.cancelled)
            for k, block in enumerate(blocks)
        ]

    @cached_property
    def _shared(self) -> list[SnapshotIntegral]:
        return [
            SnapshotIntegral(self.cells, group, [self.seed, 0, k], self.cancelled)
            for k, group in enumerate(self.snapshots)
        ]

    @cached_property
    def parts(self) -> list[Integral]:
        """The parts of the whole likelihood."""
        return [*self._shared, *self._blocks(self.traces, max(len(self.traces) // 4, 64))]

    @cached_property
    def search_traces(self) -> Ints:
        """A sample of the traces, which is enough to tell one optimum from another."""
        real = self.traces[self.traces < self.cells.n_cells]
        size = self.cells.sizes[0][real].mean() if len(real) else 1
        count = max(_SEARCH_CELLS * len(self.spec.laws), int(_SEARCH_VALUES / size))
        count = min(count, _BLOCK_CELLS // 2)
        if len(real) <= 1.5 * count:
            return self.traces
        return np.sort(np.random.default_rng(self.seed).choice(real, count, replace=False))

    @cached_property
    def search_parts(self) -> list[tuple[Integral, float]]:
        """The parts that the search uses, each with the number of times that it counts."""
        share = len(self.traces) / max(len(self.search_traces), 1)
        sampled = self._blocks(self.search_traces, _BLOCK_CELLS)
        return [*((part, 1.0) for part in self._shared), *((part, share) for part in sampled)]

    def scores(self, terms: IntegralTerms, x: Floats, units: Floats) -> Scores:
        """Return the scores of some terms, by differences."""
        logs, parameters = terms.logs(x), self.spec.parameters
        slopes = np.zeros((len(x), len(logs)))
        if (used := terms.used & np.isfinite(logs).all()).any():
            steps = np.diag(units * (_WIDE_STEP if self.cells.jumps else _SMOOTH_STEP))[used]
            # A step that would leave the bounds is not taken.
            ahead = np.where(x + steps > parameters.upper, 0, steps)
            behind = np.where(x - steps < parameters.lower, 0, steps)
            behind *= self.cells.jumps | ~ahead.any(axis=1, keepdims=True)
            shifts = np.vstack([ahead, -behind])
            found, taken = np.tile(logs, (len(shifts), 1)), shifts.any(axis=1)
            found[taken] = terms.stepped(x + shifts[taken])
            failed = ~np.isfinite(found).all(axis=1)
            found[failed], shifts[failed] = logs, 0
            (first, second), (one, other) = np.split(found, 2), np.split(shifts.sum(axis=1), 2)
            possible = (np.minimum(first, second) > NO_CHANCE / 2) & (one != other)[:, None]
            slopes[used] = np.where(possible, (first - second) / (one - other)[:, None], 0)
            if self.cells.jumps and terms.anchors:
                slopes[used] = _past_jumps(slopes[used], found - logs, shifts.sum(axis=1))
        weights = np.abs(terms.cells)
        products = (slopes * weights) @ slopes.T
        return Scores(value_of(terms, x), slopes @ terms.cells, products, float(weights.sum()))

    def curvatures(self, terms: IntegralTerms, x: Floats, scores: Scores) -> Floats:
        """Return the negative second derivative of some terms by each parameter.

        Where a model misses the shape of traces, their scores in a noise or a shared constant
        scatter far more than the curvature would have it. For all else the scatter will do.
        """
        spec, found = self.spec, scores.products.diagonal().copy()
        own = [e for each in spec.measures for e in (*each.of_rows, *each.of_crossing)]
        shared = spec.used_by([*own, *(e for law in spec.laws for e in law.fixed.values())])
        for k in np.flatnonzero(shared & (found > 0)) if terms.anchors else ():
            step = np.eye(len(x))[k] * 2 / np.sqrt(found[k])
            room = min(x[k] - spec.parameters.lower[k], spec.parameters.upper[k] - x[k])
            if step[k] < min(room, 0.2 if spec.parameters.scale[k] == Scale.LOG else np.inf):
                fall = 2 * scores.value - value_of(terms, x + step) - value_of(terms, x - step)
                found[k] = fall / step[k] ** 2 if 0 < fall < np.inf else found[k]
        return found

    def prior(self, x: Floats) -> Scores:
        """Return the varying term of the log prior, with its curvature as the products."""
        parameters = self.spec.parameters
        values = parameters.natural(x)
        chain = np.where(parameters.scale == Scale.LOG, values, 1)
        slope = log_density_derivatives(parameters.priors, values)[0] * chain
        _, precision, logged = parameters.priors.T
        curvature = precision * (chain / np.where(logged, values, 1)) ** 2
        return Scores(parameters.log_prior(x)[0], slope, np.diag(curvature), 0.0)

    def lower(self, effort: int) -> Floats:
        """Return the lower bounds, with each noise kept at what the snapshots' draws resolve."""
        spec, least = self.spec, dict[int, float]()
        for each in (own for part in self._shared for own in part.least_noise(effort)):
            least |= {k: min(sd, least.get(k, np.inf)) for k, sd in each.items()}
        lower = spec.parameters.lower.copy()
        for place, unknown in enumerate(spec.unknowns):
            own = [k for k, measure in enumerate(spec.measures) if measure.sd is unknown.symbol]
            traced = any(np.isin(self.cells.owners[k], self.traces).any() for k in own)
            if own and not traced and (sd := 1.001 * min(least[k] for k in own)):
                lower[place] = np.clip(
                    unknown.spec.searched(sd), lower[place], spec.parameters.upper[place]
                )
        return np.asarray(lower)

    def ascent(self, x: Floats, effort: int, tolerance: float) -> Ascent:
        """Return an ascent from x. It allows for the noise of moving each trace's anchors."""
        parameters, lower = self.spec.parameters, self.lower(effort)
        slack = _SLACK * float(np.sqrt(len(self.traces)))
        return Ascent(parameters, lower, parameters.upper, np.maximum(x, lower), tolerance, slack)

    def climb(
        self,
        ascent: Ascent,
        parts: list[tuple[Integral, float]],
        anchors: list[Anchors],
        effort: int,
        steps: int,
        added: Callable[[Floats], Scores] | None = None,
    ) -> list[Anchors]:
        """Take up to so many steps of an ascent in this process, and return the anchors at its end.

        `added` gives what comes on top of the parts, by default the prior.
        """
        for _ in range(steps):
            if ascent.done or self.cancelled[0]:
                break
            x, scaled = ascent.trial, partial(zip, parts, strict=True)
            terms = [part.terms(x, effort, own) for (part, _), own in scaled(anchors)]
            total = (added or self.prior)(x)
            value = total.value + sum(times * value_of(t, x) for (_, times), t in scaled(terms))
            if value > ascent.least_accepted:
                found = [
                    (self.scores(t, x, ascent.units), times) for (_, times), t in scaled(terms)
                ]
                total = Scores.total([total, *(each.times(times) for each, times in found)])
            if ascent.tell(total._replace(value=value)):
                anchors = [each.anchors for each in terms]
        return anchors


def _past_jumps(slopes: Floats, changes: Floats, steps: Floats) -> Floats:
    """Return the slopes, with a one-sided one for each trace that jumps on the other side.

    A cell that only just reaches a threshold never does after a small step, and its slope would
    drown all others. `changes`, of shape (steps, cells), has the steps ahead and then those behind.
    """
    sides = list(zip(np.split(changes, 2), np.split(steps[:, None], 2), strict=True))
    for (own, step), (other, _) in (sides, sides[::-1]):
        jumped = (np.abs(other) > _JUMP * (np.abs(own) + _WIDE_STEP)) & (step != 0)
        slopes = np.divide(own, step, out=slopes.copy(), where=jumped)
    return slopes


def value_of(terms: IntegralTerms, x: Floats) -> float:
    """Return the sum of the terms, which is -inf where the population is not defined."""
    logs = terms.logs(x)
    # Without this, a window that no cell can reach would be the best of all fits.
    hopeless = (logs[terms.cells < 0] < NO_CHANCE / 2).any()
    value = float(terms.cells @ logs)
    return value if np.isfinite(value) and not hopeless else -np.inf


def _sorted_out(cells: MeasuredCells) -> tuple[list[list[Ints]], Ints]:
    """Return the snapshots, grouped by their covariates, and the cells that are in none."""
    total, most = cells.sizes
    varied = max(len(law.varied) for law in cells.spec.laws)
    few = (most == 1) & ((total <= _FEW) | (varied <= _FEW) & (total <= 3 * _FEW))
    ones = np.ones(len(total))
    group = pl.DataFrame([ones, *cells.covariates.values()]).hash_rows().to_numpy()
    design = group.copy()
    for number, (values, owner) in enumerate(zip(cells.values, cells.owners, strict=True)):
        columns = [np.full(len(owner), number), values.time, *values.columns.values()]
        design[owner] += pl.DataFrame(columns).hash_rows().to_numpy()
    candidates = np.flatnonzero(few)
    snapshots = [candidates[places] for places in _alike(design[few])]
    if len(snapshots) > _MANY_SNAPSHOTS:
        snapshots = [each for each in snapshots if len(each) >= _SMALL_SNAPSHOT]
    alone = np.ones(len(total), dtype=bool)
    for members in snapshots:
        alone[members] = False
    groups = _alike(group[[members[0] for members in snapshots]])
    return [[snapshots[k] for k in places] for places in groups], np.flatnonzero(alone)


def _alike(keys: np.ndarray) -> list[Ints]:
    """Return the places of each distinct key, in the order of their first places."""
    if not len(keys):
        return []
    distinct = pl.Series(keys).unique().sort().to_numpy()
    return sorted(places_by_code(np.searchsorted(distinct, keys)), key=lambda places: places[0])
