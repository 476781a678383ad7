import numpy as np
import pytest
from scipy.spatial.distance import cdist

from service.core.spatial import kdtree

RNG = np.random.default_rng(0)
INPUTS = {
    "one row": np.ones((1, 3)),
    "normal": RNG.normal(size=(20_000, 2)),
    "float32": RNG.normal(size=(333, 5)).astype(np.float32),
    "duplicates": RNG.integers(0, 3, size=(5000, 2)).astype(float),
    "sorted": np.arange(4097.0)[:, None],
}


@pytest.mark.parametrize("name", INPUTS)
def test_nodes_halve_their_rows_and_bound_them_tightly(name):
    x = INPUTS[name]
    tree = kdtree.build(x, leaf_size=16)

    assert sorted(tree.rows) == list(range(len(x)))
    np.testing.assert_array_equal(tree.columns[:, : len(x)].T, x[tree.rows])
    for node, (start, stop) in enumerate(zip(tree.starts, tree.stops, strict=True)):
        inside = x[tree.rows[start:stop]]
        assert (tree.lower[node] == inside.min(axis=0)).all()
        assert (tree.upper[node] == inside.max(axis=0)).all()
        if node >= kdtree.first_leaf(tree):
            assert len(inside) <= 16
        else:
            axis = np.argmax(tree.upper[node] - tree.lower[node])
            assert tree.upper[2 * node + 1, axis] <= tree.lower[2 * node + 2, axis]


def test_gaps_never_exceed_true_distances():
    x = INPUTS["float32"].astype(float)
    tree = kdtree.build(x)
    inside = [x[tree.rows[start:stop]] for start, stop in zip(tree.starts, tree.stops, strict=True)]
    for node in range(len(inside)):
        distances = cdist(inside[node], inside[-1], "sqeuclidean") * (1 + 1e-12)
        assert kdtree.squared_gap(tree, node, len(inside) - 1) <= distances.min()
        assert kdtree.squared_gap_to_point(tree, node, inside[-1][0]) <= distances[:, 0].min()


def test_the_tree_does_not_depend_on_the_thread_count(on_threads):
    one, two = (on_threads(n, lambda: kdtree.build(INPUTS["normal"])) for n in (1, 2))
    np.testing.assert_array_equal(one.rows, two.rows)
