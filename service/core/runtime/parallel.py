"""The one block-parallel loop.

Work is cut into blocks whose bounds depend only on the data's size, and results come back in
block order. Sums combined in that order do not depend on the number of threads.
"""

import itertools
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

from service.core.arrays import Floats

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


class _Crew:
    """The threads that work beside the caller's own."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.pool = ThreadPoolExecutor(max(1, threads - 1), thread_name_prefix="core")


_crew = _Crew(os.cpu_count() or 1)
_this_thread = threading.local()


def set_threads(threads: int) -> None:
    """Use `threads` threads from now on, and hold BLAS to one inside each of them."""
    import scipy.linalg  # noqa: F401  SciPy ships its own BLAS, which must be loaded to be held.
    from threadpoolctl import threadpool_limits

    global _crew
    _crew.pool.shutdown(wait=False)
    _crew = _Crew(threads)
    threadpool_limits(1, user_api="blas")


def thread_count() -> int:
    """How many threads a loop may use. For sizing scratch space, never for shaping results."""
    return _crew.threads


def map_items(work: Callable[[Item], Outcome], items: Sequence[Item]) -> list[Outcome]:
    """Return `[work(item) for item in items]`, computed on all threads.

    A loop started from inside another runs on the thread that started it.
    """
    crew = _crew
    helpers = min(crew.threads, len(items)) - 1
    if helpers < 1 or getattr(_this_thread, "in_loop", False):
        return [work(item) for item in items]

    outcomes: dict[int, Outcome] = {}
    tickets = itertools.count()

    def drain() -> None:
        _this_thread.in_loop = True
        try:
            while (index := next(tickets)) < len(items):
                outcomes[index] = work(items[index])
        finally:
            _this_thread.in_loop = False

    futures = [crew.pool.submit(drain) for _ in range(helpers)]
    try:
        drain()
    finally:
        started = [future for future in futures if not future.cancel()]
        wait(started)
    for future in started:
        future.result()
    return [outcomes[index] for index in range(len(items))]


def map_blocks(
    work: Callable[[int, int], Outcome], count: int, min_size: int, max_blocks: int = 64
) -> list[Outcome]:
    """Call `work(start, stop)` on consecutive blocks of `range(count)`, on all threads.

    Blocks hold a multiple of `min_size` items, but for the last. Choose it so that one block
    outweighs a thread hand-off, which takes about 50 microseconds.
    """
    size = min_size * max(1, -(-count // (min_size * max_blocks)))
    return map_items(lambda start: work(start, min(start + size, count)), range(0, count, size))


def sum_blocks(
    work: Callable[[int, int], Floats], count: int, min_size: int, max_blocks: int = 64
) -> Floats:
    """Add up the new arrays that `map_blocks` gives, in order. No items make one empty block."""
    total, *others = map_blocks(work, count, min_size, max_blocks) or [work(0, 0)]
    for other in others:
        total += other
    return total
