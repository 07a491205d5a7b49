import os

import pytest
from hypothesis import settings

import heterocell

from support import SHARED

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")


@pytest.fixture(scope="session", autouse=True)
def _apart_from_the_users_service(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("HETEROCELL_")]:
            patch.delenv(name)
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def client(tmp_path_factory):
    with heterocell.local(tmp_path_factory.mktemp("service"), workers=2) as connected:
        yield connected


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("The reference data in ../shared is not on this machine.")
    return SHARED


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Count a skipped test as failed.")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"Skipped: {report.longrepr}"
    return report
