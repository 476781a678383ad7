"""How many neighbours the spanning tree lists, which estimates need too. Loads no compiler."""

LISTED_AT_ONCE = 2**20
"""The most neighbours, over all queries, that one search for core distances holds."""


def kept_neighbors(width: int, core_rank: int) -> int:
    """How many each row keeps. The less the boxes prune, the dearer a second search is."""
    return min(16, max(3, width, core_rank + 1))


def longest_list(width: int) -> int:
    """Keeping more neighbours than this in order costs more than selecting the last anew."""
    return min(300, 16 + width**2)
