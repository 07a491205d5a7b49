"""Turns a fit of several columns into the result that the user gets, with its warnings."""

from collections.abc import Iterator, Sequence

import numpy as np

from heterocell.engine.arrays import Ints
from heterocell.engine.inference.scale import Scale
from heterocell.engine.inference.uncertainty import parameter_quantities, without_interval
from heterocell.engine.multivariate.fitting.fit import MultivariateFit
from heterocell.engine.multivariate.fitting.study import SearchOutcome
from heterocell.engine.multivariate.likelihood.layout import LEFT, RIGHT
from heterocell.engine.statistics import finite
from heterocell.engine.subpopulations.estimates import VANISHED, ColumnMarginals, unless_vanished
from heterocell.engine.subpopulations.notices import MANY_MISSING, about_any_mixture, about_names
from heterocell.engine.subpopulations.tally import MembershipTally
from heterocell.schemas.base import Notice
from heterocell.schemas.mixture_results import (
    Estimate,
    FittedColumn,
    FittedComponent,
    FittedMixture,
    GroupedComponents,
    ReplicateFit,
)
from heterocell.schemas.problems import quoted

# A component lies out of sight in a column if its centre is this many sigmas beyond all values.
_OUT_OF_SIGHT = 2.0
Fields = list[list[dict[str, Estimate | None]]]
"""By condition and component: the weight and the fields, under the names of `field_names`."""


def field_names(fit: MultivariateFit) -> list[str]:
    """Return the names of a component's entries in `MultivariateFit.with_weights`."""
    return [
        "weight",
        *(f"{field}.{n}" for field in ("mu", "sigma") for n in fit.spec.observed),
        "df",
    ]


def field_scales(fit: MultivariateFit, count: int) -> Ints:
    """Return the scales of the intervals of those entries, for so many sets of components."""
    columns = len(fit.spec.observed)
    own = [Scale.LOGIT, *[Scale.LINEAR] * columns, *[Scale.LOG] * (columns + 1)]
    return np.tile(own, count * len(fit.names))


