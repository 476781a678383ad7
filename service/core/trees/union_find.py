"""Disjoint sets in one array of parents.

A set's root is its lowest member, so the roots do not depend on the order of the unions. Threads
may share the array as long as they work on different sets.
"""

import numpy as np

from service.core.arrays import Ints
from service.core.runtime.compiler import inline_kernel, kernel


def singletons(count: int) -> Ints:
    """The parents of `count` sets of one member each."""
    return np.arange(count, dtype=np.int32)


@inline_kernel
def find(parents: Ints, member: int) -> int:
    """Return the root of `member`'s set, halving the path to it."""
    while parents[member] != member:
        parents[member] = parents[parents[member]]
        member = parents[member]
    return member


@inline_kernel
def union(parents: Ints, a: int, b: int) -> bool:
    """Join the sets of `a` and `b`, and tell whether they were apart."""
    root_a, root_b = find(parents, a), find(parents, b)
    parents[max(root_a, root_b)] = min(root_a, root_b)
    return root_a != root_b


def set_labels(parents: Ints) -> Ints:
    """Each member's set as a number from 0, in the order of the sets' lowest members."""
    labels = np.empty(len(parents), np.int32)
    _number_sets(parents, labels)
    return labels


@kernel
def _number_sets(parents: Ints, labels: Ints) -> None:
    """Fill `labels` in one pass: a parent never comes after its child."""
    count = 0
    for member in range(len(parents)):
        if parents[member] == member:
            labels[member] = count
            count += 1
        else:
            labels[member] = labels[parents[member]]
