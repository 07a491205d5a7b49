"""Each fault strikes during a job, which still ends once, with the undisturbed result."""

import os
import signal
import time
from contextlib import ExitStack, suppress

import psutil
import pytest

from heterocell import JobError, RequestError
from heterocell.store.settings import Settings
from heterocell.workers.broker import TASK, celery_app

from service_support import Command, Service, caspase, is_running, until

JOB = caspase(400_000)
LEASE = {"HETEROCELL_LEASE_SECONDS": 2}
SLOW_MODEL = b"x' = 1e4 * y; y' = -1e4 * x; x = 1; y = 0"


def outcome(client, job):
    return client.result(job, timeout=300).summary, client.dataset(job).sha256


@pytest.fixture(scope="module")
def undisturbed(client):
    return outcome(client, client.submit(JOB))


class Cluster:
    """An API and a worker as separate commands. On PostgreSQL they share no folder."""

    def __init__(self, folder, environment, stack):
        self.api = stack.enter_context(Service(folder / "api", workers=0, **environment, **LEASE))
        own = folder / ("worker" if environment else "api")
        self.worker = stack.enter_context(
            Command(own, "worker", "--concurrency", 2, **environment, **LEASE)
        )
        self.environment, self.client = environment, self.api.admin


@pytest.fixture(scope="module")
def cluster(backend, tmp_path_factory):
    with ExitStack() as stack:
        yield Cluster(tmp_path_factory.mktemp("cluster"), backend(), stack)


def holder(service, job):
    """The process that is running one of the job's chunks."""
    running = "SELECT worker FROM chunks WHERE job = :job AND state = 'running' AND step = 'run'"
    rows = service.query(running, job=job.id)
    with suppress(psutil.NoSuchProcess):
        return rows and psutil.Process(int(rows[0].worker.split("/")[-2]))
    return None


def kill_all(command):
    family = command.family()
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    command.stop()
    until(lambda: not any(map(is_running, family)))


def kill_a_child(cluster, job):
    until(lambda: holder(cluster.api, job)).kill()


def kill_the_worker(cluster, job):
    kill_all(cluster.worker)
    cluster.worker.start()


def kill_the_api(cluster, job):
    cluster.api.stop(signal.SIGKILL)
    cluster.api.start()


def freeze_a_child(cluster, job):
    process = until(lambda: holder(cluster.api, job))
    # In the middle of its chunk: frozen inside a transaction, it would hold the database's lock.
    while True:
        with cluster.api.database.write() as connection:
            connection.exec_driver_sql("UPDATE jobs SET progress = progress")
            process.suspend()
            held = holder_of(connection, process)
        if held:
            break
        process.resume()
    time.sleep(LEASE["HETEROCELL_LEASE_SECONDS"] + 1.5)
    process.resume()


def holder_of(connection, process):
    rows = connection.exec_driver_sql("SELECT worker FROM chunks WHERE state = 'running'")
    return any(worker.endswith(f"/{process.pid}/") for [worker] in rows)


def repeat_messages(cluster, job):
    broker = cluster.environment.get("HETEROCELL_BROKER_URL")
    app = celery_app(Settings(data_dir=cluster.api.folder, broker_url=broker))
    for _ in range(20):
        app.send_task(TASK)


def check_survives(cluster, fault, undisturbed):
    job = cluster.client.submit(JOB)
    until(lambda: cluster.client.job(job).progress > 0)
    fault(cluster, job)
    assert outcome(cluster.client, job) == undisturbed
    assert cluster.client.dataset(job).n_rows == JOB["cells"]
    assert not cluster.api.query("SELECT 1 FROM chunks")


@pytest.mark.parametrize(
    "fault", [kill_a_child, kill_the_worker, kill_the_api, freeze_a_child, repeat_messages]
)
@pytest.mark.study
def test_a_job_survives(cluster, fault, undisturbed):
    check_survives(cluster, fault, undisturbed)


