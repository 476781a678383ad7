"""What the divisive methods sample and keep, and what they will need. Loads no compiler."""

import math

from service.core.kmeans import budgets

SHARED_VALUES = 2**21
"""A cluster of more values is split alone, on all threads. Smaller ones go side by side."""


def diana_keeps_matrix(n: int, width: int, is_minkowski: bool) -> bool:
    """Whether distances are costly enough to be measured once, and few enough to be kept."""
    return (width > 48 or is_minkowski) and n <= 20_000


def bisecting_sample_size(n: int, width: int) -> int:
    """The most of n rows to which 2-means is fitted. More columns take more to fix a direction."""
    return max(8192, min(512 * width, 16384), min(n // 4, 2**22 // (width + 16)))


def memory_bytes(n: int, d: int, branching: int, leaves: int, sample_size: int) -> int:
    """The most that growing a tree allocates. Samples held at once cover different rows."""
    at_once = min(8, leaves)
    sampled = min(n, max(sample_size, at_once * min(sample_size, SHARED_VALUES // (d + 8))))
    search = budgets.memory_bytes(min(n, sample_size), d, 8, branching, "fast") * (branching > 4)
    nodes = (4 if branching == 2 else 2) * leaves
    return 41 * n + sampled * (8 * d + 48) + nodes * (900 + 40 * d) + search


def seconds(n: int, d: int, branching: int, leaves: int) -> float:
    """Roughly how long that takes on one core."""
    levels = 1 + math.log(leaves, branching)
    return 3e-9 * levels * budgets.pass_work(n, d, branching) + 3e-4 * leaves / (branching - 1)
