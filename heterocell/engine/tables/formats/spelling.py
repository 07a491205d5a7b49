"""What a column of text cells holds: numbers, durations, truth values or labels."""

import re
from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import numpy as np
import polars as pl

from heterocell.engine.arrays import Ints
from heterocell.engine.tables.columns import TRUTHS
from heterocell.schemas.problems import InvalidInputError, quoted
from heterocell.schemas.resources import ColumnType

_MISSING = ["", "na", "n/a", "#n/a", "#nv", "<na>"]
# These could be labels, so they are missing among numbers and truth values only.
_BLANKS = ["nan", "null", "none", "-", ".", "–"]
_SPACER = "[ '\u00a0\u202f\u2009\u2019]"
_SIGN, _EXPONENT = r"^(?:[<>≤≥]=?\s*)?[-+−]?", r"(?:[eE][-+]?[0-9]+)?$"
_LEADING = r"[1-9][0-9]{0,2}"
# What a spreadsheet shows for a failed formula, in any language, and what C prints for 0/0.
_ERROR = r"^(?:#[¡¿]?[A-ZÀ-ÞА-Я][A-ZÀ-ÞА-Я/0_.]+[!?]|#N/[A-Z]|Err:[0-9]{3}|-?1[.,]#(?:IND|QNAN)0*)$"
# 1:05:00, and with days as Python, pandas and .NET write them.
_DURATION = (
    r"^(?P<bound>[<>]=?)?\s*(?P<sign>-)?(?:(?P<days>[0-9]{1,6})(?: days?,? |\.))?"
    r"(?P<hours>[0-9]{1,6}):(?P<minutes>[0-5][0-9]):(?P<seconds>[0-5][0-9](?:[.,][0-9]+)?)$"
)
_QUANTITY = re.compile(rf"[<>≤≥]?=?\s*[-+−]?[.,]?\d[\d.,]*([eE][-+]?\d+)?|{_DURATION}")
# What instruments and people write where a value is not known.
_NO_VALUE = re.compile(
    r"n\.?[/ ]?[ad]\.?|undet\w*\.?|missing|[-+]?inf(inity)?|\?+|-+|#+|[(\[]-?[)\]]"
)
# Clones and wells are named by plate, row and column, and 2E10 is then no number.
_WELL_NAME = r"^[0-9]{1,3}[eE][0-9]{1,2}$"
# With zeros that no notation of numbers has: 02E5, 2E05, or 10E4 beside the engineer's 10E3.
_PADDED = re.compile(r"0\d|.*[eE]0\d|\d+0[eE](?!(0|3|6|9|12)$)")
_NOTED_COLUMNS = 5
# As an East Asian keyboard types them.
_FULL_WIDTH = {chr(ord(each) + 0xFEE0): each for each in "0123456789.,+-<>"}


class Cell(IntEnum):
    """The classes of text cells, from which a column's type is decided."""

    MISSING = 0
    BLANK = 1
    TRUTH = 2
    TEXT = 3
    # Digits that would lose something as a number: 007, or a long bar code.
    CODE = 4
    ERROR = 5
    DURATION = 6
    WHOLE = 7
    POINT = 8
    COMMA = 9
    # 1.234 and 1,234: the mark may separate thousands.
    POINT_OR_GROUP = 10
    COMMA_OR_GROUP = 11
    # 1e5 and inf.
    MARKLESS = 12
    # Counted besides the cell's own class: <5.
    BOUND = 13


_MARKS = {".": Cell.POINT, ",": Cell.COMMA}
_AMBIGUOUS_MARKS = {".": Cell.POINT_OR_GROUP, ",": Cell.COMMA_OR_GROUP}
_QUOTED = [Cell.TEXT, Cell.ERROR, Cell.DURATION, *_AMBIGUOUS_MARKS.values()]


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


def is_quantity(cell: str) -> bool:
    """Tell whether a cell looks like a number or a duration, in any spelling."""
    return _QUANTITY.fullmatch(cell) is not None


def is_placeholder(cell: str) -> bool:
    """Tell whether a cell is a word that data hold in place of a number, such as NA."""
    word = cell.lower()
    is_listed = word in _MISSING or word in _BLANKS or word in TRUTHS
    return is_listed or bool(_NO_VALUE.fullmatch(word) or re.match(_ERROR, cell))


def _classes(cells: pl.Series) -> np.ndarray:
    """Return the `Cell` class of each cell. Each distinct unusual spelling is matched once."""
    cell = pl.col("cell").str.replace_many(_FULL_WIDTH)
    kind: Any = pl.when(cell.str.to_lowercase().is_in(_MISSING)).then(Cell.MISSING.value)
    for words, meaning in ((_BLANKS, Cell.BLANK), (list(TRUTHS), Cell.TRUTH)):
        kind = kind.when(cell.str.to_lowercase().is_in(words)).then(meaning.value)
    for meaning, pattern in (_PATTERNS | {Cell.ERROR: _ERROR, Cell.DURATION: _DURATION}).items():
        kind = kind.when(cell.str.contains(pattern)).then(meaning.value)
    plain = cells.str.contains(_PLAIN).to_numpy()
    classes = np.where(cells.str.contains(".", literal=True).to_numpy(), Cell.POINT, Cell.WHOLE)
    others = cells.filter(~plain)
    distinct = others.unique()
    found = distinct.to_frame("cell").select(kind.otherwise(Cell.TEXT.value)).to_series()
    classes[~plain] = others.replace_strict(distinct, found, return_dtype=pl.Int32).to_numpy()
    return classes


