"""The store on a real server, without the processes around it."""

import asyncio
import shutil
import subprocess
import time

import pytest
import redis

from service.cli.embedded import embedded_server
from service.contract.problem import ProblemError
from service.process.tether import Tethered
from service.store.fleet import Offer
from service.store.records import Reference, Submission, new_id
from service.store.storage import StorageSettings
from service.store.store import UnfitStoreError, open_store
from tests.service.calls import free_ports


@pytest.fixture
def url(tmp_path):
    with embedded_server(tmp_path, None) as server:
        process = server.start()
        server.await_start(process)
        yield server.url
        process.stop()


def with_store(url, folder, use=None):
    async def opened():
        async with open_store(url, StorageSettings(str(folder), "", None)) as store:
            return use and await use(store)

    return asyncio.run(opened())


async def queued_job(store, memory_bytes=1):
    job_id = new_id()
    submission = Submission(
        **dict.fromkeys(("dataset_id", "bulky_parameters", "idempotency_key", "fingerprint")),
        **dict.fromkeys(("timeout_seconds", "ttl_seconds")),
        tenant="t",
        id=job_id,
        algorithm="kmeans",
        lane="small",
        table="t/tables/rows",
        table_owner=Reference("job", job_id),
        sources={},
        needs=[],
        explicit_parameters=[],
        files=[],
        memory_bytes=memory_bytes,
        limits={},
    )
    await store.jobs.create(submission, {}, [], max_queued=10)
    return job_id


def start(attempt):
    return attempt.start(memory_bytes=100, lease_seconds=1)


def test_only_the_owner_ends_a_job_and_the_losers_file_is_deleted(url, tmp_path):
    async def use(store):
        job_id = await queued_job(store)
        old, new = store.attempt("t", job_id), store.attempt("t", job_id)
        assert (await start(old)).attempts == (await start(old)).attempts == 1
        assert await old.beat(0.5)
        assert await start(new) == "taken"
        await asyncio.sleep(1.1)
        await store.leases.release_lapsed()
        assert await start(new) == "silent"
        await store.leases.release_lapsed()
        assert (await store.jobs.get("t", job_id)).status == "queued"
        assert (await start(new)).attempts == 2
        assert not await old.beat(0.9)
        assert await new.beat(0.1)
        assert (await store.jobs.get("t", job_id)).progress == 0.5

        for attempt in (old, new, new):
            with store.storage.staging() as file:
                file.touch()
                store.storage.publish(file, attempt.model)
            await attempt.succeed([])
        await store.files.collect()
        assert (await store.jobs.cancel("t", job_id)).model == new.model
        assert list((tmp_path / "s/t/models").iterdir()) == [tmp_path / "s" / new.model]
        assert await start(store.attempt("t", job_id)) == "ended"

    with_store(url, tmp_path / "s", use)


def test_a_job_is_left_to_a_worker_with_enough_memory(url, tmp_path):
    async def use(store):
        job_id = await queued_job(store, memory_bytes=500)
        await store.fleet.offer("large", Offer(memory_bytes=2**40, threads=1), seconds=60)
        assert await start(store.attempt("t", job_id)) == "taken"

    with_store(url, tmp_path / "s", use)


def test_a_frozen_redis_counts_as_down_but_a_stall_of_our_own_does_not(url, tmp_path, monkeypatch):
    async def use(store):
        monkeypatch.setattr("service.store.database.PATIENCE_SECONDS", 1.1)
        reading = asyncio.create_task(store.datasets.find("t", "none"))
        await asyncio.sleep(0)
        time.sleep(1.3)
        assert await reading is None
        with redis.Redis.from_url(url) as server:
            server.client_pause(2500)
        with pytest.raises(redis.TimeoutError):
            await store.datasets.find("t", "none")

    with_store(url, tmp_path / "s", use)


def test_other_storage_than_the_rest_is_refused(url, tmp_path):
    with_store(url, tmp_path / "first")
    with_store(url, tmp_path / "first")
    with pytest.raises(UnfitStoreError, match="--storage-url"):
        with_store(url, tmp_path / "second")


def test_a_redis_that_evicts_is_refused(url, tmp_path):
    with redis.Redis.from_url(url) as server:
        server.config_set("maxmemory-policy", "allkeys-lru")
    with pytest.raises(UnfitStoreError, match="noeviction"):
        with_store(url, tmp_path / "s")


def test_a_newer_format_is_refused(url, tmp_path):
    job_id = with_store(url, tmp_path / "s", queued_job)
    with redis.Redis.from_url(url) as server:
        server.hset(f"clustering:t:job:{job_id}", "format", 999)
        with pytest.raises(ProblemError, match="Upgrade"):
            with_store(url, tmp_path / "s", lambda store: store.jobs.get("t", job_id))
        server.hset("clustering-shared:installation", "format", 999)
        with pytest.raises(UnfitStoreError, match="Upgrade"):
            with_store(url, tmp_path / "s")


def test_password_and_tls_come_from_the_url(tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
    request += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(request, check=True, capture_output=True)
    port = free_ports(1)[0]
    command = [
        *(shutil.which("valkey-server") or "redis-server", "--bind", "127.0.0.1", "--port", "0"),
        *("--tls-port", str(port), "--tls-auth-clients", "no", "--requirepass", "hush"),
        *("--tls-cert-file", str(certificate), "--tls-key-file", str(key)),
    ]
    server = Tethered(command, folder=tmp_path)
    url = f"rediss://:hush@127.0.0.1:{port}/2?ssl_ca_certs={certificate}"

    async def count_messages(store):
        await queued_job(store)
        return (await store.queue.dockets["small"].snapshot()).total_tasks

    try:
        assert with_store(url, tmp_path / "s", count_messages) == 1
        with pytest.raises(UnfitStoreError, match="password") as refusal:
            with_store(url.replace("hush", "wrong-word"), tmp_path / "s")
        assert "wrong-word" not in str(refusal.value)
    finally:
        server.stop()
