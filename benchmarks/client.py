"""The few HTTP calls that benchmarks make."""

import io
from dataclasses import dataclass

import httpx
import numpy as np
import orjson


class RefusedError(Exception):
    """The service answered with a problem, or a job ended with one."""

    def __init__(self, what: str, problem: dict) -> None:
        super().__init__(f"{what}: {problem['detail']}")
        self.code = problem["code"]


class Client:
    """Talks to a running service, and raises on any problem."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.http = httpx.Client(base_url=url, timeout=600, trust_env=False)

    def request(self, method: str, path: str, **options) -> httpx.Response:
        response = self.http.request(method, path, **options)
        if response.is_error:
            raise RefusedError(f"{method} {path}", response.json())
        return response

    def upload(self, content: bytes | np.ndarray, **query) -> str:
        """Upload a file's bytes, or a matrix as `.npy`, and return the dataset's id."""
        if isinstance(content, np.ndarray):
            np.save(buffer := io.BytesIO(), content)
            content = buffer.getvalue()
        file = io.BytesIO(content)  # httpx sends a file in chunks, several times faster than bytes
        return self.request("POST", "/v1/datasets", content=file, params=query).json()["id"]

    def run(self, route: str, body: dict, arrays: bool = False) -> "FinishedJob":
        """Submit a job and wait for it to succeed."""
        query = {"wait": 300, "arrays": arrays}
        job = self.request(
            "POST",
            f"/v1/{route}",
            params=query,
            content=orjson.dumps(body, option=orjson.OPT_SERIALIZE_NUMPY),
            headers={"content-type": "application/json"},
        ).json()
        while job["status"] in ("queued", "running"):
            job = self.request("GET", f"/v1/jobs/{job['id']}", params=query).json()
        if job["status"] != "succeeded":
            raise RefusedError(route, job["error"])
        return FinishedJob(self, job["id"], job["result"])

    def clear(self, keep: str | None = None) -> None:
        """Delete every job and dataset, but for the dataset `keep`."""
        for collection in ("/v1/jobs", "/v1/datasets"):
            while ids := self._ids(collection) - {keep}:
                for each in ids:
                    self.request("DELETE", f"{collection}/{each}")

    def _ids(self, collection: str) -> set[str]:
        return {item["id"] for item in self.request("GET", collection).json()["items"]}


@dataclass(frozen=True)
class FinishedJob:
    client: Client
    id: str
    result: dict

    def array(self, name: str) -> np.ndarray:
        response = self.client.request("GET", f"/v1/jobs/{self.id}/arrays/{name}.npy")
        return np.load(io.BytesIO(response.content))
