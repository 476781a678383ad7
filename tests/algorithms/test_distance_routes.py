"""kmedoids, threshold and evaluate, from request to prediction."""

from unittest.mock import Mock

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn import metrics
from sklearn.datasets import load_iris

from service.algorithms import usage
from service.algorithms.specs import kmedoids
from service.algorithms.warmup import run_on_matrix, trial_data
from service.contract.dataset import ReadOptions
from service.contract.parameters import InlineRows
from service.contract.problem import ProblemError
from service.core.medoids import search
from service.tables.parsing.ingest import ingest_file
from service.tables.table import Table
from tests.algorithms.jobs import run_on_table
from tests.samples import padded

IRIS, SPECIES = load_iris(return_X_y=True)
WIDTHS = [1, 2, 16, 128]
DETERMINANT_SCORES = ["log_det_within", "invariant_trace", "invariant_total", "det_ratio"]


@pytest.fixture
def iris_distances(tmp_path):
    np.save(upload := tmp_path / "upload.npy", cdist(IRIS, IRIS, "cityblock"))
    (folder := tmp_path / "table").mkdir()
    ingest_file(upload, ReadOptions(kind="distances"), folder, max_bytes=2**30, max_columns=999)
    return Table.open(folder)


def scores(model):
    return model.header.members["scores"]


def warned(model, code):
    return " ".join(warning.message for warning in model.warnings if warning.code == code)


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize(("dtype", "offset"), [(np.float64, 1.7e9), (np.float32, 1e7)])
def test_a_large_offset_changes_no_cost_or_score(width, dtype, offset):
    x = padded(np.array([0, 1, 2, 10, 11, 12]) + offset, width, dtype)
    fitted = run_on_table("kmedoids", x, k=2)
    assert fitted.header.members["cost"] == 4
    assert (
        usage.predict(fitted, InlineRows(data=x.tolist()))["labels"].tolist() == [0] * 3 + [1] * 3
    )
    found = scores(run_on_table("evaluate", x, fitted))
    assert found["sse"] == found["min_variance"] == 4
    assert found["silhouette"] == pytest.approx(0.866, abs=5e-4)
    assert run_on_table("threshold", x, max_distance=1.0).array("sizes").tolist() == [3, 3]


@pytest.mark.parametrize("width", WIDTHS)
def test_small_gaps_count_beside_a_huge_one(width):
    x = padded([0, 0, 0, 0, 1e10, 1e10 + 1, 1e10 + 10, 1e10 + 11], width)
    fitted = run_on_table("kmedoids", x, k=3)
    assert fitted.header.members["cost"] == 2
    assert scores(run_on_table("evaluate", x, fitted))["sse"] == 1


@pytest.mark.parametrize(
    "options",
    [
        {"metric": "gower"},
        {"metric": "manhattan", "scale": "standard", "missing": "median"},
        {"metric": "mahalanobis", "missing": "drop"},
    ],
)
def test_medoids_predict_their_own_mixed_rows(options):
    random = np.random.default_rng(0)
    records = [
        {"a": int(a), "b": None if row % 9 == 0 else int(b), "c": "xyz"[c]}
        for row, (a, b, c) in enumerate(random.integers(3, size=(60, 3)))
    ]
    model = run_on_table("kmedoids", records, k=5, columns=["a", "b", "c"], **options)
    labels = model.array("labels")
    assert labels[model.array("medoids")].tolist() == list(range(5))
    assert usage.predict(model, InlineRows(records=records))["labels"].tolist() == labels.tolist()
    singly = [usage.predict(model, InlineRows(records=[row]))["labels"][0] for row in records]
    assert singly == labels.tolist()


@pytest.mark.parametrize("metric", ["tanimoto", "shared_fraction", "hamming", "gower"])
@pytest.mark.parametrize("k", [4, 6])
def test_yes_no_rows_give_distinct_medoids_in_their_own_clusters(metric, k):
    x = np.random.default_rng(0).integers(2, size=(40, 2)).astype(float)
    model = run_on_table("kmedoids", x, k=k, metric=metric)
    medoids = model.array("medoids")
    assert model.array("labels")[medoids].tolist() == [0, 1, 2, 3]
    assert len(np.unique(x[medoids], axis=0)) == 4
    assert bool(warned(model, "fewer_clusters")) == (k > 4)


def test_medoids_fall_back_on_a_sample_when_the_matrix_does_not_fit():
    x = np.random.default_rng(0).normal(size=(9000, 2))
    model = run_on_table("kmedoids", x, k=3, memory=200 * 2**20)
    assert model.header.members["sample_size"] < 9000
    assert "9,000" in warned(model, "sampled")
    expected = cdist(x[model.array("medoids")], x)
    np.testing.assert_array_equal(model.array("labels"), expected.argmin(axis=0))
    assert model.header.members["cost"] == pytest.approx(expected.min(axis=0).sum())


