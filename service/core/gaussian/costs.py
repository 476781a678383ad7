"""What a mixture costs, for a search's budget and for admission alike. Loads no compiler."""

from service.core.covariance.blocks import partial_sum_bytes
from service.core.gaussian.covariances import CovarianceType, is_diagonal
from service.core.kmeans import budgets

STEP_OVERHEAD_SECONDS = 4e-5

_ENOUGH_FOR_VARIANCES = 10
_LEAST_SAMPLE = 5000
_LEAST_DISTINCT_SAMPLE = 2000
_SAMPLE_ROWS_PER_NEED = 20


def seconds_per_row(k: int, d: int, diagonal: bool) -> float:
    """Roughly what a pass spends on each row, on one core."""
    per_component = 9 + 0.7 * d if diagonal else 11 + 0.8 * d + d * d / 9
    return (30 + 6 * d + k * per_component) / 3e9


def step_seconds(n: int, d: int, k: int, covariance_type: CovarianceType) -> float:
    """Roughly what one step costs, on one core."""
    diagonal = is_diagonal(covariance_type)
    rank = d if diagonal else min(d, n)
    factoring = 0 if diagonal else k * rank * rank * (rank + 40) * 1e-10
    return n * seconds_per_row(k, rank, diagonal) + factoring + STEP_OVERHEAD_SECONDS


def too_few_rows(d: int, covariance_type: CovarianceType) -> int:
    """A component with no more rows than this cannot estimate its covariance.

    That is d, which leaves a full covariance singular. The other types need no more rows as
    columns are added, so for them it stops growing.
    """
    return d if covariance_type == "full" else min(d, _ENOUGH_FOR_VARIANCES)


def searched_rows(n: int, k: int, too_few: int, overlapping: bool = True) -> int:
    """All n rows, or the size of the sample on which better maxima are sought.

    Those of overlapping clusters differ by little, so it takes more rows to rank them.
    """
    needed = _SAMPLE_ROWS_PER_NEED * k * (too_few + 1)
    if n <= 2 * max(needed, _LEAST_SAMPLE):
        return n
    return max(needed, _LEAST_SAMPLE if overlapping else _LEAST_DISTINCT_SAMPLE)


def spanning_bytes(n: int, d: int, covariance_type: CovarianceType) -> int:
    """What it takes to factor the covariance of rows that are fewer than their columns."""
    return 0 if is_diagonal(covariance_type) or n > d else 44 * n * (d + n)


def mixture_bytes(n: int, d: int, k: int, covariance_type: CovarianceType) -> int:
    """The peak memory of fitting a mixture and storing it."""
    diagonal = is_diagonal(covariance_type)
    rank = d if diagonal else min(d, n)
    padded = rank + 8
    model = 8 * k * padded * (1 if diagonal else padded)
    searching = 8 * searched_rows(n, k, too_few_rows(rank, covariance_type)) * (4 * padded + 2 * k)
    climbing = 12 * model + partial_sum_bytes(model, n) + searching + 16 * n
    starting = budgets.memory_bytes(n, d, 8, k, "plain") + spanning_bytes(n, d, covariance_type)
    # Memberships and covariances are copied as they are put in order and in the upload's units.
    height = 1 if diagonal else rank if 2 * rank <= d else d
    storing = 4 * model + 26 * k * height * d + n * (16 * k + 32)
    return max(starting, climbing, storing) + 2**13 * (k + padded)
