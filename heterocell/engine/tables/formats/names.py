"""What columns are called, and the units that they are measured in."""

import re
from collections import Counter
from collections.abc import Sequence

from pydantic import TypeAdapter, ValidationError

from heterocell.engine.tables.formats.spelling import is_placeholder
from heterocell.engine.tables.formats.text import INVISIBLE
from heterocell.schemas.base import Name
from heterocell.schemas.problems import InvalidInputError, quoted

_NAME: TypeAdapter[str] = TypeAdapter(Name)
_ESCAPED = re.compile(r"\A'(?=[-=+@\t\r])")
_BASE_UNIT = (
    r"(?:[fpnuµμmckd]?(?:[msglLMVAWJK]|mol|Hz|Pa|sec)|[hd%‰°]|°[CF]|(?i:a\.? ?u\.?|arb\.? ?u\w*\.?"
    r"|r[fl]u|mfi|me[fs][lf]?|adu|od\d*|px|ppm|cpm|tpm|rpm|ratio|fold|(?:min|minute|second|hr|hour"
    r"|day|week|count|pixel|voxel|micron|deg|degree|rad|radian|frame|cell|molecule|photon)s?))"
    r"(?:\^?-?[1-3]|⁻?[¹²³])?"
)
UNIT = re.compile(
    rf"[(\[](?P<inside>(?=.*(?:[^\W\d]|[%°]))[^\n]{{1,40}})[)\]]"
    r"|h{1,2}:mm:ss"
    rf"|(?:1?/)?{_BASE_UNIT}(?: ?[/*· ] ?{_BASE_UNIT}){{0,4}}"
)
UNIT_LABEL = re.compile(r"(?i)[#\s]*(units?|einheit(en)?|unités?):?")


def unit_in(cell: str, is_numeric: bool) -> str | None:
    """Return the unit in a cell of a row of units. Above numbers, any word is taken as one."""
    if known := UNIT.fullmatch(cell):
        return known["inside"] or cell
    is_unit = is_numeric and not is_placeholder(cell) and not UNIT_LABEL.fullmatch(cell)
    return cell[:40] if is_unit else None


def column_names(header: Sequence[str]) -> list[str]:
    """Return the header's cells as names. Blank ones get a number; repeated ones are refused."""
    names = [
        _ESCAPED.sub("", " ".join(re.sub(INVISIBLE, "", cell).split())) or f"column_{i + 1}"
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
            raise InvalidInputError(f"Rename column {quoted([name])}: {cause}") from None
    return names


def numbered_apart(names: Sequence[str]) -> list[str]:
    """Return the names with `_2`, `_3` and so on added to repeats, for files that no one edits."""
    taken, counts = set(names), Counter[str]()
    distinct = []
    for name in names:
        counts[name] += 1
        own = name
        while counts[name] > 1 and (own := f"{name}_{counts[name]}") in taken:
            counts[name] += 1
        taken.add(own)
        distinct.append(own)
    return distinct