def test_a_distance_matrix_gives_the_answers_of_its_rows(iris_distances):
    for route, request in ("kmedoids", {"k": 3}), ("threshold", {"max_distance": 0.6}):
        given = run_on_table(route, iris_distances, **request)
        measured = run_on_table(route, IRIS, metric="manhattan", **request)
        np.testing.assert_array_equal(given.array("labels"), measured.array("labels"))
        assert "predict" not in given.abilities
    judged = run_on_table("evaluate", iris_distances, labels=SPECIES.tolist())
    expected = metrics.silhouette_score(IRIS, SPECIES, metric="manhattan")
    assert scores(judged)["silhouette"] == pytest.approx(expected)
    assert scores(judged)["sse"] is None
    assert "sse" in warned(judged, "undefined_score")


@pytest.mark.parametrize(
    ("route", "request_", "said"),
    [
        ("kmedoids", {"k": 2, "metric": "minkowski"}, "Give p"),
        ("kmedoids", {"k": 2, "p": 3.0}, "p has no meaning"),
        ("kmedoids", {"k": 3, "sample_size": 2}, "sample_size"),
        ("kmedoids", {"k": 2, "metric": "cosine"}, "row 2"),
        ("threshold", {"max_distance": 1.0, "metric": "correlation"}, "row 2"),
        ("threshold", {"max_distance": 1.0, "metric": "tanimoto"}, "gower"),
        ("evaluate", {"labels": [-1, 1, 0, 1], "metric": "cosine"}, "row 2"),
        ("evaluate", {"labels": [0, 1]}, "2 entries"),
        ("evaluate", {"labels": [-1] * 4}, "Label at least one"),
    ],
)
def test_refusals_say_where_and_what_to_do(route, request_, said):
    with pytest.raises(ProblemError) as refusal:
        run_on_table(route, np.array([[1.0, 2], [3, 1], [0, 0], [5, 9]]), **request_)
    assert refusal.value.problem.status == 422
    assert said in refusal.value.problem.detail


@pytest.mark.parametrize("width", [4, 128])
@pytest.mark.parametrize("method", ["connected", "butina"])
@pytest.mark.parametrize("metric", ["cosine", "correlation"])
def test_multiples_of_a_row_are_joined_at_a_distance_of_zero(metric, method, width):
    random = np.random.default_rng(0)
    x = random.normal(size=(3, width)).repeat(20, axis=0) * random.uniform(0.5, 3, (60, 1))
    model = run_on_table("threshold", x, max_distance=0.0, metric=metric, method=method)
    assert model.array("labels").tolist() == [0] * 20 + [1] * 20 + [2] * 20


def test_butina_reads_fingerprints_and_returns_its_centres():
    prints = ["0" * 320, "0" * 320, "1" * 300 + "0" * 20, "1" * 210 + "0" * 110]
    records = [{"bits": bits} for bits in prints]
    model = run_on_table("threshold", records, max_distance=0.3, metric="tanimoto", method="butina")
    assert model.array("labels").tolist() == [0, 0, 1, 1]
    assert model.array("medoids").tolist() == [1, 3]
    assert model.array("distances").tolist() == [0, 0, 0.3, 0]


def test_scores_equal_scikit_learn_s_and_their_definitions():
    labels = np.digitize(IRIS[:, 2], [2.5, 5.1])
    left_out = np.append(np.where(labels == 2, 7, labels), -1).tolist()
    x, reference = np.vstack([IRIS, [99] * 4]), [*SPECIES.tolist(), 0]
    model = run_on_table("evaluate", x, labels=left_out, reference_labels=reference)
    total = np.cov(IRIS.T, bias=True) * 150
    within = sum(np.cov(IRIS[labels == j].T, bias=True) * (labels == j).sum() for j in range(3))
    assert scores(model) == pytest.approx(
        {
            **dict.fromkeys(["sse", "min_variance", "trace_within"], within.trace()),
            "trace_between": (total - within).trace(),
            "log_det_within": np.linalg.slogdet(within)[1],
            "invariant_trace": np.linalg.solve(within, total - within).trace(),
            "invariant_total": np.linalg.solve(total, within).trace(),
            "det_ratio": np.linalg.det(within) / np.linalg.det(total),
            "silhouette": metrics.silhouette_score(IRIS, labels),
            "calinski_harabasz": metrics.calinski_harabasz_score(IRIS, labels),
            "davies_bouldin": metrics.davies_bouldin_score(IRIS, labels),
            "adjusted_rand": metrics.adjusted_rand_score(SPECIES, labels),
            "normalized_mutual_info": metrics.normalized_mutual_info_score(SPECIES, labels),
        }
    )
    np.testing.assert_allclose(model.array("within_scatter"), within)
    np.testing.assert_allclose(model.array("total_scatter"), total)
    widths = np.append(metrics.silhouette_samples(IRIS, labels), np.nan)
    np.testing.assert_allclose(model.array("silhouettes"), widths)
    assert model.header.members["cluster_names"] == ["0", "1", "7"]


