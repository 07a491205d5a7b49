"""Which row of a sheet names its columns, and what they are called."""

import re
from collections import Counter
from collections.abc import Sequence

from pydantic import TypeAdapter, ValidationError

from heterocell.schemas.base import Name
from heterocell.schemas.problems import InvalidInputError, quoted

HEAD_ROWS = 200
_NUMBER = re.compile(r"[<>]?=?\s*[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")
_NAME: TypeAdapter[str] = TypeAdapter(Name)
_ESCAPED = re.compile(r"\A'(?=[-=+@\t\r])")


def find_header(rows: Sequence[Sequence[str]], is_wide: bool) -> int:
    """Return the index of the first row that names the columns in use and is not a title.

    The columns of a wide sheet may be named by numbers, such as doses.
    """
    filled = [{i: cell.strip() for i, cell in enumerate(row) if cell.strip()} for row in rows]
    lines = [index for index, cells in enumerate(filled) if cells]
    if not lines:
        raise InvalidInputError("The file is empty.")
    lower = lines[len(lines) // 2 :]
    uses = Counter(column for index in lower for column in filled[index])
    in_use = {column for column, count in uses.items() if 2 * count >= len(lower)}
    # An index column has no name.
    named = in_use - {0} or in_use
    full = [index for index in lines if named <= filled[index].keys()] or lines
    numeric = [any(map(_NUMBER.fullmatch, cells.values())) for cells in filled]
    header = full[0]
    if header and numeric[header] and len(filled[header - 1]) > 1 and not numeric[header - 1]:
        return header - 1
    for index in full[1:]:
        below = next((line for line in lines if line > index), index)
        is_apart = not all(filled[header:index]) and numeric[below]
        if numeric[index]:
            break
        if is_apart or filled[header].get(0, "").startswith("# "):
            header = index
    if not is_wide and all(map(_NUMBER.fullmatch, filled[header].values())):
        raise InvalidInputError(
            f"The first row, {quoted(filled[header].values())}, holds only numbers. "
            "Add a row of column names above it. If these are doses or times that name the "
            "columns, give names_to and values_to."
        )
    return header


def column_names(header: Sequence[str]) -> list[str]:
    """Return the header's cells as names. Blank ones get a number; repeated ones are refused."""
    names = [
        _ESCAPED.sub("", " ".join(cell.split())) or f"column_{i + 1}"
        for i, cell in enumerate(header)
    ]
    for name, count in Counter(names).items():
        if count > 1:
            raise InvalidInputError(
                f"{count} columns are named {quoted([name])}. Rename all but one."
            )
        try:
            _NAME.validate_python(name)
        except ValidationError as error:
            cause = error.errors()[0]["msg"].removeprefix("Value error, ")
            raise InvalidInputError(f"Rename column {quoted([name])}: {cause}.") from None
    return names
