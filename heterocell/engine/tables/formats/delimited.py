"""CSV and its relatives, as blocks of text cells."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Set
from contextlib import suppress
from itertools import chain, islice, repeat
from pathlib import Path

import polars as pl

from heterocell.engine.tables.formats.cells import block_of, from_text
from heterocell.engine.tables.formats.header import HEAD_ROWS, find_header
from heterocell.engine.tables.formats.text import check_is_text, encoding_of
from heterocell.engine.tables.formats.upload import Upload, UploadLimits
from heterocell.schemas.problems import InvalidInputError, TooLargeError
from heterocell.schemas.resources import Reading, ReadOptions

# In order of preference: a comma may be a decimal mark, the others hardly stand in a value.
_SEPARATORS = "\t;|,"
_SAMPLE_BYTES = 2**16
_BLOCK_CHARACTERS = 8 * 2**20
_LONGEST_ROW = 32 * 2**20
# A byte order mark, and the line by which Excel is told the separator.
_PREAMBLE = re.compile(r'\A\ufeff?("?sep=."?(?=\n))?')
_DECIMAL_COMMA = re.compile(r"[<>]?[-+]?\d+(,\d+)?([eE][-+]?\d+)?")


def read_delimited(path: Path, options: ReadOptions, limits: UploadLimits) -> Upload:
    """Read a text table, whose encoding, separator and header row are found from its content."""
    try:
        file = _DelimitedFile(path, bool(options.names_to))
        reading = Reading(format="csv", encoding=file.encoding, header_line=file.header_line)
        reading.separator = file.separator if len(file.header) > 1 else None
        return from_text(file.header, file.blocks, reading, options, limits)
    except UnicodeError:
        raise InvalidInputError("The file mixes text encodings. Save it as UTF-8.") from None


class _DelimitedFile:
    def __init__(self, path: Path, is_wide: bool) -> None:
        self._path = path
        self.encoding = encoding_of(_encoding_sample(path))
        with self._open() as file:
            head = "".join(islice(iter(lambda: file.readline(_LONGEST_ROW), ""), HEAD_ROWS))
        head = _PREAMBLE.sub("", check_is_text(head))
        self.separator = _separator(head)
        code = f"\\x{ord(self.separator):02x}"
        cell = f'(?:"(?:[^"]|"")*"|[^"\\n{code}]*)'
        # Text in which quotes stand only around whole cells.
        self._regular = rf"\A(?:{cell}[\n{code}])*{cell}\z"
        numbered = _rows(head, self.separator)
        index = find_header([cells for _, cells in numbered], is_wide)
        self.header_line, self.header = numbered[index]

    def blocks(self, numeric: Set[int]) -> Iterator[pl.DataFrame]:
        schema = {str(i): pl.String for i in range(len(self.header) + 1)}
        # Its first line sets a block's width for the parser.
        first_line = self.separator.join(schema) + "\n"
        with self._open() as file:
            for _ in range(self.header_line):
                file.readline()
            # A small block first shows which columns the parser can read as numbers.
            for size in chain([_SAMPLE_BYTES], repeat(_BLOCK_CHARACTERS)):
                if not (text := file.read(min(size, _BLOCK_CHARACTERS))):
                    return
                lines = [text, file.readline(_LONGEST_ROW)]
                quotes = sum(line.count('"') for line in lines)
                added = len(lines[1])
                while quotes % 2 and added < _LONGEST_ROW and (line := file.readline(_LONGEST_ROW)):
                    lines.append(line)
                    quotes += line.count('"')
                    added += len(line)
                if added >= _LONGEST_ROW:
                    raise TooLargeError(
                        f"A row is over {_LONGEST_ROW:,} characters long. Is a quote left open?"
                    )
                yield self._parse("".join([first_line, *lines]), len(schema), numeric)

    def _parse(self, text: str, width: int, numeric: Set[int]) -> pl.DataFrame:
        check_is_text(text)
        is_regular = '"' not in text or pl.Series([text]).str.contains(self._regular).item()
        for floats in dict.fromkeys([frozenset(numeric), frozenset()]) if is_regular else ():
            schema = {str(i): pl.Float64 if i in floats else pl.String for i in range(width)}
            missing = {str(i): "NA" for i in floats} or None
            with suppress(pl.exceptions.PolarsError):
                return pl.read_csv(
                    text.encode(), separator=self.separator, schema=schema, null_values=missing
                )
        # Slower, but it takes quotes as spreadsheets do, and rows of any length.
        return block_of((row for _, row in _rows(text, self.separator, strict=True)[1:]), width - 1)

    def _open(self) -> io.TextIOWrapper:
        return self._path.open(encoding=self.encoding)


def _encoding_sample(path: Path) -> bytes:
    """Return the first block that is not plain ASCII, up to a line's end."""
    with path.open("rb") as file:
        blocks = iter(lambda: file.read(_SAMPLE_BYTES), b"")
        block = next((each for each in blocks if not each.isascii()), b"")
        sample = block + file.readline(_LONGEST_ROW)
        # In UTF-16, the second byte of the line's end.
        return sample + file.read(1) if len(sample) % 2 and b"\0" in block else sample


def _rows(text: str, separator: str, strict: bool = False) -> list[tuple[int, list[str]]]:
    """Return the rows of CSV text, each with the number of its last line."""
    file = io.StringIO(text)
    reader = csv.reader(file, delimiter=separator, skipinitialspace=True, strict=strict)
    try:
        return [(reader.line_num, cells) for cells in reader]
    except csv.Error as error:
        raise InvalidInputError(
            f"The file cannot be read as CSV: {error}. Check its quotes."
        ) from None


def _separator(head: str) -> str:
    for separator in _SEPARATORS:
        rows = [cells for _, cells in _rows(head, separator) if any(map(str.strip, cells))]
        split = Counter(len(cells) > 1 for cells in rows[len(rows) // 2 :])
        if not rows:
            return separator
        if split[True] >= split[False] and not (separator == "," and _is_one_column(rows)):
            return separator
    # One column: nothing is to be split.
    return "\x1f"


def _is_one_column(rows: list[list[str]]) -> bool:
    """Tell whether the rows are one name and then numbers with decimal commas."""
    first_split = next(i for i, cells in enumerate(rows) if len(cells) > 1)
    values = (",".join(cells).strip() for cells in rows[first_split:] if len(cells) > 1)
    return first_split > 0 and all(map(_DECIMAL_COMMA.fullmatch, values))
