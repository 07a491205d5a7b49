"""The likelihood of a model of several columns, as the shared inference code takes it."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import sparse, special

from heterocell.engine.arrays import Bools, Floats, Ints
from heterocell.engine.inference.objective import Derivatives
from heterocell.engine.inference.optimum import Points
from heterocell.engine.multivariate.likelihood.cells import CellValues, Components, RowTerms
from heterocell.engine.multivariate.likelihood.layout import PassSums
from heterocell.engine.multivariate.modelling.ascent import (
    AscentPoint,
    PreconditionedObjective,
    Preconditioner,
)
from heterocell.engine.multivariate.modelling.collapse import Collapse
from heterocell.engine.multivariate.modelling.curvature import Lot, curvature
from heterocell.engine.multivariate.modelling.model import MultivariateModel
from heterocell.engine.multivariate.modelling.weights import by_weight, solver

_ROWS_IN_LOT, _MOST_KEPT = 32_768, 20_000_000


class MultivariateObjective(PreconditionedObjective):
    """A model's log posterior on its sample or, without the change of scale, on other `cells`."""

    def __init__(
        self, model: MultivariateModel, cancelled: Ints, cells: CellValues | None = None
    ) -> None:
        super().__init__(model.parameters, cancelled)
        self.model = model
        self.cells = model.sample.cells if cells is None else cells
        self.n_cells = float(self.cells.count.sum())
        self.offset = model.sample.log_jacobian if cells is None else 0.0
        self._kept: dict[bytes, tuple[Floats, Floats]] = {}
        self._latest: tuple[bytes, PassSums] | None = None

    @cached_property
    def terms(self) -> RowTerms:
        """The cells in the order of a pass."""
        return RowTerms(self.cells, self.model.stratum)

    def sums(self, x: Floats, components: Components | None = None) -> PassSums:
        """Return the sums of a pass at x. The latest are kept for reuse."""
        if self._latest is None or self._latest[0] != x.tobytes():
            laws = (components or self.model.components(x)).laws()
            self._latest = x.tobytes(), self.terms.sums(laws)
        return self._latest[1]

    def counts(self, x: Floats) -> Floats:
        """Return the cells (groups, components) that each component has at x, before truncation."""
        sums = self.sums(x)
        return np.asarray(
            sums.counts + self.model.weights_at(x)[0] * sums.untruncated[:, None]
        ).clip(0)

    def memberships(self, x: Floats, rows: slice = slice(None)) -> Iterator[Lot]:
        """Yield ranges of some rows with their `RowTerms.memberships`, whatever their counts.

        Those of all rows are kept for reuse, unless they are too many. They must not be changed.
        """
        start, stop, _ = rows.indices(len(self.cells))
        stratum, laws, key = self.model.stratum, self.model.components(x).laws(), x.tobytes()
        if key not in self._kept and len(self.cells) == stop - start <= _MOST_KEPT // len(
            self.model.names
        ):
            self._kept.clear()
            whole = self.cells.count.all()
            self._kept[key] = (
                self.terms.memberships(laws) if whole else self.cells.memberships(stratum, laws)
            )
        step = _ROWS_IN_LOT if rows == slice(None) else stop - start
        for own in (slice(first, min(first + step, stop)) for first in range(start, stop, step)):
            if kept := self._kept.get(key):
                yield own, kept[0][:, own], kept[1][own]
            else:
                yield own, *self.cells[own].memberships(stratum, laws)

    def evaluate(self, x: Floats) -> AscentPoint:
        model = self.model
        weights, of_weights = model.weights_at(x)
        if np.isnan(weights).any():
            return AscentPoint(-np.inf, 0 * x)
        components = model.places.components(weights, model.stratum_fields(x))
        sums = self.sums(x, components)
        prior, pull, prior_curvature = model.weights.log_prior(x[model.weight_slots])
        of_fields = model.stratum_jacobian(x)
        gradient = of_fields.T @ model.places.gradient(sums, components.covariances).ravel()
        gradient += of_weights.T @ by_weight(sums.counts, weights)
        gradient[model.weight_slots] += pull
        value = float(sums.value.sum()) + prior + self.offset
        if not (np.isfinite(value) and np.isfinite(gradient).all()):
            return AscentPoint(-np.inf, 0 * x)

        def local() -> tuple[Preconditioner, Bools]:
            jacobian = sparse.vstack([of_weights, of_fields[self._rows_of_centres]], format="csr")
            diagonal = np.zeros(len(x))
            diagonal[model.weight_slots] = prior_curvature
            held = self.tied_to(np.flatnonzero(self._collapsed(x, None)))
            return self._preconditioner(x, components, sums, jacobian, diagonal), held

        return AscentPoint(value, gradient, local)

    @cached_property
    def _rows_of_centres(self) -> Ints:
        strata, (_, count, width) = len(self.model.stratum_condition), self.model.slots.shape
        return np.arange(strata * count * width).reshape(-1, width)[:, self.model.places.mu].ravel()

    @cached_property
    def _covariances(self) -> tuple[Ints, Ints]:
        """The slots (covariances, entries) of the distinct covariances, and whose each one is."""
        places = self.model.places
        slots = self.model.slots[self.model.present][:, places.sigma.start : places.df]
        _, first, owners = np.unique(slots[:, 0], return_index=True, return_inverse=True)
        return slots[first], owners

    def _by_covariance(self, by_stratum: Floats) -> Floats:
        """Return sums (strata, components) added up for each distinct covariance."""
        by_condition = np.zeros(self.model.present.shape)
        np.add.at(by_condition, self.model.stratum_condition, by_stratum)
        return np.bincount(self._covariances[1], by_condition[self.model.present]).astype(float)

    def _preconditioner(
        self,
        x: Floats,
        components: Components,
        sums: PassSums,
        jacobian: sparse.csr_array,
        diagonal: Floats,
    ) -> Preconditioner:
        """Return the inverse information of cells whose components and values are all known.

        `jacobian` is that of the weights and then the centres.
        """
        model, places, columns = self.model, self.model.places, self.model.places.mu.stop
        counts = (sums.counts + components.weights * sums.untruncated[:, None]).clip(0)
        cells = np.full(components.df.shape, 0.1)
        np.add.at(cells, model.stratum, counts)
        # The correlations of a collapsing component can round to 1.
        precisions = np.linalg.inv(components.covariances * (1 + 1e-12 * np.eye(columns)))
        blocks = (precisions * cells[..., None, None]).reshape(-1, columns, columns)
        numbers = np.arange(len(blocks) + 1)
        of_weights = by_weight(counts.sum(axis=1, keepdims=True) + 0 * counts, components.weights)
        parts = sparse.diags_array(of_weights), sparse.bsr_array((blocks, numbers[:-1], numbers))
        slots = model.slots[model.stratum_condition, :, places.df].ravel()
        of_df = np.bincount(
            slots, (cells * _df_information(components.df, columns)).ravel(), len(x)
        )
        solve = solver(jacobian, sparse.block_diag(parts, format="csr"), diagonal + of_df[: len(x)])
        entries, shared_cells = self._covariances[0], self._by_covariance(cells)[:, None, None]
        correlations = places.matrices(x[entries[:, columns:]], 1)
        across, (first, second) = np.arange(columns), places.pairs

        def precondition(gradient: Floats) -> Floats:
            # The step of EM in a standardised covariance, written in log sigmas and correlations.
            own = gradient[entries]
            by_entry = places.matrices(own[:, columns:], 0)
            by_entry[:, across, across] = own[:, :columns] - (by_entry * correlations).sum(axis=2)
            moved = correlations @ by_entry @ correlations / shared_cells
            sigma = moved[:, across, across] / 2
            pairs = moved[:, first, second] - x[entries[:, columns:]] * (
                sigma[:, first] + sigma[:, second]
            )
            step = solve(gradient)
            step[entries] = np.hstack([sigma, pairs])
            return step

        return precondition

    def _collapsed(self, x: Floats, sums: PassSums | None) -> Bools:
        """Return the first sigma of each flat covariance, and with `sums` of unsupported ones."""
        model, entries = self.model, self._covariances[0]
        fields = np.zeros((len(entries), model.places.df + 1))
        fields[:, model.places.sigma.start : model.places.df] = x[entries]
        rule = Collapse.of(model.sample)
        collapsed = rule.is_flat(model.places.components(fields, fields).covariances)
        if sums is not None:
            collapsed |= rule.is_unsupported(self._by_covariance(sums.support))
        return np.isin(np.arange(len(x)), entries[collapsed, 0])

    def assess(self, x: Floats) -> Points:
        x = np.atleast_2d(x)
        found = [(self.evaluate(each).value, self._collapsed(each, self.sums(each))) for each in x]
        values, collapsed = map(np.array, zip(*found, strict=True))
        return Points(x, values[:, None], collapsed)

    def tied_to(self, collapsed: Ints) -> Bools:
        entries = self._covariances[0]
        return np.isin(np.arange(len(self.lower)), entries[np.isin(entries[:, 0], collapsed)])

    def derivatives(self, x: Floats) -> Derivatives:
        return curvature(self, self.model, self.cells, x, self.memberships)


def _df_information(df: Floats, columns: int) -> Floats:
    """Return one cell's information on log df (Lange, Little and Taylor 1989, JASA 84:881)."""
    df = df.clip(max=1000)
    trigamma = special.polygamma(1, df / 2) - special.polygamma(1, (df + columns) / 2)
    rest = columns * (df + columns + 4) / (2 * df * (df + columns) * (df + columns + 2))
    return np.asarray(df**2 * (trigamma / 4 - rest))
