import httpx
import pytest
from click.testing import CliRunner

from benchmarks.deployment import temporary_service
from service.cli.main import main
from tests.service.calls import PEOPLE, SMALL_JOB, problem, run, upload

KEYS = {"alice": "first-secret", "bob": "second:secret"}


@pytest.fixture(scope="module")
def keyed():
    keys = ",".join(f"{name}:{secret}" for name, secret in KEYS.items())
    with temporary_service("--api-keys", keys) as running:
        yield running


@pytest.fixture
def tenants(keyed):
    alice, bob = (
        httpx.Client(
            base_url=keyed.url,
            headers={"Authorization": f"Bearer {secret}"},
            timeout=300,
            trust_env=False,
        )
        for secret in KEYS.values()
    )
    with alice, bob:
        yield alice, bob


@pytest.mark.parametrize("header", [None, "Bearer first-secre", "Bearer", "Basic first-secret"])
def test_everything_under_v1_needs_a_key(keyed, header):
    headers = {"Authorization": header} if header else {}
    for path, operations in keyed.client.get("/openapi.json").json()["paths"].items():
        for method in operations:
            response = keyed.client.request(method, path, headers=headers)
            if path.startswith("/v1"):
                problem(response, 401, "unauthorized")
                assert response.headers["WWW-Authenticate"] == "Bearer"
            else:
                assert response.status_code == 200


def test_a_tenant_sees_nothing_of_another(keyed, tenants):
    alice, bob = tenants
    upload(alice, id="people")
    job = run(alice, {"dataset_id": "people", "k": 2})
    assert bob.get("/v1/jobs").json()["items"] == bob.get("/v1/datasets").json()["items"] == []
    names = {"job_id": job["id"], "dataset_id": "people", "name": "labels"}
    for path, operations in keyed.client.get("/openapi.json").json()["paths"].items():
        for method in operations if "{" in path else ():
            url = path.format(**names | {"name": "clusters"} if "plots" in path else names)
            assert bob.request(method, url).status_code == 404, (method, path)
    problem(bob.post("/v1/kmeans", json={"dataset_id": "people", "k": 2}), 404, "dataset_not_found")
    problem(
        bob.post("/v1/assign", json={"job_id": job["id"], "data": [[1, 2]]}), 404, "job_not_found"
    )
    upload(bob, PEOPLE + b"flo,1,2\n", id="people")
    assert alice.get("/v1/datasets/people").json()["rows"] == 5

    same_key = {"json": SMALL_JOB, "headers": {"Idempotency-Key": "once"}}
    assert len({tenant.post("/v1/kmeans", **same_key).json()["id"] for tenant in tenants}) == 2
    assert not any(secret in keyed.log.read_text() for secret in KEYS.values())


@pytest.mark.parametrize(
    ("headers", "code"),
    [
        ({"Host": "pages.invalid"}, "foreign_host"),
        ({"Host": "localhost.pages.invalid:8000"}, "foreign_host"),
        ({"Origin": "https://pages.invalid"}, "foreign_origin"),
        ({"Origin": "null"}, "foreign_origin"),
    ],
)
def test_without_keys_a_web_page_cannot_drive_it(service, headers, code):
    problem(service.client.post("/v1/kmeans", json=SMALL_JOB, headers=headers), 403, code)


@pytest.mark.parametrize("host", ["localhost:9000", "127.0.0.1", "[::1]:9000"])
def test_its_own_pages_can(service, host):
    headers = {"Host": host, "Origin": f"http://{host}"}
    assert service.client.get("/v1/jobs", headers=headers).status_code == 200


def test_listening_beyond_loopback_needs_keys(tmp_path):
    outcome = CliRunner().invoke(
        main, ["api", "--host", "0.0.0.0", "--redis-url", "none", "--storage-url", str(tmp_path)]
    )
    assert outcome.exit_code == 2
    assert "--allow-anonymous" in outcome.output


@pytest.mark.parametrize("keys", ["hush", "../up:hush", "a:hush,b:hush", "a:", "storage-id:hush"])
def test_faulty_keys_are_refused_without_being_shown(keys):
    outcome = CliRunner().invoke(main, ["api"], env={"CLUSTERING_API_KEYS": keys} | _STORE)
    assert outcome.exit_code == 2
    assert "entry" in outcome.output
    assert "hush" not in outcome.output


_STORE = {"CLUSTERING_REDIS_URL": "none", "CLUSTERING_STORAGE_URL": "none"}
