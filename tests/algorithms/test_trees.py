"""The agglomerative and hdbscan routes, from request to cut and Newick."""

import io
from typing import get_args

import numpy as np
import pytest
from Bio import Phylo
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist

from service.algorithms import usage
from service.algorithms.catalog import CATALOG
from service.algorithms.specs.agglomerative import Linkage
from service.algorithms.steps.admission import Limits
from service.algorithms.steps.running import run
from service.algorithms.warmup import run_on_matrix
from service.contract.problem import ProblemError
from service.tables.parsing.inline import inline_table, matrix_table
from tests.algorithms.jobs import warning_codes
from tests.samples import padded

SPEC = CATALOG["agglomerative"]
LINKAGES = get_args(Linkage)


def fit(x, route="agglomerative", **request):
    return run_on_matrix(CATALOG[route], request, np.asarray(x))


@pytest.mark.parametrize("width", [1, 2, 16, 128])
@pytest.mark.parametrize(("dtype", "shift", "gap"), [("f8", 1.7e9, 1e10), ("f4", 1e7, 1e7)])
@pytest.mark.parametrize("linkage", LINKAGES)
def test_large_offsets_cost_no_accuracy(linkage, dtype, shift, gap, width):
    values = np.array([0, 1, 2, 10, 11, 12])
    near, far = (fit(padded(values + by, width, dtype), linkage=linkage, k=2) for by in (0, shift))
    np.testing.assert_allclose(far.array("dendrogram"), near.array("dendrogram"), rtol=1e-14)
    assert far.array("labels").tolist() == [0, 0, 0, 1, 1, 1]

    x = padded([0, 0, 0, 0, gap, gap + 1, gap + 10, gap + 11], width, dtype)
    model = fit(x, linkage=linkage, k=3)
    assert model.array("labels").tolist() == [0, 0, 0, 0, 1, 1, 2, 2]
    assert model.array("dendrogram")[:5, 2].tolist() == [0, 0, 0, 1, 1]


@pytest.mark.parametrize("linkage", LINKAGES)
def test_float32_rows_are_measured_in_full_precision(linkage):
    x = np.random.default_rng(0).normal(size=(400, 16)).astype(np.float32)
    expected = hierarchy.linkage(x.astype(float), linkage)
    np.testing.assert_allclose(fit(x, linkage=linkage).array("dendrogram"), expected, rtol=1e-10)


def test_an_inversion_is_kept_and_explained():
    model = fit([[0, 0], [2, 0], [1, 1.8]], linkage="centroid", k=2)
    assert model.array("dendrogram")[:, 2] == pytest.approx([2, 1.8])
    assert model.array("labels").tolist() == [0, 0, 1]
    assert model.header.members["coefficient"] is None
    assert warning_codes(model) == ["inversions"]


@pytest.mark.parametrize("width", [1, 2, 16, 128])
@pytest.mark.parametrize("k", range(1, 7))
def test_equal_gaps_are_closed_in_row_order(k, width):
    model = fit(padded(range(6), width), linkage="single", k=k)
    assert model.array("labels").tolist() == [0] * (7 - k) + list(range(1, k))
    assert ("tied_cut" in warning_codes(model)) == (1 < k < 6)


def test_a_height_cut_keeps_merges_at_that_height():
    assert fit(padded([0, 1, 5]), linkage="single", height=1).array("sizes").tolist() == [2, 1]


def test_a_chain_of_thousands_can_be_cut_and_written():
    model = fit(padded(np.arange(3000) ** 2), linkage="single")
    assert not model.has("labels")
    assert usage.cut(model, k=3, height=None)["sizes"].tolist() == [2998, 1, 1]
    assert sorted(model.array("leaf_order")) == list(range(3000))
    assert b"".join(usage.newick(model)).decode().count("(") == 2999


def test_newick_carries_the_rows_ids(tmp_path):
    records = [{"id": name, "v": v} for name, v in (("a b", 0), ("it's", 1), ("c:1,2", 5))]
    parameters = SPEC.parameters(records=records, linkage="average")
    model = run(SPEC, parameters, inline_table(parameters), {}, tmp_path, Limits(2**30))

    parsed = Phylo.read(io.StringIO(b"".join(usage.newick(model)).decode()), "newick")
    leaves = {leaf.name: leaf for leaf in parsed.get_terminals()}
    assert parsed.distance(leaves["a b"], leaves["it's"]) == 1
    assert parsed.distance(leaves["a b"], leaves["c:1,2"]) == 4.5


def test_the_default_linkage_is_average_where_means_do_not_exist():
    x = np.random.default_rng(0).normal(size=(30, 4))
    np.testing.assert_allclose(fit(x).array("dendrogram"), hierarchy.ward(x))
    expected = hierarchy.average(pdist(x, "cosine"))
    np.testing.assert_allclose(fit(x, metric="cosine").array("dendrogram"), expected)


@pytest.mark.parametrize("linkage", ["ward", "centroid", "median"])
def test_linkages_of_means_refuse_fingerprints_and_point_to_others(linkage):
    with pytest.raises(ProblemError) as refusal:
        fit(np.eye(4), linkage=linkage, metric="tanimoto")
    assert refusal.value.problem.status == 422
    assert "average" in refusal.value.problem.detail


def test_a_matrix_too_large_is_refused_with_its_size_and_an_alternative(tmp_path):
    table = matrix_table(np.random.default_rng(0).random((200_000, 16), np.float32))
    parameters = SPEC.parameters(dataset_id="large", linkage="average")
    with pytest.raises(ProblemError) as refusal:
        run(SPEC, parameters, table, {}, tmp_path, Limits(16 * 2**30))
    assert "149." in refusal.value.problem.detail
    assert "ward" in refusal.value.problem.detail


def test_k_and_height_exclude_each_other():
    with pytest.raises(ValueError, match="not both"):
        fit(np.eye(3), k=2, height=1.0)


def test_hdbscan_labels_noise_and_leaves_it_out_of_the_sizes():
    model = fit(padded([0, 0.1, 0.3, 5, 5.2, 5.3, 5.5, 40]), "hdbscan", min_cluster_size=3)
    assert model.array("labels").tolist() == [1, 1, 1, 0, 0, 0, 0, -1]
    assert model.array("sizes").tolist() == [4, 3]


def test_hdbscan_says_when_everything_is_noise():
    model = fit(padded(range(8)), "hdbscan")
    assert model.header.members["k"] == 0
    assert warning_codes(model) == ["only_noise"]


def test_hdbscan_refuses_more_neighbours_than_rows():
    with pytest.raises(ProblemError, match="min_samples is 9"):
        fit(padded(range(8)), "hdbscan", min_samples=9)
