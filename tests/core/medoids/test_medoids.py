"""k-medoids against exhaustive search and integer programming."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import LinearConstraint, milp
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist, squareform

from service.core.distance.measure import fit_measure
from service.core.distance.space import coordinate_space, given_space
from service.core.medoids import relaxation
from service.core.medoids.annealing import Candidates
from service.core.medoids.kmedoids import MedoidSearch
from service.core.medoids.swaps import Swapper


def solve(x, k, effort="balanced", sample_size=10**6):
    space = coordinate_space(np.asarray(x, float).reshape(len(x), -1))
    return MedoidSearch(space, sample_size).solve(k, effort)


def swap_prices(matrix, medoids):
    """For each row, the change of cost from its best swap."""
    costs = [
        np.minimum(matrix, matrix[np.delete(medoids, slot)].min(axis=0, initial=np.inf)).sum(axis=1)
        for slot in range(len(medoids))
    ]
    return np.min(costs, axis=0) - matrix[medoids].min(axis=0).sum()


def optimal_cost(matrix, k):
    """The p-median problem as an integer programme: n × n assignments, then n openings."""
    n, eye = len(matrix), sparse.eye(len(matrix))
    served = sparse.hstack([sparse.kron(eye, np.ones((1, n))), sparse.csr_array((n, n))])
    only_if_open = sparse.hstack([sparse.eye(n * n), -sparse.kron(np.ones((n, 1)), eye)])
    is_opening = np.repeat([0, 1], [n * n, n])
    constraints = [
        LinearConstraint(served, 1, 1),
        LinearConstraint(only_if_open, ub=0),
        LinearConstraint(is_opening, k, k),
    ]
    costs = np.append(matrix, np.zeros(n))
    return milp(costs, constraints=constraints, integrality=is_opening, bounds=(0, 1)).fun


@pytest.mark.parametrize("k", [2, 7, 40])
def test_screened_prices_and_swaps_match_the_plain_calculation(k):
    random = np.random.default_rng(k)
    x = random.normal(size=(75, 3))
    matrix = cdist(x, x).astype(np.float32)
    swapper = Swapper(matrix, np.arange(k))
    assert swapper.try_swaps(random.permutation(75), np.full(75, 1.0))[0] > 0
    medoids = swapper.service.medoids
    assert swapper.cost == pytest.approx(matrix[medoids].min(axis=0).sum())
    assert matrix[swapper.best].min(axis=0).sum() <= swapper.cost * (1 + 1e-6)
    expected = swap_prices(matrix, medoids)
    np.testing.assert_allclose(swapper.screen(matrix), expected, atol=0.02)
    exact = swapper.try_swaps(np.arange(75), np.full(75, -np.inf))[1]
    np.testing.assert_allclose(exact, expected, atol=1e-4)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(*[st.integers(0, 9)] * 2), min_size=4, max_size=11), st.integers(1, 4))
def test_small_problems_are_solved_exactly(points, k):
    matrix, found = cdist(points, points), solve(points, k)
    choices = itertools.combinations(range(len(points)), k)
    assert found.cost == pytest.approx(min(matrix[list(c)].min(axis=0).sum() for c in choices))
    assert len(found.rows) == min(k, len(set(points)))
    np.testing.assert_array_equal(found.nearest.labels, matrix[found.rows].argmin(axis=0))


@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("seed", range(5))
def test_restarts_find_the_best_few_medoids_in_noise(seed, k):
    x = np.random.default_rng(seed).random((40, 6))
    choices = np.array(list(itertools.combinations(range(40), k)))
    least = cdist(x, x)[choices].min(axis=1).sum(axis=1).min()
    assert solve(x, k).cost == pytest.approx(least)


@pytest.mark.parametrize("k", [5, 12, 27])
def test_road_networks_reach_the_integer_programme_s_optimum(k):
    random, n = np.random.default_rng(k), 80
    roads = random.integers(1, 101, (n, n)) * (
        (random.random((n, n)) < 0.02) | (np.eye(n, k=1) > 0)
    )
    matrix = shortest_path(roads, directed=False)
    found = MedoidSearch(given_space(squareform(matrix)), n).solve(k)
    assert found.cost == pytest.approx(optimal_cost(matrix, k))


@pytest.mark.parametrize("k", [3, 6, 20])  # by whole rows of the matrix, and by listed pairs
def test_the_relaxation_s_bound_follows_its_definition_and_never_passes_the_optimum(k):
    x = np.random.default_rng(0).random((40, 2))
    matrix = cdist(x, x).astype(np.float32)
    swapper, optimum = Swapper(matrix, np.arange(k)), optimal_cost(matrix, k)
    market = relaxation._open_market(swapper, Candidates.of(matrix, np.arange(40), k))
    np.testing.assert_array_equal(market.ceilings, np.sort(matrix[:k], axis=0)[2])
    first = bound = relaxation._take_stock(market, k)
    for _ in range(60):
        earnings = np.maximum(market.fees - matrix, 0).sum(axis=1)
        assert bound == pytest.approx(market.fees.sum() - np.sort(earnings)[-k:].sum())
        assert bound <= optimum * (1 + 1e-6)
        bound = relaxation._raise_bound(market, k, np.array([0.2]), optimum, bound, np.inf)
    assert optimum - bound < 0.2 * (optimum - first)


def test_multiples_of_a_row_are_never_two_medoids_under_cosine():
    random = np.random.default_rng(0)
    x = random.normal(size=(3, 5))[np.arange(90) % 3] * random.lognormal(size=(90, 1))
    found = MedoidSearch(fit_measure("cosine", x).space(x), 90).solve(7)
    assert sorted(found.rows % 3) == [0, 1, 2]


@pytest.mark.parametrize(("k", "effort"), [(9, "fast"), (9, "balanced"), (90, "balanced")])
def test_no_single_swap_improves_the_answer_on_any_threads(k, effort, on_threads):
    x = np.random.default_rng(0).standard_t(3, (1200, 4))
    one, three = (on_threads(threads, lambda: solve(x, k, effort)) for threads in (1, 3))
    np.testing.assert_array_equal(one.rows, three.rows)
    assert swap_prices(cdist(x, x), one.rows).min() > -1e-6


@pytest.mark.parametrize("unit", [1e-100, 1.0, 1e100])
@pytest.mark.parametrize("far", [1e3, 1e10, 1e45])
def test_a_remote_row_does_not_blur_the_other_medoids(far, unit):
    x = np.append(far, np.random.default_rng(0).permutation(np.arange(101) / 10)) * unit
    assert sorted(x[solve(x, 2).rows]) == [5 * unit, far * unit]


@pytest.mark.parametrize("sample_size", [60, 600])
def test_a_sample_still_finds_rare_rows_and_costs_every_row(sample_size):
    random = np.random.default_rng(0)
    x = random.normal(size=(3000, 2)) + 20 * random.integers(3, size=(3000, 1))
    x[17] = 1e5
    found = solve(x, 4, sample_size=sample_size)
    assert found.cost == pytest.approx(cdist(x[found.rows], x).min(axis=0).sum())
    assert 17 in found.rows
    assert found.cost < 1.001 * solve(x, 4).cost


def test_a_sample_that_misses_distinct_rows_still_gives_k_clusters():
    x = np.zeros(2000)
    x[[5, 900, 1500]] = 1, 2, 3
    assert sorted(x[solve(x, 4, sample_size=10).rows]) == [0, 1, 2, 3]


def test_the_cost_never_exceeds_that_of_the_start():
    search = MedoidSearch(coordinate_space(np.random.default_rng(0).random((300, 5))), 300)
    good = search.solve(20, "thorough")
    assert search.solve(20, "fast", start=good.rows).cost <= good.cost


def test_raced_walks_end_lower_than_one_descent_on_any_threads(on_threads):
    random = np.random.default_rng(0)
    x = random.normal(0, 4, (3, 2))[random.integers(3, size=4000)] + random.normal(size=(4000, 2))
    raced = on_threads(3, lambda: solve(x, 20))
    np.testing.assert_array_equal(raced.rows, on_threads(1, lambda: solve(x, 20)).rows)
    assert raced.cost < solve(x, 20, "fast").cost
    assert swap_prices(cdist(x, x), raced.rows).min() > -1e-6 * raced.cost
