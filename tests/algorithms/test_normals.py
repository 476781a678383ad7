"""The routes that fit normals, and mean shift, from request to prediction."""

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.datasets import load_iris
from sklearn.metrics import adjusted_rand_score

from service.algorithms import usage
from service.contract.parameters import InlineRows
from service.contract.problem import ProblemError
from tests.algorithms.jobs import predict, run, run_on_table, warning_codes
from tests.samples import padded

IRIS, SPECIES = load_iris(return_X_y=True)
TYPES = ["full", "tied", "diagonal", "spherical"]
WIDTHS = [1, 2, 16, 128]
TWO_CLUSTERS = [("gaussian-mixture", {"k": 2}), ("soft-kmeans", {"k": 2}), ("mean-shift", {})]


def log_shares(model, x):
    names = ("weights", "centers", "covariances")
    return np.column_stack(
        [
            np.log(weight) + multivariate_normal(mean, matrix, allow_singular=True).logpdf(x)
            for weight, mean, matrix in zip(*map(model.array, names), strict=True)
        ]
    )


def with_sum_column(decimals=15):
    rng = np.random.default_rng(0)
    pair = rng.normal(size=(300, 2)) + 8 * (np.arange(300) % 2)[:, None]
    return np.column_stack([pair, pair.sum(axis=1)]).round(decimals)


@pytest.mark.parametrize("scale", ["none", "standard"])
@pytest.mark.parametrize(("covariance_type", "parameters"), [("full", 14), ("diagonal", 8)])
def test_one_normal_is_reported_in_the_uploads_units(covariance_type, parameters, scale):
    model = run("mvn", IRIS, covariance_type=covariance_type, scale=scale)

    matrix = np.cov(IRIS.T, bias=True) * (1 if covariance_type == "full" else np.eye(4))
    log_density = multivariate_normal(IRIS.mean(axis=0), matrix).logpdf(IRIS)
    gaps = IRIS - IRIS.mean(axis=0)
    members, placed = model.header.members, predict(model, IRIS)
    np.testing.assert_allclose(model.array("mean"), IRIS.mean(axis=0))
    np.testing.assert_allclose(model.array("covariance"), matrix)
    np.testing.assert_allclose(placed["log_density"], log_density)
    np.testing.assert_allclose(
        placed["distances"] ** 2, (gaps @ np.linalg.inv(matrix) * gaps).sum(1)
    )
    assert members["log_likelihood"] == pytest.approx(log_density.sum())
    assert members["bic"] == pytest.approx(parameters * np.log(150) - 2 * log_density.sum())
    assert members["aic"] == pytest.approx(2 * parameters - 2 * log_density.sum())


def test_a_spherical_normal_has_the_mean_variance():
    model = run("mvn", IRIS, covariance_type="spherical")
    variance = IRIS.var(axis=0).mean()
    expected = multivariate_normal(IRIS.mean(axis=0), variance).logpdf(IRIS).sum()
    np.testing.assert_allclose(model.array("covariance"), variance * np.eye(4))
    assert model.header.members["log_likelihood"] == pytest.approx(expected)
    assert model.header.members["free_parameters"] == 5


@pytest.mark.parametrize("scale", ["none", "standard"])
@pytest.mark.parametrize("decimals", [6, 15])
def test_a_singular_covariance_is_exact_with_its_density_on_the_subspace(decimals, scale):
    x, exact = with_sum_column(decimals), with_sum_column()
    model = run("mvn", x, scale=scale)
    normal = multivariate_normal(
        exact.mean(axis=0), np.cov(exact.T, bias=True), allow_singular=True
    )
    np.testing.assert_allclose(model.array("covariance"), np.cov(x.T, bias=True), rtol=1e-12)
    np.testing.assert_allclose(predict(model, x)["log_density"], normal.logpdf(exact), atol=1e-4)
    assert model.header.members["log_likelihood"] == pytest.approx(normal.logpdf(exact).sum())
    assert model.header.members["rank"] == 2
    assert "singular_covariance" in warning_codes(model)