@pytest.mark.study
def test_a_job_survives_restarts_of_redis_and_postgresql(postgres, redis, tmp_path, undisturbed):
    environment = {
        "HETEROCELL_DATABASE_URL": postgres.new_database(),
        "HETEROCELL_BROKER_URL": redis.new_broker(),
    }
    with ExitStack() as stack:
        cluster = Cluster(tmp_path, environment, stack)
        for server, how in ((redis, signal.SIGKILL), (postgres, signal.SIGQUIT)):

            def restart(cluster, job, server=server, how=how):
                server.stop(how)
                time.sleep(1)
                server.start()

            check_survives(cluster, restart, undisturbed)
        assert cluster.client.run(caspase(10), timeout=120).cells == 10
        assert "unused-secret" not in cluster.api.log.read_text() + cluster.worker.log.read_text()


@pytest.mark.parametrize("how", [None, signal.SIGKILL, signal.SIGINT], ids=["all", "api", "ctrl-c"])
@pytest.mark.study
def test_an_embedded_service_ends_whole_and_resumes_its_job(tmp_path, undisturbed, how):
    with Service(tmp_path, workers=2, **LEASE) as service:
        service.admin.upload_model(SLOW_MODEL)
        job = service.admin.submit(JOB)
        until(lambda: service.admin.job(job).progress > 0)
        family = service.family()
        if how:
            os.killpg(service.process.pid, how)
            service.process.wait()
        else:
            kill_all(service)
        until(lambda: not any(map(is_running, family)), seconds=20)
        assert (service.process.returncode == 0) == (how == signal.SIGINT)
        service.start()
        assert outcome(service.admin, job) == undisturbed


def slow_job(client):
    model, readouts = client.upload_model(SLOW_MODEL), {"x": {"type": "final", "of": "x"}}
    return client.submit(
        {"kind": "simulation", "model": model, "cells": 50_000, "t_end": 10, "readouts": readouts}
    )


def holders(service):
    rows = service.query("SELECT worker FROM chunks WHERE state = 'running'")
    return [int(row.worker.split("/")[-2]) for row in rows]


@pytest.mark.study
def test_a_chunk_that_keeps_killing_its_worker_fails_its_job_only(cluster):
    job = slow_job(cluster.client)
    while cluster.client.job(job).status != "failed":
        for pid in holders(cluster.api):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.1)
    assert "ended its worker 3 times" in cluster.client.job(job).error.detail
    assert cluster.client.run(caspase(10), timeout=120).cells == 10


def test_cancel_frees_the_cores(cluster):
    def seconds_used():
        return sum(process.cpu_times().user for process in cluster.worker.family())

    def is_idle():
        before = seconds_used()
        time.sleep(0.5)
        return 0 <= seconds_used() - before < 0.1

    until(is_idle)
    job = slow_job(cluster.client)
    until(lambda: holders(cluster.api) and not is_idle())
    cluster.client.cancel(job)
    until(is_idle, seconds=30)
    assert cluster.client.job(job).status == "cancelled"


@pytest.mark.parametrize(
    ("limit", "value"), [("CHUNK_SECONDS", 3), ("WORKER_BYTES", 10**6), ("JOB_SECONDS", 1)]
)
@pytest.mark.study
def test_a_job_past_a_limit_fails_with_its_name_and_the_worker_lives(tmp_path, limit, value):
    with Service(tmp_path, workers=1, **{f"HETEROCELL_MAX_{limit}": value}) as service:
        with pytest.raises(JobError, match=f"HETEROCELL_MAX_{limit}"):
            service.admin.result(slow_job(service.admin), timeout=120)
        until(lambda: service.admin._transport._http.get("/readyz").status_code == 200)


def test_a_full_disk_refuses_new_data_and_harms_none(tmp_path):
    noise = "\n".join(["x", *(os.urandom(50).hex() for _ in range(8000))]).encode()
    with Service(tmp_path, workers=0) as service:
        client, stored = service.admin, []

        def limit_files(size):
            for process in service.family():
                process.rlimit(psutil.RLIMIT_FSIZE, (size, psutil.RLIM_INFINITY))

        limit_files(4_000_000)
        with pytest.raises(RequestError, match="disk is full") as refusal:
            stored.extend(client.upload_dataset(noise) for _ in range(100))
        assert refusal.value.status == 507
        assert list(client.datasets()) == stored[::-1] != []
        assert all(len(client.table(dataset)) == 8000 for dataset in stored)
        limit_files(psutil.RLIM_INFINITY)
        assert client.upload_dataset(noise).n_rows == 8000
        assert service.query("PRAGMA integrity_check") == [("ok",)]
