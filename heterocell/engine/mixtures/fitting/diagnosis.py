"""The warnings that a person should read before relying on a fit."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from heterocell.engine.distributions.families import NEVER
from heterocell.engine.mixtures.fitting.fit import MixtureFit
from heterocell.engine.mixtures.fitting.study import FitAttempt
from heterocell.engine.mixtures.modelling.misfit import matters
from heterocell.engine.mixtures.modelling.specification import DECLARED
from heterocell.engine.subpopulations.estimates import VANISHED
from heterocell.engine.subpopulations.notices import about_any_mixture, about_names
from heterocell.schemas.base import Notice
from heterocell.schemas.mixture_results import FittedMixture
from heterocell.schemas.observations import CensorType
from heterocell.schemas.problems import quoted

# A component is out of range if less than this share of it lies within the range of the data.
_LEAST_IN_RANGE = 0.02
# In BIC: twice the difference that Kass and Raftery (1995) call very strong evidence.
_CLEAR_GAIN = 20
# Rows that lack a value are seldom like the rest, so even this share of them can move a weight.
_FEW_MISSING = 0.02


def diagnose(
    fit: MixtureFit, fitted: FittedMixture, attempts: Sequence[FitAttempt]
) -> Iterator[Notice]:
    """Yield the warnings about a fit's components, estimates, search and data."""
    estimates = fitted.parameters
    used = {key.name for key in fit.model.keys if key.owner == DECLARED}
    empty, outside, overlapping = _doubtful_components(fit)
    lists: dict[str, tuple[Sequence[str], str]] = {
        "collapsed_component": (
            [fit.labels[p] for p in fit.optimum.collapsed],
            "The spread {} has shrunk towards 0, because its component covers only one or a few "
            "different values, and no fit avoids that. Share the spread with other conditions, "
            "or give it as a number.",
        ),
        "empty_component": (
            empty,
            "No cells belong to {}. Either fewer components are enough there, or its cells are "
            "too few to have a spread. A selection job removes such components.",
        ),
        "component_out_of_sight": (
            outside,
            "Nearly all of {} lies beyond the observed values, so only its weight is known. "
            "If these cells never have the event, use the family never.",
        ),
        "components_overlap": (
            overlapping,
            "These components overlap so much that single cells cannot be told apart: {}.",
        ),
        "names_could_swap": (
            _swappable(fit),
            "The model fits as well with these names swapped: {}. The one listed first has the "
            "lower median. To choose otherwise, list them the other way round, or give a start.",
        ),
        "no_standard_error": (
            [k for k, v in estimates.items() if v.se is None and not v.at_bound],
            "The data do not determine {}, or only one of the replicates does, so there is no "
            "standard error. A profile job shows which values fit as well.",
        ),
    }
    yield from about_names(lists)
    cells = fit.model.cells @ fit.fields[:, fit.model.offsets[: len(fit.names)]]
    yield from about_any_mixture(fit.spec.request, fitted, fit.names, cells, used)
    yield from _general_warnings(fit, fitted)
    if points := fit.names[fit.spec.n_continuous :]:
        message = (
            f"All cells of {quoted(points)} were recorded at one value, so only its weight is "
            "fitted. Its sigma only says that it has no spread."
        )
        yield Notice(code="subpopulation_unresolved", message=message)
    # Without exact values the likelihood has a limit, so a large gain is real.
    elif not fitted.observations.exact and any(
        each.collapsed_bic is not None and each.collapsed_bic < fitted.bic - _CLEAR_GAIN
        for each in attempts
    ):
        message = (
            "A far better fit was set aside, because one of its components lies within one or two "
            "intervals and so has no spread to estimate. To fit it, give that spread as a number."
        )
        yield Notice(code="subpopulation_unresolved", message=message)


def _swappable(fit: MixtureFit) -> list[str]:
    """Return the pairs of named components that fit as well with their labels switched.

    There are none if a start or a structure says which is which.
    """
    request = fit.spec.request
    given = [part.name for part in fit.spec.components]
    started = any(each.start is not None for each in request.parameters.values())
    if started or request.structure or not any(given):
        return []
    return [
        f"{fit.names[i]} and {fit.names[j]}" for i, j in fit.swappable_pairs if given[i] or given[j]
    ]


