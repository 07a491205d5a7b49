"""The units of readouts, and the short spellings of a model's units."""

import re

_SYMBOLS = {
    "kilo": "k",
    "centi": "c",
    "milli": "m",
    "micro": "\N{MICRO SIGN}",
    "nano": "n",
    "pico": "p",
    "second": "s",
    "minute": "min",
    "hour": "h",
    "mole": "mol",
    "litre": "l",
    "gram": "g",
    "metre": "m",
    "item": "molecules",
    " / ": "/",
}
_PREFIX = "kilo|centi|milli|micro|nano|pico"
_SPELLED = re.compile(rf"\b({_PREFIX})?(second|minute|hour|mole|litre|gram|metre|item)\b| / ")


def short_unit(unit: str | None) -> str | None:
    """Return a unit of SBML as a paper writes it, such as `nM` for `nanomole / litre`."""
    if not unit or unit == "dimensionless":
        return None
    text = _SPELLED.sub(lambda m: _SYMBOLS.get(m[1], "") + _SYMBOLS[m[2] or m[0]], unit)
    return re.sub(r"mol(/l| l\^-1)\b", "M", text)


def readout_unit(kind: str, own: str | None, time: str | None) -> str | None:
    """Return the unit of a type of readout, given those of its formula and of time."""
    match kind:
        case "reaches" | "count":
            return None
        case "time_to" | "time_of_max" | "period":
            return time
        case "slope":
            return own and time and f"{own}/{time}"
        case "integral":
            return own and time and f"{own}\N{MIDDLE DOT}{time}"
    return own
