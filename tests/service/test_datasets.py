import gzip
import socket

import pytest

from benchmarks.deployment import eventually
from tests.service.calls import PEOPLE, new_name, problem, run, stored, upload


@pytest.mark.parametrize(
    "body",
    [
        {"content": PEOPLE},
        {"content": PEOPLE, "headers": {"Content-Type": "application/x-www-form-urlencoded"}},
        {"content": gzip.compress(PEOPLE)},
        {"content": iter([PEOPLE[:7], PEOPLE[7:]])},
        {"files": {"file": ("../../people.csv", PEOPLE)}},
    ],
    ids=["raw", "as curl labels it", "gzipped", "chunked", "multipart"],
)
def test_a_file_arrives_however_it_is_sent(service, body):
    response = service.client.post("/v1/datasets", **body)
    dataset = response.json()
    assert response.status_code == 201
    assert dataset["rows"] == 5
    assert [column["name"] for column in dataset["columns"]] == ["id", "height", "weight"]
    assert service.client.get(response.headers["Location"]).json() == dataset


def test_a_large_multipart_file_equals_the_raw_one(service):
    content = b"a,b\n" + b"".join(b"%d,%d\r\n" % (n, -n) for n in range(400_000))
    name = upload(service.client, content, id=new_name())
    assert (
        service.client.post(f"/v1/datasets?id={name}", files={"file": content}).status_code == 200
    )


@pytest.mark.parametrize(
    "body",
    [
        {"files": {"table": PEOPLE}},
        {"files": {"file": PEOPLE}, "data": {"id": "people"}},
        {"content": b"junk", "headers": {"Content-Type": "multipart/form-data; boundary=x"}},
        {
            "content": b'--x\r\nContent-Disposition: form-data; name="file"\r\n\r\n' + PEOPLE,
            "headers": {"Content-Type": "multipart/form-data; boundary=x"},
        },
    ],
    ids=["other field", "extra field", "malformed", "cut short"],
)
def test_a_faulty_multipart_body_is_refused(service, body):
    problem(service.client.post("/v1/datasets", **body), 422, "invalid_multipart")


def test_an_id_takes_the_same_upload_again_and_no_other(service):
    client, url = service.client, f"/v1/datasets?id={new_name()}"
    first, again = client.post(url, content=PEOPLE), client.post(url, content=PEOPLE)
    assert (first.status_code, again.status_code) == (201, 200)
    assert first.json() == again.json()
    problem(client.post(url, content=PEOPLE + b"flo,1,2\n"), 409, "dataset_exists")
    problem(client.post(f"{url}&missing_values=50", content=PEOPLE), 409, "dataset_exists")


@pytest.mark.parametrize("query", ["id=../up", "id=a/b", "id=.", "delimter=;", "ttl_seconds=nan"])
def test_a_faulty_option_is_named(service, query):
    response = service.client.post(f"/v1/datasets?{query}", content=PEOPLE)
    assert query.partition("=")[0] in problem(response, 422, "invalid_request")


def test_pages_list_every_dataset_once_and_newest_first(service):
    names = [upload(service.client) for _ in range(5)]
    first = service.client.get("/v1/datasets?limit=3").json()
    upload(service.client)
    second = service.client.get(f"/v1/datasets?limit=2&cursor={first['next_cursor']}").json()
    assert [item["id"] for item in first["items"] + second["items"]] == names[::-1]


def test_a_result_outlives_its_dataset(service):
    client, name = service.client, upload(service.client, id=new_name())
    job = run(client, {"dataset_id": name, "k": 2})
    assert client.delete(f"/v1/datasets/{name}").status_code == 204
    problem(client.get(f"/v1/datasets/{name}"), 404, "dataset_not_found")
    problem(client.delete(f"/v1/datasets/{name}"), 404, "dataset_not_found")
    upload(client, b"other\n1\n2\n", id=name)

    assert client.get(job["links"]["job"]).json() == job
    rows = {"records": [{"weight": 91, "height": 188}]}
    assert client.post(job["links"]["predict"], json=rows).json()["labels"] == [1]
    problem(client.get(job["links"]["rows"]), 410, "rows_gone")


def test_a_job_sees_that_what_it_names_was_deleted_or_replaced(service):
    client, name = service.client, upload(service.client, id=new_name())
    request = {"dataset_id": name, "k": 2}
    source = {"job_id": run(client, request)["id"]}
    run(client, source, "evaluate")
    for column, choice in (("a", {}), ("b", {"columns": ["b"]})):
        client.delete(f"/v1/datasets/{name}")
        problem(client.post("/v1/kmeans", json=request), 404, "dataset_not_found")
        upload(client, f"{column}\n1.5\n5\n9\n".encode(), id=name)
        assert run(client, request | choice)["result"]["features"] == [column]
    problem(client.post("/v1/evaluate", json=source), 410, "rows_gone")
    client.delete(f"/v1/jobs/{source['job_id']}")
    problem(client.post("/v1/evaluate", json=source), 404, "job_not_found")


def test_deleting_and_expiring_free_the_files(service):
    client, storage = service.client, service.data_dir / "storage"
    before = stored(storage)
    name = upload(client)
    job = run(client, {"dataset_id": name, "k": 2})
    assert stored(storage) - before
    client.delete(f"/v1/datasets/{name}")
    client.delete(job["links"]["job"])
    assert not stored(storage) - before

    name = upload(client, ttl_seconds=0.2)
    job = run(client, {"data": [[1.0], [2.0]], "k": 1, "ttl_seconds": 0.2})
    assert job["expires_at"] > job["finished_at"]
    eventually(lambda: not stored(storage) - before)
    problem(client.get(f"/v1/datasets/{name}"), 404, "dataset_not_found")
    problem(client.get(job["links"]["job"]), 404, "job_not_found")


def test_an_interrupted_upload_leaves_nothing(service):
    storage, address = service.data_dir / "storage", service.client.base_url
    before = stored(storage)
    with socket.create_connection((address.host, address.port)) as connection:
        head = b"POST /v1/datasets HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999999\r\n\r\n"
        connection.sendall(head + b"1,2\n" * 1_000_000)
        eventually(lambda: stored(storage) - before)
    eventually(lambda: not stored(storage) - before)
