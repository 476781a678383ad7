import gzip
import os
import shutil

import numpy as np
import pytest
import redis

from benchmarks.deployment import deployment, eventually
from tests.samples import npy
from tests.service.calls import (
    PEOPLE,
    SMALL_JOB,
    ended,
    problem,
    stored,
    submit,
    upload,
)

LIMITS = [
    *("--max-upload-bytes", "1MB", "--max-inline-bytes", "10kB"),
    *("--max-columns", "20", "--max-queued-jobs", "3"),
]


@pytest.fixture(scope="module")
def limited(tmp_path_factory):
    """It has no worker, so jobs stay queued."""
    with deployment(tmp_path_factory.mktemp("limits"), workers=0, api_flags=LIMITS) as running:
        yield running


def test_a_large_upload_is_refused_and_leaves_nothing(limited):
    before, content = stored(limited.folder / "storage"), b"1,2\n" * 300_000
    for body in (content, iter([content]), gzip.compress(content)):
        assert limited.client.post("/v1/datasets", content=body).status_code == 413
    assert limited.client.post("/v1/datasets", files={"file": content}).status_code == 413
    assert stored(limited.folder / "storage") == before


def test_a_large_json_body_is_refused(limited):
    body = b'{"k": 1, "data": [' + b"[1]," * 3000 + b"[1]]}"
    for content in (body, iter([body])):
        problem(limited.client.post("/v1/kmeans", content=content), 413, "body_too_large")


def test_columns_are_counted_after_encoding(limited):
    records = [{"town": f"town {n % 30}"} for n in range(60)]
    body = {"records": records, "columns": ["town"], "k": 2}
    assert "20" in problem(limited.client.post("/v1/kmeans", json=body), 422, "too_many_columns")


def test_a_full_queue_refuses_jobs_until_there_is_room(limited):
    client, before = limited.client, stored(limited.folder / "storage")
    problem(client.get("/readyz"), 503, "no_worker")
    urls = [submit(client) for _ in range(3)]
    response = client.post("/v1/kmeans", json=SMALL_JOB)
    problem(response, 429, "queue_full")
    assert "Retry-After" in response.headers
    client.post(f"{urls[0]}/cancel")
    for url in [*urls, submit(client)]:
        client.delete(url)
    assert stored(limited.folder / "storage") == before


def test_admission_follows_the_memory_that_workers_publish(limited):
    client, health = limited.client, limited.folder / "alive"
    name = upload(client, npy(np.random.default_rng(0).random((20_000, 4))))
    worker = limited.start_worker("--max-job-memory-bytes", "200MiB", "--health-file", str(health))
    eventually(health.exists)
    response = client.post("/v1/agglomerative", json={"dataset_id": name, "linkage": "average"})
    assert "200 MiB" in problem(response, 422, "not_enough_memory")
    assert ended(client, submit(client))["status"] == "succeeded"
    limited.stop(worker)
    problem(client.get("/readyz"), 503, "no_worker")


def test_a_job_that_meets_a_full_disk_says_so(limited):
    reserve = 2 * shutil.disk_usage(limited.folder).total
    worker = limited.start_worker("--no-small-lane", "--disk-reserve-bytes", str(reserve))
    job = ended(limited.client, submit(limited.client))
    assert (job["status"], job["error"]["code"]) == ("failed", "disk_full")
    limited.stop(worker)


def test_a_full_redis_refuses_writes_but_not_reads_or_deletes(limited):
    client, name, url = limited.client, upload(limited.client), submit(limited.client)
    client.post(f"{url}/cancel")
    before = stored(limited.folder / "storage")
    with redis.Redis.from_url(limited.server.url) as server:
        server.config_set("maxmemory", 1)
        try:
            problem(client.post("/v1/datasets", content=PEOPLE), 507, "redis_full")
            problem(client.post("/v1/kmeans", json=SMALL_JOB), 507, "redis_full")
            assert stored(limited.folder / "storage") == before
            for place in (url, f"/v1/datasets/{name}"):
                assert client.get(place).status_code == 200
                assert client.delete(place).status_code == 204
        finally:
            server.config_set("maxmemory", 0)


def test_an_upload_that_reaches_the_reserve_midway_leaves_nothing(limited, tmp_path):
    storage, room, rows = limited.folder / "storage", 256 << 20, b"1,2\n" * (1 << 20)
    limited.stop(limited.api)
    limited.start_api("--disk-reserve-bytes", str(shutil.disk_usage(storage).free - room))
    before, ballast = stored(storage), tmp_path / "ballast"

    def body():
        yield rows
        eventually(lambda: any(file.stat().st_size for file in stored(storage) - before))
        with ballast.open("wb") as file:
            os.posix_fallocate(file.fileno(), 0, 2 * room)
        yield rows

    try:
        problem(limited.client.post("/v1/datasets", content=body()), 507, "disk_full")
    finally:
        ballast.unlink(missing_ok=True)
    assert stored(storage) == before
    upload(limited.client)


def test_a_full_disk_refuses_writes_but_not_reads_or_deletes(limited):
    client, name = limited.client, upload(limited.client)
    limited.stop(limited.api)
    limited.start_api("--disk-reserve-bytes", str(shutil.disk_usage(limited.folder).total))
    problem(client.post("/v1/datasets", content=PEOPLE), 507, "disk_full")
    problem(client.post("/v1/kmeans", json=SMALL_JOB), 507, "disk_full")
    assert client.get(f"/v1/datasets/{name}").status_code == 200
    assert client.delete(f"/v1/datasets/{name}").status_code == 204
