"""What the mixture kind shares with the kinds that work on a finished fit."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import TypeVar

import numpy as np
import polars as pl

from heterocell.engine.arrays import Ints
from heterocell.engine.mixtures.fitting import membership
from heterocell.engine.mixtures.fitting.fit import MixtureFit
from heterocell.engine.mixtures.fitting.report import report
from heterocell.engine.mixtures.fitting.reported import ReportedFits, kept_of
from heterocell.engine.mixtures.fitting.study import FitAttempt, MixtureStudy
from heterocell.engine.mixtures.modelling.sample import Sample
from heterocell.engine.mixtures.modelling.specification import Specification
from heterocell.engine.tables.gate_ranges import with_gates
from heterocell.engine.tables.selection import RowFilter, SelectedRows
from heterocell.schemas.fit_uses import OnFit
from heterocell.schemas.mixture import MixtureRequest
from heterocell.schemas.mixture_results import MixtureResult
from heterocell.schemas.problems import InvalidInputError
from heterocell.workers.contract import Arrays, Finished, Inputs, Kind, Reference, derived_id

# Up to this size a submission checks the rows.
CHECKED_ROWS = 200_000
Request = TypeVar("Request", bound=OnFit)


class Source:
    """A mixture request with its inputs, which are read only once they are needed."""

    def __init__(self, request: MixtureRequest, inputs: Inputs, cancelled: Ints) -> None:
        self.request = request
        self._inputs = inputs
        self._cancelled = cancelled
        self.spec = Specification(request, inputs.columns(request.dataset))
        self._filter = RowFilter(request.where, self.spec.columns)
        self.sbml = inputs.sbml(request.ode.model) if request.ode else ""

    @cached_property
    def selection(self) -> SelectedRows:
        """Return the rows that `where` keeps, with the columns that the fit needs."""
        read = partial(self._inputs.frame, self.request.dataset)
        return self._filter.select(read, self.spec.needed_columns)

    @cached_property
    def study(self) -> MixtureStudy:
        """Return the study of the request on all selected rows."""
        return self.study_of(self.selection)

    def study_of(self, selection: SelectedRows) -> MixtureStudy:
        """Return the study of the request on some of its rows."""
        return MixtureStudy(self.spec, Sample(self.spec, selection), self.sbml, self._cancelled)

    def whole_rows(self, selection: SelectedRows, places: slice = slice(None)) -> pl.DataFrame:
        """Return some of the selected rows, with every column of the dataset."""
        if selection.frame.width == len(self.spec.columns):
            return selection.frame[places]
        rows = selection.rows[places]
        frame = self._inputs.frame(self.request.dataset, None, rows[0], rows[-1] + 1)
        return frame if len(frame) == len(rows) else frame[rows - rows[0]]

    def membership_table(self, fit: MixtureFit, places: slice = slice(None)) -> pl.DataFrame:
        """Return some rows of the fit's dataset."""
        frame = self.whole_rows(fit.sample.selection, places)
        shares = membership.memberships(fit, places)
        outliers = len(fit.sample.outliers) > 0
        return membership.with_memberships(fit.spec, fit.spec.names, frame, shares, outliers)

    def reported(self, result: MixtureResult, kept: Callable[[], Arrays]) -> ReportedFits:
        """Return the fits behind a result. No row is read until one of them is asked for."""
        return ReportedFits(
            self.spec, result, lambda: self.selection, kept, self.sbml, self._cancelled
        )

    def restored(self, job: str) -> MixtureFit:
        """Return the fit of a mixture job that has ended, and has no `by`."""
        result = self._inputs.result(job)
        assert isinstance(result, MixtureResult)
        fits = self.reported(result, partial(self._inputs.kept, job))
        return fits.fit(next(iter(result.conditions)))


def finished_fit(job: str, fit: MixtureFit, attempts: Sequence[FitAttempt], seed: int) -> Finished:
    """Return the result of a fit, with the columns of its dataset but not yet the rows."""
    fitted, warnings = report(fit, attempts)
    result = MixtureResult(
        **dict(fitted),
        rows=fit.sample.selection.counts,
        dataset=derived_id("dataset", job, "dataset"),
        seed=seed,
        warnings=warnings,
    )
    columns = membership.membership_columns(fit.spec, fit.spec.names, len(fit.sample.outliers) > 0)
    columns = with_gates(columns, fit.sample.selection.gates)
    return Finished(result, kept=kept_of(fit), columns={"dataset": columns})


def source_of(job: str, field: str, inputs: Inputs, cancelled: Ints) -> Source:
    """Return the source of the job that `field` names, which must be a single mixture fit."""
    request = inputs.request(job)
    if not isinstance(request, MixtureRequest):
        hint = " Name the fit in its result." if request.kind == "selection" else ""
        raise InvalidInputError(f"{field}: {job} is a {request.kind} job, not a mixture.{hint}")
    if request.by:
        raise InvalidInputError(
            f"{field}: {job} holds a fit for each {request.by!r}. Fit one of them with where, "
            "or all of them with condition."
        )
    return Source(request, inputs, cancelled)


class FitKind(Kind[Request]):
    """A kind of job that works on one fit."""

    def references(self) -> Iterator[Reference]:
        yield Reference("fit", "job", self.request.fit)

    @cached_property
    def source(self) -> Source:
        """Return the request and the inputs of the fit."""
        return source_of(self.request.fit, "fit", self.inputs, self.cancelled)

    @cached_property
    def fit(self) -> MixtureFit:
        """Return the fit, restored from its result."""
        return self.source.restored(self.request.fit)

    @property
    def fitted(self) -> MixtureResult | None:
        """Return the fit's result, or None until it has ended."""
        result = self.inputs.result(self.request.fit)
        return result if self.source and isinstance(result, MixtureResult) else None


def shared_out(count: int, tasks: int) -> list[tuple[int, int]]:
    """Return up to `tasks` ranges of about equal length, which together cover range(count)."""
    edges = np.linspace(0, count, max(1, min(tasks, count)) + 1).round().astype(int).tolist()
    return list(pairwise(edges))
