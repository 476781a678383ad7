"""How much work each effort allows the search, and what it then holds. Loads no compiler."""

from dataclasses import dataclass

SCREENED_MEDOIDS = 48
"""With more, a candidate concerns too few points for screening to pay."""

CANDIDATES_PER_CLUSTER = 16
"""How many rows the refinement considers as a cluster's medoid."""

LEAST_REFINED_CELLS = 2**23
"""What the refinement may hold, however small the sample."""


@dataclass(frozen=True, slots=True)
class Budget:
    agreements: int  # restarts that must meet at one cost to end a small search; 0 for none
    walks: int
    most_bursts: int
    refinements: int  # turns against all rows, after a search of a sample
    fixed_offers: float  # for the relaxation
    # A walk's allowance in rough nanoseconds: a fixed one, and one for each cell of the matrix.
    fixed: float
    per_cell: float

    def bursts(self, rows: int, k: int) -> int:
        """How many bursts of annealing a walk can afford."""
        # The fewer the medoids, the more rows each swap concerns.
        each = 8e5 + rows * (rows / 4 + (6 + 40 / k) * min(rows, shortlist_size(k)))
        return min(self.most_bursts, max(1, int((self.fixed + self.per_cell * rows**2) / each)))

    def offers(self, rows: int) -> float:
        """How many offers the relaxation may weigh."""
        return self.fixed_offers + self.per_cell * rows**2 / 2


BUDGETS = {
    "fast": Budget(
        agreements=1, walks=1, most_bursts=0, refinements=1, fixed_offers=0, fixed=0, per_cell=0
    ),
    "balanced": Budget(
        agreements=6, walks=2, most_bursts=8, refinements=3, fixed_offers=2.5e6, fixed=3e6,
        per_cell=4,
    ),
    "thorough": Budget(
        agreements=0, walks=8, most_bursts=24, refinements=10, fixed_offers=3e8, fixed=1e8,
        per_cell=12,
    ),
}  # fmt: skip


def shortlist_size(k: int) -> int:
    """How many of the cheapest candidates a walk keeps to between looks at them all."""
    return max(128, min(12 * k, 2 * k + 500))
