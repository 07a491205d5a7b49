import hashlib
import json
import secrets
import shutil
import signal
from contextlib import closing

import pandas as pd
import pytest
from rocrate.rocrate import ROCrate
from standardwebhooks.webhooks import Webhook, WebhookVerificationError

from heterocell import RequestError

from mock_servers import SECRET, Elab, LabKey, MockServer
from service_support import CLOSED, Service, caspase, until

TIMES = [52.5, 61.0, 47.25, 70.5, 66.75, 58.0, 49.5]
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
        server.columns["Times"] = ["minutes", "plate"]
        server.rows["Times"] = [{"minutes": time, "plate": i // 5} for i, time in enumerate(TIMES)]
        yield server


def finished_deliveries(sdk, job):
    until(lambda: all(each.status in ("delivered", "failed") for each in sdk.deliveries(job)))
    return list(sdk.deliveries(job))


def test_from_an_attachment_through_a_fit_to_the_experiment_and_a_webhook(sdk, elab, receiver):
    secret = sdk.create_webhook(f"{receiver.url}/hook").secret
    dataset = sdk.import_dataset("notebook", experiment=17, attachment="times.csv")
    assert sdk.table(dataset)["minutes"].tolist() == TIMES
    elab.lost = 3
    destination = {"connection": "notebook", "experiment": 17}
    fit = sdk.fit_mixture(
        dataset, "minutes", **FIT, deliver=[destination], metadata={"sample": "S-17"}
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


def test_a_delivery_outlasts_an_outage_and_a_crash(service, sdk, elab):
    elab.is_down = True
    job = sdk.submit(caspase(20, deliver=[{"connection": "notebook", "experiment": 17}]))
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
    pd.testing.assert_frame_equal(table, pd.DataFrame(labkey.rows["Times"]))
    assert sdk.import_dataset("lims", query="Times", filters={"plate": 1}).n_rows == 2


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
    assert [(row["Job"], row["name"], row["estimate"]) for row in labkey.rows["Fits"]] == [
        (fit.id, name, each.estimate) for name, each in fit.parameters.items()
    ]
    assert [row["minutes"] for row in labkey.rows["Cells"]] == TIMES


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
    assert (runs.status, len(labkey.rows["Runs"])) == ("delivered", 2)
    assert (times.status, len(labkey.rows["Times"])) == ("failed", len(TIMES))
    assert "no column 'RowKey'" in times.log[-1].outcome


def test_a_job_exports_as_an_ro_crate(sdk, tmp_path):
    result = sdk.run(caspase(200))
    result.export(tmp_path / "job.eln")
    shutil.unpack_archive(tmp_path / "job.eln", tmp_path / "unpacked", "zip")
    [root] = (tmp_path / "unpacked").iterdir()
    crate = ROCrate(root)
    files = {each["name"]: each for each in crate.get_by_type("File")}
    assert {"request.json", "result.json", "summary.csv", "dataset-rows.csv"} < files.keys()
    assert any(name.endswith(".png") for name in files)
    for file in files.values():
        assert hashlib.sha256(file.source.read_bytes()).hexdigest() == file["sha256"]
    assert (
        json.loads(files["result.json"].source.read_text())["provenance"]["request"]["cells"] == 200
    )
    assert len(pd.read_csv(files["dataset-rows.csv"].source)) == 200
