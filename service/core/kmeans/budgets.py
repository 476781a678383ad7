"""What each effort may spend, and what a fit will need. Loads no compiler.

Work is counted, never timed, so that answers repeat. Its unit is about a nanosecond of one core.
"""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

Effort: TypeAlias = Literal["balanced", "fast", "thorough", "plain"]

MAX_ITER = 300
BOUND_BYTES = 512 << 20
"""The most that Lloyd's lower bounds take, beyond one for each row."""
SUMMED_ROWS = 32
"""The most rows that go into each row of a summary."""
AXIS_ROWS = 4096
"""The rows whose principal axes guide the further searches of wide data."""
MOST_GREEDY_CENTERS = 32
"""The most that are seeded greedily, since that work grows with the square of their number."""
_MOST_SWAPPED_ROWS = 20_000
_MOST_TABLE_ROWS = 1024
_FEW_CENTERS = 32
_QUICK_FIRST = (1 / 2, 1)


@dataclass(frozen=True, slots=True)
class Budget:
    """One level of effort."""

    rows_per_center: int  # in the sample that is searched
    least_rows: int
    averaged_rows: int  # the fewest that set the centres found, to spare a step over all rows
    passes: float  # the work of breathing, in passes over all rows and centres
    patience: int  # breaths in a row that may fail
    swap_allowance: float  # on each of two threads, for a few centres
    swaps: int  # the most in one chain, as a multiple of k^1.5
    chains: int
    rounds: tuple[float, ...]  # shares of the swaps; all chains start anew in each
    final_steps: int  # of Lloyd's, over all rows
    tol: float
    ramp: int  # the steps over which `tol` is eased in
    retries: int  # further searches in a round, where a few clusters explain little

    @property
    def chain_share(self) -> float:
        """The part of one thread's swaps that goes to one chain."""
        return min(1, 2 / self.chains)

    def rounds_within(self, affordable: float) -> tuple[float, ...]:
        """Where the work buys so many times the swaps, a quick round may spare a long one."""
        has_one_round = self.chains > 1 and len(self.rounds) == 1
        return _QUICK_FIRST if has_one_round and affordable >= sum(_QUICK_FIRST) else self.rounds

    def persistence(self, n: int, k: int) -> int:
        """Where clusters are weak: the most rounds of further searches, and the factor of `ramp`.

        It grows with the rows, beside whose steps a round is then cheap.
        """
        return min(3, 1 + n // (24 * self.searched_rows(n, k)))

    def sample_size(self, k: int) -> int:
        size = max(self.least_rows, self.rows_per_center * k)
        # A second sample to average over is not worth drawing unless it is far larger.
        return size if 2 * size <= self.averaged_rows else max(size, self.averaged_rows)

    def swap_allowance_for(self, k: int) -> float:
        """What swaps may spend on each of two threads."""
        return self.swap_allowance * min(4, 1 + k / 40)

    def searched_rows(self, n: int, k: int) -> int:
        """All rows, unless a sample saves half of them."""
        return n if n <= 2 * self.sample_size(k) else self.sample_size(k)

    def may_retry(self, n: int, d: int, k: int) -> bool:
        """Many centres, or many swaps, leave little to chance."""
        swaps = swaps_per_center(self.searched_rows(n, k), d, k, self.swap_allowance_for(k))
        return self.retries > 0 and 1 < k <= _FEW_CENTERS and swaps < 1

    def settling_rows(self, n: int, k: int) -> int:
        """The rows on which a further search is settled before it is judged."""
        return min(n // 8, 8 * self.sample_size(k))

    def search_work(self, n: int, d: int, k: int) -> float:
        """What breathing may spend. Rows far beyond the sample's number buy no more."""
        return self.passes * pass_work(min(n, 6 * self.sample_size(k)), d, k)


BUDGETS = {
    "fast": Budget(
        rows_per_center=128, least_rows=8192, averaged_rows=24576, passes=1.5, patience=1,
        swap_allowance=1e6, swaps=1, chains=1, rounds=(1,),
        final_steps=3, tol=3e-3, ramp=0, retries=0,
    ),
    "balanced": Budget(
        rows_per_center=256, least_rows=16384, averaged_rows=0, passes=8, patience=3,
        swap_allowance=5e6, swaps=12, chains=2, rounds=(1,),
        final_steps=MAX_ITER, tol=2e-6, ramp=15, retries=2,
    ),
    "thorough": Budget(
        rows_per_center=1024, least_rows=65536, averaged_rows=0, passes=150, patience=20,
        swap_allowance=1e9, swaps=200, chains=8, rounds=(1 / 16, 3 / 16, 3 / 4),
        final_steps=1000, tol=1e-8, ramp=50, retries=2,
    ),
}  # fmt: skip


def pass_work(n: int, d: int, k: int) -> float:
    """The work of labelling `n` rows afresh and summing them."""
    return n * (k * (d + 6) / 40 + d / 2 + 25)


class Swapping(NamedTuple):
    """How best to spend some work on swaps."""

    by_table: bool  # of all distances between rows
    work: float  # for the swaps themselves
    swaps: float  # about so many


def plan_swaps(n: int, d: int, k: int, work: float) -> Swapping:
    """Very many rows are never swapped. Where a table makes swaps cheaper, up to half is saved."""
    each = n * (25 + 2.0 * d) + 20 * k * d
    plain = Swapping(False, work, work / each if n <= _MOST_SWAPPED_ROWS else 0)
    each_by_table, left = n * (25 + n / (k + 2)), work - n * n * (3 + d / 70)
    if n > _MOST_TABLE_ROWS or left / each_by_table <= 1.25 * plain.swaps:
        return plain
    left = max(left / 2, plain.swaps * each_by_table)
    return Swapping(True, left, left / each_by_table)


def swaps_per_center(n: int, d: int, k: int, work: float) -> float:
    """How many swaps this work buys."""
    return plan_swaps(n, d, k, work).swaps / k


def greedy_contest(k: int, d: int) -> tuple[int, int]:
    """The proposals in a pass of greedy seeding, and a pick's candidates. Wide rows get fewer."""
    judges = k * (64 if d <= 256 else 16)
    return judges, min(16, 2 + 20_000_000 // (judges * k * (d + 16)))


def most_summary_rows(n: int, k: int) -> int:
    """The size of the largest summary of `n` rows that helps to place `k` centres."""
    return min(n // 4, 512, 16 * k + 64)


def bounds_every_center(n: int, d: int, k: int) -> bool:
    """Whether Lloyd's steps keep a bound for each row and centre, not for groups of centres."""
    return d >= 48 and k > _FEW_CENTERS and 4 * n * k <= BOUND_BYTES


def determinant_sample_size(d: int, k: int) -> int:
    """The rows on which the determinant criterion tries its starts."""
    return max(2000, 50 * k, 20 * d)


def seconds(n: int, d: int, k: int, effort: Effort) -> float:
    """Roughly how long a fit takes on one core."""
    budget = BUDGETS.get(effort)
    searching = 0.0
    if budget:
        searching = budget.search_work(n, d, k) + budget.chains * budget.swap_allowance / 2
        searching *= 1 + budget.retries * budget.persistence(n, k) * budget.may_retry(n, d, k)
    elif k <= MOST_GREEDY_CENTERS:
        searching = k * math.prod(greedy_contest(k, d)) * (d + 16) / 10
    return 1e-9 * (searching + (2 if effort == "fast" else 20) * pass_work(n, d, k))


def fits_at_once(n: int, d: int) -> int:
    """How many independent fits may run side by side. A large one has all threads to itself."""
    return next((count for count in (8, 4, 2) if count * n * (d + 8) <= 2**24), 1)


def memory_bytes(n: int, d: int, itemsize: int, k: int, effort: Effort) -> int:
    """The most that a fit allocates."""
    per_row = k + 4 if bounds_every_center(n, d, k) else k // max(32, 2048 // d) + 1
    bounds = 0 if effort == "fast" else min(BOUND_BYTES, 4 * n * per_row)
    center_copies = 10 + min(16, n // (32 * k))
    total = (21 if effort == "fast" else 32) * n + bounds + center_copies * 8 * k * (d + 3) + 2**22
    if not (budget := BUDGETS.get(effort)):
        return total
    if d == 1:
        return total + 100 * n
    searched = budget.searched_rows(n, k)
    part = min(searched, max(searched // 3, 8 * k, SUMMED_ROWS * most_summary_rows(searched, k)))
    drawn = max(searched, min(n, budget.averaged_rows))
    total += 160 * drawn + (part + drawn * (searched < n)) * d * itemsize
    if budget.may_retry(n, d, k):
        rows = max(searched * (searched < n), budget.settling_rows(n, k))
        total += budget.retries * (160 * searched + rows * (32 + d * itemsize))
        total += (2 * min(n, AXIS_ROWS) * d + 6 * searched * min(d, k)) * itemsize + 1000 * k * d
    paired = searched if searched <= _MOST_TABLE_ROWS else most_summary_rows(searched, k)
    total += 8 * paired * (paired * (2 + min(4, d // 256)) + d + 2 * min(k, paired) * budget.chains)
    if swaps_per_center(searched, d, k, budget.swap_allowance_for(k)) >= 1:
        total += 8 * searched * d * (itemsize < 8) + 2**22 * budget.chains
    return total
