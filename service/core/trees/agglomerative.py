"""Agglomerative clustering: from one cluster a row, merge the nearest two until one is left."""

from service.core.arrays import Floats
from service.core.distance.space import Space
from service.core.progress import Progress, unwatched
from service.core.trees import centers, pairwise
from service.core.trees.dendrogram import from_merges
from service.core.trees.merges import distinct, joined
from service.core.trees.spanning import spanning_tree
from service.core.trees.wide_centers import wide_centers

_MATRIX_RULES = {
    "average": pairwise.AVERAGE,
    "complete": pairwise.COMPLETE,
    "weighted": pairwise.WEIGHTED,
}


def agglomerate(space: Space, linkage: str, progress: Progress = unwatched) -> Floats:
    """SciPy's linkage matrix for the rows of `space`.

    `ward`, `centroid` and `median` take the rows as Euclidean coordinates.
    """
    if linkage == "single":
        return from_merges(*spanning_tree(space, progress))
    unique = distinct(space)
    if unique.space.size == 1:
        return from_merges(*unique.copies)
    if linkage in _MATRIX_RULES:
        merges = pairwise.pairwise(unique, _MATRIX_RULES[linkage], progress)
    elif unique.space.suits_matrix:
        merges = wide_centers(unique, linkage, progress)
    elif linkage == "ward":
        merges = centers.ward(unique, progress)
    else:
        merges = centers.centroid(unique, linkage == "centroid", progress)
    return from_merges(*joined(unique.copies, merges))
