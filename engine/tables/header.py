"""Which row of a sheet names its columns, and what they are called."""

import re
from collections import Counter
from collections.abc import Sequence

from pydantic import TypeAdapter, ValidationError

from heterocell.schemas.base import Name
from heterocell.schemas.problems import InvalidInputError, quoted

_NUMBER = re.compile(r"[<>]?=?\s*[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")
_NAME: TypeAdapter[str] = TypeAdapter(Name)
_ESCAPED = re.compile(r"\A'(?=[-=+@\t\r])")


def find_header(rows: Sequence[Sequence[str]]) -> int:
    """The first row that is about as full as the data, unless it is set apart as a title."""
    filled = [[cell.strip() for cell in row if cell.strip()] for row in rows]
    counts = [len(cells) for cells in filled if cells]
    if not counts:
        raise InvalidInputError("The file is empty.")
    usual = Counter(counts[len(counts) // 2 :]).most_common(1)[0][0]
    # An index column has no name.
    full = [i for i, cells in enumerate(filled) if len(cells) >= max(usual - 1, min(usual, 2))]
    header = full[0]
    for index in full[1:]:
        if any(map(_NUMBER.fullmatch, filled[index])):
            break
        is_apart = not all(filled[header:index]) and _numbers_follow(filled, index)
        if is_apart or len(rows[header]) < len(filled[index]) or filled[header][0].startswith("# "):
            header = index
    if all(map(_NUMBER.fullmatch, filled[header])):
        raise InvalidInputError(
            f"The first row, {quoted(filled[header])}, holds only numbers. "
            "Add a row of column names above it."
        )
    return header


def _numbers_follow(filled: Sequence[Sequence[str]], index: int) -> bool:
    """Otherwise the row could be data under an empty line."""
    below = next((cells for cells in filled[index + 1 :] if cells), [])
    return any(map(_NUMBER.fullmatch, below))


def column_names(header: Sequence[str]) -> list[str]:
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
