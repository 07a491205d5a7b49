"""Real servers on loopback, for the tests of the service."""

import glob
import itertools
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import psycopg
import pytest
import sqlalchemy as sa

from heterocell import Client
from heterocell.demo import SIMULATION
from heterocell.store.database import Database

HETEROCELL = [sys.executable, "-P", "-m", "heterocell"]


def caspase(cells, **more):
    return {**SIMULATION, "cells": cells, "seed": 1, **more}


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "The awaited state never came."
        time.sleep(0.02)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


# Bound, so that nothing else takes the port, but not listening.
_closed = socket.socket()
_closed.bind(("127.0.0.1", 0))
CLOSED = f"127.0.0.1:{_closed.getsockname()[1]}"


def answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def program(name):
    folders = [os.environ["PATH"], *sorted(glob.glob("/usr/lib/postgresql/*/bin"))]
    return shutil.which(name, path=os.pathsep.join(folders)) or pytest.skip(
        f"{name} is not installed."
    )


class _Server:
    stop_signal = signal.SIGTERM

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self, how=None):
        if self.process.poll() is None:
            self.process.send_signal(how or self.stop_signal)
        self.process.communicate(timeout=60)


class Redis(_Server):
    def __init__(self):
        self.port, self._numbers = free_port(), itertools.count()

    def start(self):
        options = [
            "--port",
            str(self.port),
            "--bind",
            "127.0.0.1",
            "--databases",
            "1000",
            "--save",
            "",
        ]
        self.process = subprocess.Popen(
            [program("redis-server"), *options], stdout=subprocess.DEVNULL
        )
        until(lambda: answers(self.port))

    def new_broker(self):
        return f"redis://127.0.0.1:{self.port}/{next(self._numbers)}"


class Postgres(_Server):
    stop_signal = signal.SIGINT

    def __init__(self, durable=False):
        initdb, self._syncing = program("initdb"), f"--fsync={durable}"
        self.port, self._folder = free_port(), tempfile.mkdtemp(prefix="heterocell-postgres-")
        # PostgreSQL refuses to run as root.
        self._run_as = {"user": "nobody", "cwd": "/"} if os.geteuid() == 0 else {}
        if self._run_as:
            shutil.chown(self._folder, "nobody")
        options = ["-D", self._folder, "-U", "tester", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run([initdb, *options], check=True, capture_output=True, **self._run_as)

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        options = [
            "-D",
            self._folder,
            "-p",
            str(self.port),
            "-h",
            "127.0.0.1",
            "-k",
            "",
            self._syncing,
            "-N",
            "300",
        ]
        self.process = subprocess.Popen(
            [program("postgres"), *options], stderr=subprocess.DEVNULL, **self._run_as
        )
        until(
            lambda: (
                subprocess.run([program("pg_isready"), "-qd", self.url("postgres")]).returncode == 0
            )
        )

    def url(self, database):
        return f"postgresql://tester:unused-secret@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        name = f"test_{secrets.token_hex(4)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)


class Command(_Server):
    """A long-running `heterocell` command, with its log in its data folder."""

    def __init__(self, folder, *arguments, **environment):
        self.folder, self._arguments = Path(folder), [str(each) for each in arguments]
        self.environment = {name: str(value) for name, value in environment.items()}
        self.folder.mkdir(parents=True, exist_ok=True)
        self.log = self.folder / f"{arguments[0]}.log"

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [*HETEROCELL, *self._arguments, "--data-dir", self.folder],
                env={**os.environ, "HETEROCELL_ATTACHED": "1", **self.environment},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                start_new_session=True,
            )
        assert self.process.stdout.readline(), self.log.read_text()

    def family(self):
        parent = psutil.Process(self.process.pid)
        return [parent, *parent.children(recursive=True)]


class Service(Command):
    def __init__(self, folder, workers, **environment):
        self.port, self.key = free_port(), secrets.token_hex(16)
        environment = {"HETEROCELL_API_KEY": self.key, **environment}
        super().__init__(folder, "serve", "--port", self.port, "--workers", workers, **environment)
        self.url = f"http://127.0.0.1:{self.port}"
        self.admin = Client(self.url, self.key, retries=10)
        default = f"sqlite:///{self.folder / 'heterocell.sqlite'}"
        self.database = Database(self.environment.get("HETEROCELL_DATABASE_URL", default))

    def __exit__(self, *_):
        self.admin.close()
        self.database.engine.dispose()
        self.stop()

    def project(self, name=None, access="write"):
        key = self.admin.create_key(name or secrets.token_hex(4), access=access)
        return Client(self.url, key.secret)

    def query(self, sql, **values):
        with self.database.read() as connection:
            return connection.execute(sa.text(sql), values).all()
