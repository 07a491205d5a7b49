import io
import json

import openpyxl
import pandas as pd
import polars as pl
import pytest

from heterocell import RequestError

from service_support import caspase

TABLE = b"strain,minutes,exited\nwt,95.5,true\n=cmd,inf,false\nko,,\n"
MODEL = b"J: A -> ; k * A\nA = 10; k = 0.1"


def detail(reply, status):
    assert reply.status_code == status, reply.text
    assert reply.headers["content-type"] == "application/problem+json"
    assert reply.json()["status"] == status
    return reply.json()["detail"]


def test_a_file_is_taken_raw_or_as_multipart(http):
    raw = http.post("/v1/datasets?filename=cells.csv", content=TABLE)
    form = http.post("/v1/datasets", files={"file": ("C:\\data\\cells.csv", TABLE)})
    for reply in (raw, form):
        assert reply.status_code == 201
        assert (reply.json()["name"], reply.json()["n_rows"]) == ("cells.csv", 3)
        assert [c["type"] for c in reply.json()["columns"]] == ["text", "number", "boolean"]
    assert "'file'" in detail(http.post("/v1/datasets", files={"table": TABLE}), 422)


def test_rows_come_in_every_format(sdk, http):
    path = f"/v1/datasets/{sdk.upload_dataset(TABLE).id}/rows"
    assert http.get(f"{path}?format=csv").text == TABLE.decode().replace("=cmd", "'=cmd")
    stored = pl.read_parquet(io.BytesIO(http.get(f"{path}?format=parquet").content))
    assert stored.rows() == [("wt", 95.5, True), ("=cmd", float("inf"), False), ("ko", None, None)]
    sheet = openpyxl.load_workbook(io.BytesIO(http.get(f"{path}?format=xlsx").content)).active
    assert list(sheet.values)[1:3] == [("wt", 95.5, True), ("=cmd", "inf", False)]
    assert sheet["A3"].data_type == "s"
    first = http.get(f"{path}?format=json&limit=2&column=minutes").json()
    assert first["items"] == [{"minutes": 95.5}, {"minutes": None}]
    second = http.get(f"{path}?format=json&limit=2&cursor={first['next_cursor']}").json()
    assert second == {
        "items": [{"strain": "ko", "minutes": None, "exited": None}],
        "next_cursor": None,
    }


