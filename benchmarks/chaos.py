"""Kill every kind of process at random while jobs run, then check each job's answer.

python -m benchmarks.chaos [--jobs 1000] [--kills 50] [--seed 0]
"""

import argparse
import random
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx
import numpy as np
import psutil
import redis

from benchmarks.deployment import Deployment, compute_processes, deployment, eventually

VICTIMS = ("compute", "worker", "api", "redis")
_PATIENCE_SECONDS = 120


@dataclass(frozen=True)
class Verdict:
    kills: Counter[str]
    endings: Counter[str]  # `right`, `wrong`, `lost`, `stuck`, or a failure's code
    repeated: int  # jobs that needed more than one attempt
    duplicates: int  # jobs beyond one for each idempotency key
    stray_files: int  # neither deleted nor in the trash, once everything is deleted


def run_chaos(folder: Path, *, jobs: int, kills: int, seed: int, lease_seconds: float) -> Verdict:
    chance = random.Random(seed)
    victims = [VICTIMS[turn % len(VICTIMS)] for turn in range(kills)]
    chance.shuffle(victims)
    with deployment(folder, workers=2, lease_seconds=lease_seconds) as running:
        client = running.client
        requests = _requests(client, seed)
        answers = [client.post("/v1/kmeans?wait=300", json=body).json() for body in requests]
        choices = [chance.randrange(len(requests)) for _ in range(jobs)]
        ids: list[str] = []
        with ThreadPoolExecutor(8) as callers:
            for victim, batch in zip(victims, np.array_split(range(jobs), kills), strict=True):
                sent = [callers.submit(_submit, client, n, requests[choices[n]]) for n in batch]
                time.sleep(chance.uniform(0, 0.15))
                _strike(running, victim, chance)
                ids += [call.result() for call in sent]
                eventually(lambda: _workers_are_up(running))
        ended = [_await_end(client, job_id) for job_id in ids]
        return Verdict(
            kills=Counter(victims),
            endings=Counter(_judge(job, answers[n]) for job, n in zip(ended, choices, strict=True)),
            repeated=sum(job.get("attempts", 0) > 1 for job in ended),
            duplicates=_count_jobs(client) - len(requests) - jobs,
            stray_files=_count_stray_files(running),
        )


def _requests(client: httpx.Client, seed: int) -> list[dict[str, Any]]:
    """Small jobs with inline rows, and one on a dataset that is long enough to be hit."""
    rows = np.random.default_rng(seed).random((20_000, 8)).round(4)
    text = "\n".join(",".join(map(str, row)) for row in [list("abcdefgh"), *rows.tolist()])
    client.post("/v1/datasets?id=chaos", content=text).raise_for_status()
    small = [{"data": rows[: 100 * k].tolist(), "k": k, "effort": "fast"} for k in range(2, 7)]
    return [*small, {"dataset_id": "chaos", "k": 60}]


def _submit(client: httpx.Client, number: int, body: dict[str, Any]) -> str:
    """Retry as a careful caller would, under one idempotency key."""

    def accepted() -> str | None:
        with suppress(httpx.TransportError):
            response = client.post(
                "/v1/kmeans", json=body, headers={"Idempotency-Key": str(number)}
            )
            if response.status_code != 503:
                return str(response.raise_for_status().json()["id"])
        return None

    return eventually(accepted, _PATIENCE_SECONDS)


def _strike(running: Deployment, victim: str, chance: random.Random) -> None:
    worker = chance.choice(running.workers)
    if victim == "compute":
        for process in compute_processes(worker.pid):
            with suppress(psutil.NoSuchProcess):
                process.kill()
    elif victim == "worker":
        running.kill(worker)
        running.start_worker()
    elif victim == "api":
        running.kill(running.api)
        running.start_api()
    else:
        running.kill(running.redis)
        time.sleep(chance.uniform(0, 1.5 * running.lease_seconds))
        running.start_redis()


def _workers_are_up(running: Deployment) -> bool:
    return all(len(compute_processes(worker.pid)) == 2 for worker in running.workers)


def _await_end(client: httpx.Client, job_id: str) -> dict[str, Any]:
    return dict(client.get(f"/v1/jobs/{job_id}?wait={_PATIENCE_SECONDS}").json())


def _judge(job: dict[str, Any], undisturbed: dict[str, Any]) -> str:
    if "id" not in job:
        return "lost"
    if job["status"] != "succeeded":
        return job["error"]["code"] if job["error"] else "stuck"
    members = ("labels", "centers", "cost")
    same = all(job["result"][name] == undisturbed["result"][name] for name in members)
    return "right" if same else "wrong"


def _count_jobs(client: httpx.Client) -> int:
    count, query = 0, {"limit": "1000"}
    while True:
        page = client.get("/v1/jobs", params=query).json()
        count += len(page["items"])
        if page["next_cursor"] is None:
            return count
        query["cursor"] = page["next_cursor"]


def _count_stray_files(running: Deployment) -> int:
    client, storage = running.client, running.folder / "storage"
    for collection in ("/v1/jobs", "/v1/datasets"):
        while items := client.get(collection).json()["items"]:
            for item in items:
                client.delete(f"{collection}/{item['id']}").raise_for_status()
    with redis.Redis.from_url(running.server.url, decode_responses=True) as server:
        trash = set(server.zrange("clustering-shared:trash", 0, -1))
    return sum(str(file.relative_to(storage)) not in trash for file in storage.glob("default/*/*"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1000)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--lease-seconds", type=float, default=2)
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        verdict = run_chaos(Path(folder), **vars(options))
    print(verdict)
    sys.exit(
        verdict.endings["right"] != options.jobs or bool(verdict.duplicates or verdict.stray_files)
    )


if __name__ == "__main__":
    main()
