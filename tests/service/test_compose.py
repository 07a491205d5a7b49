"""The Compose file's own commands and environment, run as plain processes."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import psycopg
import pytest

from heterocell import Client

from service_support import answers, caspase, free_port, program, until
from support import ROOT

SECRETS = {"POSTGRES_PASSWORD": "p1", "REDIS_PASSWORD": "p2", "HETEROCELL_API_KEY": "p3"}


def configured(secrets):
    command = [program("docker-compose"), "--env-file", os.devnull, "config", "--format", "json"]
    return subprocess.run(
        command, cwd=ROOT, env={**os.environ, **secrets}, capture_output=True, text=True
    )


def test_no_secret_has_a_default():
    for name in SECRETS:
        run = configured({**SECRETS, name: ""})
        assert run.returncode != 0
        assert f"Set {name}" in run.stderr


def test_settings_in_the_env_file_reach_the_containers(tmp_path):
    shutil.copy(ROOT / "docker-compose.yml", tmp_path)
    settings = {**SECRETS, "HETEROCELL_MAX_COLUMNS": "7", "HETEROCELL_ENCRYPTION_KEY": "p4"}
    (tmp_path / ".env").write_text("".join(f"{k}={v}\n" for k, v in settings.items()))
    command = [program("docker-compose"), "config", "--format", "json"]
    services = json.loads(subprocess.check_output(command, cwd=tmp_path))["services"]
    api, worker = (services[name]["environment"] for name in ("api", "worker"))
    assert api["HETEROCELL_MAX_COLUMNS"] == worker["HETEROCELL_MAX_COLUMNS"] == "7"
    assert (api["HETEROCELL_API_KEY"], worker["HETEROCELL_API_KEY"]) == ("p3", "")
    assert (api["HETEROCELL_ENCRYPTION_KEY"], worker["HETEROCELL_ENCRYPTION_KEY"]) == ("p4", "")


@pytest.mark.study
def test_its_services_run_a_job(postgres, tmp_path):
    services = json.loads(configured(SECRETS).stdout)["services"]
    assert "\nUSER 1000\n" in (ROOT / "Dockerfile").read_text()
    assert all("build" in each or each["user"] != "root" for each in services.values())
    redis_port, api_port = free_port(), free_port()
    hosts = {"postgres:5432": f"127.0.0.1:{postgres.port}", "redis:6379": f"127.0.0.1:{redis_port}"}
    hosts |= {"0.0.0.0": "127.0.0.1", "8000": str(api_port)}
    with psycopg.connect(postgres.url("postgres"), autocommit=True) as connection:
        connection.execute("CREATE ROLE heterocell LOGIN")
        connection.execute("CREATE DATABASE heterocell OWNER heterocell")

    def here(text):
        for name, address in hosts.items():
            if name in text:
                return text.replace(name, address)
        return text

    def launch(name, command, *more):
        environment = {
            key: here(value) for key, value in services[name].get("environment", {}).items()
        }
        environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment["XDG_DATA_HOME"] = str(tmp_path / name)
        arguments = [command[0], *more, *map(here, command[1:])]
        return subprocess.Popen(
            arguments, env={**os.environ, **environment}, stdout=subprocess.DEVNULL
        )

    def start(name, *more):
        process = launch(name, services[name]["command"], *more)
        stack.callback(process.wait)
        stack.callback(process.terminate)

    def is_healthy(name, *more):
        return launch(name, services[name]["healthcheck"]["test"][1:], *more).wait() == 0

    with ExitStack() as stack:
        start("redis", "--port", str(redis_port), "--bind", "127.0.0.1")
        until(lambda: is_healthy("redis", "-p", str(redis_port)))
        assert is_healthy("postgres", "--port", str(postgres.port))
        assert launch("migrate", services["migrate"]["command"]).wait() == 0
        assert not is_healthy("worker")
        start("api")
        start("worker")
        until(lambda: answers(api_port) and is_healthy("api") and is_healthy("worker"))
        with Client(f"http://127.0.0.1:{api_port}", SECRETS["HETEROCELL_API_KEY"]) as client:
            assert client.run(caspase(30_000), timeout=300).cells == 30_000
