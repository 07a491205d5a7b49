"""From a request and its rows to a fitted model."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from heterocell.engine.arrays import Ints
from heterocell.engine.mixtures.fit import Fit, score
from heterocell.engine.mixtures.kernels import Seen
from heterocell.engine.mixtures.model import Model
from heterocell.engine.mixtures.naming import in_order, named_in_order
from heterocell.engine.mixtures.sample import Sample
from heterocell.engine.mixtures.search import Optimum, best_fit
from heterocell.engine.mixtures.specification import Specification
from heterocell.engine.tables.selection import Selection
from heterocell.schemas.mixture_results import Candidate, Starts
from heterocell.schemas.problems import InvalidInputError

# `auto` stops once this many larger models have not improved on the best.
_PATIENCE = 2


class Attempt(NamedTuple):
    """The fit of one number of components, in a form that can travel as JSON."""

    candidate: dict[str, Any]
    x: list[float]
    starts: dict[str, Any]


def attempt_of(model: Model, optimum: Optimum, starts: Starts) -> Attempt:
    candidate = Candidate(
        **dict(score(model, optimum)),
        components=len(model.spec.components),
        collapsed=bool(len(optimum.collapsed)),
    )
    return Attempt(dict(candidate), optimum.x.tolist(), starts.model_dump())


class Study:
    """A request on one set of rows, before the number of components is settled."""

    def __init__(
        self, spec: Specification, selection: Selection, sbml: str, cancelled: Ints
    ) -> None:
        self.spec, self.sample = spec, Sample(spec, selection)
        self._sbml, self.cancelled = sbml, cancelled
        self._models: dict[int, Model] = {}
        self.automatic = spec.request.components == "auto"

    def model(self, count: int) -> Model:
        if count not in self._models:
            spec = self.spec
            if count != len(spec.components):
                spec = Specification(spec.request, spec.columns, count)
            self._models[count] = model = Model(spec, self.sample, sbml=self._sbml)
            _refuse_too_few_values(model)
        return self._models[count]

    def next_counts(self, attempts: Sequence[Attempt]) -> list[int]:
        """The numbers of components that are still to be tried."""
        most = len(self.spec.components)
        if not self.automatic:
            return [] if attempts else [most]
        best = winner(attempts).candidate["components"] if attempts else 1
        return list(range(len(attempts) + 1, min(best + _PATIENCE, most) + 1))

    def attempt(self, count: int, seed: int) -> Attempt:
        return attempt_of(self.model(count), *best_fit(self.model(count), seed, self.cancelled))

    def all_attempts(self, seed: int) -> list[Attempt]:
        attempts: list[Attempt] = []
        while counts := self.next_counts(attempts):
            attempts += [self.attempt(count, seed) for count in counts]
        return attempts

    def fit(self, attempts: Sequence[Attempt]) -> "Fit":
        best = winner(attempts)
        model = self.model(best.candidate["components"])
        x = named_in_order(model, np.array(best.x, dtype=float), self.cancelled)
        return Fit(model, *in_order(model, x), self.cancelled)


def winner(attempts: Sequence[Attempt]) -> Attempt:
    def rank(attempt: Attempt) -> tuple[bool, float]:
        each = attempt.candidate
        return each["collapsed"] and each["components"] > 1, each["bic"]

    return min(attempts, key=rank)


def _refuse_too_few_values(model: Model) -> None:
    rows, parts = model.sample.cells.rows, model.spec.components
    free = any(model.spec.symbols_in([p.fields[p.family.width]]) for p in parts if p.family.width)
    if len(rows.kind) < 3 and free and model.size and (rows.seen != Seen.BETWEEN).all():
        raise InvalidInputError(
            "observe: there are fewer than three different values, too few to fit a spread. "
            "If they were rounded, give observe.interval."
        )
