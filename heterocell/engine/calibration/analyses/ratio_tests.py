"""Likelihood-ratio tests between two calibrations of the same cells."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy

import numpy as np

from heterocell.engine.arrays import Floats
from heterocell.engine.calibration.analyses.redrawing import redrawn
from heterocell.engine.calibration.fitting.fit import CalibrationFit
from heterocell.engine.calibration.integrals.integral import SEARCH_EFFORT
from heterocell.engine.calibration.integrals.likelihood import MarginalLikelihood
from heterocell.engine.calibration.modelling.cells import MeasuredCells, MeasureValues
from heterocell.engine.calibration.modelling.specification import CalibrationSpecification
from heterocell.engine.inference.bootstrap import Bootstrap
from heterocell.engine.inference.comparison import (
    chi2_mixture_p_value,
    chi2_p_value,
    compared,
)
from heterocell.engine.inference.scale import Scale
from heterocell.schemas.base import Notice
from heterocell.schemas.calibration_results import CalibrationResult
from heterocell.schemas.fit_hypotheses import ComparisonResult, RatioTest, TestMethod
from heterocell.schemas.mixture_results import Score

_TOLERANCE, _MOST_STEPS = 0.02, 25
# Further starts of a fit with more subpopulations: how many sds each sets them apart, and their
# first one's weight against an even share.
_SPLITS = ((0.7, 1.0), (1.2, 0.3))
_SPLIT_CV = 0.3
# How far short of its maximum an ascent may end.
_NOISE = 0.3


def _keys(spec: CalibrationSpecification) -> list[tuple[int, str]]:
    return [(measure.item, measure.name) for measure in spec.measures]


def same_cells(one: MeasuredCells, other: MeasuredCells) -> bool:
    """Return whether two calibrations know the same of the same cells."""
    if sorted(_keys(one.spec)) != sorted(_keys(other.spec)):
        return False
    for k, key in enumerate(_keys(one.spec)):
        twin = _keys(other.spec).index(key)
        first, second = one.readings[k].rows, other.readings[twin].rows
        pairs = [(one.owners[k], other.owners[twin]), (one.count, other.count)]
        pairs += zip(first.bounds(), second.bounds(), strict=True)
        if not all(np.array_equal(*pair) for pair in pairs):
            return False
    return True


def method_of(smaller: CalibrationSpecification, larger: CalibrationSpecification) -> TestMethod:
    """Return the test that is valid for two requests.

    Wilks' chi-squared needs the smaller to lie inside the larger. A spread of 0 lies on its edge,
    where the ratio follows a mixture of chi-squareds. A missing subpopulation has no such law,
    nor has a model of another form.
    """

    def form(spec: CalibrationSpecification) -> list[object]:
        noises = {(m.item, m.name): m.noise for m in spec.measures}
        return [
            spec.sbml,
            len(spec.laws),
            noises,
            spec.request.interventions,
            spec.request.steady_state,
        ]

    if form(smaller) != form(larger):
        return "bootstrap"
    on_edge = False
    for few, many in zip(smaller.laws, larger.laws, strict=True):
        kinds = ({k: v.distribution for k, v in law.varied.items()}.items() for law in (few, many))
        free = {k for k, v in few.fixed.items() if smaller.used_by([v]).any()}
        also = {k for k, v in many.fixed.items() if larger.used_by([v]).any()} | set(many.varied)
        if not next(kinds) <= next(kinds) or not free <= also:
            return "bootstrap"
        on_edge |= len(many.varied) > len(few.varied)
    return "chi2_mixture" if on_edge else "chi2"


@np.errstate(all="ignore")
def drawn_statistics(
    smaller: CalibrationFit, larger: CalibrationFit, seed: list[int], draws: Iterable[int]
) -> list[float]:
    """Return twice the larger model's gain on datasets that are drawn from the smaller."""
    found, few = [], smaller.likelihood.cells
    for draw in draws:
        values = redrawn(smaller, np.random.default_rng([*seed, draw]))
        value, x = _maximum(_with_values(smaller, few, values), [smaller.x])
        starts = [larger.x, *_carried_over(smaller, x, larger)]
        found.append(2 * max(_maximum(_with_values(larger, few, values), starts)[0] - value, 0))
    return found


def _with_values(
    fit: CalibrationFit, source: MeasuredCells, values: list[MeasureValues]
) -> MarginalLikelihood:
    """Return a fit's likelihood of values that are on the scales of the `source`'s noises."""
    cells = copy(fit.likelihood.cells)
    cells.values, cells.constant = [], 0.0
    for k, key in enumerate(_keys(cells.spec)):
        twin, old = _keys(source.spec).index(key), fit.likelihood.cells.values[k]
        ends = [
            source.in_column_units(twin, end) for end in (values[twin].lower, values[twin].upper)
        ]
        lower, upper = (cells.on_noise_scale(k, end) for end in ends)
        lower = np.where(np.isinf(values[twin].lower), -np.inf, lower)
        cells.values.append(old._replace(lower=lower, upper=upper))
        cells.constant += float(cells.log_slopes(k, ends[0][lower == upper]).sum())
    return MarginalLikelihood(cells, fit.likelihood.seed, fit.likelihood.cancelled)