def _general_warnings(fit: MixtureFit, fitted: FittedMixture) -> Iterator[Notice]:
    """Yield the warnings that concern no one component or parameter."""
    if fitted.misfit and matters(fitted.misfit):
        missed = [label for label, gap in fitted.misfit.conditions.items() if matters(gap)]
        message = fitted.misfit.summary
        if len(missed) > 1:
            message += f" It does so in {quoted(missed)}."
        if fitted.intervals == "spread of conditions around the formula":
            message += " Intervals are widened by how far the conditions miss the formula."
        else:
            message += " The intervals assume that the model is right, so they may be too narrow."
        message += " Try another family, more components, or a freer formula."
        yield Notice(code="misfit", message=message)
    if fitted.starts.reached_best == 1 and fit.model.size:
        message = (
            f"Only one of {fitted.starts.run} starts found this fit, so a better one may exist. "
            "Raise starts to be sure."
        )
        yield Notice(code="best_found_once", message=message)
    if step := fitted.observations.rounded_to:
        message = (
            f"The values have ties and sit on a grid of {step:g}, so each is taken as rounded to "
            "it. Give observe.interval to say otherwise; 0 means exact."
        )
        yield Notice(code="values_rounded", message=message)
    rows = fit.sample.selection.counts
    if rows.missing > _FEW_MISSING * (rows.used + rows.missing):
        message = (
            f"{rows.missing:,} rows lack a value and are left out, which biases the fit if they "
            "differ from the rest. If they are cells that had no event, give each its last time, "
            "and say so with observe.event. If they saturate a channel that spills into this one, "
            "fit both channels together."
        )
        yield Notice(code="rows_left_out", message=message)
    if fitted.cumulative_incidence:
        message = (
            "The components give the time to the event if no other fate came first, taking the "
            "fates as independent. What share of cells meets each fate is in cumulative_incidence."
        )
        yield Notice(code="competing_fates", message=message)


def _doubtful_components(fit: MixtureFit) -> tuple[list[str], list[str], list[str]]:
    """Return the components that are empty, those beyond the data, and the pairs that overlap."""
    model = fit.model
    parts = fit.spec.components
    offsets = model.offsets
    conditions = model.groups.conditions
    fields = fit.by_condition(fit.x)[0].reshape(len(conditions), -1).T
    cells = fields[offsets[: len(parts)]] * np.bincount(model.groups.condition, model.cells)
    axis = fit.sample.axis(False)
    censored = (fit.sample.by_kind.reshape(2, -1)[:, [CensorType.LEFT, CensorType.RIGHT]] > 0).any()

    def named(what: str, chosen: np.ndarray) -> list[str]:
        places = np.flatnonzero(chosen)
        return [f"{what} in {conditions[c]}" if fit.spec.condition else what for c in places]

    empty, outside, quartiles = [], [], {}
    for k, part in enumerate(parts[: fit.spec.n_continuous]):
        if part.weight is None or part.weight.op == "symbol":
            empty += named(fit.names[k], model.present[:, k] & (cells[k] < VANISHED))
        if part.family is not NEVER:
            own = fields[offsets[k] + 1 : offsets[k + 1]]
            share = part.family.cdf(axis.high, *own) - part.family.cdf(axis.low, *own)
            outside += named(fit.names[k], (cells[k] >= 1) & (share < _LEAST_IN_RANGE) & censored)
            quartiles[k] = part.family.quantile(np.array([[0.25], [0.75]]), *own)
    overlapping = []
    for one, other in combinations(quartiles, 2):
        first, second = quartiles[one], quartiles[other]
        touching = (first[0] < second[1]) & (second[0] < first[1])
        touching &= (cells[[one, other]] >= 1).all(0)
        if fit.spec.request.components == "auto":
            # Those of one subpopulation are meant to overlap.
            labels = fit.grouping.labels[:, [fit.listed.index(one), fit.listed.index(other)]]
            touching &= labels[:, 0] != labels[:, 1]
        overlapping += named(" and ".join(sorted([fit.names[one], fit.names[other]])), touching)
    return empty, outside, overlapping
