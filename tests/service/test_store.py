"""The store on a real server, without the processes around it."""

import asyncio
import base64
import shutil
import subprocess
import time

import pytest
import redis

from service.cli.embedded import embedded_server
from service.contract.problem import ProblemError
from service.contract.stored import FORMAT
from service.process.tether import Tethered
from service.store.fleet import Offer
from service.store.queue import Bell, Claim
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


async def queued_job(store, memory_bytes=1, lane="small", carried=b""):
    job_id = new_id()
    submission = Submission(
        **dict.fromkeys(("dataset_id", "bulky_parameters", "idempotency_key", "fingerprint")),
        **dict.fromkeys(("timeout_seconds", "ttl_seconds")),
        tenant="t",
        id=job_id,
        algorithm="kmeans",
        lane=lane,
        table=None if carried else "t/tables/rows",
        table_owner=Reference("job", job_id),
        sources={},
        needs=[],
        explicit_parameters=[],
        files=[],
        memory_bytes=memory_bytes,
        limits={},
    )
    await store.jobs.create(submission, {}, [], max_queued=10, carried_table=carried)
    return job_id


def claim(store, lane="small", name=None, memory_bytes=100):
    """Given a `name`, as a worker does that has had no answer to its first call."""
    return store.queue.claim(Claim(lane, memory_bytes, 1, name or new_id()), is_repeat=bool(name))


async def count_messages(store):
    return (await store.queue.dockets["small"].snapshot()).total_tasks


def test_only_the_owner_ends_a_job_and_the_losers_file_is_deleted(url, tmp_path):
    async def use(store):
        job_id, next_id = [await queued_job(store, lane="large") for _ in range(2)]
        old, again = [await claim(store, "large", name="same") for _ in range(2)]
        assert (old.model, old.job.attempts) == (again.model, 1)
        assert await old.beat(0.5)
        await asyncio.sleep(1.1)
        await store.leases.release_lapsed()
        assert await claim(store, "large") is None
        await store.leases.release_lapsed()
        assert (await store.jobs.get("t", job_id)).status == "queued"
        new = await claim(store, "large")
        assert (new.job.submission.id, new.job.attempts) == (job_id, 2)
        assert not await old.beat(0.9)
        assert await new.beat(0.1)
        assert (await store.jobs.get("t", job_id)).progress == 0.5

        for attempt in (old, new):
            store.storage.put(attempt.model, [b"model"])
            await attempt.succeed([])
        await new.succeed([])
        await store.files.collect()
        assert (await store.jobs.cancel("t", job_id)).model == new.model
        assert list((tmp_path / "s/t/models").iterdir()) == [tmp_path / "s" / new.model]
        await store.jobs.cancel("t", next_id)
        assert isinstance(await claim(store, "large"), Bell)

    with_store(url, tmp_path / "s", use)


@pytest.mark.parametrize("ending", ["succeeded", "failed", "cancelled"])
def test_carried_rows_reach_every_attempt_and_leave_redis_with_the_ending(url, tmp_path, ending):
    async def use(store):
        job_id = await queued_job(store, carried=bytes(range(256)))
        await (await claim(store)).release("crashed")
        attempt = await claim(store)
        assert base64.b64decode(attempt.carried_table) == bytes(range(256))
        with redis.Redis.from_url(url) as server:
            assert len(server.keys("*:carried:*")) == 1
            await {
                "succeeded": lambda: attempt.succeed([]),
                "failed": lambda: attempt.fail(ProblemError("timeout", "Too slow.").problem),
                "cancelled": lambda: store.jobs.cancel("t", job_id),
            }[ending]()
            assert server.keys("*:carried:*") == []

    with_store(url, tmp_path / "s", use)


def test_a_job_is_left_to_a_worker_with_enough_memory_and_holds_up_no_other(url, tmp_path):
    async def use(store):
        large, small = await queued_job(store, memory_bytes=500), await queued_job(store)
        await store.fleet.offer("large", Offer(memory_bytes=2**40, threads=1), seconds=60)
        assert (await claim(store)).job.submission.id == small
        assert await claim(store) is None
        assert (await claim(store, memory_bytes=2**40)).job.submission.id == large

    with_store(url, tmp_path / "s", use)


