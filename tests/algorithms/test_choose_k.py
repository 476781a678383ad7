"""Choosing k, from request to answer."""

import numpy as np
import pytest
from pydantic import ValidationError
from sklearn import metrics
from sklearn.datasets import load_iris
from sklearn.metrics import adjusted_rand_score

from service.algorithms.catalog import CATALOG
from service.algorithms.warmup import run_on_matrix
from service.contract.problem import ProblemError
from service.core.choosing.criteria import kmeans_bic
from tests.algorithms.jobs import run, warning_codes

IRIS = load_iris().data
MODELS = ["kmeans", "gaussian-mixture", "kmedoids"]
CRITERIA = ["auto", "knee", "silhouette", "calinski_harabasz", "gap", "bic"]


def choose(x, **request):
    model = run("choose-k", x, **request)
    return model.header.members | {"model": model, "warned": warning_codes(model)}


def column(found, name):
    return [point[name] for point in found["curve"]]


def blobs(k, width, each=40, seed=0):
    """Unit blobs at least 8 apart."""
    random = np.random.default_rng(seed)
    if width == 1:
        centers = 9.0 * np.arange(k)[:, None]
    elif width == 2:
        side = int(np.ceil(np.sqrt(k)))
        centers = 10 * np.column_stack(np.divmod(np.arange(k), side)) + random.random((k, 2)) * 2
    else:
        centers = 8 * np.eye(k, width)
    return centers.repeat(each, axis=0) + random.normal(size=(k * each, width))


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("k", "width"), [(4, 1), (2, 2), (7, 2), (5, 6)])
def test_the_default_rule_finds_the_blobs(model, k, width):
    found = choose(blobs(k, width, each=60), model=model)
    assert (found["k"], found["clear"]) == (k, True)
    assert column(found, "k") == list(range(1, 13))
    assert (np.diff(column(found, "cost")) <= 0).all()


@pytest.mark.parametrize(("k", "width"), [(30, 2), (14, 100)])
def test_the_default_rule_finds_many_blobs_in_a_wide_range(k, width):
    found = choose(blobs(k, width), k_max=45)
    assert (found["k"], found["clear"]) == (k, True)


@pytest.mark.parametrize("criterion", CRITERIA[1:])
def test_each_criterion_picks_the_best_point_of_its_curve(criterion):
    found = choose(blobs(5, 6), criterion=criterion, k_min=3, k_max=9)
    curve = np.array(column(found, criterion)) * (-1 if criterion == "bic" else 1)
    assert (found["k"], found["criterion"]) == (5, criterion)
    assert column(found, "k")[curve.argmax()] == 5


def test_the_criteria_agree_with_scikit_learn_at_every_k():
    curve = choose(IRIS, k_max=5)["curve"]
    assert curve[0]["silhouette"] is curve[0]["calinski_harabasz"] is curve[0]["knee"] is None
    for point in curve[1:]:
        fixed = choose(IRIS, k_min=point["k"], k_max=point["k"])
        labels = fixed["model"].array("labels")
        expected = {
            "silhouette": metrics.silhouette_score(IRIS, labels),
            "calinski_harabasz": metrics.calinski_harabasz_score(IRIS, labels),
        }
        for name, value in expected.items():
            assert fixed["scores"][name] == pytest.approx(value)
            assert point[name] == pytest.approx(value, rel=0.01)


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("kmeans", {}),
        ("kmeans", {"metric": "cosine"}),
        ("gaussian-mixture", {"covariance_type": "tied"}),
        ("kmedoids", {"metric": "manhattan"}),
    ],
)
def test_the_chosen_model_is_that_of_its_own_route(model, settings):
    x, settings = blobs(4, 5), settings | {"scale": "standard", "seed": 3}
    found = choose(x, model=model, **settings)
    own = run_on_matrix(CATALOG[model], settings | {"k": found["k"]}, x)
    assert own.header.members.items() <= found.items()
    assert own.header.kind == found["model"].header.kind
    for name in own.header.arrays:
        np.testing.assert_array_equal(found["model"].array(name), own.array(name))
    cost = found["cost"] if "cost" in found else -found["log_likelihood"]
    assert found["curve"][found["k"] - 1]["cost"] == cost


@pytest.mark.parametrize("k_max", [8, 15, 40])
@pytest.mark.parametrize("draw", ["random", "standard_normal"])
def test_data_without_clusters_is_never_clear(draw, k_max):
    x = getattr(np.random.default_rng(k_max), draw)((400, 2))
    requests = [{"criterion": criterion} for criterion in CRITERIA]
    for request in [*requests, {"model": "kmedoids"}, {"model": "gaussian-mixture"}]:
        found = choose(x, k_max=k_max, **request)
        assert not found["clear"]
        assert "no_clusters" in found["warned"]


@pytest.mark.parametrize(
    ("metric", "width"), [("cosine", 2), ("cosine", 3), ("correlation", 3), ("correlation", 5)]
)
def test_directions_are_clear_only_if_they_bunch(metric, width):
    random = np.random.default_rng(0)
    noise = random.normal(size=(400, width))
    for k_max in 8, 15, 40:
        assert not choose(noise, metric=metric, k_max=k_max)["clear"]
    bunched = noise + 20 * np.vstack([np.eye(2, width), -np.eye(2, width)]).repeat(100, axis=0)
    found = choose(bunched, metric=metric)
    assert (found["k"], found["clear"]) == (4, True)


def test_skewed_data_is_not_taken_for_clusters():
    assert not choose(np.random.default_rng(0).exponential(size=(2000, 3)))["clear"]


