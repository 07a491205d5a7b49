import io
from datetime import date
from decimal import Decimal

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from heterocell.engine.tables.formats import cells, delimited, export
from heterocell.schemas.problems import InvalidInputError, RefusalError, TooLargeError

CLEAN = "strain,minutes,exited\nwt,95.5,true\nMüller,1120.25,false\nko,-4.75,true\nko,,false\n"
EXPECTED = pl.DataFrame(
    {
        "strain": ["wt", "Müller", "ko", "ko"],
        "minutes": [95.5, 1120.25, -4.75, None],
        "exited": [True, False, True, False],
    }
)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def parquet(frame):
    buffer = io.BytesIO()
    frame.write_parquet(buffer)
    return buffer.getvalue()


def workbook(**sheets):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return buffer.getvalue()


ROWS = [EXPECTED.columns, *EXPECTED.rows()]
SAVED_FORMS = {
    "workbook": workbook(cells=ROWS, empty=[]),
    "workbook with a title": workbook(cells=[[], ["Mitosis"], [], *([None, *row] for row in ROWS)]),
    "records": EXPECTED.write_json(),
    "a record on each line": EXPECTED.write_ndjson(),
    "clean": CLEAN,
    "semicolons and decimal commas": GERMAN,
    "thousands": GERMAN.replace("1120,25", "1.120,25"),
    "spaced thousands": GERMAN.replace("1120,25", "1\u00a0120,25"),
    "quoted thousands": CLEAN.replace("1120.25", '"1,120.25"'),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows code page": GERMAN.encode("cp1252"),
    "title": "Mitosis, second run\n\n" + CLEAN,
    "title with no gap": "Mitosis, second run\n" + CLEAN,
    "padded title": "Mitosis;;\n;;\n" + GERMAN,
    "instrument preamble": "Instrument,Axio\nRun,17\n\n" + CLEAN,
    "comments": "# made by a script, on Monday, by hand\n" + CLEAN,
    "separator line": "sep=;\n" + GERMAN,
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,\n\n  \n"),
    "stray spaces": CLEAN.replace(",", " , "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "all quoted": "\n".join(",".join(f'"{c}"' for c in row.split(",")) for row in CLEAN.split()),
    "yes and no": CLEAN.replace("true", "Yes").replace("false", "NO"),
    "n/a": CLEAN.replace("ko,,", "ko,n/a,"),
    "NaN": CLEAN.replace("ko,,", "ko,NaN,"),
    "minus sign": CLEAN.replace("-", "−"),
    "parquet": parquet(EXPECTED),
}


@pytest.mark.parametrize("content", SAVED_FORMS.values(), ids=SAVED_FORMS)
def test_every_saved_form_gives_the_clean_table(read, content):
    assert_frame_equal(read(content)[0], EXPECTED)


@pytest.mark.parametrize(
    ("content", "values"),
    [
        ("x\n1,5\n2\n-3,25\n", [1.5, 2, -3.25]),
        ("x\n1.5\n−3\n", [1.5, -3]),
        ("sep=,\nx\n1.5\n2\n", [1.5, 2]),
        ("Title\n\nx\n1.5\n2\n", [1.5, 2]),
        ("x\n1.234\n5.678\n", [1.234, 5.678]),
        ("x;y\n1,234;a\n5,678;b\n", [1.234, 5.678]),
        ("x;y\n1.234;a\n5,5;b\n", [1234, 5.5]),
        ("x\n1e3\n-inf\n", [1000, float("-inf")]),
        ("x;y\n<0,5;a\n2,5;b\n>10;c\n", ["<0.5", "2.5", ">10"]),
        ("x;y\n1,5;a\n2,5;b\nUndetermined;c\n", ["1.5", "2.5", "Undetermined"]),
        ("x\n007\n12\n", ["007", "12"]),
        ("x\n12345678901234567890\n1\n", ["12345678901234567890", "1"]),
        ("x\n9007199254740993\n1\n", [9007199254740993, 1]),
        ("x,y\nNone,1\n-,2\nTRAIL,3\nNA,4\n", ["None", "-", "TRAIL", None]),
        ('x,y\n5" dish,1\n"two\nlines",2\n', ['5" dish', "two\nlines"]),
        ("y,x\n1,2\n3\n", [2, None]),
        (",x\n0,2\n1,3\n", [2, 3]),
        ("y,x\ntotal,1\nnuclear,2\ntotal,3\n", [1, 2, 3]),
        ("x,y\na,b\n\nc,d\n", ["a", "c"]),
    ],
)
def test_cells_keep_their_meaning(read, content, values):
    assert read(content)[0]["x"].to_list() == values


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("\n ,\n", "empty"),
        ("a,b\n", "no rows"),
        ("1,2\n3,4\n", "column names"),
        ("a,a\n1,2\n", "named 'a'"),
        ("a,b\n1,2\n1,2\n1,2,3\n1,2\n1,2\n", "Row 3.*more cells"),
        ("a,b\nwt,1,5\nwt,2,5\nwt,3,5\n", "Row 1.*more cells"),
        ('a,b\n"open,1\n2,3\n', "quotes"),
        ("a;b\n1.200;x\n95;y\n", "'1.200'.*decimal=point"),
        ("a,b\nwt,1\nko,2\nTotal,3\n", "Row 3 begins with 'Total'"),
        ("^a$,b\n1,2\n", "Rename column"),
        (b"\x89PNG\r\n\x1a\n\0\0\0", "a PNG image"),
        (workbook(a=ROWS, b=ROWS), "several sheets.*'a', 'b'"),
        (b"PK\x03\x04 and nothing else", "workbook"),
        (b"FCS3.0 and nothing else", "FCS"),
        ('[{"a": 1}, {"a": [2]}]', "Record 2"),
        ('[{"a": 1}', "JSON"),
        (b"PAR1 and nothing else", "Parquet"),
        (parquet(pl.DataFrame({"a": [[1], [2]]})), "'a' holds"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_or_ambiguous_file_is_refused_with_its_cause(read, content, cause):
    with pytest.raises(InvalidInputError, match=cause):
        read(content)


def test_the_decimal_mark_can_be_stated(read):
    content = "a;b\n1.200;x\n95;y\n"
    assert read(content, decimal="comma")[0]["a"].to_list() == [1200, 95]
    assert read(content, decimal="point")[0]["a"].to_list() == [1.2, 95]


def test_a_sheet_is_chosen_and_its_typed_cells_keep_their_values(read):
    content = workbook(a=ROWS, Second=[["x", "y"], [1.234, "=1/0"], ["1,5", 2]])
    frame, upload = read(content, sheet="second")
    assert (frame["x"].to_list(), upload.reading.sheet) == ([1.234, 1.5], "Second")


def test_a_merged_label_holds_for_each_of_its_rows(read):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer) as book:
        sheet = book.add_worksheet()
        sheet.write_row("B2", ["strain", "x"])
        sheet.write_column("C3", [1, 2, 3])
        sheet.merge_range("B3:B4", "wt")
        sheet.write("B5", "ko")
    assert read(buffer.getvalue())[0].rows() == [("wt", 1), ("wt", 2), ("ko", 3)]


def test_a_wide_sheet_becomes_one_row_per_cell(read):
    wide = "day,wt,ko\n1,95,>100\n2,,15.5\n2,20,\n"
    frame, _ = read(wide, names_to="strain", values_to="minutes", keep=["day"])
    assert frame.columns == ["day", "strain", "minutes"]
    assert frame.rows() == [(1, "wt", "95"), (2, "wt", "20"), (1, "ko", ">100"), (2, "ko", "15.5")]


def test_the_reading_is_reported(read):
    reading = read(("Title\n\n" + GERMAN + ";;\n").encode("cp1252"))[1].reading
    assert (reading.separator, reading.decimal, reading.encoding) == (";", ",", "cp1252")
    assert (reading.header_line, reading.empty_rows) == (3, 1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["t °C", "±", "×", "dose (µM)"])
def test_a_short_file_is_decoded_like_a_long_one(read, name, encoding):
    assert read(f"{name}\n37\n".encode(encoding))[0].to_dicts() == [{name: 37}]


def test_a_plain_ascii_file_logs_no_warning(read, caplog):
    assert read("x\n1\n")[1].reading.encoding == "utf-8"
    assert not caplog.records


def test_a_late_cell_decides_type_and_encoding_across_blocks(read, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", 10_001)
    rows = [f'{i},"a\nb"' for i in range(20_000)]
    frame, _ = read("\n".join(["x,y", *rows, "0.5,µ"]).encode("cp1252"))
    assert frame["x"].to_list() == [*range(20_000), 0.5]
    assert frame["y"].to_list() == ["a\nb"] * 20_000 + ["µ"]


@pytest.mark.parametrize(
    ("last", "values"),
    [
        ("NA", [1.1, None]),
        ("n/a", [1.1, None]),
        ("2,5", [1.1, 2.5]),
        ("<5", ["1.10", "<5"]),
        ("x", ["1.10", "x"]),
    ],
)
@pytest.mark.parametrize("held_bytes", [0, 10**8])
def test_a_late_cell_in_a_column_of_plain_numbers(read, monkeypatch, held_bytes, last, values):
    monkeypatch.setattr(cells, "_HELD_BYTES", held_bytes)
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", 200)
    column = read("x;y\n" + "1.10;a\n" * 500 + f"{last};b\n")[0]["x"]
    assert column.to_list() == [values[0]] * 500 + [values[1]]


def test_parquet_types_become_the_four_plain_ones(read):
    frame = pl.DataFrame(
        {
            "small": pl.Series([1], dtype=pl.UInt8),
            "single": pl.Series([float("nan")], dtype=pl.Float32),
            "exact": [Decimal("1.25")],
            "level": pl.Series(["a"], dtype=pl.Categorical),
            "day": [date(2027, 1, 2)],
        }
    )
    assert read(parquet(frame))[0].row(0) == (1, None, 1.25, "a", "2027-01-02")


def test_size_limits_hold_for_a_small_file_that_unpacks_large(read):
    with pytest.raises(TooLargeError, match="Unpacked"):
        read(parquet(pl.DataFrame({"x": pl.zeros(10**6, eager=True)})), max_bytes=10**6)
    with pytest.raises(TooLargeError, match="3 columns"):
        read(CLEAN, max_columns=2)


def test_an_exported_time_is_censored_again(read):
    _, upload = read("T,T_REACHED,T_UNTIL\n5,true,5\n,false,720\n")
    assert [(c.name, c.censored) for c in upload.columns] == [
        ("T", True),
        ("T_reached", False),
        ("T_until", False),
    ]


def test_csv_export_keeps_text_from_running_and_reads_back(read):
    frame = pl.DataFrame(
        {"=name": ["=1+1", "@x", "+", "-x", "a;=b"], "v": [-1.5, 2, 3, 4, 5]}, strict=False
    )
    text = b"".join(export.as_csv(iter([frame.clear(), frame]))).decode()
    assert text.splitlines()[:3] == ["'=name,v", '"\'=1+1",-1.5', '"\'@x",2.0']
    assert_frame_equal(read(text)[0], frame)


@given(st.lists(st.floats(allow_nan=False), min_size=1, max_size=8), st.sampled_from(",;\t"))
def test_numbers_survive_exactly(read, values, separator):
    mark = "," if separator == ";" else "."
    rows = [f"{value!r}".replace(".", mark) + f"{separator}a" for value in values]
    assert read("\n".join([f"x{separator}y", *rows]))[0]["x"].to_list() == values


@given(st.text("ab1.,;\"\n\t <-e'#", max_size=40) | st.binary(max_size=40))
def test_any_file_is_read_or_refused(read, content):
    try:
        frame, upload = read(content)
    except RefusalError:
        return
    assert len(frame) > 0
    assert frame.columns == [column.name for column in upload.columns]


@pytest.mark.parametrize(
    "content",
    [b"0,10\n1.5,3\n2,4\n", workbook(cells=[["Dose (nM)"], [0, 10], [1.5, 3], [2, 4]])],
    ids=["csv", "workbook"],
)
def test_the_columns_of_a_wide_sheet_may_be_named_by_doses(read, content):
    with pytest.raises(InvalidInputError, match="names_to"):
        read(content)
    frame = read(content, names_to="dose", values_to="t")[0]
    assert frame.rows() == [("0", 1.5), ("0", 2), ("10", 3), ("10", 4)]