def few_wide_rows():
    """Two groups of 12 rows in 60 columns of mixed spread, with a repeat and a constant."""
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(24, 60)) + 4 * (np.arange(24) % 2)[:, None]) * rng.uniform(0.1, 9, 60)
    x[2], x[:, 7] = x[0], 0.1
    return x


@pytest.mark.parametrize("scale", ["none", "standard"])
@pytest.mark.parametrize(("rows", "rank"), [(slice(2), 1), (slice(3, None), 20), (slice(None), 22)])
def test_one_normal_of_few_wide_rows_is_stored_small_and_served_whole(rows, rank, scale):
    x = few_wide_rows()[rows]
    model = run("mvn", x, scale=scale)

    matrix = np.cov(x.T, bias=True)
    log_density = multivariate_normal(x.mean(axis=0), matrix, allow_singular=True).logpdf(x)
    assert model.tensors["covariance"].size <= x.size
    assert model.header.arrays["covariance"]["shape"] == [60, 60]
    np.testing.assert_allclose(model.result("job")["covariance"], matrix, atol=1e-11)
    page = model.array_page("covariance", 50, 4)["values"]
    np.testing.assert_allclose(page, matrix[50:54].ravel(), atol=1e-11)
    np.testing.assert_allclose(predict(model, x)["log_density"], log_density)
    assert model.header.members["log_likelihood"] == pytest.approx(log_density.sum())
    assert model.header.members["rank"] == rank


@pytest.mark.parametrize("covariance_type", ["full", "diagonal"])
@pytest.mark.parametrize(
    ("route", "request_"), [("mvn", {"job_id": "source"}), ("gaussian-mixture", {"k": 2})]
)
def test_clusters_of_few_wide_rows_have_their_own_covariances(route, request_, covariance_type):
    x, truth = few_wide_rows(), np.arange(24) % 2
    model = run(route, x, covariance_type=covariance_type, scale="standard", **request_)

    labels = model.array("labels")
    assert adjusted_rand_score(truth, labels) == 1 or route == "mvn"
    np.testing.assert_array_equal(predict(model, x)["labels"], labels)
    assert model.tensors["covariances"].shape[1] < 24
    for label, matrix in enumerate(model.array("covariances")):
        expected = np.cov(x[labels == label].T, bias=True)
        expected *= 1 if covariance_type == "full" else np.eye(60)
        np.testing.assert_allclose(matrix, expected, atol=1e-4)
        np.testing.assert_array_equal(
            model.array_page("covariances", label, 1)["values"], matrix.ravel()
        )


def test_covariances_too_large_to_fetch_are_refused_with_an_alternative():
    x = np.random.default_rng(0).normal(size=(20, 3000))
    with pytest.raises(ProblemError, match="soft-kmeans"):
        run_on_table("gaussian-mixture", x, memory=2**28, k=4, covariance_type="diagonal")


@pytest.mark.parametrize(("route", "request_"), [("mvn", {}), ("gaussian-mixture", {"k": 2})])
def test_columns_of_very_different_spread_have_full_rank(route, request_):
    x = np.random.default_rng(0).normal(size=(400, 2)) * [1e5, 1e-2]
    model = run(route, x, **request_)
    assert model.header.members["rank"] == 2
    assert not {"singular_covariance", "degenerate_components"} & set(warning_codes(model))


@pytest.mark.parametrize("covariance_type", TYPES)
@pytest.mark.parametrize("rows", [1, 7])
def test_equal_rows_have_a_finite_answer(covariance_type, rows):
    x = np.full((rows, 3), 0.3)
    models = [
        run("gaussian-mixture", x, k=1, covariance_type=covariance_type, optimizer=optimizer)
        for optimizer in ("em", "gradient")
    ]
    if covariance_type != "tied":
        models.append(run("mvn", x, covariance_type=covariance_type))
    for model in models:
        assert (model.header.members["rank"], model.header.members["log_likelihood"]) == (0, 0)
        assert np.isfinite(predict(model, [[1, 2, 3]])["log_density"]).all()


