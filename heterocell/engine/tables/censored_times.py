"""How a table holds a time that not every cell reached: as NAME, NAME_reached and NAME_until.

NAME is empty for such a cell, and NAME_until holds the last time at which it was seen.
"""

from heterocell.engine.tables.columns import match_name
from heterocell.schemas.resources import Column

REACHED = "_reached"
UNTIL = "_until"


def companions(name: str) -> tuple[Column, Column]:
    """Return the two columns that stand beside a censored time."""
    return (
        Column(name=name + REACHED, type="boolean", role="readout"),
        Column(name=name + UNTIL, type="number", role="readout"),
    )


def names_of(name: str) -> set[str]:
    """Return the names of all three columns, given that of any one."""
    time = name.removesuffix(REACHED).removesuffix(UNTIL)
    return {time, time + REACHED, time + UNTIL}


def mark_censored(columns: list[Column]) -> list[Column]:
    """Mark each uploaded time that has its two companions as censored, and return the columns."""
    by_name = {column.name: column for column in columns}
    for until in [column for column in columns if column.name.lower().endswith(UNTIL)]:
        stem = until.name[: -len(UNTIL)]
        time, reached = (by_name.get(match_name(k, by_name) or "") for k in (stem, stem + REACHED))
        if not (time and reached and reached.type == "boolean"):
            continue
        if {time.type, until.type} <= {"number", "integer"}:
            time.censored = True
            time.type = until.type = "number"
            reached.name, until.name = time.name + REACHED, time.name + UNTIL
    return columns
