"""The k-means route, from request to prediction."""

import numpy as np
import pytest
from pydantic import ValidationError
from sklearn.datasets import load_iris

from service.contract.problem import ProblemError
from tests.algorithms.jobs import predict, run

IRIS, SPECIES = load_iris(return_X_y=True)


def test_given_centres_imply_k_and_keep_their_order():
    model = run("kmeans", IRIS, initial_centers=IRIS[[0, 50, 100]].tolist(), history=True)
    result = model.result("")
    assert result["cost"] == pytest.approx(78.8514, rel=1e-6)
    assert result["sizes"].tolist() == [50, 62, 38]
    assert len(result["history"]) == result["iterations"]
    np.testing.assert_array_equal(result["history"][-1]["centers"], result["centers"])


def test_given_centres_are_in_the_uploads_units():
    fitted = run("kmeans", IRIS, k=3, scale="standard")
    again = run(
        "kmeans",
        IRIS,
        initial_centers=fitted.array("centers").tolist(),
        scale="standard",
        max_iter=1,
    )
    np.testing.assert_array_equal(again.array("labels"), fitted.array("labels"))
    assert again.header.members["converged"]


def test_a_few_labelled_rows_name_the_clusters():
    known = np.where(np.arange(150) % 25 == 0, 10 * (SPECIES + 1), np.nan)
    model = run("kmeans", np.column_stack([IRIS, known]), initial_label_column="x5")
    names = np.array(model.header.members["cluster_names"])[model.array("labels")]
    assert (names.astype(int) == 10 * (SPECIES + 1)).mean() > 0.85


@pytest.mark.parametrize("unit", [1, 1e-200, 1e200])
def test_the_cost_is_in_units_of_the_weights(unit):
    weights = np.arange(150) % 3
    model = run("kmeans", np.column_stack([IRIS, weights * unit]), k=4, weight_column="x5")
    copied = run("kmeans", np.repeat(IRIS, weights, axis=0), k=4)
    assert model.header.members["cost"] / unit == pytest.approx(copied.header.members["cost"])
    np.testing.assert_allclose(model.array("centers"), copied.array("centers"))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_predict_breaks_ties_as_the_fit_did(metric, dtype):
    tied_rows = [[1, 1, 0], [2, 2, 0]]
    x = np.array([[1, 0, 1], [0, 1, 1], [0, 1, 1], *tied_rows], dtype)
    model = run("kmeans", x, k=2, metric=metric, weight_column="x3")
    labels = model.array("labels").tolist()
    assert predict(model, x[:, :2])["labels"].tolist() == labels
    assert [predict(model, row[None, :2])["labels"][0] for row in x] == labels


def test_too_few_distinct_rows_and_too_few_steps_are_warned_of():
    repeats = run("kmeans", np.repeat(IRIS[:3], 20, axis=0), k=5)
    unfinished = run("kmeans", IRIS, initial_centers=IRIS[:3].tolist(), max_iter=2)
    assert "fewer_clusters" in [warning.code for warning in repeats.warnings]
    for model in unfinished, run("kmeans", IRIS, k=3, criterion="determinant", max_iter=1):
        assert "not_converged" in [warning.code for warning in model.warnings]


@pytest.mark.parametrize(
    ("last_column", "request_", "words"),
    [
        (1, {}, "Give k"),
        (1, {"k": 4}, "only 3 rows"),
        (1, {"k": 2, "initial_centers": [[0, 0, 0]]}, "Leave out k"),
        (1, {"initial_centers": [[0, 0, 0], [1, 1]]}, "initial_centers[1]"),
        (1, {"initial_centers": [[0, 1e300, 0]]}, "initial_centers[0][1]"),
        (1, {"initial_centers": [[0, 0, 0]], "metric": "cosine"}, "no direction"),
        (1, {"k": 3, "initial_label_column": "x3"}, "has 1 labels"),
        (-1, {"k": 2, "weight_column": "x3"}, "goes down to -1"),
        (0, {"k": 2, "weight_column": "x3"}, "zero throughout"),
        ([1, np.nan, 1], {"k": 2, "weight_column": "x3"}, "row 1"),
        (0, {"k": 2, "metric": "cosine"}, "row 0"),
        (1, {"k": 2, "criterion": "determinant", "init": "random"}, "does not take init"),
    ],
)
def test_refusals_name_the_fault(last_column, request_, words):
    x = np.column_stack([[0, 1, 2], [0, 3, 1], np.broadcast_to(last_column, 3)]).astype(float)
    with pytest.raises(ProblemError) as refusal:
        run("kmeans", x, **request_)
    assert words in refusal.value.problem.detail


def test_a_history_is_limited_by_all_the_steps_allowed():
    with pytest.raises(ProblemError, match="max_iter of at most 139,810"):
        run("kmeans", IRIS, k=30, effort="plain", max_iter=200_000, history=True)


def test_a_metric_without_means_points_to_medoids():
    with pytest.raises(ValidationError, match="kmedoids"):
        run("kmeans", IRIS, k=2, metric="tanimoto")
