"""Large matrix products on all threads, which BLAS itself may not use."""

import numpy as np

from service.core.arrays import Floats
from service.core.runtime import parallel

_BLOCK = 256
_MOST_PARTIAL_SUMS = 4


def product(left: Floats, right: Floats) -> Floats:
    """`left @ right`, for a tall `left`."""
    out = np.empty((len(left), right.shape[1]))
    parallel.map_blocks(lambda a, b: np.matmul(left[a:b], right, out[a:b]), len(left), _BLOCK, 8)
    return out


def inner_products(
    rows: Floats, origin: Floats | None = None, scale: Floats | None = None
) -> Floats:
    """The (n, n) products of long rows with each other, less `origin` and times `scale`."""

    def multiply(start: int, stop: int) -> Floats:
        block = rows[:, start:stop] if origin is None else rows[:, start:stop] - origin[start:stop]
        block = block if scale is None else block * scale[start:stop]
        return np.asarray(block @ block.T)

    return parallel.sum_blocks(multiply, rows.shape[1], _BLOCK, _MOST_PARTIAL_SUMS)