class TypeInference:
    """Counts the classes of each column's cells, block by block, then converts the blocks.

    `is_typed` says that the file tells text from numbers, as a workbook does.
    """

    def __init__(self, names: Sequence[str], is_typed: bool) -> None:
        self._names = names
        self._is_typed = is_typed
        # By column: the different cells that are spelled like 2E10, and how many there are in all.
        self._wells: dict[int, set[str]] = {}
        self._well_counts = np.zeros(len(names), dtype=np.int64)
        self._counts = np.zeros((len(names), len(Cell)), dtype=np.int64)
        # By column and class: the first such cell, for messages.
        self._examples: dict[tuple[int, int], str] = {}
        # Columns whose first blocks hold numbers with a decimal point, and nothing else.
        self.plain: set[int] = set()

    def count(self, block: pl.DataFrame) -> None:
        """Add a block to the counts. Its text cells must be stripped, and not null."""
        is_text = np.array([kind == pl.String for kind in block.dtypes])
        self._counts[~is_text, Cell.POINT] += np.array(block.count().row(0))[~is_text]
        if is_text.any() and block.height:
            self._count_text(block.select(pl.col(pl.String)), np.flatnonzero(is_text))
        unusual = [Cell.TRUTH, Cell.TEXT, Cell.COMMA, Cell.COMMA_OR_GROUP, Cell.BOUND]
        unusual += [Cell.ERROR, Cell.DURATION]
        plain = (self._counts[:, Cell.POINT] > 0) & ~self._counts[:, unusual].any(axis=1)
        self.plain.update(np.flatnonzero(plain).tolist())

    def _count_text(self, block: pl.DataFrame, places: Ints) -> None:
        cells = pl.concat(block.get_columns(), rechunk=True)
        classes = _classes(cells)
        column = places.repeat(block.height)
        bounds = cells.str.contains("^[<>≤≥\uff1c\uff1e]").to_numpy() & (classes >= Cell.DURATION)
        counts = np.bincount(column * len(Cell) + classes, minlength=self._counts.size)
        counts = counts.reshape(self._counts.shape)
        is_new = (counts[:, _QUOTED] > 0) & (self._counts[:, _QUOTED] == 0)
        for place, which in np.argwhere(is_new).tolist():
            start = int(np.searchsorted(places, place)) * block.height
            row = np.argmax(classes[start : start + block.height] == _QUOTED[which])
            self._examples[place, _QUOTED[which]] = cells[start + int(row)]
        self._counts += counts
        self._counts[places, Cell.BOUND] += bounds.reshape(block.width, -1).sum(axis=1)
        for i in np.flatnonzero(counts[places, Cell.MARKLESS]).tolist():
            own = block.to_series(i)
            wells = own.filter(own.str.contains(_WELL_NAME))
            self._well_counts[places[i]] += len(wells)
            self._wells.setdefault(int(places[i]), set()).update(wells.unique())

    def _are_labels(self, wells: set[str]) -> bool:
        """Tell whether cells such as 2E10 are names, though each could be a number."""
        would_merge = len(set(map(float, wells))) < len(wells)
        return self._is_typed or would_merge or any(map(_PADDED.match, wells))

    def is_empty(self, column: int) -> bool:
        return not self._counts[column, Cell.BLANK :].any()

    def decide(self, separator: str, decimal: str | None) -> list[ColumnType]:
        """Return each column's type, once all blocks are counted; `decimal` is the stated mark."""
        counts = self._counts
        numeric = counts[:, Cell.WHOLE : Cell.BOUND].sum(axis=1)
        words = counts[:, Cell.TRUTH] + counts[:, Cell.TEXT]
        # A few words among numbers leave the column text, but its numbers still get one spelling.
        durations = counts[:, Cell.DURATION]
        self._numeric = (numeric > 0) & (numeric >= words + durations)
        filled = counts[:, Cell.TRUTH : Cell.BOUND].sum(axis=1) - counts[:, Cell.ERROR]
        self._wells = {i: v for i, v in self._wells.items() if self._well_counts[i] == filled[i]}
        self._numeric[[i for i, wells in self._wells.items() if self._are_labels(wells)]] = False
        # Beside a plain number, whose unit is not known, durations stay text.
        self.in_seconds = (durations > 0) & (durations >= words) & (numeric == 0)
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
        columns, marks = block.get_columns(), list(self._marks)
        for i in np.flatnonzero(self._counts[:, Cell.ERROR]):
            if columns[i].dtype == pl.String:
                columns[i] = columns[i].str.replace(_ERROR, "")
        for i in np.flatnonzero(self.in_seconds):
            columns[i] = _seconds(columns[i])
            marks[i] = "."
        return list(map(_convert, columns, self._types, marks))

    def notes(self) -> list[str]:
        """Say which cells were taken as missing, and why a column of numbers stays text."""
        notes = []
        counts = self._counts
        has_numbers = counts[:, Cell.WHOLE : Cell.BOUND].any(axis=1)
        for kind, columns, effect in (
            (Cell.ERROR, True, "Such errors of a formula were taken as missing"),
            (Cell.TEXT, self._numeric | self.in_seconds, "Among numbers, that makes it text"),
            (Cell.DURATION, has_numbers, "Beside numbers of no known unit, that makes it text"),
        ):
            for i in np.flatnonzero((counts[:, kind] > 0) & columns)[:_NOTED_COLUMNS].tolist():
                notes.append(
                    f"Column {self._names[i]!r} holds {quoted([self._examples[i, kind]])} "
                    f"({counts[i, kind]:,} in all). {effect}."
                )
        clocks = [
            f"Column {self._names[i]!r} holds {cell!r}, which could be hours and minutes or "
            "minutes and seconds, so it is text. Write a duration as h:mm:ss."
            for (i, kind), cell in self._examples.items()
            if kind == Cell.TEXT and re.fullmatch(r"\d{1,4}:[0-5]\d([.,]\d+)?", cell)
        ]
        wells = [
            f"Column {self._names[i]!r} holds only entries such as {min(cells)!r}, which "
            + (
                "were read as numbers. If they name clones or wells, put a letter before each."
                if self._numeric[i]
                else "were kept as text, since they look like names of clones or wells."
            )
            for i, cells in self._wells.items()
        ]
        return notes + clocks[:_NOTED_COLUMNS] + wells[:_NOTED_COLUMNS]

    def _type(self, column: int) -> ColumnType:
        present = {kind for kind in Cell if self._counts[column, kind]}
        present -= {Cell.MISSING, Cell.BLANK, Cell.ERROR}
        if Cell.DURATION in present:
            return "number" if present == {Cell.DURATION} else "text"
        if column in self._wells and not self._numeric[column]:
            return "text"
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
        example = self._examples[column, _AMBIGUOUS_MARKS[max(ambiguous)]]
        raise InvalidInputError(
            f"Column {self._names[column]!r} holds {example!r}, whose mark could be "
            "a decimal mark or separate thousands. Upload with decimal=point or decimal=comma, "
            "and use one mark in a column."
        )


