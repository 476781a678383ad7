"""What each effort may spend, and what a fit will need. Loads no compiler.

Work is counted, never timed, so that answers repeat. Its unit is about a nanosecond of one core.
"""

from dataclasses import dataclass
from typing import Literal, TypeAlias

Effort: TypeAlias = Literal["balanced", "fast", "thorough", "plain"]

MAX_ITER = 300
BOUND_BYTES = 512 << 20
"""The most that Lloyd's lower bounds take, beyond one for each row."""


@dataclass(frozen=True, slots=True)
class Budget:
    """One level of effort."""

    rows_per_center: int  # in the sample that is searched
    least_rows: int
    passes: float  # the work of breathing, in passes over all rows and centres
    patience: int  # breaths in a row that may fail
    swap_work: float  # on each of two threads, for a few centres
    swaps: int  # the most in one chain, as a multiple of k^1.5
    chains: int
    final_steps: int  # of Lloyd's, over all rows
    tol: float
    ramp: int  # the steps over which `tol` is eased in

    def sample_size(self, k: int) -> int:
        return max(self.least_rows, self.rows_per_center * k)

    def swapping_work(self, k: int) -> float:
        """What swaps may spend on each of two threads."""
        return self.swap_work * min(4, 1 + k / 40)

    def search_work(self, n: int, d: int, k: int) -> float:
        """What breathing may spend. Rows far beyond the sample's number buy no more."""
        return self.passes * pass_work(min(n, 6 * self.sample_size(k)), d, k)


BUDGETS = {
    "fast": Budget(128, 24576, 2, 1, 1e6, 1, 1, 3, 3e-3, 0),
    "balanced": Budget(256, 16384, 8, 3, 5e6, 12, 2, MAX_ITER, 1e-6, 50),
    "thorough": Budget(1024, 65536, 150, 20, 1e9, 200, 8, 1000, 1e-8, 50),
}


def pass_work(n: int, d: int, k: int) -> float:
    """The work of labelling `n` rows afresh and summing them."""
    return n * (k * (d + 6) / 40 + d / 2 + 25)


def bounds_every_center(n: int, d: int, k: int) -> bool:
    """Whether Lloyd's steps keep a bound for each row and centre, not for groups of centres."""
    return d >= 48 and k >= 8 and 4 * n * k <= BOUND_BYTES


def determinant_sample_size(d: int, k: int) -> int:
    """The rows on which the determinant criterion tries its starts."""
    return max(2000, 50 * k, 20 * d)


def seconds(n: int, d: int, k: int, effort: Effort) -> float:
    """Roughly how long a fit takes on one core."""
    budget = BUDGETS.get(effort)
    searching = budget.search_work(n, d, k) + budget.chains * budget.swap_work / 2 if budget else 0
    return 1e-9 * (searching + (2 if effort == "fast" else 20) * pass_work(n, d, k))


def fits_at_once(n: int, d: int) -> int:
    """How many independent fits may run side by side. A large one has all threads to itself."""
    return 1 if n * (d + 8) > 2**23 else 8


def memory_bytes(n: int, d: int, itemsize: int, k: int, effort: Effort) -> int:
    """The most that a fit allocates."""
    per_row = k + 4 if bounds_every_center(n, d, k) else k // max(32, 2048 // d) + 1
    bounds = 0 if effort == "fast" else min(BOUND_BYTES, 4 * n * per_row)
    center_copies = 14 + min(16, n // (32 * k))
    total = 32 * n + bounds + center_copies * 8 * k * (d + 3) + 2**24
    if budget := BUDGETS.get(effort):
        searched = min(n, 2 * budget.sample_size(k))
        total += 100 * n if d == 1 else searched * (160 + d * itemsize)
    return total