@pytest.mark.parametrize("labels", [[0, 1, 1, -1, 0, 2, 0], [0] * 7, [-1] * 6 + [0]])
def test_the_scatter_of_few_wide_rows_is_served_whole(labels):
    x, labels = np.random.default_rng(0).normal(size=(7, 12)) * 5 + 100, np.array(labels)
    model = run_on_table("evaluate", x, labels=labels.tolist())

    def scatter(rows):
        return (rows - rows.mean(axis=0)).T @ (rows - rows.mean(axis=0))

    total = scatter(x[labels >= 0])
    within = sum(scatter(x[labels == label]) for label in range(labels.max() + 1))
    for name, matrix in ("within", within), ("between", total - within), ("total", total):
        assert model.layout(f"{name}_scatter")["shape"] == [12, 12]
        np.testing.assert_allclose(model.array(f"{name}_scatter"), matrix, atol=1e-9)
        page = model.array_page(f"{name}_scatter", 9)["values"]
        np.testing.assert_allclose(page, matrix[9:].ravel(), atol=1e-9)
    assert scores(model)["log_det_within"] is None


def test_columns_name_the_clusters_and_the_classes():
    rows = [(0, "b", "cat"), (1, "b", "cat"), (2, "b", "dog"), (9, "a", "dog"), (5, "-1", "cat")]
    records = [{"x": x, "group": group, "kind": kind} for x, group, kind in rows]
    model = run_on_table("evaluate", records, label_column="group", reference_column="kind")
    members = model.header.members
    assert model.array("labels").tolist() == [1, 1, 1, 0, -1]
    assert (members["cluster_names"], members["reference_names"]) == (["a", "b"], ["cat", "dog"])
    assert model.array("confusion").tolist() == [[0, 1], [2, 1]]
    assert members["majority_labels"] == ["dog", "cat"]


def test_a_job_lends_its_preparation_and_metric():
    fitted = run_on_table("kmedoids", IRIS, k=3, metric="minkowski", p=3.0, scale="minmax")
    scaled = (IRIS - IRIS.min(axis=0)) / np.ptp(IRIS, axis=0)
    expected = metrics.silhouette_score(scaled, fitted.array("labels"), metric="minkowski", p=3)
    assert scores(run_on_table("evaluate", IRIS, fitted))["silhouette"] == pytest.approx(expected)


def test_invariant_scores_survive_a_linear_map_and_wild_units():
    mapped = IRIS @ np.random.default_rng(0).normal(size=(4, 4)) * [1e5, 1e-2, 1, 1]
    before, after = (
        scores(run_on_table("evaluate", x, labels=SPECIES.tolist())) for x in (IRIS, mapped)
    )
    for name in DETERMINANT_SCORES[1:]:
        assert after[name] == pytest.approx(before[name])


@pytest.mark.parametrize("decimals", [6, 15])
def test_a_redundant_column_leaves_no_determinant_scores(decimals):
    x = np.random.default_rng(0).normal(size=(150, 2)) + 3 * SPECIES[:, None]
    model = run_on_table(
        "evaluate", np.column_stack([x, x.sum(1).round(decimals)]), labels=SPECIES.tolist()
    )
    assert [name for name, score in scores(model).items() if score is None] == DETERMINANT_SCORES
    assert "singular" in warned(model, "undefined_score")


@pytest.mark.parametrize("labels", [[0] * 4, [0, 1, 2, 3]])
def test_degenerate_labellings_give_reasons_instead_of_failing(labels):
    model = run_on_table("evaluate", padded([0, 1, 5, 5], 1), labels=labels)
    for name in "silhouette", "calinski_harabasz", "davies_bouldin":
        assert scores(model)[name] is None
        assert name in warned(model, "undefined_score")


def test_a_sampled_silhouette_keeps_a_tiny_cluster_and_says_so():
    x = np.append(np.random.default_rng(0).normal(size=200_000), [9, 9.1, 9.2])[:, None]
    labels = np.repeat([0, 1], [200_000, 3])
    model = run_on_table(
        "evaluate", x, labels=labels.tolist(), sample_size=3000, metric="manhattan"
    )
    assert model.header.members["sample_size"] == 3000
    assert "3,000 of the 200,003" in warned(model, "sampled")
    assert (model.array("silhouettes")[-3:] > 0.95).all()
    assert scores(model)["silhouette"] == pytest.approx(0.87, abs=0.02)
    assert scores(model)["min_variance"] == pytest.approx(scores(model)["sse"], rel=0.1)


def test_a_trial_of_kmedoids_compiles_the_relaxation(monkeypatch):
    monkeypatch.setattr(search, "relax", relax := Mock(wraps=search.relax))
    for trial in kmedoids.SPEC.trials:
        run_on_matrix(kmedoids.SPEC, dict(trial.parameters), trial_data(trial))
    assert relax.called
