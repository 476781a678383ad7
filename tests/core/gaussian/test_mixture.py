import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.datasets import load_iris, load_wine
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

from service.core.gaussian import shortlists
from service.core.gaussian.components import Components, Density, factorize
from service.core.gaussian.covariances import as_matrices, is_diagonal
from service.core.gaussian.em import Likelihood
from service.core.gaussian.expectation import place, tally
from service.core.gaussian.mixture import fit_mixture
from service.core.gaussian.resting import tally_awake
from service.core.gaussian.soft_kmeans import soft_kmeans
from service.core.kmeans.fit import kmeans

TYPES = ["full", "tied", "diagonal", "spherical"]
IRIS = load_iris().data


def plain_log_shares(x, components):
    weights, means, covariances = components
    normals = map(multivariate_normal, means, as_matrices(covariances))
    return np.log(weights) + np.column_stack([normal.logpdf(x) for normal in normals])


def plain_step(x, components, covariance_type):
    log_shares = plain_log_shares(x, components)
    shares = np.exp(log_shares - logsumexp(log_shares, axis=1, keepdims=True))
    weights, d = shares.mean(axis=0), x.shape[1]
    means = np.array([np.average(x, axis=0, weights=share) for share in shares.T])
    full = np.array([np.cov(x.T, aweights=share, ddof=0).reshape(d, d) for share in shares.T])
    covariances = {
        "full": full,
        "tied": np.broadcast_to(np.average(full, axis=0, weights=weights), full.shape),
        "diagonal": full * np.eye(d),
        "spherical": np.trace(full, axis1=1, axis2=2)[:, None, None] / d * np.eye(d),
    }
    return shares, logsumexp(log_shares, axis=1), (weights, means, covariances[covariance_type])


def labels_of(mixture, x):
    return place(x, mixture.subspace.columns, mixture.density).labels


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(300, 2000), st.integers(1, 21), st.integers(1, 5), st.sampled_from(TYPES))
def test_a_step_equals_the_textbook_formulas(n, d, k, covariance_type):
    rng = np.random.default_rng(n)
    means = rng.normal(0, 1.5, (k, d))
    x = means[rng.integers(k, size=n)] + rng.normal(size=(n, d))
    roots = rng.normal(0, 0.2, (k, d, d))
    covariances = np.eye(d) + roots @ roots.mT
    if covariance_type == "tied":
        covariances[:] = covariances[0]
    elif is_diagonal(covariance_type):
        covariances = covariances[:, None, range(d), range(d)].copy()
    start = Components(rng.dirichlet(np.full(k, 9)), means, covariances)
    likelihood = Likelihood(x, np.arange(d), covariance_type, np.zeros(d))

    state = likelihood.state(start)
    log_likelihood, sums = likelihood.tally(state)
    placed = place(x, np.arange(d), state.density)
    weights, means, covariances = likelihood.maximize(state, sums).components

    shares, log_density, expected = plain_step(x, start, covariance_type)
    assert log_likelihood == pytest.approx(log_density.sum(), rel=1e-12)
    np.testing.assert_allclose(placed.log_density, log_density, rtol=1e-11)
    np.testing.assert_allclose(placed.memberships, shares, atol=1e-11)
    np.testing.assert_array_equal(placed.labels, shares.argmax(axis=1))
    for found, wanted in zip((weights, means, as_matrices(covariances)), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-9)


@pytest.mark.parametrize("covariance_type", TYPES)
@pytest.mark.parametrize("x", [IRIS, load_wine().data], ids=["iris", "wine"])
def test_the_default_fit_is_as_likely_as_the_best_of_ten_starts(x, covariance_type):
    peer = GaussianMixture(
        3, covariance_type=covariance_type.removesuffix("onal"), n_init=10, random_state=0
    ).fit(x)
    mixture = fit_mixture(x, 3, covariance_type)
    assert mixture.log_likelihood >= peer.score(x) * len(x) - 1e-3
    assert mixture.free_parameters == peer._n_parameters()
    assert mixture.converged
    assert not mixture.degenerate.any()