def test_one_normal_for_each_group_classifies_new_rows():
    groups = np.where(np.arange(150) < 3, np.nan, 10 * SPECIES)
    model = run("mvn", np.column_stack([IRIS, groups]), group_column="x5")

    assert model.header.members["cluster_names"] == ["10", "20", "0"]
    assert model.array("labels")[[0, 3, 50, 100]].tolist() == [-1, 2, 0, 1]
    expected = 0
    for label, group in enumerate([10, 20, 0]):
        rows = IRIS[groups == group]
        matrix = np.cov(rows.T, bias=True)
        np.testing.assert_allclose(model.array("covariances")[label], matrix)
        expected += multivariate_normal(rows.mean(axis=0), matrix).logpdf(rows).sum()
    assert model.header.members["log_likelihood"] == pytest.approx(expected)
    placed, shares = predict(model, np.column_stack([IRIS, SPECIES])), log_shares(model, IRIS)
    np.testing.assert_array_equal(placed["labels"], shares.argmax(axis=1))
    np.testing.assert_allclose(placed["log_density"], logsumexp(shares, axis=1))


def test_normals_for_a_jobs_clusters_keep_its_numbers():
    source, model = run("kmeans", IRIS, k=3), run("mvn", IRIS, job_id="source")
    np.testing.assert_array_equal(model.array("labels"), source.array("labels"))
    np.testing.assert_allclose(model.array("centers"), source.array("centers"))


def test_predict_bounds_the_memberships_of_many_groups():
    x = np.column_stack([np.random.default_rng(0).random(2000), np.arange(2000) % 500])
    model = run("mvn", x, group_column="x2")
    with pytest.raises(ProblemError, match="at most 33,487 rows"):
        predict(model, np.zeros((34_000, 2)))


def test_a_group_of_one_row_does_not_claim_the_others():
    x = np.column_stack([IRIS, np.where(np.arange(150) == 60, 9, SPECIES)])
    model = run("mvn", x, group_column="x5")
    assert model.array("ranks").tolist() == [4, 4, 4, 0]
    assert np.flatnonzero(predict(model, x)["labels"] == 3).tolist() == [60]


@pytest.mark.parametrize("scale", ["none", "standard"])
@pytest.mark.parametrize("covariance_type", TYPES)
def test_a_mixtures_members_give_its_own_likelihood(covariance_type, scale):
    model = run(
        "gaussian-mixture", IRIS, k=3, covariance_type=covariance_type, scale=scale, history=True
    )
    shares, members = log_shares(model, IRIS), model.header.members
    log_density = logsumexp(shares, axis=1)
    for placed in (predict(model, IRIS), model.tensors):
        np.testing.assert_allclose(placed["log_density"], log_density)
        np.testing.assert_allclose(
            placed["memberships"], np.exp(shares - log_density[:, None]), atol=1e-9
        )
    assert members["log_likelihood"] == pytest.approx(log_density.sum())
    assert model.array("history_log_likelihood")[-1] == pytest.approx(log_density.sum())
    assert members["bic"] - members["aic"] == pytest.approx(
        members["free_parameters"] * (np.log(150) - 2)
    )


@pytest.mark.parametrize("optimizer", ["em", "gradient"])
@pytest.mark.parametrize("scale", ["none", "standard"])
def test_known_weights_and_covariances_are_held_in_the_callers_order(optimizer, scale):
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.normal(-4, 2, 2000), rng.normal(3, 0.5, 1000)])[:, None]
    known = {"known_weights": [1 / 3, 2 / 3], "known_covariances": [[[0.25]], [[4.0]]]}
    model = run("gaussian-mixture", x, optimizer=optimizer, scale=scale, **known)
    np.testing.assert_allclose(model.array("weights"), known["known_weights"])
    np.testing.assert_allclose(model.array("covariances"), known["known_covariances"])
    np.testing.assert_allclose(model.array("centers"), [[3], [-4]], atol=0.1)
    assert model.header.members["free_parameters"] == 2


