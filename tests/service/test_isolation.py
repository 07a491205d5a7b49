"""No legal call stalls the service. Slow work is frozen midway, so that nothing here is timed."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial

import httpx
import psutil
import pytest

from heterocell import RequestError
from heterocell.store.database import Database

import heavy_loads
from service_support import Redis, Service, caspase, is_running, until
from support import key_of

LOADS = {
    "wide derive": partial(heavy_loads.wide_derive, copies=3),
    "long readouts": partial(heavy_loads.long_readouts, readouts=300),
    "plots": partial(heavy_loads.plots, cells=2000),
    "archive": partial(heavy_loads.archive, conditions=3),
    "workbook": partial(heavy_loads.workbook, rows=400_000),
    "large models": partial(heavy_loads.large_models, reactions=1500),
}


def helpers(service):
    children = psutil.Process(service.process.pid).children()
    [template] = [each for each in children if "helpers.template" in " ".join(each.cmdline())]
    return template.children()


def seconds_used(processes):
    used = {}
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            used[process] = process.cpu_times().user
    return used


@contextmanager
def frozen(process):
    process.suspend()
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            process.resume()


@contextmanager
def held(service, client, calls):
    """Make the calls, and freeze a helper that is at work on one. Yields it, and their replies."""
    before = seconds_used(helpers(service))

    def at_work():
        used = seconds_used(helpers(service))
        return next((each for each in used if used[each] > before.get(each, 0) + 0.1), None)

    with ThreadPoolExecutor(len(calls)) as pool:
        replies = [pool.submit(client._transport._http.request, **call) for call in calls]
        with frozen(until(at_work)) as helper:
            yield helper, replies


def check_others_are_served(service):
    assert httpx.get(f"{service.url}/healthz", trust_env=False, timeout=60).status_code == 200
    with service.project() as other:
        assert other.upload_model(b"A -> ; k * A; A = 1; k = 1").species
        assert other.run(caspase(8), timeout=120).cells == 8


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    """A service with no workers, and with a temporary folder of its own."""
    temporary = tmp_path_factory.mktemp("temporary")
    with Service(tmp_path_factory.mktemp("alone"), workers=0, TMPDIR=temporary) as service:
        service.files = lambda: [
            name for *_, names in os.walk(temporary) for name in names if name != "in-use"
        ]
        yield service


@pytest.mark.parametrize("load", LOADS)
@pytest.mark.study
def test_others_are_served_while_a_heavy_call_is_held(service, sdk, load):
    with held(service, sdk, LOADS[load](sdk)) as (_, replies):
        check_others_are_served(service)
        assert sdk.upload_dataset(b"x\n1").n_rows == 1
        assert not all(reply.done() for reply in replies)
    assert all(reply.result().is_success for reply in replies)
    for job in sdk.jobs():
        sdk.cancel(job)


def test_the_api_process_loads_no_numerics():
    script = "import json, sys, heterocell.service.front; print(json.dumps(list(sys.modules)))"
    loaded = subprocess.run([sys.executable, "-P", "-c", script], capture_output=True, check=True)
    assert not {"polars", "scipy", "libsbml", "matplotlib"} & set(json.loads(loaded.stdout))


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
def test_the_template_starts_none_of_the_thread_pools_that_a_fork_would_wait_for():
    script = """if True:
        import glob, heterocell.service.helpers.template as template
        template.create_app()
        list(map(template.import_module, template.LATER_MODULES))
        print(*(open(name).read() for name in glob.glob("/proc/self/task/*/comm")))"""
    ran = subprocess.run([sys.executable, "-P", "-c", script], capture_output=True, check=True)
    assert not {b"polars-0", b"tokio-rt-worker", b"async-executor-"} & set(ran.stdout.split())


def test_a_submission_computes_no_large_table(alone):
    with alone.project() as client:
        [call] = heavy_loads.many_formulas(client)
        before = helpers(alone)
        assert client._transport._http.request(**call).status_code == 202
    # A helper that had grown so large would have been ended.
    assert all(is_running(each) and each.memory_info().rss < 2**30 for each in before)


@pytest.mark.study
def test_an_abandoned_call_ends_its_helper_and_leaves_no_file(alone):
    with alone.project() as client, ExitStack() as stack:
        [call] = heavy_loads.large_models(client, copies=1)
        before = helpers(alone)
        with pytest.raises(httpx.ReadTimeout):
            client._transport._http.request(**call, timeout=1)
        until(alone.files)
        for helper in before:
            stack.enter_context(frozen(helper))
        until(lambda: not all(map(is_running, before)) and not alone.files())


def test_a_crash_of_a_helper_or_of_their_template_costs_one_call(alone):
    with alone.project() as client:
        with held(alone, client, heavy_loads.large_models(client, copies=1)) as (helper, [reply]):
            template = helper.parent()
            helper.kill()
        assert reply.result().status_code == 422
        assert "made its parser crash" in reply.result().json()["detail"]
        until(lambda: not alone.files())
        family = [template, *template.children()]
        os.killpg(template.pid, signal.SIGKILL)
        until(lambda: not any(map(is_running, family)))
        assert client.upload_dataset(b"x\n1").n_rows == 1


def test_a_call_past_its_time_is_refused_with_the_limits_name(tmp_path):
    with Service(tmp_path, workers=0, HETEROCELL_MAX_CALL_SECONDS=2) as service:
        calls = heavy_loads.workbook(service.admin)
        with held(service, service.admin, calls) as (helper, [reply]):
            assert reply.result().status_code == 413
            assert "HETEROCELL_MAX_CALL_SECONDS" in reply.result().json()["detail"]
            until(lambda: not is_running(helper))


def test_a_call_past_its_memory_is_refused_with_the_limits_name(tmp_path):
    with Service(tmp_path, workers=0, HETEROCELL_MAX_WORKER_BYTES=2**30) as service:
        client = service.admin
        rows = "\n".join(["x", *map(str, range(400_000))]).encode()
        # One text of 10 kB in every row is 4 GB, in few enough values to be checked at once.
        part = {"dataset": client.upload_dataset(rows).id, "set": {"note": "n" * 10_000}}
        join = {"dataset": client.upload_dataset(b"note\nn").id, "on": ["note"]}
        with pytest.raises(RequestError, match="HETEROCELL_MAX_WORKER_BYTES"):
            client.submit({"kind": "transform", "stack": [part], "join": join})
        assert len(list(client.datasets())) == 2


@pytest.mark.parametrize("whole", [False, True], ids=["api", "all"])
def test_a_killed_upload_leaves_no_file(tmp_path, whole):
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    with Service(tmp_path / "data", workers=0, TMPDIR=temporary) as service:
        service.admin.upload_dataset(b"x\n1")

        def blocks():
            yield b"1\n" * 100_000
            [file] = until(lambda: list(temporary.glob("*/tmp*")))
            family = service.family()
            for process in family[::-1] if whole else family[:1]:
                process.kill()
            until(lambda: not any(map(is_running, family)))
            assert file.exists() == whole

        with pytest.raises(httpx.TransportError):
            service.admin._transport._http.post("/v1/datasets", content=blocks())
        service.start()
        assert not list(temporary.glob("*/tmp*"))
    assert not list(temporary.iterdir())


@pytest.mark.study
def test_probes_answer_while_redis_is_frozen(postgres, tmp_path):
    with ExitStack() as stack:
        redis = stack.enter_context(Redis())
        cluster = {
            "HETEROCELL_DATABASE_URL": postgres.new_database(),
            "HETEROCELL_BROKER_URL": redis.new_broker(),
        }
        service = stack.enter_context(Service(tmp_path, workers=1, **cluster))
        http = service.admin._transport._http
        until(lambda: http.get("/readyz").status_code == 200)
        with frozen(psutil.Process(redis.process.pid)), ThreadPoolExecutor(60) as pool:
            for reply in pool.map(http.get, ["/readyz"] * 60):
                assert (reply.status_code, "broker" in reply.json()["detail"]) == (503, True)
            assert http.get("/healthz").status_code == 200
            assert service.admin.run(caspase(8), timeout=120).cells == 8
        until(lambda: http.get("/readyz").status_code == 200)


def test_a_project_is_served_while_every_worker_is_held_by_others(service, sdk):
    def running(job):
        query = "SELECT worker FROM chunks WHERE job = :job AND state = 'running'"
        return [psutil.Process(int(w.split("/")[-2])) for [w] in service.query(query, job=job.id)]

    def endless(client):
        """Submit a job whose one chunk takes some 10^10 steps."""
        model = client.upload_model(b"-> A; k; A -> ; k * A; A = 0; k = 1e9")
        readouts = {"a": {"type": "final", "of": "A"}}
        request = {"model": model, "cells": 16, "t_end": 4, "method": "ssa", "readouts": readouts}
        job = client.submit({"kind": "simulation", **request})
        stack.callback(client.cancel, job)
        until(lambda: running(job))
        return job

    with ExitStack() as stack:
        first = [endless(sdk) for _ in range(2)]
        holders = [running(job) for job in first]
        check_others_are_served(service)
        # It gets the spare worker, and has to give way there.
        second = endless(stack.enter_context(service.project()))
        check_others_are_served(service)
        assert [running(job) for job in first] == holders
        assert service.query("SELECT 1 FROM chunks WHERE job = :job", job=second.id)


def test_a_reader_of_sqlite_holds_up_neither_a_deletion_nor_other_writers(alone):
    file = alone.folder / "heterocell.sqlite"
    noise = "\n".join(["x", *(os.urandom(50).hex() for _ in range(100_000))]).encode()
    with alone.project() as client, closing(sqlite3.connect(file)) as reader:
        dataset = client.upload_dataset(noise)
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM pieces").fetchall()
        # Less than the 60 s for which SQLite would wait for the reader.
        http = {"headers": {"Authorization": f"Bearer {key_of(client)}"}, "timeout": 40}
        url = f"{alone.url}/v1/datasets/{dataset.id}"
        assert httpx.delete(url, trust_env=False, **http).status_code == 204
        assert client.upload_dataset(b"x\n1").n_rows == 1
        assert alone.query("PRAGMA freelist_count")[0][0] > 100
        reader.rollback()
        until(lambda: alone.query("PRAGMA freelist_count") == [(0,)])


def test_the_options_of_a_database_url_are_kept(postgres):
    database = Database(postgres.new_database() + "?options=-c%20search_path%3Dlab")
    with database.read() as connection:
        names = ("search_path", "idle_in_transaction_session_timeout")
        shown = [connection.exec_driver_sql(f"SHOW {name}").scalar() for name in names]
    database.engine.dispose()
    assert shown == ["lab", "1min"]
