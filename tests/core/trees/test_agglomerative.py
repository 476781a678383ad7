import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform

from service.core.distance import space as spaces
from service.core.distance.measure import fit_measure
from service.core.distance.space import coordinate_space, given_space
from service.core.trees import prim
from service.core.trees.agglomerative import agglomerate
from service.core.trees.dendrogram import cut_by_count

ON_DISTANCES = ["single", "complete", "average", "weighted"]
LINKAGES = ["ward", "centroid", "median", *ON_DISTANCES]


def tree(x, linkage):
    return agglomerate(coordinate_space(np.asarray(x, float)), linkage)


def assert_same_tree(actual, expected):
    np.testing.assert_array_equal(actual[:, [0, 1, 3]], expected[:, [0, 1, 3]])
    np.testing.assert_allclose(actual[:, 2], expected[:, 2], rtol=1e-9)


def distances_after_merge(linkage, to_a, to_b, between, a, b, others):
    """The Lance-Williams formulas, for clusters of sizes `a`, `b` and `others`."""
    if linkage in ("single", "complete"):
        return np.minimum(to_a, to_b) if linkage == "single" else np.maximum(to_a, to_b)
    share = 0.5 if linkage in ("weighted", "median") else b / (a + b)
    if linkage in ("average", "weighted"):
        return (1 - share) * to_a + share * to_b
    if linkage == "ward":
        squares = (a + others) * to_a**2 + (b + others) * to_b**2 - others * between**2
        return np.sqrt(np.maximum(squares / (a + b + others), 0))
    squares = (1 - share) * to_a**2 + share * to_b**2 - share * (1 - share) * between**2
    return np.sqrt(np.maximum(squares, 0))


def assert_each_merge_is_a_nearest_pair(dendrogram, x, linkage):
    """The textbook algorithm on a full matrix, which follows our choice among tied pairs."""
    distances, sizes = squareform(pdist(x)), np.ones(len(x))
    np.fill_diagonal(distances, np.inf)
    slots = list(range(len(x)))
    for left, right, height, size in dendrogram:
        a, b = slots[int(left)], slots[int(right)]
        assert distances[a, b] == pytest.approx(height, rel=1e-9, abs=1e-7)
        assert distances.min() == pytest.approx(height, rel=1e-9, abs=1e-7)
        distances[a] = distances[:, a] = distances_after_merge(
            linkage, distances[a], distances[b], distances[a, b], sizes[a], sizes[b], sizes
        )
        distances[b] = distances[:, b] = distances[a, a] = np.inf
        sizes[a] += sizes[b]
        slots.append(a)
        assert sizes[a] == size


def tie_free_inputs():
    random = np.random.default_rng(0)
    normal = random.normal
    return {
        "two rows": normal(size=(2, 3)),
        "one column": normal(size=(900, 1)),
        "plane": random.random((1500, 2)),
        "blobs": normal(0, 5, (9, 16))[random.integers(9, size=1100)] + normal(size=(1100, 16)),
        "wide noise": normal(size=(600, 150)),
        "heavy tails": random.standard_cauchy((900, 5)),
        "too many wide rows for a matrix": normal(size=(780, 96)),
        "few wide rows, far out": normal(size=(90, 1000)) + 1e6 * random.integers(1, 3, (90, 1)),
        "widening gaps": np.cumsum(np.sort(random.random(800)))[::-1, None],
        "far from the origin": normal(size=(700, 3)) + 1.7e9,
        "hub": np.vstack([np.zeros(300), np.diag(1 + random.random(300) / 100)]),
    }


def tied_inputs():
    random = np.random.default_rng(0)
    return {
        "equal rows": np.full((300, 2), 7.0),
        "even line": np.arange(400.0)[:, None],
        "grid": np.indices((20, 20)).reshape(2, -1).T.astype(float),
        "repeated values": random.integers(0, 22, (600, 2)).astype(float),
        "bits": random.integers(0, 2, (400, 12)).astype(float),
        "all equally far": np.eye(280),
        "wide bits with copies": random.integers(0, 2, (150, 300)).astype(float)[np.r_[:150, :40]],
    }


TIE_FREE, TIED = tie_free_inputs(), tied_inputs()


@pytest.mark.parametrize("name", TIE_FREE)
@pytest.mark.parametrize("linkage", LINKAGES)
def test_the_tree_equals_scipys_without_ties(linkage, name):
    assert_same_tree(tree(TIE_FREE[name], linkage), hierarchy.linkage(TIE_FREE[name], linkage))


@pytest.mark.parametrize("name", TIED)
@pytest.mark.parametrize("linkage", LINKAGES)
def test_among_ties_each_merge_is_a_nearest_pair(linkage, name):
    dendrogram = tree(TIED[name], linkage)
    assert hierarchy.is_valid_linkage(dendrogram)
    assert_each_merge_is_a_nearest_pair(dendrogram, TIED[name], linkage)


