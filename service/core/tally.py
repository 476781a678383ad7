"""Progress through work that threads finish in any order."""

import threading
from collections.abc import Callable

from service.core.progress import Progress


def tally(progress: Progress, total: float) -> Callable[[float], None]:
    """Return a function to call with each amount of work done, out of `total`."""
    lock, done = threading.Lock(), 0.0

    def advance(amount: float) -> None:
        nonlocal done
        with lock:
            done += amount
            progress(min(1.0, done / total))

    return advance
