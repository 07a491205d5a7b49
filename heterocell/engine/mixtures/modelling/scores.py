"""Each row's log-likelihood, and its gradient."""

import numpy as np
from scipy import sparse

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.censoring.observations import STOPPED, Observations
from heterocell.engine.mixtures.likelihood.fields import probabilities
from heterocell.engine.mixtures.modelling.model import MixtureModel
from heterocell.schemas.observations import CensorType


def row_scores(model: MixtureModel, fields: Floats, places: Ints) -> tuple[Floats, Floats]:
    """Return the log-likelihood of some of the sample's rows, and its gradient in the fields.

    `fields` has the shape (groups, fields), and the gradient the shape (fields, rows).
    """
    rows = model.sample.rows[places]
    group = model.sample.group[places]
    components = range(len(model.spec.components))
    values, gradient = _mixture(model, fields, components, rows, group)
    if rows.window:
        bounded = np.flatnonzero(np.isfinite(rows.window).any(axis=0))
        windows = Observations.between(rows.window[0][bounded], rows.window[1][bounded])
        mass, mass_gradient = _mixture(model, fields, components, windows, group[bounded])
        values[bounded] -= mass
        gradient[:, bounded] -= mass_gradient
    if law := model.spec.request.censoring:
        # The middle of an interval stands for all of it here, which is close enough for a variance.
        side = CensorType.RIGHT if law.side == "right" else CensorType.LEFT
        middle = (rows.lower + rows.upper) / 2
        kind = np.where(rows.kind == side + STOPPED, CensorType.EXACT, side).astype(np.int8)
        last = range(len(components), len(components) + 1)
        stops = Observations(middle, middle, kind)
        stop, stop_gradient = _mixture(model, fields, last, stops, group)
        values += stop
        gradient += stop_gradient
    return values * rows.cells, np.nan_to_num(gradient, posinf=0, neginf=0) * rows.cells


def _mixture(
    model: MixtureModel, fields: Floats, parts: range, rows: Observations, group: Ints
) -> tuple[Floats, Floats]:
    """Return the log probability of each row under some components, and its gradient."""
    offsets = model.offsets
    logs = np.zeros((len(parts), len(group)))
    gradient = np.zeros((offsets[-1], len(group)))
    for kind in CensorType:
        chosen = np.flatnonzero(rows.censor_type == kind)
        ends = [rows.lower] if kind == CensorType.EXACT else [rows.lower, rows.upper]
        bounds = np.array([end[chosen] for end in ends])
        for place, k in enumerate(parts if len(chosen) else ()):
            own = model.places_of(k)
            given = fields[:, own].T
            family = model.spec.parts[k].family
            found = probabilities(family, kind, bounds, given, group[chosen], 1 + len(given))
            logs[place, chosen] = found[0]
            gradient[own, chosen] = found[1:]
    weights = fields[:, offsets[list(parts)]].T[:, group].clip(1e-300)
    logs += np.log(weights)
    values = np.logaddexp.reduce(logs, axis=0)
    for place, k in enumerate(parts):
        membership = np.exp(logs[place] - values)
        gradient[offsets[k]] = membership / weights[place]
        gradient[model.places_of(k)] *= membership
    return values, gradient


def summed_scores(model: MixtureModel, x: Floats, ids: Ints) -> sparse.csr_array:
    """Return the gradient of each cell's log-likelihood, of shape (ids, parameters)."""
    fields, jacobian = model.of_groups(x)
    places = np.flatnonzero(model.sample.rows.cells)
    gradient = row_scores(model, fields, places)[1]
    by_row = in_all_fields(gradient.T, model.sample.group[places], len(fields))
    by_id = sparse.csr_array((np.ones(len(places)), (ids[places], np.arange(len(places)))))
    return sparse.csr_array(by_id @ (by_row @ jacobian))


def in_all_fields(gradients: Floats, group: Ints, n_groups: int) -> sparse.csr_array:
    """Return gradients of shape (rows, fields), each in its own group, as a Jacobian in all."""
    rows, width = gradients.shape
    columns = group[:, None] * width + np.arange(width)
    parts = gradients.ravel(), columns.ravel(), np.arange(rows + 1) * width
    return sparse.csr_array(parts, (rows, n_groups * width))
