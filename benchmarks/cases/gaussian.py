"""One normal, mixtures and mean shift, beside NumPy and scikit-learn."""

import warnings

import numpy as np
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from benchmarks.case import Case, Peer

_COMPONENTS = 16
_STEPS = 20


def _covariance(x, _):
    return np.cov(x, rowvar=False, bias=True)


def scikit_learn_mixture(x, parameters, starts=1):
    from sklearn.mixture import GaussianMixture

    kind = parameters.get("covariance_type", "full").removesuffix("onal")
    options = {"covariance_type": kind, "n_init": starts, "random_state": 0}
    if (centers := parameters.get("initial_centers")) is None:
        return GaussianMixture(parameters["k"], **options).fit(x)
    # With every parameter given, no time goes to a k-means start.
    k, d = centers.shape
    precisions = np.ones((k, d)) if kind == "diag" else np.tile(np.eye(d), (k, 1, 1))
    start = {
        "means_init": centers,
        "weights_init": np.full(k, 1 / k),
        "precisions_init": precisions,
    }
    with warnings.catch_warnings(action="ignore"):
        return GaussianMixture(k, max_iter=_STEPS, tol=0, **start, **options).fit(x)


def _mean_shift(x, parameters):
    from sklearn.cluster import MeanShift

    return MeanShift(bandwidth=parameters["bandwidth"], bin_seeding=True).fit(x)


def _negative_log_likelihood(x, job):
    components = zip(*map(job.array, ("weights", "centers", "covariances")), strict=True)
    shares = [
        np.log(w) + multivariate_normal(mean, matrix).logpdf(x) for w, mean, matrix in components
    ]
    return -logsumexp(shares, axis=0).mean()


def _steps_from_the_blobs(covariance_type):
    """Both sides start with one mean in each blob, so that they climb to the same maximum."""

    def parameters(x):
        from sklearn.cluster import KMeans

        centers = KMeans(_COMPONENTS, n_init=10, random_state=0).fit(x[:2000]).cluster_centers_
        steps = {"max_iter": _STEPS, "tol": 0}
        return {"initial_centers": centers, "covariance_type": covariance_type, **steps}

    return parameters


def _mixture_case(name, data, parameters, target):
    peer = Peer("scikit-learn", scikit_learn_mixture, lambda x, model: -model.score(x))
    return Case(
        name, data, [peer], target, "gaussian-mixture", parameters, _negative_log_likelihood
    )


def _blobs(separation):
    return lambda inputs: inputs.blobs(200_000, 16, _COMPONENTS, separation=separation)


CASES = [
    Case(
        "one normal",
        lambda inputs: inputs.blobs(1_000_000, 64, 1),
        [Peer("numpy.cov", _covariance)],
        2,
        "mvn",
    ),
    _mixture_case("mixture, 20 steps, full", _blobs(1.0), _steps_from_the_blobs("full"), 10),
    _mixture_case("mixture, 20 steps, diagonal", _blobs(1.0), _steps_from_the_blobs("diagonal"), 4),
    _mixture_case("mixture, default, full", _blobs(3.0), {"k": _COMPONENTS}, 2),
    _mixture_case(
        "mixture, default, diagonal",
        _blobs(3.0),
        {"k": _COMPONENTS, "covariance_type": "diagonal"},
        2,
    ),
    Case(
        "mean shift",
        lambda inputs: inputs.blobs(20_000, 2, 8, separation=10.0),
        [Peer("scikit-learn", _mean_shift)],
        3,
        "mean-shift",
        {"bandwidth": 2.0},
    ),
]
