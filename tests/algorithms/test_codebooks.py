"""The routes built on k-means, from request to prediction."""

import io

import numpy as np
import pytest
from Bio import Phylo
from scipy.spatial.distance import cdist
from sklearn.datasets import load_iris, make_blobs
from sklearn.metrics import adjusted_rand_score

from service.algorithms import usage
from service.contract.problem import ProblemError
from service.contract.usage import DecodeRequest
from tests.algorithms.jobs import predict, run, warning_codes
from tests.samples import padded

IRIS, SPECIES = load_iris(return_X_y=True)
WIDTHS = [1, 2, 16, 128]


def into(route, x, k):
    size = {"branching": k, "depth": 1} if route == "hierarchical-kmeans" else {"k": k}
    return run(route, x, **size)


def decode(model, codes):
    return usage.decode(model, DecodeRequest(codes=codes))["data"]


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize(("dtype", "near", "far"), [("f8", 1.7e9, 1e10), ("f4", 1e7, 1e7)])
@pytest.mark.parametrize("route", ["divisive", "hierarchical-kmeans", "quantize"])
def test_large_offsets_cost_no_accuracy(route, dtype, near, far, width):
    x = padded(np.add([0, 1, 2, 10, 11, 12], near), width, dtype)
    model = into(route, x, 2)
    assert model.header.members["cost"] == pytest.approx(4)
    np.testing.assert_array_equal(predict(model, x)["labels"], model.array("labels"))

    x = padded([0, 0, 0, 0, far, far + 1, far + 10, far + 11], width, dtype)
    assert into(route, x, 3).header.members["cost"] == pytest.approx(1)


@pytest.mark.parametrize("width", WIDTHS)
def test_a_tree_of_three_distinct_points_has_three_leaves(width):
    x = padded(np.repeat([0.1, 4.3, 10.7], 20), width)
    model = run("hierarchical-kmeans", x, branching=5, depth=2)
    assert model.array("sizes").tolist() == [20, 20, 20]
    assert "fewer_clusters" in warning_codes(model)


@pytest.mark.parametrize("width", WIDTHS)
def test_bisecting_passes_over_a_cluster_that_cannot_split(width):
    model = run("divisive", padded([0] * 50 + [10, 20, 30], width), k=4)
    assert model.array("sizes").tolist() == [50, 1, 1, 1]


@pytest.mark.parametrize("route", ["divisive", "hierarchical-kmeans", "quantize"])
def test_ties_and_gaps_predict_as_they_were_fitted(route):
    x = np.random.default_rng(0).integers(4, size=(300, 3)).astype(float)
    x[::17, 1] = np.nan
    size = {"branching": 3, "depth": 2} if route == "hierarchical-kmeans" else {"k": 9}
    model = run(route, x, scale="standard", missing="drop", **size)
    rows = np.where(np.isnan(x), None, x)
    np.testing.assert_array_equal(predict(model, rows)["labels"], model.array("labels"))


def test_a_tree_of_clusters_is_cut_and_written_by_cluster_number():
    x = padded(np.repeat([0, 1, 10, 13], [2, 5, 3, 4]), 2)
    model = run("divisive", x, k=4)
    assert model.array("centers")[:, 0].tolist() == [1, 13, 10, 0]
    assert usage.cut(model, 2, None)["labels"].tolist() == [0] * 7 + [1] * 7
    assert usage.cut(model, None, 2.0)["sizes"].tolist() == [7, 4, 3]
    tree = Phylo.read(io.StringIO(b"".join(usage.newick(model)).decode()), "newick")
    assert tree.distance("1", "2") == pytest.approx(np.sqrt(2 * 3 * 4 / 7 * 9))


def test_a_single_cluster_is_a_tree_too():
    model = run("divisive", IRIS, k=1)
    assert usage.cut(model, 1, None)["sizes"].tolist() == [150]
    assert predict(model, IRIS[:2])["labels"].tolist() == [0, 0]


def test_bisecting_under_mahalanobis_ignores_units():
    one, other = (
        run("divisive", x, k=4, metric="mahalanobis") for x in (IRIS, IRIS * [1, 9, 99, 3])
    )
    np.testing.assert_array_equal(one.array("labels"), other.array("labels"))
    np.testing.assert_allclose(one.array("centers")[0], IRIS[one.array("labels") == 0].mean(0))


def test_diana_is_the_default_where_no_mean_exists():
    model = run("divisive", padded([0, 1, 5, 11], 2), metric="manhattan", k=2)
    assert model.array("dendrogram")[:, 2].tolist() == [1, 5, 11]
    assert model.array("labels").tolist() == [0, 0, 0, 1]
    assert model.header.members["coefficient"] == pytest.approx(1 - (1 + 1 + 5 + 11) / 44)


@pytest.mark.parametrize(
    ("route", "request_", "named"),
    [
        ("divisive", {}, "diana"),
        ("divisive", {"k": 2, "method": "bisecting", "metric": "manhattan"}, "diana"),
        ("hierarchical-kmeans", {"branching": 151}, "150 rows"),
        ("hierarchical-kmeans", {"branching": 9, "sample_size": 8}, "sample_size"),
        ("quantize", {"k": 2, "subspaces": 5}, "4 features"),
        ("quantize", {"k": 2, "subspaces": 2, "match_job_id": "j"}, "subspaces"),
        ("kmeans", {"k": 2, "criterion": "determinant", "metric": "cosine"}, "metric"),
    ],
)
def test_refusals_name_the_remedy(route, request_, named):
    with pytest.raises(ProblemError) as refusal:
        run(route, IRIS, **request_)
    assert refusal.value.problem.status == 422
    assert named in refusal.value.problem.detail


