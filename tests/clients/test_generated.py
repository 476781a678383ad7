"""Clients generated from the OpenAPI file, unedited, do a whole job."""

import io
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
DESCRIPTION = HERE.parents[1] / "openapi" / "openapi.json"
CUSTOMERS = HERE.parents[1] / "examples" / "customers.csv"
NEW_CUSTOMER = {"age": 26, "income": 31000, "visits": 24, "basket": 25.5}


def test_the_python_client(service, tmp_path, monkeypatch):
    (tmp_path / "generator.yml").write_text("post_hooks: []")  # They only reformat the code.
    command = [
        *(sys.executable, "-m", "openapi_python_client", "generate", "--fail-on-warning"),
        *("--path", DESCRIPTION, "--meta", "none", "--output-path", "generated"),
        *("--config", "generator.yml"),
    ]
    subprocess.run(command, cwd=tmp_path, check=True)
    monkeypatch.syspath_prepend(tmp_path)
    from generated import Client, models
    from generated.api.algorithms import kmeans
    from generated.api.datasets import upload_dataset
    from generated.api.jobs import get_job
    from generated.api.results import download_plot_png, download_rows, predict
    from generated.types import File

    client = Client(service.url)
    dataset = upload_dataset.sync(client=client, body=File(io.BytesIO(CUSTOMERS.read_bytes())))
    assert (dataset.rows, dataset.columns[1].type_) == (260, models.ColumnType.NUMBER)

    scale = models.KMeansParametersScale.STANDARD
    request = models.KMeansParameters(dataset_id=dataset.id, k=4, scale=scale)
    job = get_job.sync(kmeans.sync(client=client, body=request).id, client=client, wait=300)
    assert isinstance(job.result, models.Result)
    assert [cluster.size for cluster in job.result.clusters] == [90, 75, 55, 40]
    assert download_rows.sync(job.id, client=client).startswith("customer_id,")
    plot = download_plot_png.sync(job.id, models.DownloadPlotPngName.CLUSTERS, client=client)
    assert plot.payload.read(4) == b"\x89PNG"

    rows = models.InlineRows.from_dict({"records": [NEW_CUSTOMER]})
    assert predict.sync(job.id, client=client, body=rows).labels == [0]

    request.k = 1000
    problem = kmeans.sync(client=client, body=request)
    assert isinstance(problem, models.Problem)
    assert problem.code == "too_many_clusters"


@pytest.mark.skipif(not shutil.which("npm") and not os.getenv("CI"), reason="needs npm")
def test_the_typescript_client(service, tmp_path):
    project = shutil.copytree(HERE / "typescript", tmp_path / "client")

    def run(*command):
        outcome = subprocess.run(command, cwd=project, capture_output=True, text=True)
        assert outcome.returncode == 0, outcome.stdout + outcome.stderr
        return outcome.stdout + outcome.stderr

    run("npm", "ci", "--no-audit", "--no-fund", "--ignore-scripts")
    generated = run("node_modules/.bin/openapi-typescript", DESCRIPTION, "--output", "schema.d.ts")
    assert "⚠" not in generated
    assert "warn" not in generated.lower()
    run("node_modules/.bin/tsc")
    assert run("node", "job.js", service.url, CUSTOMERS).splitlines() == [
        "rows 260",
        "sizes 90,75,55,40",
        "predicted 0",
        "refused too_many_clusters",
    ]
