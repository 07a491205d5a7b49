"""Shows rows as a table, in plain text or in HTML."""

import html
from collections.abc import Mapping, Sequence
from typing import Any

Rows = Sequence[Mapping[str, Any]]


def printable(text: str) -> str:
    """Return text with control characters escaped, so that it cannot steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def shown(value: Any) -> str:
    """Return a value as a cell shows it."""
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:.1f}" if 1e3 <= abs(value) < 1e9 else f"{value:.4g}"
    return printable(str(value))


def header_of(rows: Rows) -> list[str]:
    """Return the names that any of the rows has."""
    return list({name: None for row in rows for name in row})


def as_text(header: Sequence[str], rows: Rows) -> str:
    """Return these columns of the rows, aligned under their names."""
    lines = _cells(header, rows)
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def as_html(header: Sequence[str], rows: Rows) -> str:
    """Return these columns of the rows as an HTML table."""
    lines = (
        "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in line)
        for tag, line in zip(["th"] + ["td"] * len(rows), _cells(header, rows), strict=True)
    )
    return "<table>" + "".join(f"<tr>{line}</tr>" for line in lines) + "</table>"


def _cells(header: Sequence[str], rows: Rows) -> list[list[str]]:
    return [list(map(shown, header)), *([shown(row.get(name)) for name in header] for row in rows)]
