"""Turns a finished study into the fields of its result."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse, special

from heterocell.engine.arrays import Floats
from heterocell.engine.calibration.fitting.diagnosis import check_reach, simulated_like
from heterocell.engine.calibration.fitting.fit import CalibratedPopulation, CalibrationFit
from heterocell.engine.calibration.fitting.study import Calibrated
from heterocell.engine.calibration.fitting.symmetries import in_order
from heterocell.engine.calibration.modelling.laws import Known, MarginalLaw
from heterocell.engine.formulas import expression as ex
from heterocell.engine.inference.comparison import score_of
from heterocell.engine.inference.objective import QuadraticObjective
from heterocell.engine.inference.optimum import Optimum
from heterocell.engine.inference.scale import Scale
from heterocell.engine.inference.uncertainty import Uncertainty, parameter_quantities
from heterocell.schemas.base import Notice
from heterocell.schemas.calibration_results import (
    CalibratedCorrelation,
    CalibratedNoise,
    CalibratedSpread,
)
from heterocell.schemas.mixture_results import End, Estimate, Starts
from heterocell.schemas.problems import quoted

# A positive number is left open if the ends of its interval differ by more than this factor.
_OPEN_RATIO = 100
# For a spread the factor is less: its standard error is then over 0.4 of itself.
_OPEN_SPREAD_RATIO = 5
_LARGE_ERROR = 0.5
_QUANTILES = 2001


@np.errstate(all="ignore")
def reported(outcome: Calibrated) -> dict[str, Any]:
    """Return the fields of a `CalibrationResult`, apart from its dataset and its seed."""
    fit = outcome.fit
    spec, cells = fit.likelihood.spec, fit.likelihood.cells
    warnings = [*cells.warnings, *check_reach(fit.likelihood, fit.x)]
    value = cells.constant + sum(each.value for each in outcome.assessments)
    error = math.sqrt(sum(each.variance for each in outcome.assessments))
    prior = spec.parameters.log_prior(fit.x)
    optimum = Optimum(fit.x, value + prior[0], np.zeros(0, dtype=np.int64))
    estimates = _estimates(fit)
    left_open = [label for label, each in estimates.items() if _is_open(fit, label, each)]
    warnings += _warnings(outcome, estimates, left_open, error)
    gaps = [outcome.ends[0][0] - each for each, _ in outcome.ends]
    return {
        **dict(score_of(spec.parameters, optimum, cells.n_observations)),
        "log_likelihood_se": error,
        "log_posterior": value + sum(prior),
        "n_observations": cells.n_observations,
        "parameters": estimates,
        "undetermined": left_open,
        **_population(fit.population, cells.covariates, np.maximum(cells.count, 0)),
        "measures": _noises(fit),
        "starts": Starts(
            run=len(gaps),
            reached_best=sum(abs(gap) < outcome.margin for gap in gaps),
            ends=[End(gap=gap if gap < 1e20 else None, collapsed=False) for gap in gaps],
        ),
        "data": cells.reports,
        "warnings": warnings,
    }


def _estimates(fit: CalibrationFit) -> dict[str, Estimate]:
    """Return the estimates. Each interval is symmetric on a scale where the likelihood is, too."""
    spec = fit.likelihood.spec
    objective = QuadraticObjective(spec.parameters, fit.x, fit.curvature)
    objective.lower = fit.likelihood.lower(fit.effort)
    natural, rho, cv = parameter_quantities(objective), spec.has_role("rho"), spec.has_role("cv")

    def transformed(x: Floats) -> tuple[Floats, sparse.csr_array]:
        """A correlation as a share, and a cv as the sd of the logs."""
        values, jacobian = natural(x)
        sigma = np.sqrt(np.log1p(values**2))
        slopes = np.select([rho, cv], [0.5, values / (1 + values**2) / sigma], 1)
        return np.select([rho, cv], [(1 + values) / 2, sigma], values), sparse.csr_array(
            jacobian * slopes
        )

    def back(values: Floats) -> Floats:
        return np.select([rho, cv], [2 * values - 1, np.sqrt(np.expm1(values**2))], values)

    uncertainty = Uncertainty(objective, fit.x)
    scales = np.where(rho | spec.has_role("weight"), Scale.LOGIT, spec.parameters.scale)
    plain, found = (
        uncertainty.estimates(natural, spec.parameters.scale),
        uncertainty.estimates(transformed, scales),
    )
    bounds = spec.parameters.natural(np.array([spec.parameters.lower, spec.parameters.upper]))
    ends = np.array([[each and each.lower, each and each.upper] for each in found], dtype=float)
    ends = back(ends.T).clip(*bounds).T.tolist()
    estimates = {}
    for label, each, (lower, upper) in zip(spec.labels, plain, ends, strict=True):
        assert each is not None
        known = each.se is not None and math.isfinite(lower + upper)
        change = (
            {"lower": lower, "upper": upper} if known else dict.fromkeys(["se", "lower", "upper"])
        )
        estimates[label] = each.model_copy(update=change)
    return estimates


def _is_open(fit: CalibrationFit, label: str, found: Estimate) -> bool:
    spec = fit.likelihood.spec
    unknown = spec.unknowns[spec.labels.index(label)]
    if found.lower is None or found.upper is None:
        return not found.at_bound
    if unknown.role in ("cv", "sd", "noise"):
        ends = np.array([found.lower, found.upper])
        low, high = np.sqrt(np.log1p(ends**2)) if unknown.role == "cv" else ends
        return bool(high > _OPEN_SPREAD_RATIO * low)
    if unknown.role in ("rho", "weight"):
        return found.upper - found.lower > 0.9 * (unknown.spec.upper - unknown.spec.lower)
    return unknown.spec.scale == Scale.LOG and found.upper > _OPEN_RATIO * found.lower


def _spread(marginal: MarginalLaw, known: Known) -> CalibratedSpread:
    location, scale = (
        float(each) for each in ex.evaluate([marginal.location, marginal.scale], known)
    )
    scores = special.ndtri((np.arange(_QUANTILES) + 0.5) / _QUANTILES)
    values = marginal.values(location + scale * scores, known)
    mean, sd = float(values.mean()), float(values.std() / scores.std())
    if marginal.distribution in ("lognormal", "gamma"):
        mean = math.exp(location + (marginal.distribution == "lognormal") * scale**2 / 2)
        sd = mean * math.sqrt(math.expm1(scale**2))
    return CalibratedSpread(
        distribution=marginal.distribution,
        median=float(values[_QUANTILES // 2]),
        cv=sd / abs(mean) if abs(mean) > 1e-12 * sd else None,
        mean=mean,
        sd=sd,
    )


def _population(
    population: CalibratedPopulation, covariates: Known, count: Floats
) -> dict[str, Any]:
    """Return the spreads, the correlations and the weights, by subpopulation."""
    known, laws = population.known(covariates), population.spec.laws

    def median_cell(expression: ex.Expr) -> Known:
        values = np.broadcast_to(ex.evaluate([expression], known)[0], len(count))
        middle = (
            np.quantile(values, 0.5, weights=count, method="inverted_cdf")
            if covariates
            else values[0]
        )
        cell = int((values == middle).argmax())
        return population.known({name: column[cell] for name, column in covariates.items()})

    weights = population.weights(covariates, len(count)) @ count / count.sum()
    return {
        "population": {
            law.name: {
                k: _spread(each, median_cell(each.location)) for k, each in law.varied.items()
            }
            for law in laws
        },
        "correlations": {
            law.name: [
                CalibratedCorrelation(
                    between=pair, rho=float(ex.evaluate([rho], median_cell(rho))[0])
                )
                for pair, rho in law.correlations.items()
            ]
            for law in laws
        },
        "weights": {law.name: float(weight) for law, weight in zip(laws, weights, strict=True)},
    }


def _noises(fit: CalibrationFit) -> dict[str, CalibratedNoise]:
    """Return the noise of each measure's name, as the mean over its values in all items."""
    cells, measures = fit.likelihood.cells, fit.likelihood.spec.measures
    sds = {k: float(np.nanmean(sd)) for k, *_, sd in simulated_like(fit.likelihood, fit.x)}
    found = {}
    for measure in reversed(measures):
        alike = [
            k for k, m in enumerate(measures) if (m.name, m.noise) == (measure.name, measure.noise)
        ]
        sd = np.average([sds[k] for k in alike], weights=[len(cells.owners[k]) for k in alike])
        found[measure.name] = CalibratedNoise(noise=measure.noise, sd=float(f"{sd:.14g}"))
    return dict(reversed(found.items()))