def test_a_table_of_many_pieces_keeps_its_order(sdk, http, tmp_path):
    frame = pd.DataFrame({"row": range(2_500_000), "half": 0.5})
    dataset = sdk.upload_dataset(frame)
    pd.testing.assert_frame_equal(sdk.table(dataset), frame)
    page = http.get(f"/v1/datasets/{dataset.id}/rows?cursor=999999&limit=2").json()
    assert [item["row"] for item in page["items"]] == [999_999, 1_000_000]
    sdk.download(dataset, tmp_path / "rows.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "rows.csv"), frame)


def test_a_data_frame_keeps_its_index_gaps_and_censored_cells(sdk):
    frame = pd.DataFrame(
        {"x": [1.5, "<5", None], 7: pd.array([1, None, 3], "Int64"), "ok": [True, None, False]},
        index=pd.Index(["a", "b", "c"], name="well"),
    )
    back = sdk.table(sdk.upload_dataset(frame))
    assert back["well"].tolist() == ["a", "b", "c"]
    assert back["x"].tolist()[:2] == ["1.5", "<5"]
    assert (str(back["7"].dtype), str(back["ok"].dtype)) == ("Int64", "boolean")


def test_a_model_is_described(sdk):
    model = sdk.upload_model(MODEL, "decay.ant")
    assert [(s.name, s.value) for s in model.species + model.parameters] == [("A", 10), ("k", 0.1)]
    assert sdk.model(model.id) == model
    assert len(sdk.model("caspase").species) == 8


@pytest.mark.parametrize(
    ("path", "content", "cause"),
    [
        ("models", b"", "empty"),
        ("models", b"A -> ; k *", "Antimony"),
        ("models", b"<sbml", "SBML"),
        ("models", b'import "/etc/hostname"', "imports another file"),
        (
            "models",
            b'<!DOCTYPE a [<!ENTITY e SYSTEM "file:///etc/hostname">]><sbml>&e;</sbml>',
            "DOCTYPE",
        ),
        ("models", b"x = 1; y = 1; 0 = x + y - 2", "underdetermined"),
        ("datasets", b"", "empty"),
        ("datasets", b"a,a\n1,2", "named 'a'"),
        ("datasets", b"a,b\n" + b"1,2\n" * 3_000_000 + b"1,2,3", "Row 3000001"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_upload_names_its_cause_and_stores_nothing(http, path, content, cause):
    assert cause in detail(http.post(f"/v1/{path}", content=content), 422)
    assert http.get(f"/v1/{path}").json()["items"] == []


def test_a_parser_crash_is_a_refusal_and_the_next_model_is_read(sdk):
    deep = b"x := " + b"-(" * 200_000 + b"y" + b")" * 200_000 + b"; y = 1"
    with pytest.raises(RequestError) as refusal:
        sdk.upload_model(deep)
    assert refusal.value.status in (413, 422)
    assert sdk.upload_model(MODEL).reactions == ["J"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"{", "not valid JSON"),
        (b'{"kind": "simulation", "t_end": NaN}', "not valid JSON"),
        (b"[" * 100_000, "not valid JSON"),
        (b"", "body"),
        ({}, "kind: this is required"),
        ({"kind": "simulaton"}, "Did you mean 'simulation'"),
        (caspase(10, cels=5), "Did you mean 'cells'"),
        (caspase(-1), "cells: give a number of at least 1"),
        (caspase(10, vary={"km8": {"cv": -1}}), "vary.km8.cv: "),
        (caspase(10, vary={"km88": {"cv": 1}}), "Did you mean 'km8'"),
        (caspase(10, readouts={"x": {"type": "final"}}), "readouts.x.of: this is required"),
        (caspase(10, readouts={"x": {"type": "finale", "of": "C3"}}), "readouts.x.type: "),
        (caspase(10, readouts={"x": {"type": "final", "of": "__import__('os')"}}), "readouts.x.of"),
        (caspase(10, readouts={"^x$": {"type": "final", "of": "C3"}}), "cannot be a name"),
        (caspase(10, model="caspas"), "Did you mean 'caspase'"),
        (caspase(10, metadata={"a": "x" * 100_000}), "metadata: "),
        (
            {"kind": "markers", "dataset": "dataset_0", "target": "x"},
            "dataset: There is no dataset",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_request_gets_422_and_stores_nothing(http, body, cause):
    content = body if isinstance(body, bytes) else json.dumps(body)
    assert cause in detail(http.post("/v1/jobs", content=content), 422)
    assert http.get("/v1/jobs").json()["items"] == []


def test_unknown_paths_ids_and_parameters_are_named(http):
    assert "openapi.json" in detail(http.get("/v1/nothing"), 404)
    assert "'job_0'" in detail(http.get("/v1/jobs/job_0"), 404)
    assert "no dataset" in detail(http.get("/v1/datasets/%00"), 404)
    assert "Did you mean 'status'" in detail(http.get("/v1/jobs?staus=queued"), 422)
    assert "Did you mean 'queued'" in detail(http.get("/v1/jobs?status=qued"), 422)


@pytest.mark.parametrize(
    ("path", "content"),
    [("models", MODEL), ("datasets", TABLE), ("jobs", json.dumps(caspase(1, seed=None)).encode())],
)
def test_a_repeated_post_makes_one_thing(http, path, content):
    def post(body):
        return http.post(f"/v1/{path}", content=body, headers={"Idempotency-Key": "once"})

    assert post(content).json()["id"] == post(content).json()["id"]
    assert "another request" in detail(post(content.replace(b"5", b"6").replace(b"10", b"20")), 422)
    assert len(http.get(f"/v1/{path}").json()["items"]) == 1


def test_lists_are_paged_newest_first_and_filtered(sdk, http):
    made = [
        sdk.upload_dataset(TABLE, f"{i % 2}.csv", metadata={"plate": i // 2, "tags": ["a", "b"]}).id
        for i in range(5)
    ]
    first = http.get("/v1/datasets?limit=3").json()
    second = http.get(f"/v1/datasets?limit=3&cursor={first['next_cursor']}").json()
    assert [item["id"] for item in first["items"] + second["items"]] == made[::-1]
    assert second["next_cursor"] is None
    assert [d.id for d in sdk.datasets(name="1.csv")] == [made[3], made[1]]
    assert [d.id for d in sdk.datasets(metadata={"plate": "1", "tags": "b"})] == [made[3], made[2]]


def test_what_a_job_refers_to_cannot_be_deleted_before_it(sdk, http, service):
    model, cells = sdk.upload_model(MODEL), sdk.upload_dataset(b"k\n1\n2")
    readouts = {"left": {"type": "final", "of": "A"}}
    job = sdk.submit(
        {
            "kind": "simulation",
            "model": model,
            "cells_from": cells,
            "t_end": 1,
            "readouts": readouts,
        }
    )
    made = sdk.result(job).dataset
    for path in (f"models/{model.id}", f"datasets/{cells.id}", f"datasets/{made}"):
        assert job.id in detail(http.delete(f"/v1/{path}"), 409)
    for resource in (job, model, cells):
        sdk.delete(resource)
    detail(http.get(f"/v1/datasets/{made}"), 404)
    assert not service.query("SELECT 1 FROM pieces WHERE dataset IN (:a, :b)", a=made, b=cells.id)


def test_datasets_and_jobs_are_renamed_and_found_by_a_part_of_their_name(sdk, http):
    def found(collection, **query):
        return [each["id"] for each in http.get(f"/v1/{collection}", params=query).json()["items"]]

    upload = sdk.upload_dataset(b"x\n1")
    sdk.upload_dataset(b"x\n2")
    job = sdk.submit(caspase(1, metadata={"name": "old", "note": "a\0b"}))
    made = sdk.result(job).dataset
    renamed = http.patch(f"/v1/datasets/{upload.id}", json={"name": "50% TRAIL"}).json()
    assert renamed["name"] == "50% TRAIL"
    renamed = http.patch(f"/v1/jobs/{job.id}", json={"name": "Trail again"}).json()
    assert renamed["metadata"] == {"name": "Trail again", "note": "a\0b"}
    assert found("datasets", search="trail") == [made, upload.id]
    assert found("datasets", search="%") == [upload.id]
    assert found("jobs", search="AGAIN") == found("jobs", search="simul") == [job.id]
    assert found("jobs", metadata='{"name": "Trail again"}') == [job.id]
    assert found("jobs", search="old") == found("jobs", metadata='{"name": "old"}') == []
    assert http.patch(f"/v1/datasets/{made}", json={"name": "x"}).status_code == 409


def test_a_cursor_holds_no_count_and_outlives_its_item(sdk, http):
    made = [sdk.upload_dataset(b"x\n1").id for _ in range(4)][::-1]
    cursor = http.get("/v1/datasets?limit=2").json()["next_cursor"]
    last = sdk.dataset(made[1])
    assert cursor == f"{last.id}.{round(last.created_at.timestamp() * 1e6)}"
    for _ in range(2):
        rest = http.get("/v1/datasets", params={"cursor": cursor}).json()["items"]
        assert [each["id"] for each in rest] == made[2:]
        http.delete(f"/v1/datasets/{last.id}")
    assert http.get("/v1/datasets?cursor=17").status_code == 422


def test_long_texts_shorten_a_json_page_and_are_not_cut_by_xlsx(sdk, http):
    texts = [f"{row}" + "x" * 2**20 for row in range(40)]
    dataset = sdk.upload_dataset("\n".join(["text", *texts]).encode())
    path, cursor, pages = f"/v1/datasets/{dataset.id}/rows", 0, []
    while cursor is not None:
        page = http.get(path, params={"cursor": cursor}).json()
        pages.append([row["text"] for row in page["items"]])
        cursor = page["next_cursor"]
    assert [len(page) for page in pages] == [15, 15, 10]
    assert [text for page in pages for text in page] == texts
    reply = http.get(path, params={"format": "xlsx"})
    assert (reply.status_code, "row 1 of column 'text'" in reply.json()["detail"]) == (413, True)


def test_a_label_with_a_nul_is_fitted_and_stored(sdk):
    rows = [{"strain": label, "x": x} for label in ("a\0b", "c") for x in (1, 2, 4, 7, 8, 3)]
    dataset = sdk.upload_dataset(json.dumps(rows).encode())
    fit = sdk.fit_mixture(dataset, "x", family="normal", components=1, by="strain")
    assert list(fit.groups) == ["a\0b", "c"]


def test_a_stray_letter_in_a_model_is_refused_with_its_line(http):
    reply = http.post("/v1/models", content="A = 1\né".encode())
    assert (reply.status_code, "line 2" in reply.json()["detail"]) == (422, True)