@pytest.mark.parametrize("optimizer", ["em", "gradient"])
@pytest.mark.parametrize("start", [[[1.0], [1.0]], [[0.0], [1e6]]])
def test_identical_or_distant_starting_means_are_moved(optimizer, start):
    x = np.random.default_rng(0).normal(np.repeat([-2, 2], 400), 1)[:, None]
    model = run("gaussian-mixture", x, initial_centers=start, optimizer=optimizer)
    np.testing.assert_allclose(np.sort(model.array("centers").ravel()), [-2, 2], atol=0.15)
    assert "saddle_point" in warning_codes(model)


def test_a_few_labelled_rows_name_the_components():
    hints = np.where(np.arange(150) % 50 < 3, SPECIES + 7, np.nan)
    model = run("gaussian-mixture", np.column_stack([IRIS, hints]), initial_label_column="x5")
    names = np.array(model.header.members["cluster_names"], int)
    assert (names[model.array("labels")] == SPECIES + 7).mean() > 0.95


@pytest.mark.parametrize(
    ("request_", "named"),
    [
        ({"known_weights": [0.5, 0.2]}, "add up to 1"),
        ({"known_weights": [1.0, 0.0]}, "above 0"),
        ({"k": 3, "known_weights": [0.5, 0.5]}, "known_weights has 2"),
        ({"known_covariances": [[[1.0]]]}, "known_covariances[0] must be 2×2"),
        ({"known_covariances": [[[1.0, 0.5], [0.0, 1.0]]]}, "symmetric"),
        ({"known_covariances": [[[1.0, 2.0], [2.0, 1.0]]]}, "positive definite"),
        ({"known_covariances": [[[1.0, 0.0], [0.0, -1.0]]]}, "positive definite"),
    ],
)
def test_unusable_known_parameters_are_refused(request_, named):
    with pytest.raises(ProblemError) as refusal:
        run("gaussian-mixture", IRIS[:, :2], **request_)
    assert named in refusal.value.problem.detail


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("gap", [5, 10_000])
@pytest.mark.parametrize("covariance_type", TYPES[:3])
def test_narrow_groups_at_a_large_offset_keep_their_variance(covariance_type, gap, width):
    values = np.random.default_rng(0).normal(1.7e9 + gap * (np.arange(600) % 2), 0.1)
    model = run("gaussian-mixture", padded(values, width), k=2, covariance_type=covariance_type)
    np.testing.assert_allclose(model.array("covariances")[:, 0, 0], 0.01, rtol=0.2)
    assert not model.header.members["degenerate"]


@pytest.mark.parametrize("covariance_type", TYPES)
def test_tiny_units_and_constant_columns_change_no_label(covariance_type):
    x = with_sum_column()[:, :2]
    variants = [x, x * 1e-5, np.column_stack([x * 1e-5, np.full(300, 0.1)])]
    for variant in variants:
        model = run("gaussian-mixture", variant, k=2, covariance_type=covariance_type)
        np.testing.assert_array_equal(model.array("labels"), np.arange(300) % 2)


