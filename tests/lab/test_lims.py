import hashlib
import json
import secrets
import shutil
import signal
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from rocrate.rocrate import ROCrate
from standardwebhooks.webhooks import Webhook, WebhookVerificationError

from heterocell import RequestError

from mock_servers import SECRET, Elab, LabKey, LabKeyList, MockServer
from service_support import CLOSED, Service, caspase, until

TIMES = [52.5, 61.0, 47.25, 70.5, 66.75, 58.0, 49.5]
NOTEBOOK = {"connection": "notebook", "experiment": 17}
FIT = {"family": "lognormal", "components": 1, "seed": 1}


@pytest.fixture(scope="module")
def receiver():
    with closing(MockServer()) as server:
        yield server


@pytest.fixture(scope="module")
def service(tmp_path_factory, receiver):
    settings = {"WEBHOOK_HOSTS": receiver.host, "RETRY_SECONDS": 0.02, "LEASE_SECONDS": 4}
    environment = {f"HETEROCELL_{name}": value for name, value in settings.items()}
    with Service(tmp_path_factory.mktemp("lims"), workers=1, **environment) as running:
        yield running
    assert SECRET not in running.log.read_text()


@pytest.fixture
def project():
    return secrets.token_hex(4)


@pytest.fixture
def sdk(service, project, receiver):
    receiver.requests.clear()
    with service.project(project) as client:
        yield client


@pytest.fixture
def elab(service, project, shared):
    with closing(Elab(shared / "data" / "elabftw-openapi.yaml")) as server:
        service.admin.set_connection(project, "notebook", "elabftw", server.url, SECRET)
        server.attach("times.csv", "\n".join(["minutes", *map(str, TIMES)]).encode())
        yield server
    assert server.violations == []


