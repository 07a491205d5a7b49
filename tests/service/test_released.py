"""What a released version stored opens whole."""

import json
import lzma
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import sqlalchemy as sa
from alembic import command

from heterocell import migrations
from heterocell.service.commands import open_database
from heterocell.store.encryption import decrypt
from heterocell.store.settings import Settings
from heterocell.workers.fits.kind import source_of
from heterocell.workers.inputs import StoredInputs
from heterocell.workers.packing import unpack_arrays

from service_support import Service

DATABASES = sorted(Path(__file__).with_name("released").glob("*.sqlite.xz"))
# As make.py has it.
KEY = "0" * 64


def contains(new, old):
    if isinstance(old, dict):
        return all(name in new and contains(new[name], value) for name, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(contains, new, old))
    return new == old


def copy_to_postgresql(file, database):
    """Makes the tables of the file's revision, and fills them with its rows."""
    engine, theirs, ours = sa.create_engine(f"sqlite:///{file}"), sa.MetaData(), sa.MetaData()
    with engine.connect() as source, database.write() as target:
        revision = source.scalar(sa.text("SELECT version_num FROM alembic_version"))
        command.upgrade(migrations.config(target), revision)
        theirs.reflect(source)
        ours.reflect(target)
        for table in ours.sorted_tables:
            rows = source.execute(theirs.tables[table.name].select()).mappings().all()
            for column in table.columns:
                column.type.none_as_null = True
            if rows and table.name != "alembic_version":
                target.execute(table.insert(), rows)
            if (serial := table.autoincrement_column) is not None:
                sequence = sa.func.pg_get_serial_sequence(table.name, serial.name)
                target.execute(sa.select(sa.func.setval(sequence, sa.func.max(serial))))
    engine.dispose()


@pytest.mark.parametrize("stored", DATABASES, ids=lambda path: path.name)
def test_a_released_database_opens_and_its_results_can_be_built_on(stored, backend, tmp_path):
    file = tmp_path / "heterocell.sqlite"
    file.write_bytes(lzma.decompress(stored.read_bytes()))
    with closing(sqlite3.connect(file)) as connection:
        results = dict(connection.execute("SELECT job, json FROM results"))
        sizes = dict(connection.execute("SELECT id, n_rows FROM datasets"))
    service = Service(tmp_path, workers=1, HETEROCELL_ENCRYPTION_KEY=KEY, **backend())
    if not service.database.is_sqlite:
        copy_to_postgresql(file, service.database)
    with service:
        [(secret,)] = service.query("SELECT secret FROM connections")
        assert secret != decrypt(secret, [KEY]) == "no secret"
        client = service.admin
        opened = {job.id: client.result(job) for job in client.jobs()}
        assert opened.keys() == results.keys()
        for job, result in opened.items():
            assert contains(result.model_dump(mode="json", by_alias=True), json.loads(results[job]))
            # The command prints this text, and fills in no defaults of its own.
            served = client._transport.call("GET", f"/v1/jobs/{job}/result").json()
            assert served == result.model_dump(mode="json", by_alias=True)
            assert all(result.plot(name).content() for name in result.plots()[:1])
        assert {each.id: len(client.table(each)) for each in client.datasets()} == sizes
        assert [each.project for each in (*client.keys(), *client.connections())] == ["lab"] * 2

        latest = {result.kind: result for result in reversed(opened.values())}
        for kind in ("simulation", "apply"):
            again = client.run(latest[kind].provenance.request)
            assert again.data().select_dtypes("number").to_numpy() == pytest.approx(
                latest[kind].data().select_dtypes("number").to_numpy(), rel=1e-4, nan_ok=True
            )
        before = latest["prediction"]
        after = client.run(before.provenance.request)
        assert after.conditions["all"].survival.estimate == pytest.approx(
            before.conditions["all"].survival.estimate
        )
        assert len(list(client.jobs(metadata={"sample": "S-17"}))) == 2


def test_a_fit_that_was_stored_by_position_is_the_same_by_name(tmp_path):
    file = tmp_path / "heterocell.sqlite"
    file.write_bytes(lzma.decompress(DATABASES[0].read_bytes()))
    query = "SELECT id, project, kept FROM jobs JOIN results ON job = id WHERE kind = 'mixture'"
    with closing(sqlite3.connect(file)) as connection:
        stored = connection.execute(query).fetchall()
    database = open_database(Settings(data_dir=tmp_path))
    assert len(stored) == 3
    for job, project, kept in stored:
        inputs = StoredInputs(database, project)
        fit = source_of(job, "fit", inputs, np.zeros(1, dtype=np.int64)).restored(job)
        assert inputs.kept(job) == {}
        assert fit.x == pytest.approx(unpack_arrays(kept)["x"], abs=1e-10)
    database.engine.dispose()


def test_a_job_that_was_half_done_at_an_upgrade_is_finished(tmp_path):
    file = tmp_path / "heterocell.sqlite"
    file.write_bytes(lzma.decompress(DATABASES[0].read_bytes()))
    with closing(sqlite3.connect(file)) as connection, connection:
        query = "SELECT id, json FROM jobs JOIN results ON job = id WHERE kind = 'mixture'"
        job, stored = connection.execute(f"{query} ORDER BY serial").fetchone()
        # As the first release left a fit whose starts were being run.
        for statement in (
            "UPDATE jobs SET status = 'running', finished_at = NULL WHERE id = ?",
            "DELETE FROM results WHERE job = ?",
            "DELETE FROM fitted_parameters WHERE job = ?",
            """INSERT INTO rounds VALUES (?, 2, '[[0], {"step": "starts"}, 0.8]', NULL)""",
            "INSERT INTO chunks (job, step, round, position, priority, share, state, attempt, "
            "losses) VALUES (?, 'run', 2, 0, 0, 0.8, 'ready', 0, 0)",
        ):
            connection.execute(statement, [job])
    with Service(tmp_path, workers=1) as service:
        result = service.admin.result(job)
        assert result.log_likelihood == pytest.approx(json.loads(stored)["log_likelihood"])
        assert len(result.data()) == 60
