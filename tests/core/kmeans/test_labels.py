"""Every way of finding nearest centres agrees with plain float64 differences."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from service.core.kmeans.labelling import sieve
from service.core.kmeans.labelling.direct import UNLABELLED, Answers, label_directly
from service.core.kmeans.labelling.elkan import ElkanLabeller
from service.core.kmeans.labelling.yinyang import Labeller
from service.core.kmeans.nearest import nearest_centers, nearest_totals
from service.core.runtime import byte_products

DTYPES = [np.float32, np.float64]
LABELLERS = {
    "groups": lambda x, centers: Labeller(x, centers, keep_bounds=True),
    "every centre": ElkanLabeller,
}


def screen(x, centers, answers, only_unlabelled=False):
    Labeller(x, centers).label(centers, answers, only_unlabelled)


def sift_and_screen(x, centers, answers):
    sieve.sift(x, centers, answers)
    screen(x, centers, answers, only_unlabelled=True)


needs_bytes = pytest.mark.skipif(not byte_products.AVAILABLE, reason="the CPU multiplies no bytes")
every_way = pytest.mark.parametrize(
    "label", [label_directly, screen, pytest.param(sift_and_screen, marks=needs_bytes)]
)


def answered(label, x, centers):
    answers = Answers(np.empty(len(x), np.int32), np.empty(len(x)))
    label(x, centers, answers)
    return answers


def plain_distances(x, centers):
    return np.stack([np.square(x - center).sum(axis=1) for center in centers], axis=1)


def assert_nearest(x, centers, labels):
    distances = plain_distances(x, centers)
    np.testing.assert_allclose(distances[np.arange(len(x)), labels], distances.min(1), rtol=1e-13)


def awkward_rows(kind, n, d, rng):
    x = rng.normal(size=(n, d))
    if kind == "far groups":
        x += 1e6 * rng.integers(3, size=(n, 1))
    elif kind == "heavy tails":
        x *= 10 ** rng.uniform(-6, 6, (n, 1))
    elif kind == "tiny":
        x *= 1e-11
    return x


shapes = {
    "n": st.integers(1, 700),
    "d": st.sampled_from([1, 2, 4, 5, 8, 17, 64, 131, 300]),
    "k": st.sampled_from([1, 2, 5, 33, 150]),
    "dtype": st.sampled_from(DTYPES),
    "kind": st.sampled_from(["normal", "far groups", "heavy tails", "tiny"]),
}
quick = settings(max_examples=60, derandomize=True, deadline=None)


@every_way
@quick
@given(**shapes)
def test_labels_and_distances_are_those_of_float64(label, n, d, k, dtype, kind):
    rng = np.random.default_rng(n)
    x, centers = awkward_rows(kind, n, d, rng).astype(dtype), awkward_rows(kind, k, d, rng)
    found = answered(label, x, centers)
    assert_nearest(x, centers, found.labels)
    np.testing.assert_allclose(found.distances, plain_distances(x, centers).min(1), 1e-13)


@pytest.mark.parametrize("make", LABELLERS.values(), ids=LABELLERS)
@quick
@given(**shapes)
def test_bounds_never_hide_a_nearer_centre(make, n, d, k, dtype, kind):
    rng = np.random.default_rng(n)
    x = awkward_rows(kind, n, d, rng).astype(dtype)
    centers, labels = x[rng.integers(n, size=k)].astype(float), np.empty(n, np.int32)
    labeller = make(x, centers)
    for share in (0, 0.5, 0.01, 0.001, 0, 0.05, 1):
        targets = x[rng.integers(n, size=k)]
        centers = centers + share * (rng.random((k, 1)) < 0.5) * (targets - centers)
        labeller.label(centers, Answers(labels))
        assert_nearest(x, centers, labels)


@pytest.mark.parametrize("make", LABELLERS.values(), ids=LABELLERS)
@pytest.mark.parametrize("width", [2, 16, 128])
def test_ties_go_to_the_lowest_index(make, width):
    rng = np.random.default_rng(0)
    x, labels = rng.integers(3, size=(500, width)).astype(float), np.empty(500, np.int32)
    centers = rng.integers(3, size=(200, width)).astype(float)
    labeller = make(x, centers)
    for _ in range(4):
        centers = np.where(rng.random(centers.shape) < 0.01, 1.0, centers)
        labeller.label(centers, Answers(labels))
        expected = plain_distances(x, centers).argmin(axis=1)
        np.testing.assert_array_equal(labels, expected)


@every_way
@pytest.mark.parametrize("width", [2, 16, 128])
def test_fresh_ties_go_to_the_lowest_index(label, width):
    rng = np.random.default_rng(0)
    x, centers = (rng.integers(3, size=(count, width)).astype(float) for count in (500, 200))
    expected = plain_distances(x, centers).argmin(axis=1)
    np.testing.assert_array_equal(answered(label, x, centers).labels, expected)


@needs_bytes
@pytest.mark.parametrize("width", [40, 128, 700])
@pytest.mark.parametrize("pattern", [[1], [1, 1, 0, 0], [1] + [0] * 130])
def test_the_sieve_decides_rows_whose_sums_are_at_their_limit(width, pattern):
    """A row on its centre has the largest product, here with its length in few or many columns."""
    rng = np.random.default_rng(0)
    centers = rng.choice([-1.0, 1], (150, width)) * np.resize(pattern, width)
    centers[:, -12:] += rng.normal(0, 0.2, (150, 12))
    x = np.concatenate([centers, -centers])
    labels = answered(sieve.sift, x, centers).labels
    decided = labels != UNLABELLED
    assert decided[:150].all()
    assert_nearest(x[decided], centers, labels[decided])


@pytest.mark.parametrize("make", LABELLERS.values(), ids=LABELLERS)
@pytest.mark.parametrize("width", [2, 64])
@pytest.mark.parametrize("far", [1e12, 1e25, 1e100])
def test_values_beyond_float32_are_labelled_exactly(make, width, far):
    x = np.random.default_rng(0).normal(size=(400, width))
    x[[5, 6]] *= far
    centers, labels = x[10:80].copy(), np.empty(len(x), np.int32)
    labeller = make(x, centers)
    for row in (11, 5, 6, 12):
        centers = np.concatenate([centers[:3], 0.9 * x[[row]], centers[4:]])
        labeller.label(centers, Answers(labels))
        assert_nearest(x, centers, labels)


@every_way
@pytest.mark.parametrize("size", [1e-100, 1e-25, 1e12, 1e25, 1e100])
@pytest.mark.parametrize("first_center", [0, 10])
def test_a_few_rows_of_another_magnitude_are_labelled_exactly(label, size, first_center):
    x = np.random.default_rng(0).normal(size=(400, 64))
    x[[5, 6]] *= size
    centers = 0.9 * x[first_center:150]
    assert_nearest(x, centers, answered(label, x, centers).labels)


@quick
@given(**shapes)
def test_sums_made_while_labelling_are_those_of_the_labels(n, d, k, dtype, kind):
    rng = np.random.default_rng(n)
    x, centers = awkward_rows(kind, 3 * n, d, rng).astype(dtype), awkward_rows(kind, k, d, rng)
    weights = rng.integers(3, size=len(x)).astype(float)
    totals, alone = nearest_totals(x, centers, weights), nearest_centers(x, centers)
    np.testing.assert_array_equal(totals.labels, alone.labels)
    np.testing.assert_array_equal(totals.squared_distances, alone.squared_distances)
    members, gaps = np.eye(k)[alone.labels].T * weights, x - centers[alone.labels]
    np.testing.assert_array_equal(totals.mass, members.sum(axis=1))
    np.testing.assert_array_equal(totals.empty, np.flatnonzero(~members.any(axis=1)))
    np.testing.assert_allclose(totals.costs, members @ alone.squared_distances, rtol=1e-12)
    assert (np.abs(totals.pull - members @ gaps) <= 1e-12 * (members @ np.abs(gaps))).all()


def test_a_row_gets_the_same_answer_alone_and_in_either_precision():
    rng = np.random.default_rng(0)
    x, centers = rng.normal(size=(300, 70)).astype(np.float32), rng.normal(size=(200, 70))
    together = nearest_centers(x, centers)
    for row in range(len(x)):
        alone = nearest_centers(x[[row]].astype(np.float64), centers)
        assert alone.labels[0] == together.labels[row]
        assert alone.squared_distances[0] == together.squared_distances[row]


@pytest.mark.parametrize("label", [label_directly, screen])
@pytest.mark.parametrize("width", [3, 40])
def test_rivals_are_second_nearest(label, width):
    rng = np.random.default_rng(0)
    x, centers = rng.normal(size=(300, width)), rng.normal(size=(300, width))
    (labels, rivals), spans = np.empty((2, 300), np.int32), np.empty((2, 300))
    label(x, centers, Answers(labels, rivals=rivals, spans=spans))
    distances = np.sqrt(plain_distances(x, centers))
    two_least = np.sort(distances, axis=1)[:, :2].T
    np.testing.assert_allclose(spans, two_least, rtol=1e-3)
    np.testing.assert_allclose(distances[np.arange(300), rivals], two_least[1], rtol=1e-3)


@needs_bytes
def test_the_sieve_finds_rivals_about_as_near_as_the_second():
    rng = np.random.default_rng(0)
    x, centers = rng.normal(size=(2, 300, 200))
    (labels, rivals), spans = np.empty((2, 300), np.int32), np.empty((2, 300))
    sift_and_screen(x, centers, Answers(labels, rivals=rivals, spans=spans))
    distances = np.sqrt(plain_distances(x, centers))
    assert (rivals != labels).all()
    np.testing.assert_allclose(spans, distances[np.arange(300), [labels, rivals]], rtol=1e-3)
    np.testing.assert_allclose(spans[1], np.sort(distances, axis=1)[:, 1], rtol=0.01)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [1, 3, 7, 15])
def test_narrow_rows_get_the_same_answers_side_by_side_as_one_by_one(width, dtype):
    def answers_for(x):
        (labels, rivals), spans = np.empty((2, len(x)), np.int32), np.empty((2, len(x)))
        label_directly(x, centers, found := Answers(labels, np.empty(len(x)), rivals, spans))
        return found

    rng = np.random.default_rng(0)
    x, centers = rng.integers(5, size=(1001, width)).astype(dtype) / 3, rng.random((7, width))
    centers[4] = centers[1]
    apart = [answers_for(x[start : start + 91]) for start in range(0, len(x), 91)]
    for together, parts in zip(answers_for(x), zip(*apart, strict=True), strict=True):
        np.testing.assert_array_equal(together, np.concatenate(parts, axis=-1))
    np.testing.assert_array_equal(nearest_centers(x, centers).labels, answers_for(x).labels)
    assert_nearest(x, centers, answers_for(x).labels)