@pytest.mark.parametrize(
    ("k", "subspaces", "dtype"), [(256, 1, "u1"), (257, 3, "u2"), (5, 7, "u1")]
)
def test_codes_name_the_nearest_entries_and_decode_to_them(k, subspaces, dtype):
    x = make_blobs(600, 7, random_state=0)[0] * 50
    model = run("quantize", x, k=k, subspaces=subspaces, scale="standard")
    codes, book, members = model.array("codes"), model.array("codebook"), model.header.members
    unit = x.std(axis=0, ddof=1)

    assert codes.dtype == dtype
    for its_codes, block in zip(codes.T, np.array_split(np.arange(7), subspaces), strict=True):
        nearest = cdist((x / unit)[:, block], (book / unit)[:, block]).argmin(axis=1)
        np.testing.assert_array_equal(its_codes, nearest)
    np.testing.assert_array_equal(predict(model, x)["codes"], codes)
    errors = (((decode(model, codes.tolist()) - x) / unit) ** 2).sum(axis=1)
    assert members["distortion"] == pytest.approx(errors.mean())
    assert members["compression_ratio"] == 56 / (subspaces * codes.itemsize)
    if subspaces == 1:
        np.testing.assert_array_equal(codes[:, 0], model.array("labels"))


def test_a_subspace_of_few_vectors_is_lossless_and_refuses_other_codes():
    x = np.column_stack([IRIS[:, 0], SPECIES])
    model = run("quantize", x, k=5, subspaces=2)
    assert model.array("codebook_sizes").tolist() == [5, 3]
    assert "fewer_clusters" in warning_codes(model)
    np.testing.assert_array_equal(decode(model, model.array("codes").tolist())[:, 1], SPECIES)
    for codes, named in ([[0, 0], [4, 3]], r"codes\[1\]\[1\]"), ([[0]], "2 subspaces"):
        with pytest.raises(ProblemError, match=named):
            decode(model, codes)


@pytest.mark.parametrize("subspaces", [1, 2])
def test_histograms_count_each_groups_codes(subspaces):
    groups = np.where(np.arange(150) % 10, SPECIES, np.nan)
    model = run("quantize", np.c_[IRIS, groups], k=4, subspaces=subspaces, group_column="x5")
    for name, counts in zip(model.header.members["groups"], model.array("histograms"), strict=True):
        codes = model.array("codes")[groups == float(name)]
        assert counts.tolist() == [(its == code).sum() for its in codes.T for code in range(4)]
    assert "ungrouped_rows" in warning_codes(model)


def log_determinant(x, labels):
    means = np.array([x[labels == label].mean(axis=0) for label in range(labels.max() + 1)])
    return np.linalg.slogdet((x - means[labels]).T @ (x - means[labels]))[1]


@pytest.mark.parametrize(("rows", "width", "k"), [(200, 2, 2), (5000, 6, 2), (900, 4, 3)])
def test_the_determinant_separates_long_parallel_clouds(rows, width, k):
    random = np.random.default_rng(rows)
    truth, x = random.integers(k, size=rows), random.normal(size=(rows, width))
    x[:, 0] *= 40
    x[:, 1] += 10 * truth
    x = x @ np.linalg.qr(random.normal(size=(width, width)))[0]
    model = run("kmeans", x, k=k, criterion="determinant")
    assert adjusted_rand_score(model.array("labels"), truth) == 1
    assert model.header.members["cost"] == pytest.approx(log_determinant(x, truth))
    assert adjusted_rand_score(run("kmeans", x, k=k).array("labels"), truth) < 0.2


@pytest.mark.parametrize("k", [3, 7])
@pytest.mark.parametrize("x", [IRIS, np.random.default_rng(0).gamma(2, size=(300, 4))])
def test_the_determinant_ignores_linear_maps(x, k):
    mixed = x @ np.random.default_rng(k).normal(size=(4, 4)) * [1e-3, 1, 1e4, 7] + 50
    one, other = (run("kmeans", rows, k=k, criterion="determinant") for rows in (x, mixed))
    np.testing.assert_array_equal(one.array("labels"), other.array("labels"))


def test_the_determinant_finds_the_species_of_iris():
    labels = run("kmeans", IRIS, k=3, criterion="determinant").array("labels")
    assert adjusted_rand_score(labels, SPECIES) > 0.94
    assert log_determinant(IRIS, labels) <= log_determinant(IRIS, SPECIES)


def test_a_redundant_column_leaves_the_partition_and_says_why_there_is_no_cost():
    plain = run("kmeans", IRIS, k=3, criterion="determinant")
    model = run("kmeans", np.c_[IRIS, IRIS[:, 0] + IRIS[:, 1]], k=3, criterion="determinant")
    np.testing.assert_array_equal(model.array("labels"), plain.array("labels"))
    assert model.header.members["cost"] is None
    assert "singular_scatter" in warning_codes(model)


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("points", [[4.0], [0.1, 4.3, 10.7]])
def test_the_determinant_gives_no_more_clusters_than_distinct_points(points, width):
    model = run("kmeans", padded(np.repeat(points, 20), width), k=5, criterion="determinant")
    assert model.array("sizes").tolist() == [20] * len(points)
