"""How a table holds a time that not every cell reached: as NAME, NAME_reached and NAME_until.

NAME is empty for such a cell, and NAME_until holds the last time at which it was seen.
"""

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
