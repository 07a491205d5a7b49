"""Names the cause when a model cannot be fitted to the data, or fits them badly."""

from collections.abc import Iterator
from typing import NoReturn

import numpy as np

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.calibration.fitting.drawing import simulated_by_law
from heterocell.engine.calibration.fitting.fit import CalibratedPopulation
from heterocell.engine.calibration.fitting.starts import MedianFit
from heterocell.engine.calibration.integrals.likelihood import MarginalLikelihood
from heterocell.engine.calibration.modelling.prediction import RTOL, MeasurePredictor
from heterocell.engine.calibration.modelling.specification import CalibrationSpecification
from heterocell.engine.formulas import expression as ex
from heterocell.schemas.base import Notice
from heterocell.schemas.problems import InvalidInputError

_CELLS, _REPEATS = 200, 8
# The model misses the data if its noise alone is this many times their whole spread.
_OUT_OF_REACH = 3.0


def simulated_like(
    likelihood: MarginalLikelihood, x: Floats
) -> Iterator[tuple[int, Floats, Floats, Floats, Floats]]:
    """Yield, for some measured values of each measure, what cells of the population would give.

    That is the measure's number, then the bounds and the simulated means and sds, on the scale of
    the noise and of shape (simulated values,).
    """
    cells, spec = likelihood.cells, likelihood.spec
    population, random = CalibratedPopulation(spec, x), np.random.default_rng(likelihood.seed)
    for number, owners in enumerate(cells.owners):
        chosen = random.choice(owners[owners < cells.n_cells], _CELLS)
        chosen = chosen[: max(np.searchsorted(cells.sizes[0][chosen].cumsum(), 20 * _CELLS), 8)]
        block = cells.block(chosen)
        block = type(block)(block.count, block.covariates, {number: block.values[number]})
        predictor = MeasurePredictor(cells, [block], likelihood.cancelled)
        owner: Ints = np.tile(np.arange(len(chosen)), _REPEATS)
        found = []
        for _, own, *_, expected in simulated_by_law(population, predictor, block, owner, random):
            values, (mean, sd) = block[owner[own]].values[number], expected[number]
            present = ~np.isnan(values.centre)
            found.append(
                [
                    each[present]
                    for each in np.broadcast_arrays(values.lower, values.upper, mean, sd)
                ]
            )
        lower, upper, mean, sd = map(np.concatenate, zip(*found, strict=True))
        yield number, lower, upper, mean, sd


def refuse_unsolvable(median: MedianFit, spec: CalibrationSpecification) -> NoReturn:
    """Raise the reason why the median cell has no values at any start."""
    block, owner = median.block, np.arange(len(median.block.count))
    known = spec.known(spec.start) | block.covariates
    for number, law in enumerate(spec.laws):
        mean, root = law.latent_normal(known, len(owner))
        where = f"subpopulations.{law.name}: " if spec.request.subpopulations else ""
        if not np.isfinite(mean).all() or not np.isfinite(root).all():
            raise InvalidInputError(
                f"{where}vary: a median, a cv or an sd is not above 0 for some cell, or the "
                "correlations contradict each other. Check their formulas, and give their "
                "parameters a min or a start."
            )
        courses = median.predictor.courses(number, mean, known, RTOL)
        if any(
            np.isnan(each).any()
            for each in (*courses.samples.values(), *courses.crossings.values())
        ):
            raise InvalidInputError(
                f"{where}model: it cannot be solved up to time {median.predictor.t_end:g} from its "
                "own values, nor from any near them. Simulate one cell to see why, and check the "
                "formulas in set."
            )
        for k, (value, sd) in median.predictor.expected(courses, block, owner, known).items():
            for field, found in (("of", value), ("sd", sd)):
                if not np.isfinite(found).all():
                    raise InvalidInputError(
                        f"{spec.measures[k].field}.{field}: it has no usable value at some "
                        "measured time, as where it takes the log of 0 or an sd is 0. Add an "
                        "offset to it."
                    )
    raise InvalidInputError("The model has no values at any start. Give parameters a start.")


def refuse_unreachable(likelihood: MarginalLikelihood, x: Floats) -> NoReturn:
    """Raise the reason why some cell has no likelihood at the best point."""
    spec = likelihood.spec
    known = spec.known(x) | likelihood.cells.covariates
    if any((np.asarray(ex.evaluate([law.weight], known)[0]) < 0).any() for law in spec.laws):
        raise InvalidInputError(
            "subpopulations: a weight is below 0 for some cell, or the given ones add up to more "
            "than 1. Write each as a formula that stays between 0 and 1."
        )
    raise InvalidInputError(
        "The model gives some of the measured cells no value at all: it cannot be solved for them, "
        "or a formula is undefined there. Check doses and covariates that are 0 or extreme."
    )


def check_reach(likelihood: MarginalLikelihood, x: Floats) -> list[Notice]:
    """Refuse a fit whose model cannot get to the data, and warn of one that often fails."""
    cells, warnings = likelihood.cells, []
    for number, lower, upper, mean, sd in simulated_like(likelihood, x):
        measure, solved = cells.spec.measures[number], np.isfinite(mean + sd)
        if solved.mean() < 0.98:
            message = (
                f"{measure.name}: the model has no value for {1 - solved.mean():.0%} of the fitted "
                "population. The fit takes such cells as impossible, which can narrow the spreads."
            )
            warnings.append(Notice(code="cells_failed", message=message))
        if not solved.any():
            continue
        lower, upper, mean, sd = (each[solved] for each in (lower, upper, mean, sd))
        recorded = cells.readings[number].recorded
        if measure.threshold is not None and np.ptp(mean) == 0 and (mean > upper).any():
            raise InvalidInputError(
                f"{measure.field}: no estimate was found at which 'of' gets to the threshold in "
                "some cells. Check the threshold, its direction, the doses and the unit of time."
            )
        if (
            measure.noise == "lognormal"
            and (zero := (mean < -600) & (lower > -np.inf)).mean() > 0.01
        ):
            raise InvalidInputError(
                f"{measure.field}: 'of' is 0 or less for {zero.mean():.0%} of the values, which "
                "log-normal noise cannot turn into a measured one. Add a background to it, such as "
                "'+ offset', or choose normal noise."
            )
        miss = np.sqrt(np.mean(np.square(mean.clip(lower, upper) - mean)))
        gap = abs(np.median(mean.clip(lower, upper) - mean))
        if min(miss, gap) > _OUT_OF_REACH * cells.spreads[number] and gap > mean.std():
            low, high = cells.in_column_units(number, np.quantile(mean, [0.05, 0.95]))
            least, most = np.quantile(recorded, [0.05, 0.95])
            raise InvalidInputError(
                f"{measure.field}: the model cannot reach the data. At best it gives {low:.3g} to "
                f"{high:.3g}, where the data lie between {least:.3g} and {most:.3g}. Check the "
                "units, add a gain or an offset to 'of', or estimate more of the model."
            )
    return warnings
