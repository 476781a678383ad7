"""Requests and checks that the service's tests share."""

import os
import socket
import uuid
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks.deployment import eventually
from tests.samples import npy

TWO_GROUPS = [[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [9.0, 9.0], [9.0, 10.0]]
SMALL_JOB = {"data": TWO_GROUPS, "k": 2}
SMALL_JOB_LABELS = [0, 0, 0, 1, 1]
PEOPLE = b"id,height,weight\nann,150,50\nbob,152,52\ncy,151,49\ndi,190,90\ned,192,95\n"


def upload(client, content=PEOPLE, **query):
    response = client.post("/v1/datasets", content=content, params=query)
    assert response.status_code == 201, response.text
    return response.json()["id"]


def new_name():
    return uuid.uuid4().hex


def submit(client, body=SMALL_JOB, algorithm="kmeans"):
    """The job's URL."""
    response = client.post(f"/v1/{algorithm}", json=body)
    assert response.status_code == 202, response.text
    return response.headers["Location"]


def run(client, body=SMALL_JOB, algorithm="kmeans"):
    job = client.post(f"/v1/{algorithm}?wait=200", json=body).json()
    assert job["status"] == "succeeded", job
    return job


def ended(client, url):
    return client.get(url, params={"wait": 200}).json()


def await_status(client, url, status):
    eventually(lambda: client.get(url).json()["status"] == status)


def endless_job(client):
    """A request that takes minutes, and so has to be stopped."""
    noise = np.random.default_rng(0).random((100_000, 16))
    return {"dataset_id": upload(client, npy(noise)), "k": 5000, "effort": "thorough"}


def problem(response, status, code):
    """Check that the response is this problem, and return its detail."""
    assert (response.status_code, response.json().get("code")) == (status, code), response.text
    assert response.headers["Content-Type"] == "application/problem+json"
    assert response.json()["status"] == status
    return response.json()["detail"]


def stored(storage):
    """Every file that belongs to a tenant or lies in scratch space."""
    # Unlike `rglob`, `walk` passes over a folder that is deleted meanwhile.
    files = (Path(folder, name) for folder, _, names in os.walk(storage) for name in names)
    return {path for path in files if path.suffix != ".lock" and path.name != "storage-id"}


def free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in held]