def named_fields(fit: MultivariateFit, estimates: Sequence[Estimate | None]) -> Fields:
    """Return flat estimates by name. A sigma has no interval if the correlations count as known."""
    names, remaining = field_names(fit), iter(estimates)
    rows = [dict(zip(names, remaining, strict=False)) for _ in range(len(estimates) // len(names))]
    for row in rows:
        if fit.spec.family_name != "student_t":
            del row["df"]
        for name, each in row.items() if fit.known.any() else ():
            if each and name.startswith("sigma."):
                row[name] = without_interval(each.estimate, each.at_bound)
    return [rows[start : start + len(fit.names)] for start in range(0, len(rows), len(fit.names))]


def report(outcome: SearchOutcome) -> tuple[FittedMixture, list[Notice]]:
    """Return a fit's result and its warnings."""
    fit = outcome.fit
    found = fit.uncertainty.estimates(fit.by_condition, field_scales(fit, len(fit.conditions)))
    fields = named_fields(fit, found)
    for rows, cells in zip(fields, fit.cells.tolist(), strict=True):
        for row in rows:
            row["weight"] = row["weight"] and unless_vanished(row["weight"], cells)
    score = fit.score
    fitted = FittedMixture(
        **dict(score),
        **dict(_subpopulations(fit)),
        log_posterior=score.log_likelihood + sum(fit.model.parameters.log_prior(fit.x)),
        n_observations=fit.sample.n_cells,
        parameters=_parameters(fit, fields),
        intervals="spread between replicates"
        if fit.spec.replicates
        else "cells treated as independent",
        conditions={
            label: {
                fit.names[k]: _component(fit, c, k, fields)
                for k in np.flatnonzero(fit.present[c]).tolist()
            }
            for c, label in enumerate(fit.conditions)
        },
        starts=outcome.starts,
        observations=fit.sample.censoring(),
        candidates=outcome.candidates,
        replicates=dict(_replicates(fit)) if fit.spec.replicates else {},
    )
    return fitted, [*fit.sample.warnings, *_about_rows(fit, fitted), *_about_fit(fit, fitted)]


def _component(fit: MultivariateFit, condition: int, k: int, fields: Fields) -> FittedComponent:
    own = {name: each for name, each in fields[condition][k].items() if each}
    columns = {}
    for column in fit.sample.columns:
        mu, sigma = own.pop(f"mu.{column.name}"), own.pop(f"sigma.{column.name}")
        median = finite(column.to_column_units(mu.estimate))
        columns[column.name] = FittedColumn(
            mu=mu.estimate,
            sigma=sigma.estimate,
            median=median,
            intervals={"mu": mu, "sigma": sigma},
        )
    places = fit.model.places
    entries = np.append(fit.x, fit.model.constants)[
        fit.model.slots[condition, fit.order[k], places.correlation]
    ]
    about = {"family": fit.spec.family_name, "median": None, "intervals": own, "columns": columns}
    about["correlation"] = places.matrices(entries, 1).tolist()
    return FittedComponent.model_validate(
        {name: each.estimate for name, each in own.items()} | about
    )


def _subpopulations(fit: MultivariateFit) -> GroupedComponents:
    sample, grouping, columns = fit.sample, fit.grouping, len(fit.sample.columns)
    tally = MembershipTally(
        len(fit.conditions), len(grouping.names), sample.cells.windows is not None
    )
    for rows, shares, _ in fit.objective.memberships(fit.x):
        kinds, condition = (
            sample.read_as[:, rows],
            sample.groups.condition[sample.cells.group[rows]],
        )
        censored = ((kinds == LEFT) | (kinds == RIGHT)).any(axis=0)
        tally.add(
            grouping.summed(shares[fit.order], condition),
            condition,
            sample.cells.count[rows],
            censored,
        )
    weights = np.arange(len(fit.names)) * (2 * columns + 2)
    families, count = [fit.spec.family] * len(weights), len(fit.spec.family.fields)
    marginals = [
        ColumnMarginals(
            each.name,
            families,
            (weights[:, None] + [1 + j, 1 + columns + j, 1 + 2 * columns][:count]).tolist(),
            each.scale,
        )
        for j, each in enumerate(sample.columns)
    ]
    return grouping.report(
        fit.conditions, fit.uncertainty, fit.by_condition, weights, marginals, tally
    )


def _parameters(fit: MultivariateFit, fields: Fields) -> dict[str, Estimate]:
    """Return the estimates by name, with free weights in place of their logits."""
    parameters = fit.model.parameters
    bounds = np.array([(each.lower, each.upper) for each in parameters.specs]).T
    scales = parameters.scale.copy()
    scales[(scales == Scale.LINEAR) & (bounds[0] == 0) & (bounds[1] == 1)] = Scale.LOGIT
    found = fit.uncertainty.estimates(parameter_quantities(fit.objective), scales, bounds)
    open_ended, named = fit.known.any(), {}
    for p in np.flatnonzero(parameters.scale != Scale.LOGIT).tolist():
        if each := found[p]:
            if open_ended and (fit.known[p] or fit.model.keys[p].name.startswith("sigma.")):
                each = without_interval(each.estimate, at_bound=False)
            named[fit.labels[p]] = each
    weights = {name: fields[c][k]["weight"] for name, (c, k) in fit.free_weights.items()}
    return named | {name: each for name, each in weights.items() if each}


def _replicates(fit: MultivariateFit) -> Iterator[tuple[str, ReplicateFit]]:
    """Yield the estimates from each replicate alone."""
    model, sample = fit.model, fit.sample
    for place, label in enumerate(model.groups.levels[str(fit.spec.design.replicate)].labels):
        if (own := sample.replicate == place).any():
            objective, x = fit.on_groups(own, model.of_replicates)
            shown = (objective.lower < objective.upper) & (model.parameters.scale != Scale.LOGIT)
            values = model.parameters.natural(x).tolist()
            found: dict[str, float | None] = {
                fit.labels[p]: values[p] for p in np.flatnonzero(shown)
            }
            weights = fit.like(model, x).components(slice(None)).weights
            measured = set(model.groups.condition[own].tolist())
            found |= {
                name: weights[at] for name, at in fit.free_weights.items() if at[0] in measured
            }
            yield label, ReplicateFit(n_observations=round(objective.n_cells), parameters=found)


def _about_rows(fit: MultivariateFit, fitted: FittedMixture) -> Iterator[Notice]:
    """Yield the warnings about how the rows were read."""
    read, rows = fitted.observations, fit.sample.selection.counts
    if read.outliers:
        message = (
            f"Set aside: {read.outliers:,} of {fitted.n_observations + read.outliers:,} cells. "
            "They lie apart from the others, and no component explains them. The fit's dataset "
            "marks them. To fit them too, give outliers as keep."
        )
        yield Notice(code="outliers_set_aside", message=message)
    if grids := [name for name, each in read.columns.items() if each.rounded_to]:
        message = (
            f"The values of {quoted(grids)} have ties and sit on a grid, so each is taken as "
            "rounded to it. Give observe.interval to say otherwise; 0 means exact."
        )
        yield Notice(code="values_rounded", message=message)
    many = MANY_MISSING * fitted.n_observations
    if gaps := [name for name, each in read.columns.items() if each.missing > many]:
        message = (
            f"Over a tenth of the cells have no value in {quoted(gaps)}. Their other values count. "
            "If the empty ones were beyond a detector's range, write in its limit."
        )
        yield Notice(code="values_missing", message=message)
    if rows.missing > MANY_MISSING * (rows.used + rows.missing):
        message = f"{rows.missing:,} rows lack all values, or a label, and are left out."
        yield Notice(code="rows_left_out", message=message)


def _about_fit(fit: MultivariateFit, fitted: FittedMixture) -> Iterator[Notice]:
    """Yield the warnings about the components and their estimates."""
    request, estimates = fit.spec.request, fitted.parameters
    weights, means, covariances, _ = fit.components(slice(None))
    cells, reach = (
        weights * fit.cells[:, None],
        _OUT_OF_SIGHT * np.sqrt(covariances.diagonal(0, -1, -2)),
    )
    beyond = np.zeros(cells.shape, dtype=bool)
    for j, read in enumerate(fitted.observations.columns.values()):
        values, centres = fit.sample.values[j], means[..., j]
        beyond |= read.left > 0 and centres + reach[..., j] < np.nanmin(values)
        beyond |= read.right > 0 and centres - reach[..., j] > np.nanmax(values)

    def named(chosen: np.ndarray) -> list[str]:
        within = " in {}" * bool(request.condition)
        return [
            fit.names[k] + within.format(fit.conditions[c])
            for c, k in np.argwhere(chosen & fit.present)
        ]

    used = {key.name for key in fit.model.weights.model.keys}
    unsure = [k for k, v in estimates.items() if v.se is None and not v.at_bound]
    lists: dict[str, tuple[Sequence[str], str]] = {
        "collapsed_component": (
            [fit.labels[p] for p in fit.optimum.collapsed],
            "The component with {} covers too few different cells to estimate its spreads and "
            "correlations, and no fit avoids that. Give fewer components, or share sigma, or "
            "give covariance as shared or diagonal.",
        ),
        "empty_component": (
            named(cells < VANISHED),
            "No cells belong to {}. A selection job removes such components.",
        ),
        "component_out_of_sight": (
            named(beyond & (cells >= 1)),
            "In some column nearly all of {} lies beyond the detection limit, so its centre and "
            "spread there are not known. Its weight and its other columns are.",
        ),
        "no_standard_error": (
            [k for k in unsure if not (fit.known.any() and ("sigma." in k or "correlation." in k))],
            "The data do not determine {}, or only one of the replicates does, so there is no "
            "standard error.",
        ),
    }
    yield from about_names(lists)
    yield from about_any_mixture(request, fitted, fit.names, cells.sum(axis=0), used)
    if fit.known.any():
        message = (
            "The model is so large that the intervals of weights and centres take the correlations "
            "as known. Sigmas and correlations have no interval."
        )
        yield Notice(code="correlations_taken_as_known", message=message)
