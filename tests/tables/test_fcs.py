import gzip
from contextlib import suppress

import FlowCal
import flowio
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tables.sample_files import fcs

from heterocell import RequestError
from heterocell.engine.tables.columns import find_column
from heterocell.engine.tables.formats.fcs import segments
from heterocell.schemas.problems import InvalidInputError, RefusalError
from heterocell.schemas.resources import Column


@pytest.mark.parametrize("name", ["Data001", "sample006", "sample011", "sample015"])
def test_values_limits_and_bins_match_flowcal(read, shared, name):
    path = shared / "data" / "fcs" / f"{name}.fcs"
    frame, upload = read(path.read_bytes())
    theirs = FlowCal.transform.to_rfi(FlowCal.io.FCSData(str(path)))
    assert (frame.columns, upload.reading.compensated) == (list(theirs.channels), False)
    for column in upload.columns:
        np.testing.assert_allclose(
            frame[column.name], np.asarray(theirs[:, column.name]), rtol=1e-12
        )
        if detector := column.detector:
            np.testing.assert_allclose([detector.lower, detector.upper], theirs.range(column.name))
            edges = theirs.hist_bins(column.name, scale=detector.bins.scale)
            steps = np.diff(np.log10(edges) if detector.bins.scale == "log" else edges)
            np.testing.assert_allclose(steps, detector.bins.step)


def test_saturated_events_lie_exactly_at_the_limit(read, shared):
    frame, upload = read((shared / "data" / "fcs" / "Data001.fcs").read_bytes())
    [detector] = [column.detector for column in upload.columns if column.name == "FL2-H"]
    assert (frame["FL2-H"] >= detector.upper).sum() == 7592


@pytest.mark.parametrize(
    ("name", "first"),
    [("G11", None), ("data1", [323 / 3.67, 218 / 8]), ("cyflow_cube_8", [8, 7]), ("Data001", None)],
)
def test_values_and_stains_match_flowio(read, shared, name, first):
    path = shared / "data" / "fcs" / f"{name}.fcs"
    frame, upload = read(path.read_bytes())
    theirs = flowio.FlowData(path)
    expected = theirs.as_array()
    expected[:, theirs.time_index] = theirs.as_array(preprocess=False)[:, theirs.time_index]
    assert frame.columns == theirs.pnn_labels
    np.testing.assert_allclose(frame.to_numpy(), expected, rtol=1e-12)
    for i in theirs.fluoro_indices:
        column = upload.columns[i]
        assert (column.stain or column.name) == (theirs.pns_labels[i] or column.name)
    assert first is None or frame.row(0)[:2] == pytest.approx(first)


VALUES = np.array([[100, 25], [8, 400], [3000, 7]])


@pytest.mark.parametrize(
    "content",
    [
        fcs(VALUES, blank_offsets=True),
        fcs(VALUES, {"$P1G": 0, "$P2G": "0.0"}),
        fcs(VALUES, types=["<f4", "<u4"], version="3.2"),
        fcs(VALUES, types=[">u2", ">f8"], version="3.2"),
        fcs(VALUES, {"$P1E": "4.0,1.0", "$P2E": "0"}),
        fcs(VALUES, {"$TOT": None, "$BEGINDATA": None, "$ENDDATA": None}, version="2.0"),
        fcs(VALUES, {"$ENDDATA": 4096 + VALUES.size * 4}),
        fcs(VALUES, {"$P1S": "", "$COM": "530//30//"}),
        fcs(VALUES + 2**14, {"$P1R": 4096, "$P2R": 1000}, types=["<u2", "<u2"]),
        gzip.compress(fcs(VALUES)),
    ],
    ids=[
        "blank offsets",
        "gain 0",
        "3.2",
        "3.2 big",
        "float log",
        "2.0",
        "end",
        "empty",
        "flags",
        "gz",
    ],
)
def test_every_layout_gives_the_stored_values(read, content):
    frame, _ = read(content)
    assert frame.columns == ["GFP", "PE"]
    np.testing.assert_array_equal(frame.to_numpy(), VALUES)


def test_events_are_read_across_blocks(read, monkeypatch):
    monkeypatch.setattr(segments, "BLOCK_VALUES", 4)
    np.testing.assert_array_equal(read(fcs(VALUES))[0].to_numpy(), VALUES)


