import io
import itertools

import numpy as np
import pytest
from Bio import Phylo
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform
from sklearn.metrics import adjusted_rand_score

from service.core.trees import dendrogram as trees
from service.core.trees import newick as notation

X = np.random.default_rng(0).normal(size=(60, 3))
INVERTED = np.array([[0, 1, 2.0, 2], [2, 3, 1.8, 3]])


def chain(leaves):
    steps = np.arange(leaves - 1)
    return trees.from_merges(steps, steps + 1, 2.0 * steps + 1)


def newick(tree, names):
    return b"".join(notation.newick(tree, lambda leaves: [names[leaf] for leaf in leaves])).decode()


def test_merges_named_by_any_of_their_leaves_give_scipys_matrix():
    expected = hierarchy.linkage(X, "average")
    leaf = list(range(len(X)))
    for row in expected:
        leaf.append(leaf[int(row[1])])
    first, second = np.array(leaf)[expected[:, :2].astype(int)].T
    np.testing.assert_array_equal(trees.from_merges(second, first, expected[:, 2]), expected)


@pytest.mark.parametrize("linkage", ["average", "centroid"])
def test_cuts_and_leaf_order_agree_with_scipy(linkage):
    tree = hierarchy.linkage(X, linkage)
    np.testing.assert_array_equal(trees.leaf_order(tree), hierarchy.leaves_list(tree))
    for height in tree[::5, 2]:
        expected = hierarchy.fcluster(tree, height, "distance")
        assert adjusted_rand_score(trees.cut_by_height(tree, height), expected) == 1
    for k in range(1, len(X) + 1):
        assert list(dict.fromkeys(trees.cut_by_count(tree, k))) == list(range(k))


def test_an_inversion_is_cut_by_merge_order_and_has_no_coefficient():
    assert trees.cut_by_count(INVERTED, 2).tolist() == [0, 0, 1]
    assert trees.cut_by_height(INVERTED, 1.9).tolist() == [0, 1, 2]
    assert trees.coefficient(INVERTED) is None
    assert newick(INVERTED, "abc") == "(c:1.0,(a:1.0,b:1.0):0.0);"


def test_the_coefficient_compares_first_merges_with_the_last():
    assert trees.coefficient(chain(3)) == pytest.approx((2 / 3 + 2 / 3 + 0) / 3)
    assert trees.coefficient(np.array([[0, 1, 0.0, 2]])) is None


def test_a_single_leaf_is_a_tree():
    tree = chain(1)
    assert trees.cut_by_count(tree, 1).tolist() == trees.leaf_order(tree).tolist() == [0]
    assert trees.coefficient(tree) is None
    assert newick(tree, ["a"]) == "a;"


def test_a_deep_chain_needs_no_recursion():
    tree = chain(3000)
    assert np.bincount(trees.cut_by_count(tree, 2)).tolist() == [2999, 1]
    assert trees.leaf_order(tree)[0] == 2999
    assert newick(tree, [str(leaf) for leaf in range(3000)]).count("(") == 2999


def test_a_parser_reads_back_names_and_merge_heights():
    names = ["a b", "it's", "c:1,2", "snake_case", "(x)", "plain", "[y];"]
    tree = hierarchy.linkage(X[: len(names)], "average")
    parsed = Phylo.read(io.StringIO(newick(tree, names)), "newick")

    leaves = {leaf.name: leaf for leaf in parsed.get_terminals()}
    assert list(leaves) == [names[leaf] for leaf in trees.leaf_order(tree)]
    heights = squareform(hierarchy.cophenet(tree))
    for a, b in itertools.combinations(range(len(names)), 2):
        assert parsed.distance(leaves[names[a]], leaves[names[b]]) == pytest.approx(heights[a, b])


@pytest.mark.parametrize("steps", [1, 2, 7])
def test_newick_is_the_same_wherever_its_chunks_end(steps, monkeypatch):
    tree = hierarchy.linkage(np.random.default_rng(0).normal(size=(9, 2)), "average")
    names = ["", "a b", "é", *"cdefgh"]
    whole = newick(tree, names)
    monkeypatch.setattr(notation, "_STEPS_PER_CHUNK", steps)
    assert newick(tree, names) == whole
