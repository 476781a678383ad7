"""The vector code gives right answers on a CPU with the narrowest registers, too."""

import os
import subprocess
import sys

import numpy as np
from scipy.cluster import hierarchy
from sklearn.cluster import KMeans

from service.algorithms.catalog import CATALOG
from service.algorithms.warmup import run_on_matrix


def check_against_oracles():
    from service.core.runtime.simd import VECTOR_BYTES

    assert VECTOR_BYTES == 16
    random = np.random.default_rng(0)
    for width, k in ((3, 7), (130, 60)):  # by direct differences, and by matrix products
        x = random.normal(size=(1501, width))
        ours = run_on_matrix(CATALOG["kmeans"], {"initial_centers": x[:k].tolist()}, x)
        theirs = KMeans(k, init=x[:k], n_init=1, tol=0).fit(x)
        np.testing.assert_array_equal(ours.array("labels"), theirs.labels_)

    x = random.normal(size=(701, 5))
    for linkage in ("ward", "single", "average"):
        ours = run_on_matrix(CATALOG["agglomerative"], {"linkage": linkage}, x)
        np.testing.assert_allclose(ours.array("dendrogram"), hierarchy.linkage(x, linkage))

    ours = run_on_matrix(CATALOG["mvn"], {}, x)
    np.testing.assert_allclose(ours.array("covariance"), np.cov(x.T, bias=True))


def test_answers_hold_on_a_generic_cpu():
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    subprocess.run([sys.executable, __file__], env=environment, check=True)


if __name__ == "__main__":
    check_against_oracles()
