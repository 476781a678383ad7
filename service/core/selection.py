"""Finding the least few of many values inside a kernel, in linear time (Hoare, 1961)."""

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.runtime.compiler import spliced_kernel


@spliced_kernel
def select_least(keys: Floats, sources: Ints, count: int) -> None:
    """Quickselect: move the `count` least `keys` to the front, and `sources` along with them."""
    low, high = 0, len(keys)
    state = 1
    while low < count < high:
        # Scattered pivots keep sorted and periodic input from the quadratic case.
        state = (state * 1103515245 + 12345) & 0x7FFFFFFF
        offset = (state * ((high - low) // 3)) >> 31
        a, b = keys[low + offset], keys[high - 1 - offset]
        pivot = max(min(a, b), min(max(a, b), keys[(low + high) // 2]))
        split = _partition(keys, sources, low, high, pivot, False)
        if split == low:
            low = _partition(keys, sources, low, high, pivot, True)
        elif split <= count:
            low = split
        else:
            high = split


@spliced_kernel
def _partition(keys: Floats, sources: Ints, low: int, high: int, pivot: float, equal: bool) -> int:
    """Move the keys below `pivot` (or `equal` to it) to the front, with no branch to mispredict."""
    split = np.uint64(low)
    for at in range(np.uint64(low), np.uint64(high)):
        key, source = keys[at], sources[at]
        keys[at], sources[at] = keys[split], sources[split]
        keys[split], sources[split] = key, source
        split += np.uint64(key <= pivot if equal else key < pivot)
    return np.int64(split)  # type: ignore[return-value]
