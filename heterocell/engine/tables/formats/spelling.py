"""What a column of text cells holds: numbers in any spelling, truth values, or labels."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import numpy as np
import polars as pl

from heterocell.engine.arrays import Ints
from heterocell.engine.tables.columns import TRUTHS
from heterocell.schemas.problems import InvalidInputError
from heterocell.schemas.resources import ColumnType

_MISSING = ["", "na", "n/a", "#n/a", "#nv", "<na>"]
# These could be labels, so they are missing among numbers and truth values only.
_BLANKS = ["nan", "null", "none", "-", ".", "–"]
_SPACER = "[ '\u00a0\u202f\u2009\u2019]"
_SIGN, _EXPONENT = r"^(?:[<>≤≥]=?\s*)?[-+−]?", r"(?:[eE][-+]?[0-9]+)?$"
_LEADING = r"[1-9][0-9]{0,2}"


class Cell(IntEnum):
    """The classes of text cells, from which a column's type is decided."""

    MISSING = 0
    BLANK = 1
    TRUTH = 2
    TEXT = 3
    # Digits that would lose something as a number: 007, or a long bar code.
    CODE = 4
    WHOLE = 5
    POINT = 6
    COMMA = 7
    # 1.234 and 1,234: the mark may separate thousands.
    POINT_OR_GROUP = 8
    COMMA_OR_GROUP = 9
    # 1e5 and inf.
    MARKLESS = 10
    # Counted besides the cell's own class: <5.
    BOUND = 11


_MARKS = {".": Cell.POINT, ",": Cell.COMMA}
_AMBIGUOUS_MARKS = {".": Cell.POINT_OR_GROUP, ",": Cell.COMMA_OR_GROUP}


def _decimal(mark: str, group: str) -> str:
    whole = rf"(?:[0-9]*|{_LEADING}(?:(?:{group}|{_SPACER})[0-9]{{3}})+)"
    grouped = rf"{_LEADING}(?:{group}[0-9]{{3}}){{2,}}"
    return rf"{_SIGN}(?:{whole}{mark}[0-9]+|[0-9]+{mark}|{grouped}){_EXPONENT}"


_PATTERNS = {
    Cell.CODE: r"^(?:0[0-9]+|[0-9]{19,})$",
    Cell.WHOLE: rf"{_SIGN}(?:[0-9]{{1,18}}|{_LEADING}(?:{_SPACER}[0-9]{{3}}){{1,5}})$",
    Cell.POINT_OR_GROUP: rf"{_SIGN}{_LEADING}\.[0-9]{{3}}$",
    Cell.COMMA_OR_GROUP: rf"{_SIGN}{_LEADING},[0-9]{{3}}$",
    Cell.POINT: _decimal(r"\.", ","),
    Cell.COMMA: _decimal(",", r"\."),
    Cell.MARKLESS: rf"{_SIGN}(?:[0-9]+[eE][-+]?[0-9]+|(?i:inf(?:inity)?))$",
}
_PLAIN = r"^-?(?:0|[1-9][0-9]{0,17})(?:\.[0-9]{4,}|\.[0-9]{1,2})?$"


def _classes(cells: pl.Series) -> np.ndarray:
    """Return the `Cell` class of each cell. Each distinct unusual spelling is matched once."""
    cell = pl.col("cell")
    kind: Any = pl.when(cell.str.to_lowercase().is_in(_MISSING)).then(Cell.MISSING.value)
    for words, meaning in ((_BLANKS, Cell.BLANK), (list(TRUTHS), Cell.TRUTH)):
        kind = kind.when(cell.str.to_lowercase().is_in(words)).then(meaning.value)
    for meaning, pattern in _PATTERNS.items():
        kind = kind.when(cell.str.contains(pattern)).then(meaning.value)
    plain = cells.str.contains(_PLAIN).to_numpy()
    classes = np.where(cells.str.contains(".", literal=True).to_numpy(), Cell.POINT, Cell.WHOLE)
    others = cells.filter(~plain)
    distinct = others.unique()
    found = distinct.to_frame("cell").select(kind.otherwise(Cell.TEXT.value)).to_series()
    classes[~plain] = others.replace_strict(distinct, found, return_dtype=pl.Int32).to_numpy()
    return classes