def test_a_later_data_set_can_be_chosen(read):
    first = fcs(VALUES)
    content = fcs(VALUES, {"$NEXTDATA": len(first)}) + fcs(2 * VALUES)
    assert "2 data sets" in read(content)[1].reading.notes[0]
    np.testing.assert_array_equal(read(content, data_set=2)[0].to_numpy(), 2 * VALUES)
    with pytest.raises(InvalidInputError, match="only 2"):
        read(content, data_set=3)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (fcs(VALUES)[:-5], "holds 2 of its 3 events"),
        (fcs(VALUES)[:100], "cut short"),
        (fcs(VALUES, {"$TOT": 0}), "no events"),
        (fcs(VALUES, {"$TOT": 10**12}), "no data segment"),
        (fcs(VALUES, {"$P2R": None}), r"lacks the keyword \$P2R"),
        (fcs(VALUES, {"$P1G": "high"}), r"'high' as \$P1G"),
        (fcs(VALUES, {"$MODE": "U"}), "list mode"),
        (fcs(VALUES, {"$DATATYPE": "A"}), "data type 'A'"),
        (fcs(VALUES, {"$BYTEORD": "3,4,1,2"}), "byte order"),
        (fcs(VALUES, {"$BEGINDATA": 4000, "$ENDDATA": 4023}), "one start"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_file_is_refused_with_its_cause(read, content, cause):
    with pytest.raises(InvalidInputError, match=cause):
        read(content)


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(0, 330), st.sampled_from(b"/019,.-e $F\0\xff")), max_size=4))
def test_a_damaged_file_is_read_or_refused(read, changes):
    content = bytearray(fcs(VALUES, {"SPILL": "2,GFP,PE,1,0.25,0,1"}))
    for place, byte in changes:
        content[place] = byte
    with suppress(RefusalError):
        assert len(read(bytes(content), compensate=True)[0]) <= len(VALUES)


@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("FL1-H", "FL1-H"),
        ("cd4", "FL1-H"),
        ("CD4 FITC", "FL1-H"),
        ("CD45", "FL2-H"),
        ("HLA-DR", "FL3-H"),
        ("CD3", "CD3"),
        ("HLA", "no column"),
        ("CD8", "fits the channels 'A: CD8 PE', 'B: CD8 APC'"),
        ("CD4 FTIC", "Did you mean 'CD4 FITC'"),
    ],
)
def test_a_stain_names_its_channel(name, found):
    stains = {"FL1-H": "CD4 FITC", "FL2-H": "CD45-PC7", "FL3-H": "HLA-DR", "FL4-H": "CD3"}
    stains |= {"A": "CD8 PE", "B": "CD8 APC", "CD3": None}
    columns = [Column(name=k, type="number", stain=stain) for k, stain in stains.items()]
    if found in stains:
        assert find_column(name, columns, "observe").name == found
    else:
        with pytest.raises(InvalidInputError, match=found):
            find_column(name, columns, "observe")


def test_jobs_take_stains_and_channels_alike(client, shared):
    tube = client.upload_dataset(shared / "data" / "fcs" / "data1.fcs")
    fits = []
    for cd3, cd4 in (("CD3", "CD4"), ("`FL3-H`", "FL1-H")):
        gated = client.transform(tube, where=f"{cd3} > 30")
        fits.append(client.fit_mixture(gated, cd4, family="lognormal", components=1, seed=1))
    assert fits[0].conditions == fits[1].conditions
    assert list(client.table(tube, ["CD4"])) == ["FL1-H"]


SPILL = np.array([[1, 0.25], [0.1, 1]])
SCATTERED = ["FS", "FL1", "FL2", "Time"]


