"""Which component and which subpopulation each cell belongs to."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from heterocell.engine.arrays import Floats
from heterocell.engine.mixtures.fitting.fit import MixtureFit
from heterocell.engine.mixtures.likelihood.fields import probabilities
from heterocell.engine.mixtures.likelihood.layout import plain
from heterocell.engine.mixtures.modelling.cells import CellCounts
from heterocell.engine.mixtures.modelling.specification import Specification
from heterocell.engine.subpopulations.columns import MembershipTable
from heterocell.engine.subpopulations.tally import MembershipTally, likeliest
from heterocell.schemas.observations import CensorType

# Above so many different rows, a tally looks only at every so many, and between those that differ.
_MANY_ROWS, _STRIDE = 100_000, 32
# So many rows at a time stay in the processor's cache.
_BLOCK = 2**15


def membership_table(
    spec: Specification,
    components: Sequence[str],
    subpopulations: Sequence[str],
    outliers: bool = False,
) -> MembershipTable:
    """Return the layout of the dataset of a fit that has these names."""
    observed = set(spec.reader.names.values())
    automatic = spec.request.components == "auto"
    return MembershipTable(spec.columns, observed, components, subpopulations, automatic, outliers)


def table_of(fit: MixtureFit) -> MembershipTable:
    """Return the layout of a fit's dataset."""
    outliers = len(fit.sample.outliers) > 0
    return membership_table(fit.spec, fit.spec.names, fit.grouping.names, outliers)


def memberships(fit: MixtureFit, places: slice) -> tuple[Floats, Floats]:
    """Return the posterior probabilities of some rows, by component and by subpopulation.

    Both have the shape (names, rows), with components as in `spec.names`. An outlier has NaN.
    """
    cells = CellCounts(fit.sample.group[places], fit.sample.rows[places])
    shares = _posterior(fit, cells)
    start, stop, _ = places.indices(len(fit.sample.group))
    outliers = fit.sample.outliers
    shares[:, outliers[(start <= outliers) & (outliers < stop)] - start] = np.nan
    return shares, fit.grouping.summed(shares, fit.model.groups.condition[cells.group])


def tally_of(fit: MixtureFit) -> MembershipTally:
    """Return the sums of the memberships in each condition."""
    cells, condition = fit.sample.cells, fit.model.groups.condition

    def shares_of(some: CellCounts) -> Floats:
        return fit.grouping.summed(_posterior(fit, some), condition[some.group])

    if len(cells) > _MANY_ROWS:
        # Each run is in order of value, so the cells between two of one subpopulation are its too.
        marked = np.zeros(len(cells), dtype=bool)
        marked[::_STRIDE] = marked[cells.runs[:-1]] = marked[cells.runs[1:] - 1] = True
        marks = np.flatnonzero(marked)
        labels = likeliest(shares_of(cells[marks]))
        marked[:-1] |= np.repeat(labels[1:] != labels[:-1], np.diff(marks))
        marks = np.flatnonzero(marked)
        counts = np.add.reduceat(cells.rows.cells, marks)
        cells = CellCounts(cells.group[marks], replace(cells.rows[marks], count=counts))
    tally = MembershipTally(
        len(fit.model.present), len(fit.grouping.names), cells.rows.window is not None
    )
    censored = np.isin(cells.rows.censor_type, (CensorType.LEFT, CensorType.RIGHT))
    tally.add(shares_of(cells), condition[cells.group], cells.rows.cells, censored)
    return tally


def _posterior(fit: MixtureFit, cells: CellCounts) -> Floats:
    shares = np.empty((len(fit.names), len(cells)))
    for start in range(0, len(cells), _BLOCK):
        block = slice(start, start + _BLOCK)
        _fill_posterior(fit, cells[block], shares[:, block])
    return shares


def _fill_posterior(fit: MixtureFit, cells: CellCounts, logs: Floats) -> None:
    rows, group = cells.rows, cells.group
    censor_type = rows.censor_type
    kinds = [kind for kind in CensorType if (censor_type == kind).any()]
    for kind in kinds:
        chosen = np.flatnonzero(censor_type == kind) if len(kinds) > 1 else slice(None)
        ends = [rows.lower] if kind == CensorType.EXACT else [rows.lower, rows.upper]
        bounds = np.array([end[chosen] for end in ends])
        which = plain(group[chosen])
        for k, part in enumerate(fit.spec.components):
            own = fit.fields.T[fit.model.offsets[k] : fit.model.offsets[k + 1]]
            with np.errstate(divide="ignore"):
                log_weights = np.log(own[0].clip(0))
            log_p = probabilities(part.family, kind, bounds, own[1:], which)[0]
            log_p += log_weights[which if len(log_weights) > 1 else 0]
            logs[fit.spec.names.index(fit.names[k]), chosen] = log_p
    logs -= logs.max(axis=0)
    np.exp(logs, out=logs)
    logs /= logs.sum(axis=0)