@pytest.fixture
def labkey(service, project):
    with closing(LabKey()) as server:
        service.admin.set_connection(
            project, "lims", "labkey", f"{server.url}/labkey", SECRET, "Lab/Cells"
        )
        rows = [{"minutes": time, "plate": i // 5} for i, time in enumerate(TIMES)]
        server.lists["Times"] = LabKeyList({"minutes": "double", "plate": "int"}, rows)
        yield server


def finished_deliveries(sdk, job):
    until(lambda: all(each.status in ("delivered", "failed") for each in sdk.deliveries(job)))
    return list(sdk.deliveries(job))


def test_from_an_attachment_through_a_fit_to_the_experiment_and_a_webhook(sdk, elab, receiver):
    secret = sdk.create_webhook(f"{receiver.url}/hook").secret
    dataset = sdk.import_dataset("notebook", experiment=17, attachment="times.csv")
    assert sdk.table(dataset)["minutes"].tolist() == TIMES
    elab.lost = 3
    fit = sdk.fit_mixture(
        dataset, "minutes", **FIT, deliver=[NOTEBOOK], metadata={"sample": "S-17"}
    )
    assert [each.status for each in finished_deliveries(sdk, fit.id)] == ["delivered"] * 2

    files = {each["real_name"].removeprefix(f"{fit.id}-"): each["content"] for each in elab.uploads}
    assert len(files) == len(elab.uploads)
    assert json.loads(files["result.json"])["bic"] == fit.bic
    assert {
        "parameters.csv",
        "dataset-rows.csv",
        *(f"{name}.png" for name in fit.plots()),
    } <= files.keys()
    [comment] = elab.comments
    assert f"c1.mu; estimate {fit.parameters['c1.mu'].estimate:.6g}" in comment["comment"]

    [(_, headers, body)] = receiver.requests
    event = Webhook(secret).verify(body, headers)
    assert (event["type"], event["data"]["id"], event["data"]["metadata"]) == (
        "job.succeeded",
        fit.id,
        {"sample": "S-17"},
    )
    with pytest.raises(WebhookVerificationError):
        Webhook(secret).verify(body + b" ", headers)


@pytest.mark.study
def test_a_delivery_outlasts_an_outage_and_a_crash(service, sdk, elab):
    elab.is_down = True
    job = sdk.submit(caspase(20, deliver=[NOTEBOOK]))
    until(lambda: len(next(sdk.deliveries(job)).log) >= 2)
    service.stop(signal.SIGKILL)
    elab.is_down = False
    service.start()
    [delivery] = finished_deliveries(sdk, job)
    assert (delivery.status, delivery.log[0].outcome, len(elab.comments)) == (
        "delivered",
        "eLabFTW answered 503.",
        1,
    )


def described(sdk, **fields):
    """A quick job, and its one delivery once that has ended."""
    job = sdk.describe(pd.DataFrame({"minutes": TIMES}), observe="minutes", **fields)
    [delivery] = finished_deliveries(sdk, job.id)
    return job, delivery


def retried(sdk, delivery):
    sdk.retry(delivery)
    return finished_deliveries(sdk, delivery.job)[0]


def test_a_comment_is_sent_as_plain_text(sdk, elab):
    cells = pd.DataFrame({"minutes": TIMES, "dose": "<5 & R&D"})
    job = sdk.describe(cells, observe="minutes", condition="dose", deliver=[NOTEBOOK])
    finished_deliveries(sdk, job.id)
    assert "<5 & R&D" in elab.comments[0]["comment"]


def test_a_read_only_key_and_a_locked_entry_are_named_and_nothing_is_written(sdk, elab):
    elab.can_write = False
    _, delivery = described(sdk, deliver=[NOTEBOOK])
    [attempt] = delivery.log
    assert "400: You are using a read-only key" in attempt.outcome
    assert "Read/Write" in attempt.outcome
    elab.can_write = elab.is_locked = True
    delivery = retried(sdk, delivery)
    assert (delivery.status, len(elab.uploads), elab.comments) == ("failed", 1, [])
    assert "locked. Unlock it" in delivery.log[-1].outcome
    elab.is_locked = False
    assert retried(sdk, delivery).status == "delivered"


@pytest.mark.parametrize("tells", [True, False])
def test_a_file_over_the_servers_limit_is_left_out(sdk, elab, tells):
    elab.largest, elab.tells = 5000, tells
    job, delivery = described(sdk, deliver=[NOTEBOOK])
    assert delivery.status == "delivered"
    assert f"{job.id}-result.json" in [each["real_name"] for each in elab.uploads]
    assert f"{job.plots()[0]}.png is too large" in elab.comments[0]["comment"]
    assert any(len(body) > 10_000 for _, _, body in elab.requests) != tells


def test_a_webhook_that_is_gone_is_switched_off_until_a_retry(sdk, receiver):
    sdk.create_webhook(f"{receiver.url}/hook")
    receiver.faults.append(410)
    _, delivery = described(sdk)
    assert (delivery.status, len(delivery.log)) == ("failed", 1)
    assert next(sdk.webhooks()).disabled_at
    unheard = sdk.describe(pd.DataFrame({"minutes": TIMES}), observe="minutes")
    assert list(sdk.deliveries(unheard.id)) == []
    assert retried(sdk, delivery).status == "delivered"
    assert next(sdk.webhooks()).disabled_at is None
    assert described(sdk)[1].status == "delivered"


def test_a_webhook_is_retried_under_one_id_and_follows_no_redirect(sdk, receiver):
    sdk.create_webhook(f"{receiver.url}/hook")
    receiver.faults += [307, 500, 429]
    job = sdk.submit(caspase(50_000_000))
    sdk.cancel(job)
    [delivery] = finished_deliveries(sdk, job)
    assert [attempt.outcome[:25] for attempt in delivery.log] == [
        *(f"The receiver answered {s}" for s in (307, 500, 429)),
        "Delivered.",
    ]
    assert {(path, headers["Webhook-Id"]) for path, headers, _ in receiver.requests} == {
        ("/hook", delivery.id)
    }
    assert json.loads(receiver.requests[0][2])["type"] == "job.cancelled"


def test_a_webhook_goes_to_allowed_hosts_only(sdk, receiver):
    for url in (
        f"http://{CLOSED}/",
        f"http://{receiver.host}@{CLOSED}/",
        f"http://{CLOSED}/?{receiver.host}",
        f"ftp://{receiver.host}/",
    ):
        with pytest.raises(RequestError, match="url: "):
            sdk.create_webhook(url)
    assert list(sdk.webhooks()) == []


def test_no_call_returns_a_connections_secret(service, sdk, project, labkey):
    for client in (sdk, service.admin):
        text = client._transport._http.get("/v1/connections").text
        assert labkey.url in text
        assert SECRET not in text
    with pytest.raises(RequestError) as refusal:
        service.admin.set_connection(project, "lims", "labkey", labkey.url, SECRET)
    assert SECRET not in refusal.value.detail


def test_a_labkey_query_is_read_page_by_page(sdk, labkey):
    table = sdk.table(sdk.import_dataset("lims", query="lists.Times"))
    pd.testing.assert_frame_equal(table, pd.DataFrame(labkey.lists["Times"].rows))
    assert sdk.import_dataset("lims", query="Times", filters={"plate": 1}).n_rows == 2


def test_a_labkey_import_is_what_the_grid_shows_without_its_default_filter(sdk, labkey):
    dose, odd, line = "Dose (ng/ml)", "~ $, a.u.", "Line/clone"
    rows = [{line: 7 + i % 2, dose: 10 * (i // 2), odd: i} for i in range(6)]
    labkey.lists["Wells"] = LabKeyList(
        dict.fromkeys([dose, odd, line], "int"),
        rows,
        labels={line: {7: "HeLa", 8: "RPE-1"}},
        views={"": {dose: 0}, "High": {dose: 20}},
    )

    def imported(**fields):
        return sdk.table(sdk.import_dataset("lims", query="Wells", **fields))

    whole = imported()
    assert list(whole) == [dose, odd, line]
    assert whole[line].tolist() == ["HeLa", "RPE-1"] * 3
    assert imported(filters={dose: 10})[odd].tolist() == [2, 3]
    assert imported(filters={odd: 4})[odd].tolist() == [4]
    assert imported(filters={line: "RPE-1"})[odd].tolist() == [1, 3, 5]
    assert imported(view="High")[odd].tolist() == [4, 5]


@pytest.mark.parametrize(
    ("fields", "faults", "cause"),
    [
        ({"filters": {"plate": 9}}, [], "no rows"),
        ({"filters": {"plat": 1}}, [], "no column 'plat'"),
        ({"query": "Other"}, [], "404: Query Other"),
        ({}, [401], "401.*secret"),
        ({}, [429], "429"),
        ({}, [500], "500"),
        ({}, [302], "302.*Redirects"),
        ({}, [200], "not LabKey's"),
    ],
)
def test_a_failed_import_names_its_cause_and_stores_nothing(sdk, labkey, fields, faults, cause):
    labkey.faults += faults
    with pytest.raises(RequestError, match=cause):
        sdk.import_dataset("lims", **{"query": "Times", **fields})
    assert list(sdk.datasets()) == []
    assert all("moved" not in path for path, _, _ in labkey.requests)


def test_rows_reach_a_labkey_list_once(sdk, labkey):
    labkey.faults += [429, 503]
    labkey.lost = 1
    lists = [
        {"connection": "lims", "list": "Fits"},
        {"connection": "lims", "list": "Cells", "table": "dataset"},
    ]
    fit = sdk.fit_mixture(pd.DataFrame({"minutes": TIMES}), "minutes", **FIT, deliver=lists)
    assert [each.status for each in finished_deliveries(sdk, fit.id)] == ["delivered"] * 2
    assert [(row["Job"], row["name"], row["estimate"]) for row in labkey.lists["Fits"].rows] == [
        (fit.id, name, each.estimate) for name, each in fit.parameters.items()
    ]
    assert [row["minutes"] for row in labkey.lists["Cells"].rows] == TIMES


def test_an_editor_is_told_which_list_to_have_made_and_large_integers_arrive(sdk, labkey):
    labkey.role = "Editor"
    barcodes = pd.DataFrame({"barcode": [1, 2**31, 2**53 + 1], "x": 1.5})
    into = {"connection": "lims", "list": "Cells", "table": "dataset"}
    job = sdk.transform(barcodes, derive={"y": "2 * x"}, deliver=[into])
    [delivery] = finished_deliveries(sdk, job.id)
    [attempt] = delivery.log
    assert "an Editor may only add rows" in attempt.outcome
    assert "key RowKey and the columns Job, barcode, x, y." in attempt.outcome
    labkey.role = "FolderAdmin"
    assert retried(sdk, delivery).status == "delivered"
    assert [row["barcode"] for row in labkey.lists["Cells"].rows] == barcodes["barcode"].tolist()


def test_a_refused_delivery_stops_and_can_be_retried(service, sdk, project, labkey):
    def set_secret(secret):
        service.admin.set_connection(
            project, "lims", "labkey", f"{labkey.url}/labkey", secret, "Lab/Cells"
        )

    set_secret("stale")
    lists = [{"connection": "lims", "list": name} for name in ("Times", "Runs")]
    job = sdk.submit(caspase(20, deliver=lists))
    refused = finished_deliveries(sdk, job)
    assert [(each.status, len(each.log)) for each in refused] == [("failed", 1)] * 2
    set_secret(SECRET)
    for each in refused:
        sdk.retry(each)
    runs, times = finished_deliveries(sdk, job)
    assert (runs.status, len(labkey.lists["Runs"].rows)) == ("delivered", 2)
    assert (times.status, len(labkey.lists["Times"].rows)) == ("failed", len(TIMES))
    assert "no column 'RowKey'" in times.log[-1].outcome


def exported(result, folder):
    result.export(folder / "job.eln")
    shutil.unpack_archive(folder / "job.eln", folder / "unpacked", "zip")
    [root] = (folder / "unpacked").iterdir()
    return ROCrate(root)


def test_a_job_exports_as_an_ro_crate(sdk, tmp_path):
    crate = exported(
        sdk.run(caspase(200, readouts={"<b>": {"type": "final", "of": "C3a"}})), tmp_path
    )
    entry = crate.get("./simulation/")
    assert (entry["genre"], entry["author"]["name"]) == ("experiment", "heterocell")
    # eLabFTW shows these two as one HTML text.
    shown = BeautifulSoup(entry["text"] + entry.get("description", ""), "html.parser")
    lines = crate.root_dataset["description"].splitlines()
    assert [each.text for each in shown.find_all("p")] == lines
    assert "<b>" in shown.text
    files = {each["name"]: each for each in crate.get_by_type("File")}
    assert {"request.json", "result.json", "summary.csv", "dataset-rows.csv"} < files.keys()
    assert any(name.endswith(".png") for name in files)
    for file in files.values():
        assert hashlib.sha256(file.source.read_bytes()).hexdigest() == file["sha256"]
    assert (
        json.loads(files["result.json"].source.read_text())["provenance"]["request"]["cells"] == 200
    )
    assert len(pd.read_csv(files["dataset-rows.csv"].source)) == 200


@pytest.mark.parametrize("kind", ["sensitivity", "calibration", "several columns"])
def test_the_main_table_and_every_plot_of_a_study_are_sent(sdk, elab, labkey, tmp_path, kind):
    fields = {"seed": 1, "deliver": [NOTEBOOK, {"connection": "lims", "list": "Main"}]}
    model = sdk.upload_model(b"A -> ; k * A; A = 10; k = 1")
    noise = np.random.default_rng(1).normal(size=(120, 2))
    if kind == "sensitivity":
        left = {"left": {"type": "final", "of": "A"}}
        vary = {"k": {"cv": 0.3}, "A": {"cv": 0.3}}
        result = sdk.sensitivity(model, t_end=1, readouts=left, vary=vary, cells=64, **fields)
    elif kind == "calibration":
        cells = pd.DataFrame({"left": 10 * np.exp(-np.exp(0.3 * noise[:, 0]))})
        data = {"dataset": cells, "time": 1, "measures": {"left": {"of": "A", "sd": 0.3}}}
        result = sdk.calibrate(model, data, vary=["k"], **fields)
    else:
        cells = pd.DataFrame(noise + np.repeat([[0], [8]], 60, axis=0), columns=["a", "b"])
        result = sdk.fit_mixture(cells, ["a", "b"], family="normal", **fields)
    outcomes = [each.log[-1].outcome for each in finished_deliveries(sdk, result.id)]
    assert outcomes == ["Delivered."] * 2
    listed = pd.DataFrame(labkey.lists["Main"].rows).iloc[:, 2:]
    main = result.table(full=True)
    assert listed.select_dtypes("float").to_numpy() == pytest.approx(
        main.select_dtypes("float").dropna(axis=1, how="all").to_numpy(), nan_ok=True
    )
    names = {each["name"] for each in exported(result, tmp_path).get_by_type("File")}
    assert {each["real_name"].removeprefix(f"{result.id}-") for each in elab.uploads[1:]} == names
    assert sum(name.endswith(".png") for name in names) == len(result.plots()) > 0