def _seconds(cells: pl.Series) -> pl.Series:
    """Return the cells with each duration spelled as its number of seconds."""
    parts = cells.str.extract_groups(_DURATION).struct.unnest()
    days, hours, minutes, seconds = (
        parts[name].str.replace(",", ".").cast(pl.Float64)
        for name in ("days", "hours", "minutes", "seconds")
    )
    days, clock = 86_400 * days.fill_null(0), 3600 * hours + 60 * minutes + seconds
    # In "-1 day, 23:00:00" the sign belongs to the days alone.
    negative = (clock - days).zip_with(cells.str.contains("day"), -(days + clock))
    total = (days + clock).zip_with(parts["sign"].is_null(), negative)
    return (parts["bound"].fill_null("") + total.cast(pl.String)).fill_null(cells)


def _convert(cells: pl.Series, kind: ColumnType, mark: str | None) -> pl.Series:
    if cells.dtype == pl.Float64:
        return cells.fill_nan(None)
    target = pl.Int64 if kind == "integer" else pl.Float64
    if kind == "boolean":
        truths = {word: TRUTHS.get(word.lower()) for word in cells.unique()}
        return cells.replace_strict(truths, return_dtype=pl.Boolean)
    if kind != "text" and mark != ",":
        values = cells.cast(target, strict=False)
        if values.null_count() == (cells == "").sum():
            return values.fill_nan(None) if kind == "number" else values
    cell = pl.col("cell")
    missing = _MISSING if mark is None else _MISSING + _BLANKS
    is_escaped = cells.str.starts_with("'").any()
    text = cell.str.replace("^'([-=+@\t\r])", "$1") if is_escaped else cell
    if mark is not None:
        cell = cell.str.replace_many(_FULL_WIDTH)
        digits = cell.str.replace_all(_SPACER, "")
        digits = digits.str.replace_many(["−", "≤", "≥"], ["-", "<=", ">="])
        by_comma = cell.str.contains(_PATTERNS[Cell.COMMA]) if mark == "" else pl.lit(mark == ",")
        pointed = digits.str.replace_all(".", "", literal=True).str.replace(",", ".")
        number = pl.when(by_comma).then(pointed).otherwise(digits.str.replace_all(",", ""))
        text = pl.when(cell.str.contains("|".join(_PATTERNS.values()))).then(number).otherwise(text)
    cleaned = pl.when(~cell.str.to_lowercase().is_in(missing)).then(text)
    values = cells.to_frame("cell").select(cleaned).to_series()
    return values if kind == "text" else values.cast(target)
