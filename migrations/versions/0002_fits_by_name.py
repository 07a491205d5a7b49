"""Stores fits by the names of their parameters alone, each with its group of `by`."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_results = sa.table("results", sa.column("job"), sa.column("json"), sa.column("kept"))
_jobs = sa.table("jobs", *map(sa.column, ("id", "kind", "progress")))
_rounds = sa.table("rounds", sa.column("job"))
_datasets = sa.table("datasets", sa.column("id"), sa.column("job"))
_pieces = sa.table("pieces", sa.column("dataset"))
_PLAN = {"step": "plan", "state": "ready"} | dict.fromkeys(
    ("round", "position", "priority", "share", "attempt", "losses"), 0
)
_chunks = sa.table("chunks", *map(sa.column, ("job", *_PLAN)))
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
    _restart_jobs(op.get_bind())


def _restart_jobs(connection: sa.Connection) -> None:
    """Plan half-done jobs anew, since their rounds hold parameters by position too."""
    for job in connection.scalars(sa.select(_rounds.c.job).distinct()).all():
        made = sa.select(_datasets.c.id).where(_datasets.c.job == job)
        connection.execute(_pieces.delete().where(_pieces.c.dataset.in_(made)))
        for table in (_chunks, _rounds):
            connection.execute(table.delete().where(table.c.job == job))
        connection.execute(_chunks.insert().values(job=job, **_PLAN))
        connection.execute(_jobs.update().where(_jobs.c.id == job).values(progress=0))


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
