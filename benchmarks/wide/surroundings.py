"""Everything around a job, each beside the call that would replace it or a baseline."""

import gzip
import io
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import orjson
import pandas

from benchmarks.case import Case, Peer
from benchmarks.cases import reports
from benchmarks.cases.tables import as_csv
from benchmarks.client import Client

_XLSX_SHARE = 50  # a workbook gets this fraction of a large table's rows
_UPLOAD_TARGET = 1 / 2.5  # an upload also stores and syncs what it has read
_DESCRIPTION = Path(__file__).parents[2] / "openapi" / "openapi.json"


def _case(name: str, call: Callable, peer: Peer | None, target: float = 2) -> Case:
    return Case(name, None, [peer] if peer else [], target, request=lambda *_: call)


def _saved(write: Callable[[io.BytesIO], object]) -> bytes:
    write(file := io.BytesIO())
    return file.getvalue()


def uploads(client: Client, x: np.ndarray) -> Iterator[Case]:
    frame = pandas.DataFrame(x.round(4)).add_prefix("c")
    sheet = frame[: max(200, len(frame) // _XLSX_SHARE)]
    formats = {
        "CSV": (lambda file: file.write(as_csv(frame.to_numpy())), pandas.read_csv),
        "gzipped CSV": (
            lambda file: file.write(gzip.compress(as_csv(frame.to_numpy()), 1)),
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
            partial(sheet.to_excel, index=False),
            partial(pandas.read_excel, engine="calamine"),
        ),
    }
    for name, (write, read) in formats.items():
        content = _saved(write)
        peer = Peer("pandas", partial(_read, read, content))
        yield _case(f"upload {name}", partial(client.upload, content), peer, _UPLOAD_TARGET)


def _read(read, content: bytes, *_):
    return read(io.BytesIO(content))


def uses(client: Client, x: np.ndarray) -> Iterator[Case]:
    from scipy.cluster import hierarchy
    from sklearn.cluster import KMeans

    centers = client.run("kmeans", {"dataset_id": client.upload(x), "k": reports.K})
    tree = client.run("agglomerative", {"dataset_id": client.upload(x[:, :2].copy()), "k": 8})
    model, linkage = KMeans(reports.K).fit(x[:10_000]), tree.array("dendrogram")
    labels = centers.array("labels")

    def get(job, path):
        return partial(client.request, "GET", f"/v1/jobs/{job.id}{path}")

    def plain(name, call):
        return Peer(name, lambda *_: call())

    for rows in (x[:1].copy(), x[:1000].copy()):
        path, body = f"/v1/jobs/{centers.id}/predict", orjson.dumps({"data": rows.tolist()})
        headers = {"content-type": "application/json"}
        ours = partial(client.request, "POST", path, content=body, headers=headers)
        peer = plain("scikit-learn", partial(model.predict, rows))
        yield _case(f"predict {len(rows):,} rows", ours, peer)
    cut = partial(hierarchy.fcluster, linkage, 20, "maxclust")
    yield _case("cut", get(tree, "/cut?k=20"), plain("SciPy", cut))
    nodes = plain("SciPy's to_tree", partial(hierarchy.to_tree, linkage))
    yield _case("Newick", get(tree, "/dendrogram.nwk"), nodes, target=0)
    as_json = plain("orjson", lambda: orjson.dumps(labels.tolist()))
    for path in ("", "/arrays/labels", "/arrays/labels.npy"):
        yield _case(f"GET job{path}", get(centers, path), as_json, target=0)
    to_csv = Peer("pandas", lambda x, _: pandas.DataFrame(x).to_csv(io.BytesIO()))
    yield _case("rows.csv", get(centers, "/rows.csv"), to_csv)
    yield _case("list jobs", partial(client.request, "GET", "/v1/jobs"), None)

    drawn = Peer("Matplotlib", reports.drawing(reports.dendrogram), convert=lambda _: linkage)
    yield _case("plot dendrogram", get(tree, "/plots/dendrogram.png"), drawn)
    painters = {"clusters": reports.scatter, "silhouette": reports.silhouette}
    painters |= {"profile": reports.profile}
    for name, paint in painters.items():
        drawn = Peer("Matplotlib", reports.drawing(paint), convert=reports.labelled)
        yield _case(f"plot {name}", get(centers, f"/plots/{name}.png"), drawn)
    drawn = Peer("Matplotlib", reports.drawing(*painters.values()), convert=reports.labelled)
    yield _case("report", get(centers, "/report"), drawn)


def interfaces(client: Client, x: np.ndarray) -> Iterator[Case]:
    """An upload and k-means through each interface. Raw HTTP is the baseline of the others."""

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
        command = partial(python, "service.cli", "run", "kmeans", file, "--k", "8")
        for name, call in {
            "raw HTTP": raw,
            "the generated client": generated,
            "the command line": partial(command, "--url", client.url),
            "the command line, with its own service": command,
        }.items():
            yield _case(f"upload and k-means through {name}", call, None)


def _run_module(folder: str, *arguments: object) -> None:
    command = [sys.executable, "-m", *map(str, arguments)]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


GROUPS = {"uploads": uploads, "uses": uses, "interfaces": interfaces}