class TypeInference:
    """Counts the classes of each column's cells, block by block, then converts the blocks."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._counts = np.zeros((len(names), len(Cell)), dtype=np.int64)
        # By column: its first cell whose mark is ambiguous, for the message.
        self._examples: dict[int, str] = {}
        # Columns whose first blocks hold numbers with a decimal point, and nothing else.
        self.plain: set[int] = set()

    def count(self, block: pl.DataFrame) -> None:
        """Add a block to the counts. Its text cells must be stripped, and not null."""
        is_text = np.array([kind == pl.String for kind in block.dtypes])
        self._counts[~is_text, Cell.POINT] += np.array(block.count().row(0))[~is_text]
        if is_text.any() and block.height:
            self._count_text(block.select(pl.col(pl.String)), np.flatnonzero(is_text))
        unusual = [Cell.TRUTH, Cell.TEXT, Cell.COMMA, Cell.COMMA_OR_GROUP, Cell.BOUND]
        plain = (self._counts[:, Cell.POINT] > 0) & ~self._counts[:, unusual].any(axis=1)
        self.plain.update(np.flatnonzero(plain).tolist())

    def _count_text(self, block: pl.DataFrame, places: Ints) -> None:
        cells = pl.concat(block.get_columns(), rechunk=True)
        classes = _classes(cells)
        column = places.repeat(block.height)
        bounds = cells.str.contains("^[<>≤≥]").to_numpy() & (classes >= Cell.WHOLE)
        counts = np.bincount(column * len(Cell) + classes, minlength=self._counts.size)
        self._counts += counts.reshape(self._counts.shape)
        self._counts[places, Cell.BOUND] += bounds.reshape(block.width, -1).sum(axis=1)
        is_ambiguous = (classes == Cell.POINT_OR_GROUP) | (classes == Cell.COMMA_OR_GROUP)
        ambiguous = np.flatnonzero(is_ambiguous)
        for index in ambiguous[np.unique(column[ambiguous], return_index=True)[1]].tolist():
            self._examples.setdefault(int(column[index]), cells[index])

    def is_empty(self, column: int) -> bool:
        return not self._counts[column, Cell.BLANK :].any()

    def decide(self, separator: str, decimal: str | None) -> list[ColumnType]:
        """Return each column's type, once all blocks are counted; `decimal` is the stated mark."""
        counts = self._counts
        numeric = counts[:, Cell.WHOLE : Cell.BOUND].sum(axis=1)
        words = counts[:, Cell.TRUTH] + counts[:, Cell.TEXT]
        # A few words among numbers leave the column text, but its numbers still get one spelling.
        self._numeric = (numeric > 0) & (numeric >= words)
        totals = counts[self._numeric].sum(axis=0)
        marks = {mark for mark, kind in _MARKS.items() if totals[kind]}
        self._marks = [
            self._mark(column, marks, separator, decimal) if self._numeric[column] else None
            for column in range(len(counts))
        ]
        self._types = [self._type(column) for column in range(len(counts))]
        self.decimal = "," if "," in self._marks else "."
        return self._types

    def convert(self, block: pl.DataFrame) -> list[pl.Series]:
        return list(map(_convert, block.get_columns(), self._types, self._marks))

    def _type(self, column: int) -> ColumnType:
        present = {kind for kind in Cell if self._counts[column, kind]} - {Cell.MISSING, Cell.BLANK}
        if present == {Cell.TRUTH}:
            return "boolean"
        only_blanks = not present and self._counts[column, Cell.BLANK]
        if only_blanks or present & {Cell.TRUTH, Cell.TEXT, Cell.BOUND}:
            return "text"
        if present <= {Cell.WHOLE, Cell.CODE} and present:
            return "text" if Cell.CODE in present else "integer"
        return "number"

    def _mark(self, column: int, in_file: set[str], separator: str, stated: str | None) -> str:
        """Return the column's decimal mark; empty if it has both and no value is ambiguous."""
        counts = self._counts[column]
        own = {mark for mark, kind in _MARKS.items() if counts[kind]}
        ambiguous = {mark for mark, kind in _AMBIGUOUS_MARKS.items() if counts[kind]}
        if not ambiguous:
            return "" if len(own) > 1 else next(iter(own), ".")
        if stated and own <= {stated}:
            return stated
        likely = own or in_file or {"," if separator == ";" else "."}
        # A mark is taken to separate thousands only where its own column shows the other one.
        if len(likely) == 1 and (own or ambiguous == likely or (in_file and separator == ",")):
            return next(iter(likely))
        raise InvalidInputError(
            f"Column {self._names[column]!r} holds {self._examples[column]!r}, whose mark could be "
            "a decimal mark or separate thousands. Upload with decimal=point or decimal=comma, "
            "and use one mark in a column."
        )


def _convert(cells: pl.Series, kind: ColumnType, mark: str | None) -> pl.Series:
    if cells.dtype == pl.Float64:
        return cells.fill_nan(None)
    target = pl.Int64 if kind == "integer" else pl.Float64
    if kind == "boolean":
        words = cells.str.to_lowercase()
        return words.replace_strict(TRUTHS, default=None, return_dtype=pl.Boolean)
    if kind != "text" and mark != ",":
        values = cells.cast(target, strict=False)
        if values.null_count() == (cells == "").sum():
            return values.fill_nan(None) if kind == "number" else values
    cell = pl.col("cell")
    missing = _MISSING if mark is None else _MISSING + _BLANKS
    text = cell.str.replace("^'([-=+@\t\r])", "$1")
    if mark is not None:
        digits = cell.str.replace_all(_SPACER, "")
        digits = digits.str.replace_many(["−", "≤", "≥"], ["-", "<=", ">="])
        by_comma = cell.str.contains(_PATTERNS[Cell.COMMA]) if mark == "" else pl.lit(mark == ",")
        pointed = digits.str.replace_all(".", "", literal=True).str.replace(",", ".")
        number = pl.when(by_comma).then(pointed).otherwise(digits.str.replace_all(",", ""))
        text = pl.when(cell.str.contains("|".join(_PATTERNS.values()))).then(number).otherwise(text)
    cleaned = pl.when(~cell.str.to_lowercase().is_in(missing)).then(text)
    values = cells.to_frame("cell").select(cleaned).to_series()
    return values if kind == "text" else values.cast(target)