@pytest.mark.parametrize("covariance_type", TYPES)
def test_a_density_made_for_narrower_vectors_places_rows_alike(covariance_type):
    x = IRIS[:, :2].copy()
    own = fit_mixture(x, 3, covariance_type, effort="fast").density
    narrow = Density(own.means[:, :2], own.factors[:, :2, :2], own.offsets, own.tied_means[:, :2])
    placed, expected = (place(x, np.arange(2), each.repadded(2)) for each in (narrow, own))
    np.testing.assert_array_equal(placed.memberships, expected.memberships)


def test_singular_components_converge_though_their_likelihood_jitters():
    rng = np.random.default_rng(1)
    x = rng.normal(0, 3, (8, 600))[rng.integers(8, size=150)] + rng.normal(size=(150, 600))
    mixture = fit_mixture(x, 8, max_iter=20)
    assert mixture.converged
    assert mixture.iterations < 5
    assert mixture.degenerate.all()


def test_a_singular_covariance_is_factored_without_magnifying_its_rounding():
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(rng.normal(size=(300, 300)))[0] * np.geomspace(1, 1e-2, 300)
    x = np.ascontiguousarray(rng.normal(size=(60, 300)) @ basis.T)
    own = Components(np.ones(1), x.mean(axis=0)[None], np.cov(x.T, ddof=0)[None].copy())
    density, singular = factorize(own, np.full(300, 1e-14))
    assert singular.all()
    # Rows that are fewer than their columns all lie equally far from their mean.
    np.testing.assert_allclose(place(x, np.arange(300), density).distances ** 2, 59, rtol=1e-3)


def test_resting_far_pairs_leaves_the_maximum_and_its_likelihood_exact():
    rng = np.random.default_rng(0)
    truth = rng.integers(4, size=2400)
    x = rng.normal(size=(2400, 128)) * (1 + 0.1 * (truth[:, None] == 1))
    x[:, 0] += np.array([0, 2.5, 12, 30])[truth]
    options = {"centers": np.array([x[truth == j].mean(axis=0) for j in range(4)]), "tol": 1e-7}
    plain, resting = (fit_mixture(x, 4, effort=each, **options) for each in ("plain", "fast"))
    assert resting.iterations > 3
    assert resting.log_likelihood == pytest.approx(plain.log_likelihood, rel=1e-5)
    exact = logsumexp(plain_log_shares(x, resting.components), axis=1).sum()
    assert resting.log_likelihood == pytest.approx(exact, rel=1e-12)


def test_a_pass_with_pairs_at_rest_equals_the_full_pass():
    x = np.random.default_rng(0).normal(size=(1500, 5)) + 6 * (np.arange(1500) % 3)[:, None]
    density, rests = fit_mixture(x, 3, effort="fast").density, np.zeros((3, 1500), np.int8)
    expected = tally(x, np.arange(5), density, diagonal=False)
    for _ in range(3):
        log_likelihood, sums, rests = tally_awake(x, np.arange(5), density, rests)
        assert (rests > 0).mean() > 0.3
        assert log_likelihood == pytest.approx(expected[0], rel=1e-13)
        np.testing.assert_allclose(sums.totals, expected[1].totals, atol=1e-9)
        np.testing.assert_allclose(np.tril(sums.scatters), np.tril(expected[1].scatters), atol=1e-9)


def test_a_tied_mixture_may_give_a_few_far_rows_a_component():
    x = np.random.default_rng(0).normal(size=(200, 6))
    x[:2] += 30
    mixture = fit_mixture(x, 2, "tied")
    assert sorted(np.bincount(labels_of(mixture, x))) == [2, 198]
    assert mixture.degenerate.sum() == 1


def test_a_handful_of_rows_near_a_plane_does_not_become_a_component():
    mixture = fit_mixture(IRIS, 3, effort="thorough")
    assert mixture.log_likelihood == pytest.approx(-180.1855, abs=1e-3)


@pytest.mark.parametrize("rows", [400, 30_000])
def test_the_search_finds_long_parallel_clouds_that_kmeans_cuts_across(rows):
    rng = np.random.default_rng(1)
    truth = rng.integers(2, size=rows)
    x = (rng.normal(size=(rows, 2)) * [12, 0.3] + np.outer(truth, [0, 3])) @ [[1, 1], [-1, 1]]
    assert adjusted_rand_score(truth, labels_of(fit_mixture(x, 2), x)) > 0.99


