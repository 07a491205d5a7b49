"""A table as an .xlsx workbook of one sheet (ECMA-376, part 1).

The sheet's XML is built a block of rows at a time, with no Python call for each cell.
"""

import io
import zipfile
from collections.abc import Iterator
from itertools import count, islice, product
from string import ascii_uppercase

import numpy as np
import polars as pl

from heterocell.schemas.problems import TooLargeError

_CELL_CHARACTERS = 32_767
_BLOCK_VALUES = 200_000
_MOST_SHEET_BYTES = zipfile.ZIP64_LIMIT - 100
_DECLARATION = '<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n'
_SCHEMAS = "http://schemas.openxmlformats.org"
_MAIN = f"{_SCHEMAS}/spreadsheetml/2006/main"
_RELATIONS = f"{_SCHEMAS}/officeDocument/2006/relationships"
_MEDIA = "application/vnd.openxmlformats-"
_SHEET = "xl/worksheets/sheet1.xml"
_LINK = (
    f'<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">'
    f'<Relationship Id="rId1" Type="{_RELATIONS}/{{}}" Target="{{}}"/></Relationships>'
)
_OTHER_PARTS = {
    "[Content_Types].xml": (
        f'<Types xmlns="{_SCHEMAS}/package/2006/content-types">'
        f'<Default Extension="rels" ContentType="{_MEDIA}package.relationships+xml"/>'
        '<Default Extension="xml" ContentType="application/xml"/>'
        '<Override PartName="/xl/workbook.xml" '
        f'ContentType="{_MEDIA}officedocument.spreadsheetml.sheet.main+xml"/>'
        f'<Override PartName="/{_SHEET}" '
        f'ContentType="{_MEDIA}officedocument.spreadsheetml.worksheet+xml"/></Types>'
    ),
    "_rels/.rels": _LINK.format("officeDocument", "xl/workbook.xml"),
    "xl/workbook.xml": (
        f'<workbook xmlns="{_MAIN}" xmlns:r="{_RELATIONS}">'
        '<sheets><sheet name="cells" sheetId="1" r:id="rId1"/></sheets></workbook>'
    ),
    "xl/_rels/workbook.xml.rels": _LINK.format("worksheet", "worksheets/sheet1.xml"),
}
_OPEN_TEXT = '<t xml:space="preserve">'
# XML cannot hold most control characters, so the format spells them as _x0007_.
_CONTROLS = {chr(c): f"_x{c:04X}_" for c in (*range(32), 0xFFFE, 0xFFFF) if chr(c) not in "\t\n\r"}
_MARKUP = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "\r": "&#13;"}
_LIKE_AN_ESCAPE = "_(x[0-9A-Fa-f]{4})"
_NEW_RUN = f"</t></r><r>{_OPEN_TEXT}"


def as_workbook(frames: Iterator[pl.DataFrame]) -> bytes:
    """Return an .xlsx file. Text is never written as a formula, and infinity becomes text.

    The first frame gives the columns. A text that is too long for a cell is refused.
    """
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book:
        for name, part in _OTHER_PARTS.items():
            book.writestr(name, _DECLARATION + part)
        with book.open(_SHEET, "w") as sheet:
            sheet.write(f'{_DECLARATION}<worksheet xmlns="{_MAIN}"><sheetData>'.encode())
            size = 0
            for rows in _blocks(frames):
                if (size := size + len(rows)) > _MOST_SHEET_BYTES:
                    raise TooLargeError(
                        "format: the table has over 2 GB of text, which is too much for xlsx. "
                        "Take csv or parquet."
                    )
                sheet.write(rows)
            sheet.write(b"</sheetData></worksheet>")
    return file.getvalue()


def _blocks(frames: Iterator[pl.DataFrame]) -> Iterator[bytes]:
    """Yield the XML of the header, and then of some rows at a time."""
    names = next(frames).columns
    spellings = (each for size in count(1) for each in product(ascii_uppercase, repeat=size))
    letters = pl.Series(list(map("".join, islice(spellings, len(names)))))
    yield _rows(pl.DataFrame({name: [name] for name in names}), letters, 0)
    done = 1
    for frame in frames:
        for block in frame.iter_slices(max(_BLOCK_VALUES // frame.width, 1)):
            yield _rows(block, letters, done)
            done += len(block)


def _rows(block: pl.DataFrame, letters: pl.Series, rows_above: int) -> bytes:
    """Return the XML of some rows. Columns of one type are handled as one, as there may be many."""
    height, width = block.shape
    by_type: dict[pl.DataType, list[int]] = {}
    for place, kind in enumerate(block.dtypes):
        by_type.setdefault(kind, []).append(place)
    columns, contents = block.get_columns(), []
    for kind, places in by_type.items():
        cells = pl.concat([columns[place] for place in places], rechunk=True)
        if kind == pl.String and len(long := (cells.str.len_chars() > _CELL_CHARACTERS).arg_true()):
            column, row = divmod(long[0], height)
            raise TooLargeError(
                f"format: row {rows_above + row} of column {block.columns[places[column]]!r} has "
                f"{len(cells[long[0]]):,} characters, and xlsx takes {_CELL_CHARACTERS:,}. "
                "Take csv or parquet."
            )
        contents.append(_content(cells))
    starts = height * np.argsort(np.concatenate(list(by_type.values())))
    row_of, column_of = np.divmod(np.arange(height * width), width)
    numbers = pl.Series(np.arange(height) + rows_above + 1).cast(pl.String)
    content = pl.concat(contents, rechunk=True)[starts[column_of] + row_of]
    cell = pl.concat_str(pl.lit('<c r="'), letters[column_of], numbers[row_of], content).fill_null(
        ""
    )
    joined = pl.select(cell).to_series().reshape((height, width)).arr.join("")
    xml = pl.concat_str(pl.lit('<row r="'), numbers, pl.lit('">'), joined, pl.lit("</row>"))
    return str(pl.select(xml.str.join()).item()).encode()


def _content(cells: pl.Series) -> pl.Series:
    """Return each cell's XML from the end of its address on, or null for an empty cell."""
    if cells.dtype == pl.String:
        return _text(cells)
    if cells.dtype == pl.Boolean:
        return '" t="b"><v>' + cells.cast(pl.UInt8).cast(pl.String) + "</v></c>"
    digits = cells.cast(pl.String)
    numbers = '"><v>' + digits + "</v></c>"
    if len(others := (~cells.is_finite()).arg_true()):
        numbers.scatter(others, _text(digits[others].str.to_lowercase()))
    return numbers


def _text(cells: pl.Series) -> pl.Series:
    # A user's own "_x0041_" is split between two runs of text, so that no reader takes it for "A".
    runs = cells.str.replace_many(_MARKUP).str.replace_all(_LIKE_AN_ESCAPE, f"_{_NEW_RUN}$1")
    text = _OPEN_TEXT + runs.str.replace_many(_CONTROLS) + "</t>"
    text = ("<r>" + text + "</r>").zip_with(cells.str.contains(_LIKE_AN_ESCAPE), text)
    return '" t="inlineStr"><is>' + text + "</is></c>"