@pytest.mark.parametrize("linkage", ["ward", "centroid", "median", "single"])
def test_the_index_also_copes_with_hubs_and_equal_distances(linkage, monkeypatch):
    monkeypatch.setattr(spaces, "WIDE_COLUMNS", np.inf)
    for x in TIE_FREE["hub"], TIED["all equally far"]:
        assert_each_merge_is_a_nearest_pair(tree(x, linkage), x, linkage)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    arrays(np.int8, st.tuples(st.integers(2, 14), st.integers(1, 3)), elements=st.integers(0, 4)),
    st.sampled_from(LINKAGES),
)
def test_any_small_table_merges_nearest_pairs(x, linkage):
    assert_each_merge_is_a_nearest_pair(tree(x, linkage), x.astype(float), linkage)


@pytest.mark.parametrize("linkage", LINKAGES)
def test_groups_far_apart_keep_their_own_heights(linkage):
    near = np.round(np.random.default_rng(0).normal(size=(800, 2)) * 2**18) / 2**18
    x = np.vstack([near[:400], near[400:] + 1e10])
    apart = [hierarchy.linkage(group, linkage)[:, 2] for group in (near[:400], near[400:])]
    heights = tree(x, linkage)[:-1, 2]
    np.testing.assert_allclose(np.sort(heights), np.sort(np.concatenate(apart)), rtol=1e-9)


@pytest.mark.parametrize("metric", ["manhattan", "chebyshev", "cosine", "correlation"])
@pytest.mark.parametrize("linkage", ON_DISTANCES)
def test_other_metrics_and_their_matrices_equal_scipy(linkage, metric):
    x = TIE_FREE["blobs"][:500]
    condensed = pdist(x, metric.replace("manhattan", "cityblock"))
    expected = hierarchy.linkage(condensed, linkage)

    assert_same_tree(agglomerate(fit_measure(metric, x).space(x), linkage), expected)
    handed_over = condensed.copy()
    assert_same_tree(agglomerate(given_space(handed_over), linkage), expected)
    np.testing.assert_array_equal(handed_over, condensed)


@pytest.mark.parametrize("count", [256, 8192])
@pytest.mark.parametrize("linkage", ON_DISTANCES)
def test_fingerprints_with_copies_merge_as_their_distances_do(linkage, count):
    bits = np.random.default_rng(0).random((20, count)) < np.linspace(0.1, 0.9, 20)[:, None]
    bits = np.vstack([bits, bits[:5]])
    words = np.packbits(bits, axis=1).view(np.uint64)
    dendrogram = agglomerate(fit_measure("tanimoto", words, bits=count).space(words), linkage)
    expected = hierarchy.linkage(pdist(bits, "jaccard"), linkage)
    np.testing.assert_allclose(hierarchy.cophenet(dendrogram), hierarchy.cophenet(expected))


def test_steps_shared_among_threads_give_the_same_spanning_tree(monkeypatch):
    x = TIED["bits"]
    space = fit_measure("manhattan", x).space(x)
    alone = agglomerate(space, "single")
    monkeypatch.setattr(prim, "_SHARED_VALUES", 1000)
    np.testing.assert_array_equal(agglomerate(space, "single"), alone)


@pytest.mark.parametrize("linkage", LINKAGES)
def test_tied_answers_do_not_depend_on_the_thread_count(linkage, on_threads):
    x = np.random.default_rng(0).integers(0, 3, (2500, 9))
    one, three = (on_threads(threads, lambda: tree(x, linkage)) for threads in (1, 3))
    np.testing.assert_array_equal(one, three)


@pytest.mark.parametrize("linkage", LINKAGES)
def test_progress_rises_to_nearly_one(linkage, on_threads):
    shares = []
    space = coordinate_space(TIE_FREE["plane"])
    on_threads(1, lambda: agglomerate(space, linkage, shares.append))
    assert shares == sorted(shares)
    assert 0 <= shares[0] < 0.9 < shares[-1] <= 1


@pytest.mark.parametrize("linkage", LINKAGES)
def test_many_copies_of_few_rows_need_no_large_matrix(linkage):
    values = np.random.default_rng(0).integers(0, 3, 200_000)
    dendrogram = tree(np.array([0, 1, 5])[values, None], linkage)
    assert np.count_nonzero(dendrogram[:, 2]) == 2
    assert len(set(zip(cut_by_count(dendrogram, 3), values, strict=True))) == 3


def test_a_long_line_gives_wards_total_squared_error_and_single_linkages_gaps():
    x = np.arange(50_000.0)[:, None] ** 2
    assert (tree(x, "ward")[:, 2] ** 2).sum() / 2 == pytest.approx(len(x) * x.var())
    np.testing.assert_allclose(tree(x, "single")[:, 2], np.diff(x[:, 0]))


@pytest.mark.parametrize("linkage", LINKAGES)
def test_one_row_has_no_merges(linkage):
    assert tree([[1.0, 2.0]], linkage).shape == (0, 4)
