"""An accepted job always ends, once, with a true status."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from signal import SIGCONT, SIGKILL, SIGSTOP

import httpx
import psutil
import pytest
import redis

from benchmarks.deployment import compute_processes, deployment, eventually
from service.cli.launcher import await_listening
from tests.service.calls import (
    PEOPLE,
    SMALL_JOB,
    SMALL_JOB_LABELS,
    await_status,
    ended,
    endless_job,
    new_name,
    problem,
    run,
    stored,
    submit,
)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with deployment(tmp_path_factory.mktemp("crashes"), lease_seconds=2) as running:
        yield running


@pytest.fixture
def site(shared):
    """One worker, which has just run a job."""
    for worker in shared.workers[1:]:
        shared.stop(worker)
    if not shared.workers:
        shared.start_worker()
    run(shared.client)
    return shared


@pytest.fixture(scope="module")
def endless(shared):
    return endless_job(shared.client)


def send(signal, processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):  # The test before may have cancelled its job.
            process.send_signal(signal)


def caught_running(site):
    """A small job that stays running, because the compute processes are suspended."""
    children = compute_processes(site.workers[0].pid)
    send(SIGSTOP, children)
    url = submit(site.client)
    await_status(site.client, url, "running")
    return url, children


def assert_right(job, attempts):
    assert (job["status"], job["attempts"]) == ("succeeded", attempts), job
    assert job["result"]["labels"] == SMALL_JOB_LABELS


def is_dead(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_job_survives_its_compute_process(site):
    url, children = caught_running(site)
    # Both die at once for the worker, or it might hand the job to the second just before its end.
    worker = [psutil.Process(site.workers[0].pid)]
    send(SIGSTOP, worker)
    send(SIGKILL, children)
    eventually(lambda: all(map(is_dead, children)))
    send(SIGCONT, worker)
    assert_right(ended(site.client, url), attempts=2)


def test_a_frozen_compute_process_is_replaced(site):
    url, children = caught_running(site)
    assert_right(ended(site.client, url), attempts=2)
    eventually(lambda: all(map(is_dead, children)))


def test_a_job_survives_its_worker_and_no_compute_process_does(site):
    url, children = caught_running(site)
    site.kill(site.workers[0])
    send(SIGCONT, children)
    eventually(lambda: all(map(is_dead, children)))
    await_status(site.client, url, "queued")
    site.start_worker()
    assert_right(ended(site.client, url), attempts=2)


def test_a_worker_that_wakes_after_losing_its_job_cannot_end_it(site):
    url, children = caught_running(site)
    worker = psutil.Process(site.workers[0].pid)
    send(SIGSTOP, [worker])
    send(SIGCONT, children)
    await_status(site.client, url, "queued")
    send(SIGCONT, [worker])
    assert_right(ended(site.client, url), attempts=2)
    models = site.folder / "storage/default/models"
    eventually(lambda: len(list(models.glob(url.rpartition("/")[2] + "*"))) == 1)


def test_two_apis_share_their_jobs_and_idempotency_keys(site):
    second, log = site.launch("api", "--port", "0")
    with httpx.Client(base_url=await_listening(second, log), timeout=330, trust_env=False) as other:
        key = {"Idempotency-Key": new_name()}
        with ThreadPoolExecutor(6) as callers:
            answers = callers.map(
                lambda api: api.post("/v1/kmeans?wait=200", json=SMALL_JOB, headers=key).json(),
                [site.client, other] * 3,
            )
            jobs = list(answers)
    assert jobs == [jobs[0]] * 6
    assert_right(jobs[0], attempts=1)
    site.stop(second)


def test_a_worker_with_other_storage_refuses_to_start(site):
    worker, log = site.launch("worker", "--storage-url", str(site.folder / "elsewhere"))
    assert eventually(worker.exit_code) == 1
    assert "--storage-url" in log.read_text()


def test_a_dead_workers_job_comes_before_those_that_wait(site, endless):
    first, second = submit(site.client, endless), submit(site.client, endless)
    await_status(site.client, first, "running")
    site.kill(site.workers[0])
    site.start_worker()
    eventually(lambda: site.client.get(first).json()["attempts"] == 2)
    assert site.client.get(second).json()["attempts"] == 0
    for url in (second, first):
        site.client.delete(url)


def test_sigterm_hands_a_job_back_without_counting_the_attempt(site):
    url, _ = caught_running(site)
    worker = site.workers[0]
    site.stop(worker)
    job = site.client.get(url).json()
    assert (worker.exit_code(), job["status"], job["attempts"]) == (0, "queued", 0)
    site.start_worker()
    assert_right(ended(site.client, url), attempts=1)


def test_a_job_that_kills_three_times_is_given_up(site, endless):
    url = submit(site.client, endless)
    for attempt in (1, 2, 3):
        eventually(lambda attempt=attempt: site.client.get(url).json()["attempts"] == attempt)
        if attempt < 3:
            send(SIGKILL, compute_processes(site.workers[0].pid))
    site.kill(site.workers[0])
    site.start_worker()
    job = ended(site.client, url)
    assert (job["status"], job["error"]["code"], job["attempts"]) == ("failed", "worker_crashed", 3)
    run(site.client)


def test_a_long_redis_outage_neither_repeats_nor_loses_a_running_job(site, endless):
    client, url = site.client, submit(site.client, endless)
    await_status(client, url, "running")
    first = site.workers[0]
    site.start_worker()
    eventually(lambda: "clustering_workers 2" in client.get("/metrics").text)

    site.kill(site.redis)
    for response in (
        client.get(url),
        client.post("/v1/kmeans", json=SMALL_JOB),
        client.get("/readyz"),
    ):
        problem(response, 503, "redis_unavailable")
        assert "Retry-After" in response.headers
    assert client.get("/healthz").status_code == 200
    time.sleep(1.5 * site.lease_seconds)
    site.start_redis()
    run(client)
    job = client.get(url, params={"wait": 1.5 * site.lease_seconds}).json()
    assert (job["status"], job["attempts"]) == ("running", 1)

    site.kill(first)
    eventually(lambda: client.get(url).json()["attempts"] == 2)
    client.delete(url)


def test_a_waiting_caller_sits_out_a_redis_outage(site):
    url, children = caught_running(site)
    with ThreadPoolExecutor(1) as caller:
        waited = caller.submit(ended, site.client, url)
        time.sleep(0.3)
        site.kill(site.redis)
        send(SIGCONT, children)
        time.sleep(0.3)
        site.start_redis()
        assert_right(waited.result(), attempts=1)


def test_a_job_whose_message_was_never_written_is_queued_again(site):
    site.stop(site.workers[0])
    url = submit(site.client)
    with redis.Redis.from_url(site.server.url) as server:
        server.delete(*server.keys("clustering-small:*"))
    site.start_worker()
    assert_right(ended(site.client, url), attempts=1)


def test_a_killed_api_loses_no_job_and_leaves_no_upload_behind(site):
    storage, address = site.folder / "storage", site.client.base_url
    url = submit(site.client)
    with socket.create_connection((address.host, address.port)) as connection:
        head = b"POST /v1/datasets HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999999\r\n\r\n"
        connection.sendall(head + b"1,2\n" * 1_000_000)
        eventually(lambda: any(file.stat().st_size > 1e6 for file in stored(storage / ".scratch")))
        site.kill(site.api)
    site.start_api()
    assert_right(ended(site.client, url), attempts=1)
    eventually(lambda: not stored(storage / ".scratch"))


def test_jobs_wait_while_storage_is_away(site):
    client, storage = site.client, site.folder / "storage"
    url, children = caught_running(site)
    away = storage.rename(site.folder / "away")
    storage.mkdir()  # As an unmounted volume leaves it.
    send(SIGCONT, children)
    for response in (
        client.post("/v1/datasets", content=PEOPLE),
        client.post("/v1/kmeans", json=SMALL_JOB),
        client.get("/readyz"),
    ):
        assert str(site.folder) not in problem(response, 503, "storage_unavailable")
    await_status(client, url, "queued")
    away.rename(storage)
    assert_right(ended(client, url), attempts=1)