@pytest.mark.parametrize("covariance_type", TYPES[:2])
@pytest.mark.parametrize("scale", ["none", "standard"])
def test_a_mixture_is_fitted_on_the_subspace_of_dependent_columns(covariance_type, scale):
    request = {"k": 2, "covariance_type": covariance_type, "scale": scale}
    x = with_sum_column()
    model, rounded = (run("gaussian-mixture", rows, **request) for rows in (x, x.round(6)))
    expected = logsumexp(log_shares(model, x), axis=1).sum()
    for found in (model, rounded):
        assert found.header.members["log_likelihood"] == pytest.approx(expected)
        assert warning_codes(found) == ["singular_covariance"]
        np.testing.assert_array_equal(found.array("labels"), np.arange(300) % 2)


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize(("dtype", "offset"), [(np.float64, 1.7e9), (np.float32, 1e7)])
@pytest.mark.parametrize(("route", "request_"), TWO_CLUSTERS)
def test_a_large_offset_loses_nothing(route, request_, dtype, offset, width):
    x = padded(np.array([0, 1, 2, 10, 11, 12]) + offset, width, dtype)
    model = run(route, x, **request_)
    assert (
        model.array("labels").tolist() == predict(model, x)["labels"].tolist() == [0, 0, 0, 1, 1, 1]
    )
    np.testing.assert_allclose(model.array("centers")[:, 0] - offset, [1, 11], atol=1e-5)


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize(("dtype", "far"), [(np.float64, 1e10), (np.float32, 1e7)])
@pytest.mark.parametrize(
    ("route", "request_"),
    [("gaussian-mixture", {"k": 3}), ("soft-kmeans", {"k": 3}), ("mean-shift", {"bandwidth": 2})],
)
def test_close_clusters_far_from_another_are_told_apart(route, request_, dtype, far, width):
    x = padded([0, 0, 0, 0, far, far + 1, far + 10, far + 11], width, dtype)
    assert run(route, x, **request_).array("labels").tolist() == [0, 0, 0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize("covariance_type", TYPES)
@pytest.mark.parametrize("start", [{"k": 5}, {"initial_centers": [[0.0, 0.0]] * 5}])
def test_three_distinct_points_give_three_components(covariance_type, start):
    x = np.repeat([[0.0, 0.0], [4.0, 1.0], [1.0, 7.0]], 20, axis=0)
    model = run("gaussian-mixture", x, covariance_type=covariance_type, **start)
    assert model.array("sizes").tolist() == [20, 20, 20]
    assert {"fewer_clusters", "degenerate_components"} <= set(warning_codes(model))


@pytest.mark.parametrize(("route", "request_"), TWO_CLUSTERS)
def test_huge_values_are_clustered_once_scaled(route, request_):
    model = run(route, padded([1e200, 2e200, 8e200, 9e200], 1), scale="standard", **request_)
    assert model.array("labels").tolist() == [0, 0, 1, 1]
    assert all(np.isfinite(model.array(name)).all() for name in model.header.arrays)


def test_a_covariance_too_large_to_write_is_left_out_with_a_warning():
    model = run("mvn", padded([1e200, 2e200, 8e200, 9e200], 1), scale="standard")
    assert not model.has("covariance")
    assert warning_codes(model) == ["covariance_too_large"]


@pytest.mark.parametrize(("route", "request_"), [("mvn", {}), *TWO_CLUSTERS])
def test_a_row_far_beyond_the_data_gets_a_finite_answer(route, request_):
    placed = predict(run(route, IRIS * 1e-100, **request_), [[1e139, -1e139, 0, 1e139]])
    assert all(np.isfinite(value).all() for name, value in placed.items() if name != "warnings")


@pytest.mark.parametrize(("route", "request_"), TWO_CLUSTERS)
def test_predict_repeats_the_fit_under_scaling_gaps_and_categories(route, request_):
    x = np.column_stack([IRIS, np.arange(150) % 3])
    x[::11, 1] = np.nan
    model = run(route, x, scale="robust", missing="median", categories=["x5"], **request_)
    rows = np.where(np.isnan(x), None, x).tolist()
    assert (
        usage.predict(model, InlineRows(data=rows))["labels"].tolist()
        == model.array("labels").tolist()
    )


@pytest.mark.parametrize("separation", [0.5, 5])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_soft_kmeans_keeps_ten_blobs_apart_in_200_dimensions(dtype, separation):
    rng, truth = np.random.default_rng(0), np.arange(600) % 10
    x = rng.normal(0, separation, (10, 200))[truth] + rng.normal(size=(600, 200))
    model = run("soft-kmeans", x.astype(dtype), k=10)
    assert adjusted_rand_score(truth, model.array("labels")) > 0.99
    np.testing.assert_allclose(model.array("memberships").sum(axis=1), 1)
    np.testing.assert_allclose(
        model.array("distances"),
        np.linalg.norm(x - model.array("centers")[model.array("labels")], axis=1),
        rtol=1e-5,
    )
    assert not warning_codes(model)
