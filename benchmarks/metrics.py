"""Our metrics as SciPy and scikit-learn know them."""

import numpy as np
from scipy.spatial.distance import cdist

BIT_METRICS = ("tanimoto", "shared_fraction", "hamming")
_SCIPY_NAMES = {"tanimoto": "jaccard", "shared_fraction": "russellrao"}
_SCIPY_NAMES |= {"manhattan": "cityblock", "gower": "cityblock"}


def measured_by(x: np.ndarray, request: dict) -> tuple[np.ndarray, str, dict]:
    """The rows, SciPy's name for a metric, and its options, that give the request's distances."""
    metric = request.get("metric", "euclidean")
    if metric in BIT_METRICS:
        x = x.astype(bool)
    elif metric == "gower":
        x = x / (np.ptp(x, axis=0) * x.shape[1])
    elif metric == "mahalanobis":
        return x @ np.linalg.cholesky(np.linalg.inv(np.cov(x.T))), "euclidean", {}
    return x, _SCIPY_NAMES.get(metric, metric), {"p": request["p"]} if "p" in request else {}


def all_distances(x: np.ndarray, request: dict) -> np.ndarray:
    from sklearn.metrics import pairwise_distances

    x, metric, options = measured_by(x, request)
    np.fill_diagonal(matrix := pairwise_distances(x, metric=metric, **options), 0)
    return matrix


def distances_from(rows, x: np.ndarray, request: dict) -> np.ndarray:
    """From each of the chosen rows to every row."""
    x, metric, options = measured_by(x, request)
    return cdist(x[rows], x, metric, **options)