def test_the_search_goes_on_when_clear_components_each_hold_several_clusters():
    rng = np.random.default_rng(0)
    x = rng.normal(0, 3, (8, 16))[rng.integers(8, size=30_000)] + rng.normal(size=(30_000, 16))
    quick, searched = (fit_mixture(x, 3, effort=effort) for effort in ("fast", "balanced"))
    assert searched.log_likelihood > quick.log_likelihood + 0.01 * len(x)


def test_only_a_default_tolerance_eases_on_a_plateau():
    x = np.random.default_rng(0).normal(size=(2000, 1))
    eased, strict = (fit_mixture(x, 4, effort="fast", tol=tol) for tol in (None, 1e-8))
    assert eased.iterations < 100 < strict.iterations
    assert eased.log_likelihood > strict.log_likelihood - 3


def test_moves_part_narrow_clusters_that_kmeans_joins_to_split_wide_ones():
    rng = np.random.default_rng(0)
    centers = np.array([[0, 0], [60, 0], [120, 0], [0, 60], [3, 60], [60, 60], [63, 60]])
    truth = rng.integers(7, size=1400)
    x = centers[truth] + rng.normal(size=(1400, 2)) * np.where(truth < 3, 6, 0.3)[:, None]
    assert adjusted_rand_score(truth, labels_of(fit_mixture(x, 7, effort="fast"), x)) < 0.9
    assert adjusted_rand_score(truth, labels_of(fit_mixture(x, 7), x)) > 0.99


@pytest.mark.parametrize("covariance_type", TYPES)
@pytest.mark.parametrize("known_weights", [None, np.array([0.3, 0.3, 0.4])])
def test_the_gradient_agrees_with_em(covariance_type, known_weights):
    options = {"centers": IRIS[[0, 50, 100]], "effort": "plain", "known_weights": known_weights}
    by_em = fit_mixture(IRIS, 3, covariance_type, tol=1e-12, **options)
    by_gradient = fit_mixture(IRIS, 3, covariance_type, gradient=True, **options)
    assert by_gradient.converged
    assert by_gradient.log_likelihood == pytest.approx(by_em.log_likelihood, abs=1e-5)
    for found, wanted in zip(by_gradient.components, by_em.components, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-3)


@pytest.mark.parametrize("effort", ["plain", "fast", "balanced"])
@pytest.mark.parametrize("gradient", [False, True])
def test_the_likelihood_never_falls(effort, gradient):
    mixture = fit_mixture(IRIS, 4, effort=effort, gradient=gradient, history=True)
    trace = mixture.history_log_likelihood
    assert len(trace) == len(mixture.history_means) == mixture.iterations
    assert (np.diff(trace) > -1e-9).all()
    assert trace[-1] == mixture.log_likelihood


def test_a_tolerance_of_zero_takes_every_step():
    mixture = fit_mixture(IRIS, 2, effort="plain", max_iter=20, tol=0)
    assert (mixture.iterations, mixture.converged) == (20, False)


@pytest.mark.parametrize("covariance_type", TYPES)
@pytest.mark.parametrize("width", [1, 2])
def test_narrow_groups_far_apart_are_resolved_even_from_one_point(covariance_type, width):
    rng = np.random.default_rng(0)
    x = rng.normal(0, 0.1, (600, width)) + 1e7 * (np.arange(600) % 2)[:, None]
    for centers in (None, np.zeros((2, width))):
        mixture = fit_mixture(x, 2, covariance_type, centers=centers, effort="plain")
        variances = np.einsum("kii->ki", as_matrices(mixture.components.covariances))
        np.testing.assert_allclose(variances, 0.01, rtol=0.25)


def test_a_narrow_component_is_not_widened_by_a_broad_one():
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.normal(0, 1e-4, 300), rng.normal(0, 1e3, 300)])[:, None]
    mixture = fit_mixture(x, 2)
    deviations = np.sort(np.sqrt(mixture.components.covariances.ravel()))
    np.testing.assert_allclose(deviations, [1e-4, 1e3], rtol=0.15)
    assert not mixture.degenerate.any()


def test_a_collapse_onto_repeated_rows_does_not_win():
    rng = np.random.default_rng(3)
    x = np.concatenate([rng.normal(0, 1, 100), rng.normal(6, 1, 100), np.full(6, 0.7)])[:, None]
    for seed in range(5):
        assert not fit_mixture(
            x, 2, effort="thorough" if seed == 0 else "balanced", seed=seed
        ).degenerate.any()


