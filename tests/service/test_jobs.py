import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.deployment import compute_processes, eventually
from service.contract.job import Job, JobList
from tests.service.calls import (
    SMALL_JOB,
    SMALL_JOB_LABELS,
    await_status,
    ended,
    endless_job,
    new_name,
    problem,
    run,
    submit,
    upload,
)


@pytest.fixture(scope="module")
def endless(service):
    return endless_job(service.client)


def test_a_job_is_accepted_and_then_has_its_result(service):
    job = ended(service.client, submit(service.client))
    Job.model_validate(job)
    assert (job["status"], job["progress"], job["attempts"]) == ("succeeded", 1, 1)
    assert job["created_at"] <= job["started_at"] <= job["finished_at"]
    assert job["result"]["labels"] == SMALL_JOB_LABELS
    assert job["parameters"]["seed"] == 0
    assert "data" not in job["parameters"]


def test_arrays_can_be_left_out(service):
    result = service.client.post("/v1/kmeans?wait=200&arrays=false", json=SMALL_JOB).json()[
        "result"
    ]
    assert "labels" not in result
    assert "labels" in [array["name"] for array in result["arrays"]]


def test_long_parameters_are_used_and_echoed_but_not_listed(service):
    rows = np.random.default_rng(0).random((60, 4)).tolist()
    job = run(service.client, {"data": rows, "initial_centers": rows[:30]})
    assert job["result"]["k"] == 30
    assert job["parameters"]["initial_centers"] == rows[:30]
    listed = service.client.get("/v1/jobs?limit=1").json()["items"][0]
    assert listed["id"] == job["id"]
    assert "initial_centers" not in listed["parameters"]


@pytest.mark.parametrize(
    ("body", "place"),
    [
        ('{"k": 1, "data": [[1, 2], [3, NaN]]}', "data[1][1]"),
        ('{"k": 1, "data": [[1e999]]}', "data[0][0]"),
        ('{"k": 1, "data": [[1], [true]]}', "data[1][0]"),
        ('{"k": true, "data": [[1]]}', "`k`"),
        ('{"k": 1, "data": [[1]], "sclae": "none"}', "`scale`"),
        ('{"k": 1}', "dataset_id"),
        ("[]", "object"),
        pytest.param(json.dumps({"columns": [0] * 20_000}), "columns[0]", id="many bad items"),
        pytest.param(json.dumps(dict.fromkeys(range(20_000))), "20,000", id="many bad keys"),
    ],
)
def test_a_faulty_body_names_the_place(service, body, place):
    assert place in problem(service.client.post("/v1/kmeans", content=body), 422, "invalid_request")


@pytest.mark.parametrize("body", [b"", b"{", b"\xff", b'{"records": [{"a": ' + b"[" * 100_000])
def test_what_is_not_json_or_too_deep_is_refused(service, body):
    problem(service.client.post("/v1/kmeans", content=body), 422, "invalid_json")


@pytest.mark.parametrize(
    ("query", "headers", "place"),
    [
        ("wait=301", {}, "wait"),
        ("wait=nan", {}, "wait"),
        ("arrays=maybe", {}, "arrays"),
        ("", {"Idempotency-Key": "k" * 256}, "Idempotency-Key"),
    ],
)
def test_a_faulty_argument_of_a_submission_is_named(service, query, headers, place):
    response = service.client.post(f"/v1/kmeans?{query}", json=SMALL_JOB, headers=headers)
    assert f"`{place}`" in problem(response, 422, "invalid_request")


def test_unknown_things_are_problems(service):
    client = service.client
    problem(client.post("/v1/kmeans", json={"dataset_id": "no", "k": 2}), 404, "dataset_not_found")
    problem(
        client.post("/v1/kmeans", json=SMALL_JOB | {"match_job_id": "no"}), 404, "job_not_found"
    )
    problem(client.get("/v1/jobs/no/events"), 404, "job_not_found")
    problem(client.post("/v1/no"), 404, "not_found")
    problem(client.put("/v1/jobs"), 405, "method_not_allowed")


def test_a_job_that_fails_says_why_and_leaves_the_worker_ready(service):
    body = {"data": [[1.0, 2.0], [0.0, 0.0], [2.0, 1.0]], "k": 2, "metric": "cosine"}
    job = ended(service.client, submit(service.client, body))
    assert (job["status"], job["error"]["status"], job["result"]) == ("failed", 422, None)
    problem(service.client.get(f"/v1/jobs/{job['id']}/arrays/labels"), 409, "job_not_succeeded")
    run(service.client)


def test_an_idempotency_key_makes_one_job_under_concurrent_retries(service):
    def send(body):
        return service.client.post("/v1/kmeans?wait=200", json=body, headers=key)

    key = {"Idempotency-Key": new_name()}
    with ThreadPoolExecutor(12) as callers:
        jobs = [response.json() for response in callers.map(send, [SMALL_JOB] * 12)]
    assert len({job["id"] for job in jobs}) == 1
    assert {job["status"] for job in jobs} == {"succeeded"}
    assert send(dict(reversed(SMALL_JOB.items()))).json()["id"] == jobs[0]["id"]
    problem(send(SMALL_JOB | {"k": 3}), 409, "idempotency_conflict")
    service.client.delete(jobs[0]["links"]["job"])
    assert send(SMALL_JOB | {"k": 3}).status_code == 200