def test_a_running_job_can_be_deleted_from_a_full_redis(url, tmp_path):
    async def use(store):
        job_id = await queued_job(store)
        attempt = await claim(store)
        with redis.Redis.from_url(url) as server:
            server.config_set("maxmemory", 1)
        await store.jobs.delete("t", job_id)
        assert not await attempt.beat(0.5)
        assert isinstance(await claim(store), Bell)

    with_store(url, tmp_path / "s", use)


def test_a_job_that_succeeds_as_its_lease_is_taken_keeps_its_result(url, tmp_path):
    async def use(store):
        job_id, attempt = await queued_job(store), await claim(store)
        store.storage.put(attempt.model, [b"model"])
        await attempt.succeed([])
        await attempt.release("crashed")  # As `Leases` does, having just found it silent.
        await store.files.collect()
        job = await store.jobs.get("t", job_id)
        assert store.storage.fetch(job.model).read_bytes() == b"model"

    with_store(url, tmp_path / "s", use)


def test_a_full_redis_still_hears_workers_and_their_attempts(url, tmp_path):
    async def use(store):
        kept, cancelled = await queued_job(store), await queued_job(store)
        owner, disowned = await claim(store), await claim(store)
        offer = Offer(memory_bytes=1, threads=1)
        await store.fleet.offer("worker", offer, seconds=0)
        with redis.Redis.from_url(url) as server:
            server.config_set("maxmemory", 1)
        await store.fleet.offer("worker", offer, seconds=60)
        assert await store.fleet.offers() == [offer]
        assert await owner.beat(0.5)
        await store.jobs.cancel("t", cancelled)
        await disowned.release("interrupted")
        await owner.succeed([])
        assert (await store.jobs.get("t", kept)).status == "succeeded"

    with_store(url, tmp_path / "s", use)


def test_wide_datasets_end_a_page_early(url, tmp_path):
    async def use(store):
        for name in "abc":
            with store.storage.staging() as staged:
                staged.touch()
                await store.datasets.create(
                    "t", name, staged, fingerprint="", summary="x" * 3_000_000, ttl_seconds=None
                )
        first = await store.datasets.page("t", None, 50)
        last = await store.datasets.page("t", first.next_cursor, 50)
        assert [[each.id for each in page.items] for page in (first, last)] == [["c", "b"], ["a"]]
        assert last.next_cursor is None

    with_store(url, tmp_path / "s", use)


def test_a_job_keeps_its_place_unless_it_is_postponed(url, tmp_path):
    async def use(store):
        first, second = await queued_job(store), await queued_job(store)
        for reason in ("crashed", "interrupted", "postponed"):
            attempt = await claim(store)
            assert attempt.job.submission.id == first
            await attempt.release(reason)
        assert (await claim(store)).job.submission.id == second
        assert (await claim(store)).job.attempts == 2

    with_store(url, tmp_path / "s", use)


def test_a_worker_that_still_listens_needs_no_message(url, tmp_path, monkeypatch):
    async def use(store):
        listening = asyncio.create_task(store.queue.claim_when_rung(await claim(store)))
        job_id = await queued_job(store)
        assert (await listening).job.submission.id == job_id
        assert await count_messages(store) == 0

        assert await store.queue.claim_when_rung(await claim(store)) is None
        await queued_job(store)
        assert await count_messages(store) == 1

    monkeypatch.setattr("service.store.database.LISTEN_SECONDS", 1)
    with_store(url, tmp_path / "s", use)


def test_a_worker_that_has_stopped_listening_or_died_is_given_no_job(url, tmp_path):
    async def use(store):
        bells = [await claim(store) for _ in range(2)]
        dead, stopped = (asyncio.create_task(store.queue.claim_when_rung(bell)) for bell in bells)
        await store.queue.stop_listening(bells[1])
        assert await stopped is None
        dead.cancel()
        await asyncio.wait([dead])
        with redis.Redis.from_url(url) as server:
            while any(client["cmd"] == "blpop" for client in server.client_list()):
                await asyncio.sleep(0.01)
        job_id = await queued_job(store)
        await store.queue.restore()
        assert (await store.jobs.get("t", job_id)).status == "queued"
        assert await count_messages(store) == 1

    with_store(url, tmp_path / "s", use)


def test_workers_that_froze_while_listening_cost_a_job_one_attempt(url, tmp_path):
    async def use(store):
        bells = [await claim(store) for _ in range(3)]
        *others, last = (asyncio.create_task(store.queue.claim_when_rung(bell)) for bell in bells)
        job_id = await queued_job(store)
        await (await last).release("crashed")  # as when its lease lapses
        await store.queue.restore()
        assert [await other for other in others[::-1]] == [None, None]
        assert await count_messages(store) == 1
        job = (await claim(store)).job
        assert (job.submission.id, job.attempts) == (job_id, 2)

    with_store(url, tmp_path / "s", use)


