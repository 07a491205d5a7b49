import pytest

from service_support import CLOSED, Postgres, Redis, Service


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def redis():
    with Redis() as server:
        yield server


@pytest.fixture(scope="session", params=["sqlite", "postgresql"])
def backend(request):
    """Makes the environment of a new, empty installation."""

    def environment():
        if request.param == "sqlite":
            return {}
        return {
            "HETEROCELL_DATABASE_URL": request.getfixturevalue("postgres").new_database(),
            "HETEROCELL_BROKER_URL": request.getfixturevalue("redis").new_broker(),
        }

    return environment


@pytest.fixture(scope="session")
def service(backend, tmp_path_factory):
    with Service(
        tmp_path_factory.mktemp("service"), workers=2, HETEROCELL_WEBHOOK_HOSTS=CLOSED, **backend()
    ) as running:
        yield running


@pytest.fixture
def sdk(service):
    """A client in a new, empty project."""
    with service.project() as client:
        yield client


@pytest.fixture
def http(sdk):
    return sdk._transport._http