def test_lists_filter_and_page(service):
    def listed(query):
        page = client.get(f"/v1/jobs?{query}").json()
        JobList.model_validate(page)
        assert all(job["result"] is None for job in page["items"])
        return [job["id"] for job in page["items"]], page["next_cursor"]

    client, name = service.client, upload(service.client)
    first, second = (run(client, {"dataset_id": name, "k": k})["id"] for k in (1, 2))
    normal = run(client, {"dataset_id": name}, "mvn")["id"]
    assert listed(f"dataset_id={name}") == ([normal, second, first], None)
    assert listed("algorithm=mvn&limit=1")[0] == [normal]
    assert listed(f"dataset_id={name}&status=queued")[0] == []
    query = f"dataset_id={name}&algorithm=kmeans&status=succeeded&limit=1"
    ids, cursor = listed(query)
    assert (ids, listed(f"{query}&cursor={cursor}")) == ([second], ([first], None))


def test_a_job_borrows_the_rows_of_another(service):
    source = run(service.client)
    scores = run(service.client, {"job_id": source["id"]}, "evaluate")["result"]["scores"]
    assert scores["sse"] == pytest.approx(source["result"]["cost"])


@pytest.mark.parametrize("rows", [5, 650, 700])  # The last is too many to be carried.
def test_inline_rows_last_as_long_as_their_job(service, rows):
    client, x = service.client, np.random.default_rng(rows).random((rows, 3))
    source = run(client, {"data": x.tolist(), "k": 2})
    borrower = run(client, {"job_id": source["id"]}, "mvn")
    for job in (source, borrower):
        lines = client.get(job["links"]["rows"]).text.splitlines()
        np.testing.assert_array_equal(np.loadtxt(lines, delimiter=",", skiprows=1)[:, :3], x)
    scores = run(client, {"job_id": borrower["id"]}, "evaluate")["result"]["scores"]
    assert scores["sse"] == pytest.approx(source["result"]["cost"])

    assert client.delete(source["links"]["job"]).status_code == 204
    problem(client.get(borrower["links"]["rows"]), 410, "rows_gone")
    problem(client.post("/v1/evaluate", json={"job_id": borrower["id"]}), 410, "rows_gone")


def test_a_job_takes_a_long_list_of_columns_from_another(service):
    rows = np.random.default_rng(0).random((20, 120)).tolist()
    columns = [f"x{number}" for number in range(100, 0, -1)]
    source = run(service.client, {"data": rows, "k": 2, "columns": columns})
    job = run(service.client, {"job_id": source["id"]}, "evaluate")
    assert job["result"]["features"] == columns
    assert job["result"]["scores"]["sse"] == pytest.approx(source["result"]["cost"])


def test_small_jobs_pass_a_long_one_and_cancelling_frees_its_cores(service, endless):
    client = service.client
    running, waiting = submit(client, endless), submit(client, endless)
    await_status(client, running, "running")
    before = set(compute_processes(service.pid))
    assert client.get(running, params={"wait": 0.1}).json()["status"] == "running"
    assert run(client)["result"]["labels"] == SMALL_JOB_LABELS
    problem(client.delete(f"/v1/datasets/{endless['dataset_id']}"), 409, "dataset_in_use")

    assert client.post(f"{waiting}/cancel").json()["status"] == "cancelled"
    assert client.delete(running).status_code == 204
    eventually(lambda: len(before - set(compute_processes(service.pid))) == 1)
    assert client.get(waiting).json()["attempts"] == 0
    problem(client.get(running), 404, "job_not_found")


def test_cancelling_an_ended_job_changes_nothing(service):
    job = run(service.client)
    assert service.client.post(f"/v1/jobs/{job['id']}/cancel").json() == job


def test_a_job_stops_at_its_timeout(service, endless):
    before = set(compute_processes(service.pid))
    job = ended(service.client, submit(service.client, endless | {"timeout_seconds": 0.3}))
    assert (job["status"], job["error"]["code"], job["attempts"]) == ("failed", "timeout", 1)
    eventually(lambda: before - set(compute_processes(service.pid)))


def test_events_report_progress_until_the_end(service, endless):
    url, events = submit(service.client, endless), []
    with service.client.stream("GET", f"{url}/events") as response:
        assert response.headers["Content-Type"].startswith("text/event-stream")
        for line in response.iter_lines():
            if line.startswith("data:"):
                events.append(json.loads(line.removeprefix("data:")))
                if events[-1]["progress"] > 0:
                    service.client.post(f"{url}/cancel")
    progress = [event["progress"] for event in events]
    assert progress == sorted(progress)
    assert [event["status"] for event in events[-2:]] == ["running", "cancelled"]


def test_metrics_count_jobs_and_requests(service):
    def read():
        families = text_string_to_metric_families(service.client.get("/metrics").text)
        return {
            (sample.name, *sample.labels.values()): sample.value
            for family in families
            for sample in family.samples
        }

    run(service.client)
    before = read()
    run(service.client)
    after = read()
    for name in (
        ("clustering_jobs_total", "kmeans", "succeeded"),
        ("clustering_job_duration_seconds_count", "kmeans"),
        ("clustering_http_requests_total", "POST", "/v1/kmeans", "200"),
    ):
        assert after[name] == before[name] + 1
    assert after["clustering_workers",] == 1
    assert after["clustering_queue_depth", "small"] == 0


def test_the_log_is_json_with_request_and_job_ids(service):
    def entries():
        lines = map(json.loads, service.log.read_text().splitlines())
        return [entry for entry in lines if entry.get("job_id") == response.json()["id"]]

    response = service.client.post("/v1/kmeans?wait=200", json=SMALL_JOB)
    eventually(lambda: len(entries()) == 2)
    assert response.headers["X-Request-ID"] in [entry.get("request_id") for entry in entries()]
    assert "succeeded" in [entry.get("outcome") for entry in entries()]


def test_the_root_leads_to_docs_that_need_no_other_site(service):
    page = service.client.get("/", follow_redirects=True)
    assert page.url.path == "/docs"
    assert "//" not in page.text
