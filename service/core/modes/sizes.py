"""How mean shift is sized to its data, and what it will need. Loads no compiler."""

import math
from collections.abc import Sequence

ALL_ROWS_SEED = 1000
"""Up to this many rows, every one is a seed."""

_FIRST_DRAW = (256, 4096)  # the fewest and the most; wide rows get fewer
_SAMPLE_ROWS = (1000, 10_000)  # likewise
_DRAWN_VALUES = 2**15
_SEED_CELL = 1 / 8  # of the bandwidth
_ROWS_PER_STRAGGLER = 100  # The default bandwidth leaves fewer rows far from all others.
_SPANNED_COLUMNS = 256
_TREE_COLUMNS = 8  # up to these, boxes prune well under any window
_NARROW_TREE_COLUMNS = 32  # and up to these, under one so narrow that it takes many seeds
_MANY_SEEDS = 8192


def first_draw(d: int) -> int:
    """The rows that are drawn as seeds before any more are known to be needed."""
    return min(max(_DRAWN_VALUES // d, _FIRST_DRAW[0]), _FIRST_DRAW[1])


def sample_size(n: int, d: int) -> int:
    """The rows on which a bandwidth is chosen."""
    return min(n, max(_DRAWN_VALUES // d, _SAMPLE_ROWS[0]), _SAMPLE_ROWS[1])


def seed_cell(bandwidth: float, d: int) -> float:
    """The side of a grid whose cells lie well inside a window. A cell needs only one seed."""
    return bandwidth * min(_SEED_CELL, 0.5 / math.sqrt(d))


def suits_tree(d: int, seeds: int) -> bool:
    """Whether a tree is the quicker index, for rows that it takes so many seeds to cover."""
    return d <= (_NARROW_TREE_COLUMNS if seeds > _MANY_SEEDS else _TREE_COLUMNS)


def suits_span(n: int, d: int) -> bool:
    """Whether the rows are so few beside their columns that they are climbed in their span."""
    return n <= ALL_ROWS_SEED and d >= max(_SPANNED_COLUMNS, 1.5 * n)


def most_seeds(n: int, bandwidth: float, ranges: Sequence[float]) -> int:
    """A bound on the seeds, and so on the clusters, given one on each column's range."""
    side = max(seed_cell(bandwidth, len(ranges)), 1e-300)
    return int(min(n, max(ALL_ROWS_SEED, math.prod(each / side + 2 for each in ranges))))


def memory_bytes(n: int, d: int, seeds: int | None) -> int:
    """The most that a fit and its answer take, with so many seeds or else the default bandwidth."""
    per_row = 20 * d + 24 if suits_tree(d, seeds or 0) else 40
    climbing = 80 * sample_size(n, d) * (n if suits_span(n, d) else d)
    if seeds is None:
        seeding = 20 * d * min(n, max(ALL_ROWS_SEED, first_draw(d)) + n // _ROWS_PER_STRAGGLER)
    else:
        seeding = seeds * (52 * d + 80)  # Each may be a cluster.
    return n * per_row + seeding + climbing + 2**24


def seconds(n: int, d: int) -> float:
    """Roughly how long a fit takes on one core, once it has a bandwidth."""
    climbing = n**0.5 * d * 5e-8 if suits_tree(d, 0) else n * (d + 32) * 1e-10
    return min(n, max(ALL_ROWS_SEED, first_draw(d))) * climbing + n * 5e-7
