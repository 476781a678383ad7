import os
import signal
import subprocess
import sys

import psutil
import pytest

from benchmarks.deployment import descendants, eventually, temporary_service
from service.cli.launcher import LaunchError
from service.process import machine
from tests.service.calls import run, upload


def have_ended(processes):
    _, alive = psutil.wait_procs(processes, timeout=0)
    return all(process.status() == psutil.STATUS_ZOMBIE for process in alive)


def test_serve_restarts_its_parts_and_keeps_its_data_through_any_end(tmp_path):
    data_dir = tmp_path / ("deep" * 30)
    with temporary_service(data_dir=data_dir) as first:
        job = run(first.client, {"dataset_id": upload(first.client), "k": 2})
        with (
            pytest.raises(LaunchError, match="Another service"),
            temporary_service(data_dir=data_dir),
        ):
            pass
        for word in ("redis.sock", "service.cli worker"):
            descendants(first.pid, word)[0].kill()
        eventually(lambda: first.client.get("/v1/jobs").is_success)
        run(first.client)
        parts = descendants(first.pid, "service.") + descendants(first.pid, "redis.sock")
        os.kill(first.pid, signal.SIGKILL)
        eventually(lambda: have_ended(parts))

    with temporary_service(data_dir=data_dir) as second:
        assert second.client.get(job["links"]["job"]).json() == job
        assert second.client.get(job["links"]["rows"]).status_code == 200
        parts = descendants(second.pid, "service.") + descendants(second.pid, "redis.sock")
        os.killpg(second.pid, signal.SIGINT)  # As Ctrl-C does.
        eventually(lambda: have_ended([psutil.Process(second.pid), *parts]))
        assert "Traceback" not in second.log.read_text()


def test_serve_divides_the_machine_among_its_workers():
    def metric(name):
        lines = service.client.get("/metrics").text.splitlines()
        return next(float(line.split()[1]) for line in lines if line.startswith(f"{name} "))

    with temporary_service("--workers", "2") as service:
        eventually(lambda: metric("clustering_workers") == 2)
        assert metric("clustering_worker_threads") == 2 * max(1, machine.core_count() // 2)


def test_a_missing_server_says_what_to_install():
    with pytest.raises(LaunchError, match="Install"), temporary_service("--server-binary", "none"):
        pass


@pytest.mark.parametrize(
    ("module", "heavy"),
    [
        ("service.cli.main", {"numpy", "pydantic", "httpx", "redis"}),
        ("service.cli.run.client", {"numpy", "pydantic", "httpx", "redis"}),
        ("service.worker.worker", {"numpy", "fastapi"}),
        ("service.api.server", {"numba", "matplotlib", "duckdb"}),
    ],
)
def test_a_process_starts_without_what_it_does_not_need(module, heavy):
    script = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert not heavy & set(loaded.stdout.split())
