"""Stores fits by the names of their parameters alone, each with its group of `by`."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_results = sa.table("results", sa.column("job"), sa.column("json"), sa.column("kept"))
_jobs = sa.table("jobs", sa.column("id"), sa.column("kind"))
_parameters = sa.table(
    "fitted_parameters",
    sa.column("job"),
    sa.column("position"),
    sa.column("group"),
    sa.column("name", sa.Text),
)


def upgrade() -> None:
    _fill_parameter_groups(op.get_bind())
    # A fit's vector of parameters by position: its result holds the same values by name.
    fits = sa.select(_jobs.c.id).where(_jobs.c.kind == "mixture")
    op.execute(_results.update().where(_results.c.job.in_(fits)).values(kept=None))


def _fill_parameter_groups(connection: sa.Connection) -> None:
    """Take each group from the stored result, since a label may itself hold a slash."""
    columns = _parameters.c
    jobs = sa.select(columns.job).where(columns.name.contains("/")).distinct()
    for job in connection.scalars(jobs).all():
        stored = connection.scalars(sa.select(_results.c.json).where(_results.c.job == job)).one()
        groups = {
            f"{label}/{name}": label
            for label, group in json.loads(stored)["groups"].items()
            if group["fit"]
            for name in group["fit"]["parameters"]
        }
        rows = connection.execute(
            sa.select(columns.position, columns.name).where(columns.job == job)
        )
        changes = [
            {"place": place, "label": groups[name]} for place, name in rows if name in groups
        ]
        if changes:
            row = columns.job == job, columns.position == sa.bindparam("place")
            update = _parameters.update().where(*row).values(group=sa.bindparam("label"))
            connection.execute(update, changes)
