"""Getting tables in and out, beside pandas."""

import io

import numpy as np
import pyarrow as pa
from pyarrow import csv

from benchmarks.case import Case, Peer
from benchmarks.client import Client


def as_csv(x: np.ndarray) -> bytes:
    table = pa.table({f"c{index}": column for index, column in enumerate(x.T)})
    csv.write_csv(table, file := io.BytesIO())
    return file.getvalue()


def _pandas():
    import pandas

    return pandas


def _upload(name, data) -> Case:
    def request(client: Client, x: np.ndarray):
        content = as_csv(x)
        return lambda: client.upload(content)

    def read(content: bytes, _):
        return _pandas().read_csv(io.BytesIO(content))

    return Case(
        name, data, [Peer("pandas.read_csv", read, convert=as_csv)], 1 / 2.5, request=request
    )


def _download(name, write) -> Case:
    def request(client: Client, x: np.ndarray):
        body = {"dataset_id": client.upload(write(x)), "k": 8, "effort": "fast"}
        path = f"/v1/jobs/{client.run('kmeans', body).id}/rows.csv"

        def download() -> int:
            with client.http.stream("GET", path) as response:
                return sum(map(len, response.raise_for_status().iter_raw()))

        return download

    def frame(x: np.ndarray):
        return (
            _pandas().DataFrame(x).assign(cluster=np.arange(len(x)) % 8, distance=np.abs(x[:, 0]))
        )

    peer = Peer("DataFrame.to_csv", lambda rows, _: rows.to_csv(io.BytesIO()), convert=frame)
    return Case(name, _usual, [peer], 10, request=request)


def _usual(inputs) -> np.ndarray:
    return inputs.blobs(1_000_000, 16, 50).round(4)


CASES = [
    _upload("upload CSV 1M×16", _usual),
    _upload("upload 17-digit CSV 1M×16", lambda inputs: inputs.blobs(1_000_000, 16, 50)),
    _upload("upload CSV 2k×5000", lambda inputs: inputs.blobs(2000, 5000, 10).round(4)),
    _download("rows.csv 1M×16 from CSV", as_csv),
    _download("rows.csv 1M×16 from .npy", lambda x: x),
]
