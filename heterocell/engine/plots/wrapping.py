"""How much room a text takes, and how it is broken into lines. Lengths are in points."""

import re
from bisect import bisect
from collections.abc import Sequence
from functools import lru_cache

from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

FONT = "DejaVu Sans"
# The height of a line, as a multiple of the font's size.
LINE = 1.22
_WORD = re.compile(r"[^ _+/-]*(?:[_+/-](?![0-9])|[_+/-][^ _+/-]*)* *")
# A line does not break inside these, such as `10 uM` and `n = 150`, if they fit on one.
_TIED = re.compile(r"\S*[0-9] \S{1,3} *|\S+ = |\S+ = \S+ *|\(\S+ \S+\) *")
_MOST_LETTERS = 1000


@lru_cache(maxsize=10_000)
def _advance(letter: str) -> float:
    """Return the width of a letter as a multiple of the font's size."""
    font = FontProperties(family=[FONT], size=100)
    one, none = (
        text_to_path.get_text_width_height_descent(text, font, False)[0]
        for text in (f"|{letter}|", "||")
    )
    return float(one - none) / 100


def width_of(text: str, size: float) -> float:
    """Return the width of a text's longest line."""
    return size * max(sum(map(_advance, line)) for line in text.split("\n"))


def height_of(text: str, size: float) -> float:
    """Return the height of all of a text's lines; 0 for no text."""
    return LINE * size * (text.count("\n") + 1) if text else 0


def longest_word(text: str, size: float) -> float:
    """Return the least width at which a text breaks only between words."""
    return max(width_of(word.rstrip(), size) for word in _WORD.findall(_plain(text)))


def wrapped(text: str, width: float, size: float, most: int = 6) -> str:
    """Break a text into lines of a width, with letters that are safe in XML.

    Of a text that needs over `most` lines, the middle gives way to an ellipsis.
    """
    text = _plain(text)
    lines = _lines(text, width / size)
    if len(lines) > most:
        text = text.replace("\n", " ")

        def shortened(kept: int) -> list[str]:
            ends = text[: kept - kept // 2], text[len(text) - kept // 2 :]
            return _lines("…".join(ends) if kept < len(text) else text, width / size)

        kept = bisect(range(1, len(text) + 1), most, key=lambda kept: len(shortened(kept)))
        lines = shortened(kept)
    return "\n".join(lines)


def wrapped_names(names: Sequence[str], width: float, size: float, most: int) -> list[str]:
    """Wrap names that stand side by side. If one is too long, first drop what all share."""
    if any(len(_lines(_plain(name), width / size)) > most for name in names):
        words = [_WORD.findall(name)[:-1] for name in names]
        start, end = (
            next((k for k, own in enumerate(zip(*each, strict=False)) if len(set(own)) > 1), 0)
            for each in (words, [own[::-1] for own in words])
        )
        # A number keeps the word after it, which may be its unit.
        end = max(end - 1, 0)
        kept = ("".join(own[start : len(own) - end]).strip() for own in words)
        names = ["…" * (start > 0) + name + "…" * (end > 0) for name in kept]
    return [wrapped(name, width, size, most) for name in names]


def _plain(text: str) -> str:
    letters = (c if c.isprintable() or c == "\n" else " " for c in text[:_MOST_LETTERS])
    return "".join(letters).strip()


def _words(text: str, width: float) -> list[str]:
    words: list[str] = []
    for word in _WORD.findall(text):
        joined = words[-1] + word if words else ""
        if _TIED.fullmatch(joined) and width_of(joined.rstrip(), 1) <= width:
            words[-1] = joined
        else:
            words.append(word)
    return words


def _lines(text: str, width: float) -> list[str]:
    lines = []
    for paragraph in text.split("\n"):
        line, used = "", 0.0
        for word in _words(paragraph, width):
            for piece in [word] if width_of(word.rstrip(), 1) <= width else word:
                if line and piece.strip() and used + width_of(piece.rstrip(), 1) > width:
                    lines.append(line.rstrip())
                    line, used = "", 0.0
                line, used = line + piece, used + width_of(piece, 1)
        lines.append(line.rstrip())
    return lines