@pytest.mark.parametrize("width", [1, 2, 5])
def test_the_stragglers_of_a_long_tail_are_not_taken_for_clusters(width):
    tables = (np.random.default_rng(seed).lognormal(size=(100, width)) for seed in range(20))
    assert not any(choose(x, effort="fast")["clear"] for x in tables)


def test_a_table_of_far_more_columns_than_rows_has_its_groups_found():
    found = choose(blobs(4, 4, each=10) @ np.random.default_rng(0).normal(size=(4, 500)), k_max=8)
    assert (found["k"], found["clear"]) == (4, True)


@pytest.mark.parametrize(
    "request_", [{}, {"model": "gaussian-mixture", "covariance_type": "spherical"}]
)
def test_the_criteria_of_few_wide_rows_are_those_of_all_their_columns(request_):
    x = np.pad(2 * blobs(3, 200, each=20), ((0, 0), (0, 9))) + 1000
    found = choose(x, k_min=3, k_max=3, **request_)
    point, labels = found["curve"][0], found["model"].array("labels")
    assert point["silhouette"] == pytest.approx(metrics.silhouette_score(x, labels))
    assert point["calinski_harabasz"] == pytest.approx(metrics.calinski_harabasz_score(x, labels))
    if not request_:
        assert point["bic"] == pytest.approx(kmeans_bic(found["cost"], np.bincount(labels), 200))


def test_a_range_that_ends_too_soon_asks_for_a_wider_one():
    found = choose(blobs(9, 12), k_max=6)
    assert (found["k"], found["clear"]) == (6, False)
    assert "widen_range" in found["warned"]


def test_a_mixture_is_clear_about_long_parallel_clouds():
    random = np.random.default_rng(0)
    truth = random.integers(2, size=600)
    x = random.normal(size=(600, 2)) * [6, 1] + truth[:, None] * [0, 7]
    found = choose(x, model="gaussian-mixture", k_max=5)
    assert (found["k"], found["clear"]) == (2, True)
    assert adjusted_rand_score(found["model"].array("labels"), truth) > 0.98


@pytest.mark.parametrize("seed", range(4))
def test_a_degenerate_fit_neither_ends_the_sweep_nor_wins_it(seed):
    x = np.random.default_rng(seed).integers(1, 6, size=(30, 5)).astype(float)
    found = choose(x, model="gaussian-mixture", criterion="bic")
    assert column(found, "k") == list(range(1, 13))
    assert all(point["degenerate"] and point["bic"] is None for point in found["curve"][6:])
    assert not found["degenerate"]
    assert (found["model"].array("weights") * 30 > 5).all()
    assert (np.diff(column(found, "cost")) <= 0).all()


def test_a_choice_held_down_by_degenerate_fits_says_so_and_what_helps():
    x = np.column_stack([blobs(3, 2), np.repeat([0, 1, 1], 40)])
    found = choose(x, model="gaussian-mixture", k_max=6)
    assert found["k"] < 3
    assert "degenerate_fits" in found["warned"]
    for advised in choose(x[:, :2], model="gaussian-mixture", k_max=6), choose(x, k_max=6):
        assert (advised["k"], advised["warned"].count("degenerate_fits")) == (3, 0)


@pytest.mark.parametrize("width", [1, 2, 16, 128])
@pytest.mark.parametrize("model", MODELS)
def test_the_sweep_ends_at_the_number_of_distinct_rows(model, width):
    x = np.pad(np.repeat([0.1, 4.3, 10.7], 20)[:, None], ((0, 0), (0, width - 1)))
    found = choose(x, model=model)
    assert (found["k"], found["clear"], column(found, "k")) == (3, True, [1, 2, 3])
    short = choose(x, model=model, k_min=5)
    assert short["model"].array("sizes").tolist() == [20, 20, 20]
    assert "fewer_clusters" in short["warned"]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("x", [[[1.0]], [[1.0, 2.0]] * 9, [[0.0], [1.0]], [[0, 1], [1, 5], [9, 9]]])
def test_a_few_rows_get_an_answer(model, x):
    found = choose(np.array(x, float), model=model)
    assert not found["clear"]
    assert found["k"] <= 2


def test_a_cluster_for_every_row_does_not_win():
    x = np.add([0.0, 1, 2, 10, 11, 12], 1.7e9)[:, None]
    for request in {}, {"k_max": 6}, {"k_max": 6, "criterion": "calinski_harabasz"}:
        found = choose(x, **request)
        assert (found["k"], found["cost"]) == (2, pytest.approx(4))


def test_samples_keep_a_tiny_far_cluster_and_say_so():
    x = np.vstack([blobs(3, 3, each=9000), np.full((3, 3), 5000.0)])
    found = choose(x, k_max=6, sample_size=1000, criterion="calinski_harabasz")
    assert found["model"].array("sizes").tolist() == [9000, 9000, 9000, 3]
    assert "sampled" in found["warned"]
    assert 0.7 < found["scores"]["silhouette"] < 0.9


@pytest.mark.parametrize(
    ("request_", "named"),
    [
        ({"k_max": 151}, "150 rows"),
        ({"k_min": 5, "k_max": 4}, "k_max"),
        ({"model": "kmeans", "metric": "manhattan"}, "kmedoids"),
        ({"covariance_type": "tied"}, "gaussian-mixture"),
        ({"model": "kmedoids", "criterion": "bic"}, "silhouette"),
        ({"metric": "gower", "criterion": "calinski_harabasz"}, "silhouette"),
    ],
)
def test_refusals_name_the_remedy(request_, named):
    with pytest.raises(ProblemError, match=named):
        choose(IRIS, **request_)


def test_the_range_has_one_limit_at_both_ends():
    with pytest.raises(ValidationError, match="k_min"):
        choose(IRIS, k_min=1001)
