"""The order in which conditions and other labels are listed, in results, tables and plots."""

import re
from collections.abc import Sequence

SEPARATOR = "/"
_PREFIXES = {"f": 1e-15, "p": 1e-12, "n": 1e-9, "u": 1e-6, "µ": 1e-6, "μ": 1e-6, "m": 1e-3, "": 1}
_SECONDS = {
    1: ("s", "sec"),
    60: ("min", "mins", "minute", "minutes"),
    3600: ("h", "hr", "hrs", "hour", "hours"),
    86400: ("d", "day", "days"),
}
# By spelling: the unit that it is a multiple of, and the factor.
_UNITS = {
    # Molar units are often typed in one letter case. Lengths are spelled alike, and sort alike.
    **{k: ("M", x) for p, x in _PREFIXES.items() if p for k in (p + "m", p.upper() + "M")},
    "cm": ("M", 1e-2),
    **{prefix + base: ("l", x) for base in "lL" for prefix, x in _PREFIXES.items()},
    **{prefix + base: (base, x) for base in ("M", "g", "mol") for prefix, x in _PREFIXES.items()},
    **{name: ("s", factor) for factor, names in _SECONDS.items() for name in names},
}
_QUANTITY = re.compile(
    # A dash is a minus only where it does not join the number to a word.
    r"((?<![^\s=(/])[-−])?"
    # Likewise, a point starts a number in ".5 uM", but not in "rep.5".
    r"((?:(?:[1-9][0-9]{0,2}(?:,[0-9]{3})+(?![0-9])|[0-9]+)(?:[.,][0-9]+)?|(?<![\w.])\.[0-9]+)"
    r"(?:[eE][-+][0-9]+)?)"
    rf"(?:[ _]?({'|'.join(_UNITS)})(?![^\W_]))?"
)
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}(,[0-9]{3})+([.][0-9]+)?")


def natural_order(label: str) -> tuple[list[str | float], str]:
    """Return a sort key under which `500 nM` comes before `2 uM`, and that before `10 uM`."""
    key: list[str | float] = []
    end, unit = 0, ""
    for match in _QUANTITY.finditer(label):
        sign, digits, spelling = match.groups()
        number = float(digits.replace(",", "" if _THOUSANDS.fullmatch(digits) else "."))
        key.append(unit + label[end : match.start()].casefold())
        unit, factor = _UNITS.get(spelling, ("", 1))
        # Rounded, so that 1000 nM and 1 uM are equal.
        key.append(float(f"{number * factor:.15g}") * (-1 if sign else 1))
        end = match.end()
    return [*key, unit + label[end:].casefold()], label


def in_order(labels: Sequence[str], first: Sequence[str]) -> list[str]:
    """Return the labels with those of `first` in front, in its order. The rest keep theirs.

    `first` may also name parts of combined labels, as `wt` is of `wt/10`.
    """
    ranks = {label: rank for rank, label in enumerate(dict.fromkeys(first))}
    parts = {label: label.split(SEPARATOR) for label in labels}
    if any(part in ranks for label in labels if label not in ranks for part in parts[label]):
        by_part = dict.fromkeys([*first, *(part for label in labels for part in parts[label])])
        places = {part: place for place, part in enumerate(by_part)}
        labels = sorted(labels, key=lambda label: [places[part] for part in parts[label]])
    return sorted(labels, key=lambda label: ranks.get(label, len(ranks)))