@pytest.mark.parametrize(
    ("keywords", "table"),
    [
        ({"$SPILLOVER": "2,FL1,FL2,1,0.25,0.1,1"}, None),
        ({"SPILL": "2,FL2,FL1,1,0.1,0.25,1"}, None),
        ({"$SPILLOVER": "2,2,3,1,0.25,0.1,1"}, None),
        ({"$COMP": "2,1,0.25,0.1,1"}, None),
        ({"$COMP": "4,100,0,0,0,0,100,25,0,0,10,100,0,0,0,0,100"}, None),
        ({"$COMP": "2," + ",".join(map(str, np.linalg.inv(SPILL).ravel()))}, None),
        ({"$DFC1TO1": 0, "$DFC1TO2": 25, "$DFC2TO1": 10, "$DFC1TO3": 2, "$CYT": "Navios"}, None),
        ({"$DFC1TO2": 0.25, "$DFC2TO1": 0.1}, None),
        ({"$DFC2TO3": 25, "$DFC3TO2": 10}, None),
        ({}, "FL1,FL2\n1,0.25\n0.1,1\n"),
        ({"SPILL": "2,FL1,FL2,1,0.5,0,1"}, ";CD4;FL2\nFL2;10;100\nCD4;100;25\n"),
        ({"SPILL": "2,FL1"}, ",FL1 :: CD4,FL2\nFITC,1,0.25\nPE,0.1,1\n"),
    ],
)
def test_every_kind_of_matrix_is_applied_after_the_gain(read, keywords, table):
    stored = np.column_stack([[1, 2, 3], VALUES @ SPILL * [2, 8], [4, 5, 6]])
    gains = {"$P2G": 2, "$P3G": 8, "$P2S": "CD4"}
    content = fcs(stored, keywords | gains, SCATTERED, ["<f8"] * 4, "3.0")
    frame, upload = read(content, compensate=True, tables=table and {"spillover": table})
    np.testing.assert_allclose(frame["FL1", "FL2"].to_numpy(), VALUES, rtol=1e-12)
    assert frame["FS", "Time"].rows() == [(1, 4), (2, 5), (3, 6)]
    assert (upload.reading.compensated, upload.reading.uncompensated) == (True, [])
    assert read(content)[1].reading.uncompensated or not keywords


@pytest.mark.parametrize(
    ("version", "keywords"),
    [("2.0", {"$DFC1TO2": 25, "$DFC2TO1": 1.2}), ("3.0", {"$COMP": "2,0,-1.2,-25,0"})],
)
def test_what_the_instrument_subtracted_is_not_subtracted_again(read, version, keywords):
    ranges = {"$P1R": 1024, "$P2R": 1024}
    content = fcs(VALUES[:2], keywords | ranges, ["FL1", "FL2"], ["<u2"] * 2, version)
    for compensate in (None, True):
        frame, upload = read(content, compensate=compensate)
        np.testing.assert_array_equal(frame.to_numpy(), VALUES[:2])
        assert (upload.reading.compensated, upload.reading.uncompensated) == (True, [])
    with pytest.raises(InvalidInputError, match="already"):
        read(content, tables={"spillover": "FL1,FL2\n1,0.25\n0,1\n"})


@pytest.mark.parametrize(
    ("keyword", "table", "cause"),
    [
        ("2,GFP,PE,1,0.25,0", None, "too few or too many"),
        ("2,GFP,APC,1,0.25,0,1", None, "'APC', which is no channel"),
        ("2,GFP,PE,1,x,0,1", None, "not a number"),
        ("2,GFP,PE,1,1,1,1", None, "no inverse"),
        (None, "GFP,PE\n1,0.25\n0,1\n0,1\n", "3 rows need 3 columns"),
        (None, "GFP,APC\n1,0.25\n0,1\n", "no column 'APC'"),
        (None, "GFP,PE\n0,0.25\n0.1,0\n", "diagonal"),
    ],
)
def test_a_faulty_matrix_is_refused_only_where_it_is_to_be_applied(read, keyword, table, cause):
    content = fcs(VALUES, {"SPILL": keyword})
    assert read(content)[1].reading.uncompensated == (["GFP", "PE"] if keyword else [])
    with pytest.raises(InvalidInputError, match=cause):
        read(content, compensate=True, tables=table and {"spillover": table})


def test_a_matrix_without_spillover_changes_nothing(read, shared):
    content = (shared / "data" / "fcs" / "G11.fcs").read_bytes()
    (plain, before), (compensated, after) = read(content), read(content, compensate=True)
    assert plain.equals(compensated)
    assert (before.columns, before.reading.uncompensated) == (after.columns, [])


def test_every_result_from_uncompensated_events_says_so(client, tmp_path):
    values = np.random.default_rng(1).normal(500, 50, (50, 2))
    content = fcs(values, {"SPILL": "2,GFP,PE,1,0.25,0,1"})
    for compensate in (False, True):
        gated = client.transform(client.upload_dataset(content, compensate=compensate))
        fit = client.fit_mixture(gated, observe="PE", family="normal", components=1)
        client.download(gated, tmp_path / "gated.parquet")
        again = client.describe(tmp_path / "gated.parquet", observe="PE")
        for result in (gated, fit, client.run({"kind": "profile", "fit": fit.id}), again):
            said = [each.message for each in result.warnings if each.code == "uncompensated"]
            assert len(said) == (not compensate)
            assert all("'PE'" in message for message in said)


