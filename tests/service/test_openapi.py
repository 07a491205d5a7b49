import subprocess
import sys
from typing import get_args

import httpx
import pytest

from heterocell.schemas.jobs import AnyRequest, AnyResult

from support import key_of


def members(union):
    inner = get_args(union)
    return [each for part in inner[:1] for each in get_args(part)]


@pytest.mark.parametrize(
    "model", members(AnyRequest) + members(AnyResult), ids=lambda m: m.__name__
)
def test_each_job_request_and_result_has_a_valid_example(model):
    for example in model.model_config["json_schema_extra"]["examples"]:
        assert model.model_validate(example).kind == model.model_fields["kind"].default


def test_every_json_body_is_typed_and_has_an_example(client):
    api = httpx.get(f"{client.url}/openapi.json", trust_env=False, timeout=60).json()

    def has_example(schema):
        if "$ref" in schema:
            schema = api["components"]["schemas"][schema["$ref"].split("/")[-1]]
        return all(map(has_example, schema["oneOf"])) if "oneOf" in schema else "examples" in schema

    bodies = [
        (method, path, body["content"][media])
        for path, methods in api["paths"].items()
        for method, operation in methods.items()
        for body in (operation.get("requestBody", {}), *operation["responses"].values())
        for media in body.get("content", {})
        if media.endswith("json")
    ]
    assert len(bodies) > 20
    assert [
        body[:2] for body in bodies if not (has_example(body[2]["schema"]) or "example" in body[2])
    ] == []


@pytest.mark.study
def test_schemathesis_finds_no_server_error_and_no_schema_violation(service, sdk, tmp_path):
    conformance = ("status_code", "content_type", "response_schema")
    checks = ",".join(["not_a_server_error", *(f"{name}_conformance" for name in conformance)])
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{service.url}/openapi.json"]
    command += [
        "--header",
        f"Authorization: Bearer {key_of(sdk)}",
        "--checks",
        checks,
        "--seed",
        "1",
    ]
    command += [
        "--max-examples",
        "25",
        "--phases",
        "examples,fuzzing",
        "--suppress-health-check",
        "all",
    ]
    # A long poll is meant to take long.
    (tmp_path / "schemathesis.toml").write_text('[parameters]\n"query.wait" = "0"\n')
    run = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    for job in sdk.jobs():
        sdk.cancel(job)
    assert run.returncode == 0, run.stdout[-6000:] + run.stderr[-2000:]
