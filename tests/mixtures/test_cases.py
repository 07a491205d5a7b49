import pytest

from support import run_case


@pytest.mark.parametrize(
    "name",
    [
        "core-sac",
        "reference-exact",
        "reference-censored",
        "sac-hill",
        "sac-censoring-model",
        "ngf-erk",
    ],
)
def test_reference_study(client, shared, name):
    assert run_case(client, name) == []