@pytest.mark.parametrize("covariance_type", TYPES[:3])
def test_clusters_that_are_constant_in_a_column_are_kept_and_flagged(covariance_type):
    truth = np.arange(200) % 2
    x = np.column_stack([np.random.default_rng(0).normal(8 * truth[:, None], 1, (200, 2)), truth])
    mixture = fit_mixture(x, 2, covariance_type, effort="thorough")
    assert adjusted_rand_score(truth, labels_of(mixture, x)) == 1
    assert mixture.degenerate.all()


@pytest.mark.parametrize("k", range(1, 9))
def test_few_rows_of_ratings_are_fitted_and_flagged_when_degenerate(k):
    x = np.random.default_rng(0).integers(1, 6, (30, 5)).astype(float)
    mixture = fit_mixture(x, k)
    weights, _, covariances = mixture.components
    collapsed = (np.linalg.eigvalsh(covariances)[:, 0] < 1e-8) | (30 * weights <= 5)
    assert np.isfinite(mixture.log_likelihood)
    assert (mixture.degenerate >= collapsed).all()
    assert mixture.degenerate.any() or k < 6


@pytest.mark.parametrize("covariance_type", TYPES)
def test_answers_do_not_depend_on_the_thread_count(covariance_type, on_threads):
    blob = np.random.default_rng(0).normal([4, 4], 1, (10_000, 2))
    x = np.concatenate([blob * signs for signs in ([1, 1], [1, -1], [-1, 1], [-1, -1])])
    one, two = (on_threads(n, lambda: fit_mixture(x, 2, covariance_type)) for n in (1, 2))
    assert one.log_likelihood == two.log_likelihood
    np.testing.assert_array_equal(one.components.means, two.components.means)


@pytest.mark.parametrize("softness", [None, 0.6])
def test_soft_centres_are_the_means_under_their_own_weights(softness):
    found = soft_kmeans(IRIS, 3, softness)
    squares = ((IRIS[:, None] - found.centers) ** 2).sum(axis=2)
    shares = np.exp(-squares / (2 * found.softness**2))
    shares /= shares.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(
        found.centers, shares.T @ IRIS / shares.sum(axis=0)[:, None], atol=1e-5
    )
    np.testing.assert_allclose(
        place(IRIS, np.arange(4), found.density).memberships, shares, atol=1e-11
    )
    assert found.cost == pytest.approx((shares * squares).sum())


def test_many_soft_centres_end_where_steps_over_all_of_them_do(monkeypatch):
    x = np.random.default_rng(0).random((900, 3))
    found = soft_kmeans(x, 70)
    monkeypatch.setattr(shortlists, "_LEAST_CENTERS", 71)
    expected = soft_kmeans(x, 70)
    assert found.converged
    assert found.cost != expected.cost
    np.testing.assert_allclose(found.centers, expected.centers, atol=1e-4)


@pytest.mark.parametrize("softness", [1e-3, 1e-300])
def test_soft_kmeans_becomes_kmeans_as_the_softness_falls(softness):
    hard, soft = kmeans(IRIS, 3), soft_kmeans(IRIS, 3, softness)
    np.testing.assert_allclose(soft.centers, hard.centers)
    assert soft.cost == pytest.approx(hard.cost)


@pytest.mark.parametrize("softness", [5.0, 1e300])
def test_a_great_softness_draws_the_centres_to_the_mean(softness):
    found = soft_kmeans(IRIS, 3, softness)
    np.testing.assert_allclose(found.centers, np.tile(IRIS.mean(axis=0), (3, 1)), atol=1e-3)
    assert found.coincident


def test_the_gradient_does_not_crawl_along_a_singular_component():
    random = np.random.default_rng(4)
    chosen = random.choice(8, 200)
    x = random.normal(0, 3, (8, 16))[chosen] + random.normal(size=(200, 16))
    by_em, by_gradient = (fit_mixture(x, 8, gradient=gradient) for gradient in (False, True))
    assert by_gradient.degenerate.any()
    assert by_gradient.converged
    assert by_gradient.iterations <= 5
    assert by_gradient.log_likelihood == pytest.approx(by_em.log_likelihood)