def _warnings(
    outcome: Calibrated, estimates: dict[str, Estimate], left_open: list[str], error: float
) -> Iterator[Notice]:
    spec = outcome.fit.likelihood.spec
    for first, second in outcome.swaps:
        message = (
            f"{first!r} and {second!r} can swap: the data fit equally well either way round. They "
            "are reported in the order that is closer to the model's values. Only other "
            "measurements, or bounds in parameters, can tell which is which."
        )
        yield Notice(code="can_swap", message=message)
    spreads = {each.label for each in spec.unknowns if each.role in ("cv", "sd")}
    spreads |= {each.label for each in spec.unknowns for m in spec.measures if m.sd is each.symbol}
    low = outcome.fit.likelihood.lower(outcome.fit.effort) >= outcome.fit.x
    at_zero = [k for k, is_low in zip(spec.labels, low, strict=True) if is_low and k in spreads]
    if faint := [k for k in spec.labels if k in spreads and k in (*left_open, *at_zero)]:
        message = (
            f"The data cannot tell {quoted(faint)} from 0, or from the other spreads. To test "
            "whether a name varies, move it from vary to estimate and compare the two fits."
        )
        yield Notice(code="spread_undetermined", message=message)
    if rest := [label for label in left_open if label not in spreads]:
        message = (
            f"The data do not determine {quoted(rest)}: very different values fit as well, alone "
            "or in combination. Fix one of them, give it a prior, or measure more."
        )
        yield Notice(code="not_identifiable", message=message)
    if bound := [k for k, each in estimates.items() if each.at_bound and k not in at_zero]:
        yield Notice(code="at_bound", message=f"The estimate of {quoted(bound)} lies at a bound.")
    if not outcome.swaps and (rivals := _rivals(outcome, estimates, left_open)):
        gain = max(value for value, _ in outcome.ends) - outcome.ends[0][0]
        how = f"better, by {gain:.1f} in log-likelihood" if gain > 0.05 else "about as well"
        why = "gives the median cell the same course, and " if gain > 0.05 else ""
        message = (
            f"Another set of values {why}fits {how}. It differs in {quoted(rivals)}, by more "
            "than the intervals show. The set that is closer to the model's own values is "
            "reported. To choose between them, give bounds or starts in parameters."
        )
        yield Notice(code="second_optimum", message=message)
    if error > _LARGE_ERROR or outcome.unsettled:
        moving = " The fit still changed with more effort." if outcome.unsettled else ""
        message = (
            f"At the most effort, the Monte Carlo error of the log-likelihood is {error:.2g}."
            f"{moving} The usual causes are a noise that is tiny against the spread between "
            "cells, and cells that the model cannot follow. Give an sd, or improve the model."
        )
        yield Notice(code="monte_carlo_error", message=message)


def _rivals(outcome: Calibrated, estimates: dict[str, Estimate], left_open: list[str]) -> list[str]:
    """Return the parameters in which another start that fits as well ended far from the best."""
    spec, (top, best) = outcome.fit.likelihood.spec, outcome.ends[0]
    best = spec.parameters.natural(in_order(spec, best)[0])
    found: dict[str, None] = {}
    for value, x in outcome.ends[1:]:
        if value > top - 2 * outcome.margin:
            other = spec.parameters.natural(in_order(spec, x)[0])
            for (label, each), one, two in zip(estimates.items(), best, other, strict=True):
                far = abs(one - two) > max(6 * (each.se or math.inf), 0.5 * max(abs(one), abs(two)))
                found |= {label: None} if far and label not in left_open else {}
    return list(found)
