"""Every later version must open the data folders in `stored/`.

After raising a format version, add one by `python -m tests.service.test_stored_data`.
"""

import shutil
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from benchmarks.deployment import temporary_service
from service.contract.stored import FORMAT
from tests.service.calls import run, upload

STORED = Path(__file__).parent / "stored"
LABELS = [0, 0, 0, 1, 1]


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_data_folder_of_an_earlier_release_still_serves(version, tmp_path):
    shutil.unpack_archive(STORED / f"format-{version}.tar.gz", tmp_path)
    with temporary_service(data_dir=tmp_path) as service:
        client = service.client
        *inline, tree, groups = (
            client.get(job["links"]["job"]).json() for job in client.get("/v1/jobs").json()["items"]
        )
        assert client.get("/v1/datasets/people").json()["rows"] == 5
        assert groups["result"]["labels"] == LABELS
        assert groups["result"]["centers"][1] == pytest.approx([191, 92.5])
        assert client.get(groups["links"]["rows"]).text.splitlines()[1].startswith("ann,150,50,0,")
        rows = {"records": [{"weight": 91, "height": 188}]}
        assert client.post(groups["links"]["predict"], json=rows).json()["labels"] == [1]
        assert client.get(tree["links"]["cut"], params={"k": 2}).json()["labels"] == LABELS
        again = {"dataset_id": "people", "k": 2, "match_job_id": groups["id"]}
        assert run(client, again)["result"]["labels"] == LABELS
        assert len(inline) == (version >= 3)
        for job in inline:
            assert client.get(job["links"]["rows"]).text.splitlines()[-1].startswith("9,10,1,")


def store_current_format():
    def anonymous(member):
        member.uid = member.gid = 0
        member.uname = member.gname = ""
        return None if ".scratch" in member.name else member

    with TemporaryDirectory() as folder:
        with temporary_service(data_dir=Path(folder)) as service:
            upload(service.client, id="people")
            run(service.client, {"dataset_id": "people", "k": 2, "scale": "standard"})
            run(service.client, {"dataset_id": "people"}, "agglomerative")
            run(service.client)
        with tarfile.open(STORED / f"format-{FORMAT}.tar.gz", "w:gz") as archive:
            for part in ("redis/appendonlydir", "storage"):
                archive.add(Path(folder) / part, part, filter=anonymous)


if __name__ == "__main__":
    store_current_format()
