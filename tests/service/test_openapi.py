import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from service.api.app import describe
from tests.service.calls import run, upload

FILE = Path(__file__).parents[2] / "openapi" / "openapi.json"
DESCRIPTION = json.loads(describe())
OPERATIONS = [operation for path in DESCRIPTION["paths"].values() for operation in path.values()]


def walk(node):
    if isinstance(node, dict):
        yield node
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from walk(child)


def test_the_file_is_what_the_app_describes():
    assert json.loads(FILE.read_text()) == DESCRIPTION, (
        "run `clustering-service openapi > openapi/openapi.json`"
    )


def test_operation_ids_read_as_method_names():
    names = [operation["operationId"] for operation in OPERATIONS]
    assert len(set(names)) == len(names)
    assert all(re.fullmatch(r"[a-z]+(_[a-z]+){0,2}", name) for name in names)


def test_every_operation_argument_and_field_is_described():
    fields = {
        f"{name}.{field}": member
        for name, schema in DESCRIPTION["components"]["schemas"].items()
        for field, member in schema.get("properties", {}).items()
    }
    for operation in OPERATIONS:
        fields[operation["operationId"]] = operation
        for argument in operation.get("parameters", []):
            fields[f"{operation['operationId']}.{argument['name']}"] = argument
    assert [name for name, field in fields.items() if not field.get("description")] == []


def test_there_are_no_unions_or_tuples():
    for node in walk(DESCRIPTION):
        assert not {"oneOf", "prefixItems"} & node.keys()
        assert node.get("anyOf", [None, {"type": "null"}])[1:] == [{"type": "null"}]


@pytest.mark.timeout(600)
def test_generated_requests_meet_no_server_error_and_no_mismatch(service, tmp_path):
    """Jobs are only submitted, and cancelled afterwards: the contract suite checks what they do."""
    job = run(service.client, {"dataset_id": upload(service.client), "k": 2})
    (tmp_path / "schemathesis.toml").write_text(
        f'[parameters]\n"query.wait" = 0\n"path.job_id" = "{job["id"]}"\n'
    )
    checks = (
        "not_a_server_error,status_code_conformance,content_type_conformance,"
        "response_headers_conformance,response_schema_conformance"
    )
    command = [
        *(sys.executable, "-m", "schemathesis.cli", "run", f"{service.url}/openapi.json"),
        *("--checks", checks, "--phases", "examples,fuzzing", "--max-examples", "10"),
        *("--generation-deterministic", "--exclude-method", "DELETE"),
    ]
    outcome = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    for status in ("queued", "running"):
        for left in service.client.get(f"/v1/jobs?status={status}&limit=1000").json()["items"]:
            service.client.delete(left["links"]["job"])
    assert outcome.returncode == 0, outcome.stdout + outcome.stderr
