import csv
import io

import numpy as np
import pytest

from tests.service.calls import problem, run, upload


@pytest.fixture(scope="module")
def people(service):
    return upload(service.client)


@pytest.fixture(scope="module")
def job(service, people):
    return run(service.client, {"dataset_id": people, "k": 2})


def test_every_array_is_the_same_as_npy_and_as_pages(service, job):
    for array in job["result"]["arrays"]:
        whole = np.load(io.BytesIO(service.client.get(array["url"] + ".npy").content))
        assert list(whole.shape) == array["shape"]
        values, offset = [], 0
        while offset is not None:
            page = service.client.get(array["url"], params={"offset": offset, "limit": 2}).json()
            values, offset = values + page["values"], page["next_offset"]
        assert values == pytest.approx(whole.ravel())
        if array["name"] in job["result"]:
            assert np.array_equal(whole, job["result"][array["name"]])


def test_an_unknown_array_is_told_the_known_ones(service, job):
    response = service.client.get(f"/v1/jobs/{job['id']}/arrays/lables.npy")
    assert "labels" in problem(response, 404, "unknown_array")


@pytest.mark.parametrize("query", ["columns=id,weight", "columns=id&columns=weight"])
def test_rows_come_back_with_their_clusters(service, job, query):
    response = service.client.get(f"{job['links']['rows']}?{query}")
    rows = list(csv.DictReader(io.StringIO(response.text)))
    assert response.headers["Content-Type"] == "text/csv; charset=utf-8"
    assert list(rows[0]) == ["id", "weight", "cluster", "distance"]
    assert [int(row["cluster"]) for row in rows] == job["result"]["labels"]


def test_an_unknown_column_is_refused_before_any_row_is_sent(service, job):
    problem(service.client.get(f"{job['links']['rows']}?columns=age"), 422, "unknown_column")


def test_predict_places_new_rows(service, job):
    answer = service.client.post(job["links"]["predict"], json={"data": [[191, 92], [149, 50]]})
    assert answer.json()["labels"] == [1, 0]
    assert service.client.post(job["links"]["predict"], json={}).status_code == 422


def test_a_tree_is_cut_and_written_out(service, people):
    links = run(service.client, {"dataset_id": people}, "agglomerative")["links"]
    cut = service.client.get(links["cut"], params={"k": 2}).json()
    assert cut == {"k": 2, "labels": [0, 0, 0, 1, 1], "sizes": [3, 2]}
    assert service.client.get(links["cut"], params={"height": 20}).json() == cut
    assert "ann:" in service.client.get(links["newick"]).text


def test_a_job_links_only_to_what_its_model_can_do(service, job):
    assert not {"cut", "newick", "decode", "cancel"} & job["links"].keys()
    problem(service.client.get(f"/v1/jobs/{job['id']}/cut?k=2"), 422, "no_tree")
    response = service.client.post(f"/v1/jobs/{job['id']}/decode", json={"codes": [[0]]})
    problem(response, 422, "cannot_decode")
