"""One column is solved exactly."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from service.core.kmeans import line
from service.core.kmeans.fit import kmeans


def plain_least_cost(values, weights, k):
    """The textbook table over runs of the sorted values."""
    order = np.argsort(values)
    values, weights, n = values[order], weights[order], len(values)
    run_cost = np.full((n + 1, n + 1), np.inf)
    for start in range(n):
        gaps, mass = values[start:] - values[start], weights[start:]
        squares, sums = np.cumsum(mass * gaps**2), np.cumsum(mass * gaps)
        run_cost[start, start + 1 :] = squares - sums**2 / np.cumsum(mass)
    least = run_cost[0]
    for _ in range(k - 1):
        least = np.minimum(least, (least[:, None] + run_cost).min(axis=0))
    return least[n]


COLUMNS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "heavy tails": lambda rng, n: rng.standard_cauchy(n) ** 3,
    "evenly spaced": lambda _, n: np.arange(n, dtype=float),
    "repeats": lambda rng, n: rng.integers(12, size=n).astype(float),
    "far groups": lambda rng, n: rng.integers(64, size=n) / 4 + 1e10 * rng.integers(-1, 2, size=n),
}


@pytest.mark.parametrize("column", COLUMNS.values(), ids=COLUMNS)
@settings(max_examples=40, derandomize=True, deadline=None)
@given(n=st.integers(1, 150), k=st.integers(1, 60), is_weighted=st.booleans())
def test_the_cost_is_that_of_the_full_table(column, n, k, is_weighted):
    rng = np.random.default_rng(n * k)
    values, weights = column(rng, n), rng.lognormal(0, 2, n) if is_weighted else np.ones(n)
    found = kmeans(values[:, None], k, weights=weights if is_weighted else None, effort="fast")
    assert len(found.centers) == min(k, len(np.unique(values)))
    assert found.cost == pytest.approx(plain_least_cost(values, weights, k), rel=1e-8, abs=1e-12)


def test_a_long_even_line_is_cut_into_equal_runs():
    found = kmeans(np.arange(100_000.0)[:, None], 999)
    assert sorted(set(np.bincount(found.labels))) == [100, 101]


@pytest.mark.parametrize("column", COLUMNS.values(), ids=COLUMNS)
@pytest.mark.parametrize("k", [1, 2, 3, 8, 32])
def test_merging_the_uncut_stretches_of_a_long_column_keeps_its_optimum(column, k, monkeypatch):
    rng = np.random.default_rng(k)
    x = (column(rng, 30_000) + rng.normal(0, 0.1, 30_000))[:, None]
    weights = rng.lognormal(0, 2, len(x)) if k % 2 else None
    merged = kmeans(x, k, weights=weights, effort="fast")
    monkeypatch.setattr(line, "shortened", lambda values, mass, _: (values, mass))
    whole = kmeans(x, k, weights=weights, effort="fast")
    assert merged.cost == pytest.approx(whole.cost, rel=1e-12)


def test_most_of_a_long_column_is_merged():
    values = np.sort(np.random.default_rng(0).normal(size=100_000))
    fewer, mass = line.shortened(values, np.ones(len(values)), 4)
    assert len(fewer) < len(values) / 5
    assert (mass.sum(), fewer @ mass) == pytest.approx((len(values), values.sum()))
