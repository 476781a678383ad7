"""The nearest centre of each row, for k-means, its variants, quantisation and predict."""

from dataclasses import dataclass

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.kmeans.labelling import Labeller


@dataclass(frozen=True, slots=True, eq=False)
class Assignment:
    labels: Ints  # (n,) int32
    squared_distances: Floats  # (n,) float64


def nearest_centers(x: Floats, centers: Floats) -> Assignment:
    """Label each row by its nearest centre, as float64 differences would.

    Ties go to the lowest index, and a row's answer does not depend on the rows beside it.
    """
    labels, distances = np.empty(len(x), np.int32), np.empty(len(x))
    if len(x):
        centers = np.require(centers, np.float64, ["C", "W"])
        Labeller(x, centers).label(centers, labels, distances=distances)
    return Assignment(labels, distances)
