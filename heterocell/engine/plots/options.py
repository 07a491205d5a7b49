"""The user's choices for the plot that is being drawn: names, order and sizes."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from heterocell.engine.tables.order import SEPARATOR, in_order
from heterocell.schemas.plots import PlotOptions
from heterocell.schemas.problems import InvalidInputError, suggestion

_DEFAULTS = PlotOptions()
# Like matplotlib's own settings, they hold for all that is drawn within a block.
_options = ContextVar("options", default=_DEFAULTS)
_orderable: ContextVar[dict[str, None] | None] = ContextVar("orderable", default=None)
# What plots put between a name and its unit, stain or description.
_AFTER_NAME = re.compile(r" \(|: |, |\n|$")
_SCALE = re.compile(r" \(((?:log|asinh)(?: scale)?)\)$")
_UNIT = re.compile(r" \([^()]*\)(?=, |$)")


@contextmanager
def chosen(options: PlotOptions) -> Iterator[None]:
    """Apply the options to the plots that are listed and drawn within the block."""
    tokens = _options.set(options), _orderable.set({})
    try:
        yield
    finally:
        _options.reset(tokens[0])
        _orderable.reset(tokens[1])


def current() -> PlotOptions:
    """Return the options of the plot that is being drawn."""
    return _options.get()


def font_size(usual: float = 7) -> float:
    """Return the size in points of a text that has the `usual` size unless the user chose one."""
    return current().font_size or usual


def named(text: str) -> str:
    """Return a text with the user's new name for the name that it starts with, if there is one."""
    if not (names := current().names):
        return text
    ends = [match.start() for match in _AFTER_NAME.finditer(text)]
    for end in reversed(ends):
        if text[:end] in names:
            return names[text[:end]] + text[end:]
    parts = text[: ends[0]].split(SEPARATOR)
    return SEPARATOR.join(names.get(part, part) for part in parts) + text[ends[0] :]


def axis_label(label: str, unit: str | None = None) -> str:
    """Return a label under its new name, with its unit and its scale in one pair of brackets.

    A `unit` that is given replaces the one that the label has.
    """
    scale = _SCALE.search(label)
    label = named(_SCALE.sub("", label))
    if label and unit is not None:
        brackets = f" ({unit})" * bool(unit)
        label, replaced = _UNIT.subn(lambda _: brackets, label, 1)
        label += "" if replaced else brackets
    if scale and label.endswith(")") and _UNIT.search(label):
        return f"{label[:-1]}, {scale[1]})"
    return label + (scale[0] if scale else "")


def ordered(labels: Iterable[str]) -> list[str]:
    """Return conditions or classes in the user's order for this plot, or else as they come."""
    labels = list(labels)
    if not (first := current().order):
        return labels
    if (known := _orderable.get()) is not None:
        known |= dict.fromkeys([*labels, *(k for each in labels for k in each.split(SEPARATOR))])
    return in_order(labels, first)


def check_order() -> None:
    """Refuse an `order` with a label that no call of `ordered` has met."""
    known = _orderable.get() or {}
    for label in current().order:
        if label not in known:
            hint = suggestion(label, known)
            raise InvalidInputError(f"order: the plot has no condition {label!r}. {hint}")