def test_calls_that_share_the_connection_each_get_their_own_answer(url, tmp_path):
    async def use(store):
        job_ids = [await queued_job(store) for _ in range(9)]
        with redis.Redis.from_url(url) as server:
            server.set("clustering:t:job:broken", "not a hash")
            server.script_flush()
        reads = [asyncio.create_task(store.jobs.get("t", name)) for name in ["broken", *job_ids]]
        await asyncio.sleep(0)
        reads[1].cancel()
        refused, _, *jobs = await asyncio.gather(*reads, return_exceptions=True)
        assert isinstance(refused, redis.ResponseError)
        assert [job.submission.id for job in jobs] == job_ids[1:]

    with_store(url, tmp_path / "s", use)


def test_one_waiting_message_brings_as_many_workers_as_there_are_jobs(url, tmp_path):
    async def use(store):
        async def take_one():
            attempts.append(await claim(store))
            await all_taken.wait()

        attempts, all_taken = [], asyncio.Event()
        job_ids = {await queued_job(store) for _ in range(4)}
        assert await count_messages(store) == 1
        answering = asyncio.create_task(
            store.queue.answer_calls("small", take_one, worker="w", at_once=9)
        )
        while len(attempts) < len(job_ids):
            await asyncio.sleep(0.01)
        assert {attempt.job.submission.id for attempt in attempts} == job_ids
        all_taken.set()
        answering.cancel()
        await asyncio.wait([answering])

    with_store(url, tmp_path / "s", use)


def test_a_frozen_redis_counts_as_down_but_a_stall_of_our_own_does_not(url, tmp_path, monkeypatch):
    async def use(store):
        reading = asyncio.create_task(store.datasets.find("t", "none"))
        await asyncio.sleep(0)
        time.sleep(1.3)
        assert await reading is None
        with redis.Redis.from_url(url) as server:
            server.client_pause(2500)
        with pytest.raises(redis.TimeoutError):
            await store.datasets.find("t", "none")

    monkeypatch.setattr("service.store.database.PATIENCE_SECONDS", 1.1)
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


def test_a_redis_in_cluster_mode_is_refused(tmp_path):
    port, bus_port = free_ports(2)
    command = [shutil.which("valkey-server") or "redis-server", "--bind", "127.0.0.1"]
    command += ["--port", str(port), "--cluster-enabled", "yes", "--cluster-port", str(bus_port)]
    server = Tethered(command, folder=tmp_path)
    try:
        with pytest.raises(UnfitStoreError, match="cluster mode"):
            with_store(f"redis://127.0.0.1:{port}", tmp_path / "s")
    finally:
        server.stop()


def test_a_newer_format_is_refused(url, tmp_path):
    job_id = with_store(url, tmp_path / "s", queued_job)
    with redis.Redis.from_url(url) as server:
        server.hset(f"clustering:t:job:{job_id}", "format", 999)
        with pytest.raises(ProblemError, match="Upgrade"):
            with_store(url, tmp_path / "s", lambda store: store.jobs.get("t", job_id))
        server.hset("clustering-shared:installation", "format", 999)
        with pytest.raises(UnfitStoreError, match="Upgrade"):
            with_store(url, tmp_path / "s")


def test_an_upgrade_raises_the_format_that_older_versions_check(url, tmp_path):
    with_store(url, tmp_path / "s")
    with redis.Redis.from_url(url) as server:
        server.hset("clustering-shared:installation", "format", FORMAT - 1)
        with pytest.raises(UnfitStoreError, match="not the one"):
            with_store(url, tmp_path / "other")
        assert int(server.hget("clustering-shared:installation", "format")) == FORMAT - 1
        with_store(url, tmp_path / "s")
        assert int(server.hget("clustering-shared:installation", "format")) == FORMAT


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

    async def use(store):
        await queued_job(store)
        return await count_messages(store)

    try:
        assert with_store(url, tmp_path / "s", use) == 1
        with pytest.raises(UnfitStoreError, match="password") as refusal:
            with_store(url.replace("hush", "wrong-word"), tmp_path / "s")
        assert "wrong-word" not in str(refusal.value)
    finally:
        server.stop()
