"""A service on each backend, from the servers that the tests use."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import CORES

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from tables.sample_files import fcs

import heavy_loads
from service_support import HETEROCELL, Postgres, Redis, Service, caspase

__all__ = ["HETEROCELL", "Redis", "Service", "caspase", "each_backend", "fcs", "heavy_loads"]


def each_backend() -> Iterator[tuple[str, Service]]:
    with tempfile.TemporaryDirectory() as folder:
        with Service(Path(folder, "sqlite"), CORES) as service:
            yield "SQLite", service
        try:
            with Postgres(durable=True) as postgres, Redis() as redis:
                cluster = {
                    "HETEROCELL_DATABASE_URL": postgres.new_database(),
                    "HETEROCELL_BROKER_URL": redis.new_broker(),
                }
                with Service(Path(folder, "cluster"), CORES, **cluster) as service:
                    yield "PostgreSQL and Redis", service
        except pytest.skip.Exception as missing:
            print(f"PostgreSQL and Redis are not measured: {missing}")
