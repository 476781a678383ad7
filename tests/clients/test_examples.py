"""The worked examples, the README's first calls and the OpenAPI file's examples all run."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PATHS = json.loads((ROOT / "openapi" / "openapi.json").read_text())["paths"]
JSON_EXAMPLES = [
    pytest.param(path, example["value"], id=f"{operation['operationId']}-{name}")
    for path, operations in PATHS.items()
    if (operation := operations.get("post"))
    for media in operation.get("requestBody", {}).get("content", {}).values()
    for name, example in media.get("examples", {}).items()
]


@pytest.fixture
def example(service, tmp_path):
    def run(name):
        path = ROOT / "examples" / name
        command = [sys.executable if path.suffix == ".py" else "sh", path]
        environment = os.environ | {"CLUSTERING_URL": service.url}
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    return run


def test_segments_finds_the_four_kinds_of_shopper(example, tmp_path):
    assert example("segments.sh") == "segments: [90, 75, 55, 40]\nnew customer: [0]\n"
    assert len((tmp_path / "segments.csv").read_text().splitlines()) == 261
    assert "<svg" in (page := (tmp_path / "segments.html").read_text()) or "data:image" in page


def test_fingerprints_fall_into_their_families(example, tmp_path):
    assert example("fingerprints.py") == "families: [8, 8, 8]\n"
    assert len(re.findall(r"[ABC]-\d", (tmp_path / "fingerprints.nwk").read_text())) == 24
    assert "<svg" in (tmp_path / "fingerprints.svg").read_text()


def test_outliers_flags_only_the_hot_reading(example):
    assert [line.split()[-1] for line in example("outliers.py").splitlines()] == [
        "usual",
        "outlier",
    ]


def test_codebook_rebuilds_new_vectors(example):
    shape, error = example("codebook.py").splitlines()
    assert shape == "codes: (5000, 8) uint8"
    assert float(error.split()[-1]) < 0.15


def test_the_first_calls_of_the_readme_work(service):
    calls = re.search(r"```sh\n(curl .*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    upload, cluster = calls.replace("localhost:8000", service.url).replace("\\\n", "").splitlines()
    subprocess.run(upload, shell=True, cwd=ROOT, check=True, capture_output=True)
    job = json.loads(subprocess.check_output(cluster, shell=True, cwd=ROOT))
    job = service.client.get(job["links"]["job"], params={"wait": 300}).json()
    assert job["result"]["sizes"] == [90, 75, 55, 40]


@pytest.mark.parametrize(("path", "body"), JSON_EXAMPLES)
def test_an_example_of_the_openapi_file_runs(service, path, body):
    points = [[1.0, 1.0], [1.5, 2.0], [1.0, 0.5], [8.0, 8.0], [9.0, 8.5], [8.5, 9.5]]
    request = json.dumps(body)
    if "{job_id}" in path or "JOB_ID" in request:
        route = "quantize" if path.endswith("decode") else "kmeans"
        earlier = service.client.post(f"/v1/{route}?wait=300", json={"data": points, "k": 2})
        job_id = earlier.json()["id"]
        path, request = path.format(job_id=job_id), request.replace("JOB_ID", job_id)
    is_job = not path.startswith("/v1/jobs/")
    answer = service.client.post(path + "?wait=300" * is_job, json=json.loads(request))
    assert answer.status_code == 200, answer.text
    assert not is_job or answer.json()["status"] == "succeeded", answer.text
