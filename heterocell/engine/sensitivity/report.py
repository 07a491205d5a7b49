"""The indices that a tally supports, and the reason wherever it supports none."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from heterocell.engine.arrays import Floats
from heterocell.engine.populations.summary import failure_warnings
from heterocell.engine.sensitivity.estimators import (
    Estimates,
    Moments,
    estimate,
    variance_and_kurtosis,
)
from heterocell.engine.sensitivity.study import SobolStudy, Tally
from heterocell.engine.solvers.workspace import Status
from heterocell.schemas.base import Notice
from heterocell.schemas.problems import InvalidInputError, quoted
from heterocell.schemas.sensitivity import (
    NoiseShare,
    Sensitivities,
    SensitivityRequest,
    SobolIndices,
)
from heterocell.schemas.simulation import SolvingReport

# Among the cells that have a value, the names are no longer independent. Up to this share without
# one, that moves an index by about the half-width of its default interval at most.
MOST_UNDEFINED = 0.01
# A spread below this share of a readout is rounding.
_ROUNDING = 1e-13


def job_warnings(request: SensitivityRequest, cut_short: bool, widths: Floats) -> Iterator[Notice]:
    """Yield a warning for each thing that the request asks and the job has not done."""
    if cut_short:
        message = (
            f"At max_runs, an index is still uncertain by {widths.max():.2g}. Raise max_runs. If a "
            "few cells have extreme values, take the log of the readout's formula instead."
        )
        yield Notice(code="intervals_wide", message=message)
    if request.trajectories:
        message = "This job records no trajectories. For one time, add a readout of type 'at'."
        yield Notice(code="trajectories_ignored", message=message)


class Findings:
    """The estimates from a tally.

    `constant` and `undefined`, shape (conditions, readouts), mark the readouts that have none.
    """

    def __init__(
        self, study: SobolStudy, tally: Tally, centres: Floats, solving: SolvingReport
    ) -> None:
        self._study = study
        self._tally = tally
        self._readouts = study.request.readouts
        for column in np.flatnonzero(np.isinf(Moments(*tally.sums).bb).any(axis=(0, 1, 2))):
            raise InvalidInputError(
                f"readouts.{list(self._readouts)[column]}: in some cells it is too large to have a "
                "variance. Take the log of its formula."
            )
        self._shares = np.where(tally.cells[0], tally.cells[1:] / tally.cells[0].clip(1), 1)
        self.undefined = self._shares[0] > MOST_UNDEFINED
        variance, self._kurtosis = variance_and_kurtosis(tally.sums)
        errors = [each.worst or 0 for each in solving.accuracy.values()] or study.request.rtol or 0
        self.constant = np.sqrt(variance) <= np.maximum(errors, _ROUNDING) * abs(centres)
        self.constant &= ~self.undefined
        self._steps = np.array([r.type in ("reaches", "count") for r in self._readouts.values()])
        self._known = ~(self.undefined | self.constant)
        self._estimates = estimate(tally.sums, self._steps)

    def widths(self) -> Floats:
        """Return how uncertain each factor's indices are in each condition, over the readouts.

        That is the widest interval, or more where rare cells hold much of the variance: a factor
        with few cells may not have met one yet. By the rule of three, it may have missed three
        changes that are as large as theirs.
        """
        widths = self._estimates.widths
        if self._study.noisy:
            widths[:, -1] = self._estimates.total[2, :, -1] - self._estimates.total[1, :, -1]
        unmet = 3 * self._kurtosis[:, None] / 2 / self._tally.sums[0].sum(axis=0).clip(1)
        widths = np.maximum(np.nan_to_num(widths, nan=1), unmet.clip(max=1))
        return np.asarray(np.where(self._known[:, None], widths, 0).max(axis=2))

    def check_defined(self, causes: list[Notice]) -> None:
        """Fail the job if cells without a value leave it no readout, and name the `causes` too."""
        if self.undefined.all():
            notices = [*self._undefined_notices(), *self._failures(), *causes]
            raise InvalidInputError(" ".join(notice.message for notice in notices))

    def by_condition(self) -> dict[str, Sensitivities]:
        """Return the indices in each of the request's conditions."""
        names = self._study.experiment.condition_names if self._study.request.conditions else []
        return {
            name: self._listed(self._estimates, i, self._known[i]) for i, name in enumerate(names)
        }

    def pooled(self) -> Sensitivities:
        """Return the shares of the variance that lies within the conditions, summed over them."""
        known = self._known.any(axis=0) & ~self.undefined.any(axis=0)
        return self._listed(estimate(self._tally.sums, self._steps, pooled=True), 0, known)

    def warnings(self) -> Iterator[Notice]:
        """Yield what a reader of the indices must know."""
        yield from self._study.experiment.design.warnings
        for factor in self._study.factors:
            if len(factor.names) > 1:
                message = (
                    f"{quoted(factor.names)} do not vary independently, so they share one index. "
                    "To rank them singly, give each in vary, without correlations."
                )
                yield Notice(code="names_joined", message=message)
        yield from self._failures()
        yield from self._undefined_notices()
        for column, name in enumerate(self._readouts):
            if (constant := self.constant[:, column]).any():
                message = (
                    f"{name!r} is the same in all cells that were run{self._where(constant)}, to "
                    "within the solver's error, so it has no indices. Check its formula, any "
                    "threshold, and t_end."
                )
                yield Notice(code="no_variance", message=message)
            missing, censored = np.where(self._known, self._shares, 0)[:, :, column].max(axis=1)
            if missing:
                message = f"{name!r} has no value in {self._share(missing)}; its indices omit them."
                yield Notice(code="readout_undefined", message=message)
            if censored:
                message = (
                    f"The threshold of {name!r} was not reached in {self._share(censored)}. They "
                    "count with the end of the run, or with until, so the indices explain both "
                    "whether and when it is reached."
                )
                yield Notice(code="times_censored", message=message)

    def _listed(self, estimates: Estimates, condition: int, known: np.ndarray) -> Sensitivities:
        found = Sensitivities(indices={name: {} for name in self._readouts}, intrinsic_noise={})
        factors = self._study.factors
        for column, name in enumerate(self._readouts):
            if not known[column]:
                continue
            # Where all of a factor's own cells were alike, its index could be anything.
            first, total = (
                np.where(np.isnan(own := each[:, condition, :, column].T), [0, 0, 1], own).tolist()
                for each in estimates
            )
            for i in sorted(range(len(factors)), key=lambda i: -total[i][0]):
                found.indices[name][factors[i].label] = SobolIndices(
                    first=first[i][0],
                    total=total[i][0],
                    first_ci=first[i][1:],
                    total_ci=total[i][1:],
                )
            if self._study.noisy:
                found.intrinsic_noise[name] = NoiseShare(share=total[-1][0], share_ci=total[-1][1:])
        return found

    def _failures(self) -> list[Notice]:
        counts = {status.name.lower(): int(self._tally.statuses[status]) for status in Status}
        return failure_warnings(Counter(counts))

    def _undefined_notices(self) -> Iterator[Notice]:
        for column, (name, readout) in enumerate(self._readouts.items()):
            if (undefined := self.undefined[:, column]).any():
                share = self._share(self._shares[0, :, column].max())
                other = (
                    "a count, which every cell has"
                    if readout.type == "period"
                    else "another readout"
                )
                message = (
                    f"{name!r} has no value in {share}, so it has no indices"
                    f"{self._where(undefined)}: leaving out over {MOST_UNDEFINED:.0%} of the cells "
                    f"would bias them. Narrow the distributions, or use {other}."
                )
                yield Notice(code="no_indices", message=message)

    def _share(self, share: float) -> str:
        return f"{'up to ' * (len(self._known) > 1)}{100 * share:.3g}% of the cells"

    def _where(self, conditions: np.ndarray) -> str:
        names = np.array(self._study.experiment.condition_names)[conditions].tolist()
        return "" if conditions.all() else f" under {quoted(names)}"
