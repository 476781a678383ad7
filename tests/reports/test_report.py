"""What the report says, for every route and for awkward data."""

import base64
import html
import re
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest
from scipy.spatial.distance import mahalanobis

from service.algorithms.catalog import CATALOG
from service.algorithms.warmup import run_on_matrix, trial_data
from service.contract.problem import ProblemError
from service.reports.catalog import plots_of
from service.reports.page.document import write_report
from service.reports.page.origin import Origin
from service.reports.subject import Subject
from service.tables.parsing.inline import matrix_table
from tests.reports.subjects import blobs, fitted, svg_texts

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

ORIGIN = Origin("job", "rows", {}, False, datetime(2030, 1, 1, tzinfo=UTC), "http://here", False)
GONE = ProblemError("rows_gone", "The rows have been deleted.", 410)


def read(subject, origin=ORIGIN):
    """The report's words, and its plots by name."""
    page = write_report(subject, origin).decode()
    pictures = re.findall(r'id="(\w+)-plot".*?base64,([^"]*)', page, re.DOTALL)
    plots = {name: svg_texts(base64.b64decode(svg)) for name, svg in pictures}
    body = re.sub(r"<[^>]*>", " ", page.partition("<main>")[2])
    words = " ".join(html.unescape(body).split())
    assert not re.search(r"\b(nan|inf|None)\b", " ".join([words, *map(str, plots.values())]))
    return words, plots


@pytest.mark.parametrize("spec", CATALOG.values(), ids=CATALOG)
def test_every_route_has_a_report_with_its_plots_and_one_without_its_rows(spec):
    x = trial_data(spec.trials[0])
    model = run_on_matrix(spec, dict(spec.trials[0].parameters), x)
    words, plots = read(Subject(model, matrix_table(x)))
    assert plots.keys() == set(plots_of(model))
    assert f"{len(x):,} rows" in words
    words, plots = read(Subject(model, GONE))
    assert "have been deleted" in words
    assert plots.keys() >= {"dendrogram", "curve"} & set(plots_of(model))
    for cluster in model.header.members.get("clusters", [])[:3]:
        assert ", ".join(cluster["typical_rows"]) in words


AWKWARD = {
    "one row": ("agglomerative", np.ones((1, 2)), {"k": 1}, "1 cluster in 1 row"),
    "one row of bits": ("agglomerative", np.ones((1, 2)), {"metric": "hamming"}, "A tree of 1 row"),
    "equal rows": ("agglomerative", np.ones((70, 3)), {"k": 2}, "2 clusters in 70 rows"),
    "equal bits": ("agglomerative", np.ones((9, 3)), {"k": 2, "metric": "tanimoto"}, "First rows"),
    "a normal of no spread": ("mvn", np.ones((5, 2)), {}, "singular"),
    "a normal on a line": ("mvn", np.arange(10.0).reshape(5, 2), {}, "Strongest correlations"),
    "one cluster": ("kmeans", blobs(30, 2), {"k": 1}, "form a single cluster"),
    "each row alone": ("kmeans", blobs(5, 2), {"k": 5}, "5 clusters of 1 row each"),
    "only noise": ("hdbscan", blobs(80, 2, 1), {"min_cluster_size": 50}, "No clusters in 80"),
    "huge": ("kmeans", blobs(30, 2) * 1e200, {"k": 3, "scale": "standard"}, "e+20"),
    "tiny": ("gaussian-mixture", blobs(60, 2) * 1e-100, {"k": 3}, "e-100"),
    "far from zero": ("kmeans", blobs(30, 1) + 1.7e9, {"k": 2}, "1,700,000,00"),
    "wide": ("kmeans", blobs(40, 5000), {"k": 3}, "4,992 more columns"),
    "thousands": ("agglomerative", blobs(4000, 2), {"k": 2500}, "20 largest of 2,500 clusters"),
    "directions": ("kmeans", blobs(50, 4), {"k": 3, "metric": "cosine"}, "cosine distance"),
}


@pytest.mark.parametrize(("route", "x", "request_", "phrase"), AWKWARD.values(), ids=AWKWARD)
def test_awkward_data_has_a_whole_report(route, x, request_, phrase):
    subject = fitted(route, x, **request_)
    words, plots = read(subject)
    assert phrase in words
    assert plots.keys() == set(plots_of(subject.model))


def shoppers():
    rich = [{"income": 90 + n % 3, "region": "north"} for n in range(12)]
    poor = [{"income": 20 + n % 3, "region": "south"} for n in range(6)]
    rows = [{"income": None, "region": None}, *rich, *poor]
    return [{"id": f"c{number}", **row} for number, row in enumerate(rows)]


@pytest.mark.parametrize(
    ("route", "request_"),
    [
        ("kmeans", {"columns": ["income", "region"], "scale": "standard", "missing": "drop"}),
        ("agglomerative", {"metric": "gower"}),
    ],
)
def test_clusters_are_described_in_the_datas_own_terms(route, request_):
    words, _ = read(fitted(route, shoppers(), k=2, **request_))
    assert "2 clusters in 18 rows" in words
    assert "The largest holds 12 rows (67%) and the smallest 6 (33%)" in words
    assert "Low income: 21.0 on average, against 67.7 overall" in words
    assert "Always region=south: 100% of its rows, against 33% overall" in words
    assert "Never region=north" not in words
    assert "c14 21 south" in words
    assert "It left out 1 row for missing values" in words
    assert "Left out and labelled -1" in words


def test_a_normals_report_lists_the_row_that_breaks_the_pattern_first():
    x = blobs(200, 1, 1) + blobs(200, 2, 1, seed=1) / 20
    x[57] = x.mean(axis=0) + np.array([1, -1])  # ordinary in each column alone
    words, _ = read(fitted("mvn", x))
    distance = mahalanobis(x[57], x.mean(axis=0), np.linalg.inv(np.cov(x.T, bias=True)))
    assert f"Row Distance x1 x2 57 {distance:.1f}" in words


def test_an_evaluation_has_its_confusion_table_and_keeps_its_silhouettes_without_the_rows():
    request = {"label_column": "region", "reference_column": "region", "missing": "drop"}
    subject = fitted("evaluate", shoppers(), **request)
    words, plots = read(Subject(subject.model, GONE))
    assert "Cluster north south 0: north 12 0 1: south 0 6" in words
    assert list(plots) == ["silhouette"]


def test_the_request_says_what_it_leaves_out():
    request = {"k": 2, "labels": [0] * 5000, "ttl_seconds": 5}
    origin = replace(ORIGIN, request=request, had_inline_rows=True, needs_key=True)
    words, _ = read(fitted("mvn", blobs(9, 2)), origin)
    assert """-H "Authorization: Bearer $KEY" --json '{ "k": 2 }'""" in words
    assert "Too long to print: labels" in words
    assert "add them again as data or records" in words


def test_a_report_from_a_temporary_service_quotes_the_command_line():
    request = {"dataset_id": "a", "k": 3, "columns": ["a,b"], "history": True, "scale": "robust"}
    origin = replace(ORIGIN, request=request, local_file="my rows.csv")
    words, _ = read(fitted("mvn", blobs(9, 2)), origin)
    flags = """--k 3 --columns '["a,b"]' --history --scale robust"""
    assert f"clustering-service run mvn 'my rows.csv' {flags}" in words
    assert "http://here" not in words
