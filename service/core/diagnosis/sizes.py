"""How much of the data a diagnosis looks at, and what that will need. Loads no compiler."""

PROBES = 500
"""The rows whose neighbours are sought, and the random points of each kind beside them."""

MOST_COMPARED = 2000
"""With more columns than this, redundant ones are not looked for."""

_SAMPLE_ROWS = (2000, 10_000)  # the fewest and the most; wide rows get fewer
_SAMPLE_VALUES = 2**21


def sample_size(n: int, d: int) -> int:
    """The rows among which distances are taken."""
    fewest, most = _SAMPLE_ROWS
    return min(n, max(fewest, min(most, _SAMPLE_VALUES // d)))


def compared_columns(n: int, d: int) -> int:
    """All d, or none if redundant ones cannot be told among n distinct rows."""
    return d if d <= MOST_COMPARED and d < n else 0


def memory_bytes(n: int, d: int) -> int:
    """The most that a diagnosis allocates."""
    measuring = 28 * (sample_size(n, d) + 2 * PROBES) * d
    return max(40 * n, 4 * n + max(measuring, 80 * compared_columns(n, d) ** 2) + 2**24)


def seconds(n: int, d: int) -> float:
    """Roughly how long it takes on one core."""
    counting = n * (d * 3e-9 + compared_columns(n, d) ** 2 * 3e-11 + 5e-8)
    return counting + (sample_size(n, d) + 2 * PROBES) * (1e-5 + d * 1e-7)
