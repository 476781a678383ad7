import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from service.core.covariance.moments import covariance, moments
from service.core.covariance.rank import whiten


def plain_scatter(rows):
    deviations = rows - rows.mean(axis=0) if len(rows) else rows
    return deviations.T @ deviations


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(1, 9000), st.integers(1, 70), st.integers(1, 9), st.booleans(), st.booleans())
def test_moments_equal_the_plain_sums(n, d, k, diagonal, pooled):
    rng = np.random.default_rng(n)
    x = rng.normal(3, 2, (n, d))
    labels = rng.integers(-1, k, n).astype(np.int32)

    found = moments(x, labels, k, diagonal=diagonal, pooled=pooled)

    expected = np.array([plain_scatter(x[labels == label]) for label in range(k)])
    expected = expected.sum(axis=0, keepdims=True) if pooled else expected
    expected = np.einsum("kii->ki", expected) if diagonal else expected
    np.testing.assert_allclose(found.scatters, expected, atol=1e-8)
    np.testing.assert_array_equal(found.counts, np.bincount(labels + 1, minlength=k + 1)[1:])
    for label in np.flatnonzero(found.counts):
        np.testing.assert_allclose(found.means[label], x[labels == label].mean(axis=0))


@pytest.mark.parametrize(("dtype", "offset"), [(np.float64, 1.7e9), (np.float32, 1e7)])
def test_a_shift_changes_no_scatter(dtype, offset):
    x = np.random.default_rng(0).integers(0, 9, (50_000, 3)).astype(float)
    shifted = covariance((x + offset).astype(dtype))
    np.testing.assert_allclose(shifted, np.cov(x.T, bias=True), atol=1e-12)


def test_many_columns_are_summed_band_by_band():
    x = np.random.default_rng(0).normal(size=(300, 531))
    np.testing.assert_allclose(covariance(x), np.cov(x.T, bias=True), atol=1e-12)


def test_a_constant_column_has_exactly_no_scatter():
    found = moments(np.column_stack([np.full(1000, 0.1), np.arange(1000.0)]))
    assert found.means[0, 0] == 0.1
    assert not found.scatters[0, 0].any()


def test_moments_do_not_depend_on_the_thread_count(on_threads):
    x = np.random.default_rng(0).normal(size=(100_000, 9))
    one, two = (on_threads(threads, lambda: covariance(x)) for threads in (1, 2))
    np.testing.assert_array_equal(one, two)


@pytest.mark.parametrize("decimals", [6, 15])
def test_a_sum_of_columns_adds_no_rank(decimals):
    pair = np.random.default_rng(0).normal(size=(300, 2))
    x = np.column_stack([pair, pair.sum(axis=1), np.ones(300)]).round(decimals)
    matrix = covariance(x)

    whitening = whiten(matrix)

    assert (whitening.rank, whitening.singular) == (2, True)
    np.testing.assert_allclose(covariance(x @ whitening.matrix), np.eye(2), atol=1e-9)
    units = np.array([1.0, 30.0, 0.2, 5.0])
    eigenvalues = np.linalg.eigvalsh(matrix * np.outer(units, units))[-2:]
    assert whitening.log_determinant(units) == pytest.approx(np.log(eigenvalues).sum())


def test_rank_ignores_the_units_of_columns():
    matrix = covariance(np.random.default_rng(0).normal(size=(300, 2)) * [1e5, 1e-2])
    whitening = whiten(matrix)
    assert (whitening.rank, whitening.singular) == (2, False)
    np.testing.assert_allclose(whitening.inverse(), np.linalg.inv(matrix))
    assert whitening.log_determinant() == pytest.approx(np.linalg.slogdet(matrix)[1])


def test_equal_rows_have_rank_zero():
    whitening = whiten(covariance(np.full((5, 3), 0.3)))
    assert (whitening.rank, whitening.log_determinant()) == (0, 0.0)
