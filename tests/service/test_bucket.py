"""An API and a worker that share nothing but Redis and a real S3 server."""

import io
import json
import os
import shutil
from contextlib import suppress

import httpx
import numpy as np
import pytest
from obstore.exceptions import BaseError
from obstore.store import S3Store

from benchmarks.deployment import deployment, eventually
from service.process.tether import Tethered
from tests.samples import npy
from tests.service.calls import PEOPLE, ended, free_ports, problem, run, submit, upload

pytestmark = pytest.mark.skipif(
    not shutil.which("weed") and not os.environ.get("CI"), reason="needs SeaweedFS's `weed`"
)


class Seaweed:
    def __init__(self, folder):
        self.folder = folder
        flags = [
            f"{part}.port{kind}"
            for part in ("s3", "master", "volume", "filer")
            for kind in ("", ".grpc")
        ]
        self.ports = dict(zip(flags, free_ports(len(flags)), strict=True))
        self.endpoint = f"http://127.0.0.1:{self.ports['s3.port']}"
        credentials = [{"accessKey": "test", "secretKey": "test-secret"}]
        identity = {
            "name": "test",
            "credentials": credentials,
            "actions": ["Admin", "Read", "Write", "List"],
        }
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        self.settings = {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test-secret",
            "AWS_REGION": "us-east-1",
        }
        self.bucket = S3Store(
            "tables",
            endpoint=self.endpoint,
            access_key_id="test",
            secret_access_key="test-secret",
            region="us-east-1",
            client_options={"allow_http": True},
            retry_config={"max_retries": 0},
        )

    def start(self):
        command = [
            *(
                "weed",
                "server",
                "-s3",
                "-ip=127.0.0.1",
                "-ip.bind=127.0.0.1",
                f"-dir={self.folder}",
            ),
            *("-master.telemetry=false", "-master.raftHashicorp", "-master.electionTimeout=500ms"),
            *("-master.volumeSizeLimitMB=64", "-volume.max=32", "-s3.port.iceberg=0"),
            *("-s3.config=s3.json", "-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"),
            *(f"-{flag}={port}" for flag, port in self.ports.items()),
        ]
        with (self.folder / "weed.log").open("ab") as log:
            self.process = Tethered(command, folder=self.folder, output=log)
        eventually(self._takes_writes)

    def _takes_writes(self):
        assert self.process.exit_code() is None, (self.folder / "weed.log").read_text()
        filer = f"http://127.0.0.1:{self.ports['filer.port']}"
        with suppress(httpx.TransportError, BaseError, OSError):
            httpx.post(f"{filer}/buckets/tables/", trust_env=False)
            return self.bucket.put("probe", b"x" * 10_000)

    def objects(self):
        return {found["path"] for found in self.bucket.list("some/prefix").collect()}


@pytest.fixture(scope="module")
def seaweed(tmp_path_factory):
    server = Seaweed(tmp_path_factory.mktemp("seaweed"))
    try:
        server.start()
        yield server
    finally:
        server.process.stop(patience_seconds=0)


@pytest.fixture(scope="module")
def site(seaweed, tmp_path_factory):
    with deployment(
        tmp_path_factory.mktemp("bucket"),
        storage_url="s3://tables/some/prefix",
        environment=seaweed.settings,
    ) as running:
        yield running


def test_tables_and_models_travel_through_the_bucket(site, seaweed):
    client, before = site.client, seaweed.objects()
    x = np.random.default_rng(0).random((200_000, 4))  # Enough to be sent in parts.
    large, people = upload(client, npy(x)), upload(client)
    normal = run(client, {"dataset_id": large}, "mvn")
    mean = np.load(io.BytesIO(client.get(f"/v1/jobs/{normal['id']}/arrays/mean.npy").content))
    assert mean == pytest.approx(x.mean(axis=0))
    groups = run(client, {"dataset_id": people, "k": 2})
    assert "ann" in client.get(groups["links"]["rows"]).text
    inline = run(client)
    assert client.get(inline["links"]["rows"]).text.splitlines()[-1].startswith("9,10,1,")

    for url in (
        f"jobs/{inline['id']}",
        f"datasets/{large}",
        f"datasets/{people}",
        f"jobs/{normal['id']}",
        f"jobs/{groups['id']}",
    ):
        assert client.delete(f"/v1/{url}").status_code == 204
    assert seaweed.objects() == before == {"some/prefix/storage-id"}


def test_the_service_waits_out_an_outage_of_the_bucket(site, seaweed):
    client, people = site.client, upload(site.client)
    seaweed.process.stop(patience_seconds=0)
    url = submit(client, {"dataset_id": people, "k": 2})
    for response in (client.post("/v1/datasets", content=PEOPLE), client.get("/readyz")):
        problem(response, 503, "storage_unavailable")
    seaweed.start()
    job = ended(client, url)
    assert (job["status"], job["attempts"]) == ("succeeded", 1)
