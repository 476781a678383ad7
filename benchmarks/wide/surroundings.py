"""Everything around a job, each beside the call that would replace it where there is one."""

import gzip
import io
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas
from scipy.cluster import hierarchy
from sklearn.cluster import KMeans

from benchmarks.client import Client

_MOST_XLSX_ROWS = 20_000
_DESCRIPTION = Path(__file__).parents[2] / "openapi" / "openapi.json"


def uploads(client: Client, x: np.ndarray) -> Iterator[tuple]:
    frame = pandas.DataFrame(x.round(4)).add_prefix("c")
    formats = {
        "CSV": (partial(frame.to_csv, index=False), pandas.read_csv),
        "gzipped CSV": (
            lambda file: file.write(gzip.compress(frame.to_csv(index=False).encode(), 1)),
            partial(pandas.read_csv, compression="gzip"),
        ),
        "JSON records": (partial(frame.to_json, orient="records"), pandas.read_json),
        "JSON Lines": (
            partial(frame.to_json, orient="records", lines=True),
            partial(pandas.read_json, lines=True),
        ),
        "Parquet": (frame.to_parquet, pandas.read_parquet),
        "Arrow": (frame.to_feather, pandas.read_feather),
        ".npy": (lambda file: np.save(file, x), np.load),
        "xlsx": (
            partial(frame[:_MOST_XLSX_ROWS].to_excel, index=False),
            partial(pandas.read_excel, engine="calamine"),
        ),
    }
    for name, (write, read) in formats.items():
        write(file := io.BytesIO())
        content = file.getvalue()
        yield f"upload {name}", partial(client.upload, content), partial(_read, read, content)


def _read(read, content: bytes):
    return read(io.BytesIO(content))


def uses(client: Client, x: np.ndarray) -> Iterator[tuple]:
    centers = client.run("kmeans", {"dataset_id": client.upload(x), "k": 8})
    tree = client.run("agglomerative", {"dataset_id": client.upload(x[:, :2].copy()), "k": 8})
    model, linkage = KMeans(8).fit(x[:10_000]), tree.array("dendrogram")

    def get(job, path):
        return partial(client.request, "GET", f"/v1/jobs/{job.id}{path}")

    for rows in (x[:1], x[:1000]):
        path, body = f"/v1/jobs/{centers.id}/predict", {"data": rows.tolist()}
        ours = partial(client.request, "POST", path, json=body)
        yield f"predict {len(rows)} rows", ours, partial(model.predict, rows)
    yield "cut", get(tree, "/cut?k=20"), partial(hierarchy.fcluster, linkage, 20, "maxclust")
    yield "Newick", get(tree, "/dendrogram.nwk"), None
    yield "plot dendrogram", get(tree, "/plots/dendrogram.svg"), None
    for path in ("", "/arrays/labels.npy", "/arrays/labels", "/rows.csv", "/report"):
        yield f"GET job{path}", get(centers, path), None
    for plot in ("clusters", "silhouette", "profile"):
        yield f"plot {plot}", get(centers, f"/plots/{plot}.png"), None
    yield "list jobs", partial(client.request, "GET", "/v1/jobs"), None


def interfaces(client: Client, x: np.ndarray) -> Iterator[tuple]:
    """An upload and k-means through each other interface, beside the same over raw HTTP."""

    def raw():
        client.run("kmeans", {"dataset_id": client.upload(file.read_bytes()), "k": 8})

    def generated():
        with file.open("rb") as stream:
            dataset = upload_dataset.sync(client=api, body=File(stream))
        request = KMeansParameters(dataset_id=dataset.id, k=8)
        assert kmeans.sync(client=api, body=request, wait=300, arrays=False).result

    with TemporaryDirectory() as folder:
        np.save(file := Path(folder) / "x.npy", x)
        python = partial(_run_module, folder)
        python("openapi_python_client", "generate", "--path", _DESCRIPTION, "--meta", "none")
        sys.path.insert(0, folder)
        from clustering_service_client import Client as GeneratedClient
        from clustering_service_client.api.algorithms import kmeans
        from clustering_service_client.api.datasets import upload_dataset
        from clustering_service_client.models import KMeansParameters
        from clustering_service_client.types import File

        api = GeneratedClient(client.url)
        yield "generated client, beside raw HTTP", generated, raw
        command = partial(python, "service.cli", "run", "kmeans", file, "--k", "8")
        yield "command line, beside raw HTTP", partial(command, "--url", client.url), raw
        yield "command line with its own service, beside raw HTTP", command, raw


def _run_module(folder: str, *arguments: object) -> None:
    command = [sys.executable, "-m", *map(str, arguments)]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


GROUPS = {"uploads": uploads, "uses": uses, "interfaces": interfaces}
