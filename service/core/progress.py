"""How long computations say how far they are."""

from collections.abc import Callable
from typing import TypeAlias

Progress: TypeAlias = Callable[[float], None]
"""Takes the finished share of the work, from 0 to 1. Cheap, and safe to call from any thread."""


def unwatched(_: float) -> None:
    """The `Progress` of a computation that nobody follows."""


def stage(progress: Progress, start: float, end: float) -> Progress:
    """Report a step's own 0 to 1 as the stretch from `start` to `end` of the whole."""
    return lambda share: progress(start + (end - start) * share)