def test_compensation_is_applied_on_request_only(read):
    true, spill = np.array([[100, 0], [-8, 400], [262143, 0]]), np.array([[1, 0.25], [0, 1]])
    content = fcs(true @ spill, {"SPILL": "2,GFP,PE,1,0.25,0,1"})
    frame, upload = read(content)
    assert frame.rows()[0] == (100, 25)
    assert (upload.columns[0].detector.lower, upload.columns[0].detector.upper) == (None, 262143)
    assert "compensate" in upload.reading.notes[0]
    frame, upload = read(content, compensate=True)
    assert frame.rows() == [(100, 0), (-8, 400), (262143, None)]
    assert upload.reading.compensated
    with pytest.raises(InvalidInputError, match="no spillover"):
        read(fcs(true), compensate=True)


def test_a_saturated_event_keeps_its_lower_bound_in_its_own_channel(read):
    spill = np.array([[1, 0.25], [0.1, 1]])
    true = np.array([[100, 20], [3e5, 4e4], [9e5, 0], [5e5, 5e5]])
    content = fcs((true @ spill).clip(max=262143), {"SPILL": "2,GFP,PE,1,0.25,0.1,1"})
    frame, upload = read(content, compensate=True)
    bounds = [(262143 - 0.1 * pe) / 0.975 for pe in (115_000, 225_000)]
    assert frame["GFP"].to_list() == [*map(pytest.approx, [100, *bounds]), None]
    assert frame["PE"].to_list() == [pytest.approx(20), None, None, None]
    assert (upload.columns[0].detector.upper, upload.columns[1].detector) == (frame[2, "GFP"], None)
    assert "3 events saturate" in upload.reading.notes[-1]


def test_a_fit_of_compensated_tubes_counts_their_saturated_cells(client, tmp_path):
    random = np.random.default_rng(1)
    true = random.lognormal(np.log([150_000, 5000]), 0.7, (4000, 2))
    measured = (true @ [[1, 0.2], [0.03, 1]]).clip(max=262143)
    for number, events in enumerate(np.split(measured, 2)):
        (tmp_path / f"{number}.fcs").write_bytes(fcs(events, {"SPILL": "2,GFP,PE,1,0.2,0.03,1"}))
    tubes = client.upload_dataset(tmp_path)
    assert sum("saturate" in note for note in tubes.reading.notes) == 1
    fit = client.fit_mixture(tubes, "GFP", family="lognormal", components=1)
    found = [fit.parameters[name].estimate for name in ("c1.mu", "c1.sigma")]
    assert found == pytest.approx([np.log(true[:, 0]).mean(), np.log(true[:, 0]).std()], abs=0.02)


def test_compensated_and_uncompensated_tubes_are_not_stacked(client, tmp_path):
    path = tmp_path / "tube.fcs"
    values = np.random.default_rng(1).normal(500, 50, (50, 2))
    path.write_bytes(fcs(values, {"SPILL": "2,GFP,PE,1,0.25,0,1"}))
    raw = client.upload_dataset(path)
    compensated = client.upload_dataset(path, compensate=True)
    gated = client.transform(compensated, where="GFP > 450")
    fitted = client.fit_mixture(gated, observe="PE", family="normal", components=1)
    for other in (compensated, gated, fitted):
        with pytest.raises(RequestError, match=f"{raw.id} uncompensated"):
            client.transform(stack=[{"dataset": raw.id}, {"dataset": other.id}])
    client.transform(stack=[{"dataset": compensated.id}, {"dataset": gated.id}])


def test_a_parquet_export_keeps_detectors_and_gates(client, shared, tmp_path):
    tube = client.upload_dataset(shared / "data" / "fcs" / "Data001.fcs")
    gated = client.dataset(client.transform(tube, where="`FL1-H` >= 10").id)
    path = tmp_path / "gated.parquet"
    client.download(gated, path)
    columns = client.upload_dataset(path).columns
    assert columns == gated.columns
    assert [(c.gate.lower, bool(c.detector)) for c in columns if c.gate] == [(10, True)]
