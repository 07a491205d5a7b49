"""Keep ids, and columns that the target was made from, from passing as markers."""

import numpy as np
import polars as pl

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.markers.data.leakage import formula_sources, recorded_link, restates_target
from heterocell.engine.markers.data.roles import Roles
from heterocell.engine.markers.data.targets import Target
from heterocell.engine.markers.data.units import Units, unit_codes
from heterocell.engine.markers.data.variables import Variable
from heterocell.schemas.base import Notice
from heterocell.schemas.problems import InvalidInputError, quoted
from heterocell.schemas.resources import Column

MOST_NOTICES = 20


def without_ids(roles: Roles, ids: list[str], notices: list[Notice]) -> list[Column]:
    """Return the features that are not ids. An id in a given set is refused."""
    kept = [column for column in roles.features if column.name not in ids]
    in_sets = [column.name for each in roles.sets for column in each if column.name in ids]
    found = [column.name for column in roles.features if column.name in ids]
    reason = "is an id: it names cells or rows, and says nothing about new ones."
    remedy = "If it is a property of the cells, set groups to false and name it in features."
    if in_sets or not kept:
        where = "sets" if in_sets else "features"
        raise InvalidInputError(f"{where}: column {(in_sets or found)[0]!r} {reason} {remedy}")
    notices += [
        Notice(code="column_left_out", message=f"Not a feature: column {name!r} {reason} {remedy}")
        for name in found[:MOST_NOTICES]
    ]
    return kept


def recorded_sources(roles: Roles, columns: list[Column]) -> dict[str, str]:
    """Return, by name, why the dataset's description ties each such feature to the target."""
    formulas = formula_sources(roles.columns)
    links = {c.name: recorded_link(c, roles.target, roles.columns, formulas) for c in columns}
    return {name: link for name, link in links.items() if link}


def duplicates_of_target(
    roles: Roles,
    features: list[Variable],
    values: list[Floats],
    target: Target,
    y: Floats,
    explained: set[str],
    notices: list[Notice],
) -> dict[str, str]:
    """Return the readouts that restate the target, and warn of other columns that do.

    An uploaded column may be a perfect marker or the target's source; its values cannot tell.
    """
    role_of = {column.name: column.role for column in roles.features}
    found = {}
    unexplained = []
    for feature, own in zip(features, values, strict=True):
        role = role_of[feature.name]
        if feature.name in explained or role == "varied" or not restates_target(own, target, y):
            continue
        if role == "readout":
            found[feature.name] = "both read out the same thing, and agree in every row"
        else:
            unexplained.append(feature.name)
    if unexplained:
        message = (
            f"{target.variable.name!r} follows from {quoted(unexplained)} in every row, without "
            "one exception. If it was computed or gated from that, this is no marker: leave it out."
        )
        notices.append(Notice(code="feature_determines_target", message=message))
    return found


def leaky_to_drop(
    roles: Roles, links: dict[str, str], names: set[str], notices: list[Notice]
) -> set[str]:
    """Warn of each feature in `links`, and return those to drop.

    A feature stays if it is in a given set, or if none of `names` would be left.
    """
    insisted = names if links.keys() >= names else {c.name for each in roles.sets for c in each}
    for name, link in links.items():
        if name in insisted:
            fate = "Its score shows only that, so no set is recommended."
        else:
            fate = "It is left out. To score it all the same, give it in sets."
        message = f"{name!r} is no marker of {roles.target.name!r}: {link}. {fate}"
        notices.append(Notice(code="target_made_from_feature", message=message))
    return links.keys() - insisted


def clusters_of(
    roles: Roles, units: Units, frame: pl.DataFrame, notices: list[Notice]
) -> tuple[Ints | None, str | None]:
    """Return each row's number of the group to keep whole, and the column that gives the groups."""
    name = roles.groups.name if roles.groups else units.column
    if name is None:
        return None, None
    codes = unit_codes(frame[name])
    if roles.groups and units.column:
        own = unit_codes(frame[units.column])
        if len(np.unique(own * (codes.max() + 1) + codes)) > own.max() + 1:
            message = (
                f"Some values of {units.column!r} occur in several groups of {name!r}. If such "
                "rows are one cell, it is used both to train and to test, and the scores are "
                f"too high: set groups to {units.column!r}."
            )
            notices.append(Notice(code="units_cross_groups", message=message))
    elif not roles.groups and not (roles.identity and roles.identity.name == name):
        message = (
            f"The {len(frame):,} rows are taken as repeats of {codes.max() + 1:,} cells or other "
            f"units, told apart by {name!r}. So that no cell is used both to train and to test, "
            "its rows stay together. If every row is a different cell, set groups to false; if "
            "another column names the cells, set groups to that."
        )
        notices.append(Notice(code="repeated_units", message=message))
    return codes, name