def _maximum(likelihood: MarginalLikelihood, starts: list[Floats]) -> tuple[float, Floats]:
    """Return the best log-likelihood from some starts, for traces by Laplace's approximation."""
    effort = SEARCH_EFFORT if len(likelihood.traces) else 1
    parts, ends = [(part, 1.0) for part in likelihood.parts], []
    for x in starts:
        ascent = likelihood.ascent(x, effort, _TOLERANCE)
        anchors = [part.adapted(ascent.trial, effort, []) for part in likelihood.parts]
        likelihood.climb(ascent, parts, anchors, effort, _MOST_STEPS)
        if ascent.scores:
            ends.append((ascent.scores.value - likelihood.prior(ascent.x).value, ascent.x))
    value, x = max(ends, key=lambda end: end[0], default=(-np.inf, starts[0]))
    return value + likelihood.cells.constant, x


def _carried_over(smaller: CalibrationFit, x: Floats, larger: CalibrationFit) -> list[Floats]:
    """Return starts of the larger model that lie around a point of the smaller."""
    few, many = smaller.likelihood.spec, larger.likelihood.spec

    def plain(label: str, spec: CalibrationSpecification) -> str:
        owner = next((law.name for law in spec.laws if label.startswith(f"{law.name}.")), None)
        return label.removeprefix(f"{owner}.") if owner and spec.request.subpopulations else label

    values = dict(zip(few.labels, few.parameters.natural(x), strict=True))
    values = {plain(label, few): value for label, value in values.items()} | values
    starts = []
    for reach, first in _SPLITS if len(many.laws) > len(few.laws) else [(0.0, 1.0)]:
        start = larger.x.copy()
        for k, unknown in enumerate(many.unknowns):
            name = plain(unknown.label, many)
            if (value := values.get(unknown.label, values.get(name))) is not None:
                start[k] = unknown.spec.searched(
                    np.clip(value, unknown.spec.lower, unknown.spec.upper)
                )
            if unknown.role == "weight" and reach:
                start[k] = (1 - first / len(many.laws)) / (len(many.laws) - 1)
            elif unknown.role == "centre" and name != unknown.label and unknown.label not in values:
                cv = values.get(f"{name.rpartition('.')[0]}.cv", _SPLIT_CV)
                size = 1 if unknown.spec.scale == Scale.LOG else abs(start[k])
                side = -1 if unknown.label.startswith(f"{many.laws[0].name}.") else first
                start[k] += side * reach * size * np.sqrt(np.log1p(cv**2))
        starts.append(start.clip(many.parameters.lower, many.parameters.upper))
    return starts


def statistic_of(smaller: CalibrationResult, larger: CalibrationResult) -> float:
    """Return twice the larger model's gain in log-likelihood, or 0 if it gains none."""
    return 2 * max(larger.log_likelihood - smaller.log_likelihood, 0)


def comparison_result(
    jobs: Sequence[str],
    results: Sequence[CalibrationResult],
    methods: Mapping[tuple[int, int], TestMethod],
    bootstraps: Mapping[tuple[int, int], Bootstrap],
    seed: int,
) -> ComparisonResult:
    """Return the criteria, and the test of each pair of a smaller and a larger fit."""
    tests, warnings = [], []
    for (few, many), method in methods.items():
        smaller, larger = results[few], results[many]
        gain = larger.log_likelihood - smaller.log_likelihood
        statistic, df = statistic_of(smaller, larger), larger.n_parameters - smaller.n_parameters
        if bootstrap := bootstraps.get((few, many)):
            p_value = float(bootstrap.p_value())
        else:
            p_value = (chi2_p_value if method == "chi2" else chi2_mixture_p_value)(statistic, df)
            if gain < -_NOISE - 3 * np.hypot(smaller.log_likelihood_se, larger.log_likelihood_se):
                message = (
                    f"{jobs[many]} fits worse than {jobs[few]}, which has fewer parameters. If it "
                    "contains that model, calibrate it again with more starts."
                )
                warnings.append(Notice(code="better_optimum", message=message))
        tests.append(
            RatioTest(
                smaller=jobs[few],
                larger=jobs[many],
                statistic=statistic,
                df=df,
                method=method,
                p_value=p_value,
                draws=bootstrap.made if bootstrap else None,
            )
        )
    scores = [Score(**each.model_dump(include=set(Score.model_fields))) for each in results]
    return ComparisonResult(
        models=compared(jobs, scores), tests=tests, seed=seed, warnings=warnings
    )
