"""What the divisive methods sample and keep, and what they will need. Loads no compiler."""

import math
from collections.abc import Callable

from service.core.kmeans import budgets

SHARED_VALUES = 2**21
"""A cluster of more values is routed alone, on all threads. Smaller ones go side by side."""
LARGE_AT_ONCE = 2
"""How many such large clusters fit their centres side by side."""


def diana_keeps_matrix(n: int, width: int, is_minkowski: bool) -> bool:
    """Whether distances are costly enough to be measured once, and few enough to be kept."""
    return (width > 48 or is_minkowski) and n <= 20_000


def sampling(n: int, d: int, branching: int, most: int | None = None) -> Callable[[int], int]:
    """To how many rows, at most, a cluster of a given size fits its centres.

    Unless `most` says so, each level of the tree samples a quarter of a large table.
    """
    if most is not None:
        return lambda _: most
    least, share = max(8192 if branching == 2 else 2048, 128 * branching), max(0.25, 2**15 / n)
    return lambda rows: max(least, min(int(share * rows), max(2**14, 2**22 // (d + 16))))


def border_rows(n: int, d: int) -> int:
    """How many of a cluster's `n` rows decide where the borders between its children move."""
    return min(n, max(64, min(n // 10, 2**20 // (d + 4))))


def realigns(d: int, branching: int, depth: int) -> bool:
    """Whether a tree's last borders move to suit its leaves. A large tree is wanted for speed."""
    return depth > 1 and d >= max(2, branching - 1) and branching**depth <= 64


def memory_bytes(
    n: int, d: int, branching: int, leaves: int, most: int | None = None, realigning: bool = False
) -> int:
    """The most that growing a tree allocates. Samples held at once cover different rows."""
    size_for = sampling(n, d, branching, most)
    large = max(size_for(n), min(LARGE_AT_ONCE, leaves - 1) * size_for(n // LARGE_AT_ONCE))
    small = min(8, leaves - 1) * size_for(min(n // 8, SHARED_VALUES // (d + 8)))
    samples = min(n, max(large, small)) * (8 * d + 48)
    if branching > 2:  # for Lloyd's steps
        samples += 32 * min(n, max(large, small)) + 1000 * branching * d
    if branching > 4:
        samples += budgets.memory_bytes(min(n, size_for(n)), d, 8, branching, "fast")
    if realigning:
        near = 2 * border_rows(n, d)
        samples = max(samples, 4 * (n + near) + max(8 * n, near * (16 * d + 72 * branching)))
    nodes = (4 if branching == 2 else 2) * leaves
    return 29 * n + max(12 * n, samples) + nodes * (900 + 40 * d)


def seconds(n: int, d: int, branching: int, leaves: int) -> float:
    """Roughly how long that takes on one core."""
    levels = 1 + math.log(leaves, branching)
    return 3e-9 * levels * budgets.pass_work(n, d, branching) + 3e-4 * leaves / (branching - 1)
