"""Plots and the report over HTTP."""

import html
import io
import json
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from matplotlib.image import imread

from tests.reports.subjects import svg_texts
from tests.service.calls import PEOPLE, endless_job, problem, run, submit, upload


@pytest.fixture(scope="module")
def tree(service):
    return run(service.client, {"dataset_id": upload(service.client), "k": 2}, "agglomerative")


def plot_links(job):
    return {name: url for name, url in job["links"].items() if name.endswith("_plot")}


def test_every_linked_plot_comes_as_svg_and_as_png(service, tree):
    links = plot_links(tree)
    assert len(links) == 4
    for url in links.values():
        drawing, bitmap = service.client.get(url), service.client.get(url.replace(".svg", ".png"))
        assert drawing.headers["Content-Type"] == "image/svg+xml"
        assert "Cluster 1" in svg_texts(drawing.content)
        assert bitmap.headers["Content-Type"] == "image/png"
        assert imread(io.BytesIO(bitmap.content)).shape[1] == 1280


def test_plots_asked_for_together_equal_those_asked_for_in_turn(service, tree):
    urls = list(plot_links(tree).values())
    with ThreadPoolExecutor(8) as pool:
        together = [answer.content for answer in pool.map(service.client.get, 2 * urls)]
    assert together == 2 * [service.client.get(url).content for url in urls]


@pytest.mark.parametrize(
    ("path", "status", "code", "hint"),
    [
        ("curve.svg", 404, "no_such_plot", "clusters, dendrogram, silhouette, profile"),
        ("pie.png", 422, "invalid_request", "'dendrogram'"),
        ("clusters.svg?x=hieght", 422, "unknown_column", "Did you mean 'height'?"),
        ("clusters.svg?color=age", 422, "unknown_column", "'age'"),
        ("profile.svg?color=id", 422, "invalid_request", "only to the clusters plot"),
    ],
)
def test_a_plot_that_cannot_be_drawn_says_what_can(service, tree, path, status, code, hint):
    assert hint in problem(service.client.get(f"/v1/jobs/{tree['id']}/plots/{path}"), status, code)


def test_the_api_starts_without_matplotlib():
    program = "import sys, service.api.app; sys.exit('matplotlib' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_job_without_a_result_has_no_report(service):
    url = submit(service.client, endless_job(service.client))
    assert "report" not in service.client.post(f"{url}/cancel").json()["links"]
    for path in ("report", "plots/clusters.png"):
        problem(service.client.get(f"{url}/{path}"), 409, "job_not_succeeded")


def test_the_tree_and_the_report_outlive_the_dataset(service):
    dataset = upload(service.client)
    links = run(service.client, {"dataset_id": dataset, "height": 20}, "agglomerative")["links"]
    service.client.delete(f"/v1/datasets/{dataset}")
    for name in ("clusters_plot", "silhouette_plot", "profile_plot"):
        problem(service.client.get(links[name]), 410, "rows_gone")
    texts = svg_texts(service.client.get(links["dendrogram_plot"]).content)
    assert {"ann", "The dashed line, at 20, cuts it into 2 clusters."} <= set(texts)
    assert "2 clusters in 5 rows" in service.client.get(links["report"]).text


def test_the_reports_request_reproduces_the_result(service):
    dataset = upload(service.client, PEOPLE.replace(b"height", b"it's $HOME"))
    body = {"dataset_id": dataset, "k": 3, "columns": ["it's $HOME", "weight"], "scale": "minmax"}
    job = run(service.client, body)
    page = service.client.get(job["links"]["report"]).text
    _, url, _, request = shlex.split(html.unescape(re.findall(r"<pre>(.*?)</pre>", page, re.S)[-1]))
    assert url.startswith(f"{service.url}/v1/kmeans")
    again = service.client.post(url, json=json.loads(request)).json()
    assert again["parameters"] == job["parameters"]
    assert again["result"]["centers"] == job["result"]["centers"]
