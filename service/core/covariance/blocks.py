"""How many blocks a pass over the rows is cut into, each with its own sums. Loads no compiler."""

_PARTIAL_SUM_BYTES = 64 << 20


def block_limit(sum_bytes: int) -> int:
    """The most blocks, when the sums of each take that much."""
    return min(32, max(2, _PARTIAL_SUM_BYTES // sum_bytes // 2 * 2))


def partial_sum_bytes(sum_bytes: int, rows: int) -> int:
    """What the sums of all blocks take. Unless there are only two, a block has 1,024 rows."""
    return sum_bytes * min(block_limit(sum_bytes), max(2, -(-rows // 1024)))
