"""The decorators that compile kernels, and the disk cache behind them."""

import hashlib
import os
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

_SOURCE_ROOT = Path(__file__).parents[3]
_CORE_IMPORT = re.compile(r"^from (service\.core[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def kernel(function: Function) -> Function:
    """Compile `function` on first use. It releases the GIL and keeps IEEE arithmetic."""
    return _compile(function)


def inline_kernel(function: Function) -> Function:
    """Like `kernel`, for a small function that must dissolve into its caller's inner loop."""
    return _compile(function, forceinline=True)


def spliced_kernel(function: Function) -> Function:
    """Like `inline_kernel`, but copied into its caller before typing, never compiled alone.

    Nested helpers with one or two callers compile in about half the time this way.
    """
    return _compile(function, inline="always")


def lean_kernel(function: Function) -> Function:
    """Like `kernel`, for one that neither allocates nor returns an array.

    It counts no references, which are atomic operations that threads would contend for.
    """
    return _compile(function, _nrt=False)


def cache_root() -> Path:
    """The folder that holds compiled kernels."""
    if chosen := os.environ.get("CLUSTERING_KERNEL_CACHE"):
        return Path(chosen)
    user_cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(user_cache) / "clustering-service" / "kernels"


def _compile(function: Function, **options: bool | str) -> Function:
    # Numba notices an edit to a kernel's own file, but not to a callee in another. So each
    # module caches in a folder named after all the source that it can reach. Numba reads this
    # setting once per function, when it is decorated.
    numba.config.CACHE_DIR = str(cache_root() / _digest(Path(function.__code__.co_filename)))
    compiled = numba.njit(
        nogil=True, cache=True, error_model="numpy", no_cfunc_wrapper=True, **options
    )(function)
    return cast(Function, compiled)


@cache
def _digest(source: Path) -> str:
    reached, waiting = set(), [source]
    while waiting:
        if (path := waiting.pop()) not in reached:
            reached.add(path)
            waiting.extend(_core_imports(path))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(reached))).hexdigest()[:16]


@cache
def _core_imports(source: Path) -> list[Path]:
    """The files that `source` names in its top-level `from service.core... import` lines."""
    candidates = []
    for package, names in _CORE_IMPORT.findall(source.read_text(encoding="utf-8")):
        place = _SOURCE_ROOT.joinpath(*package.split("."))
        candidates += [place.with_suffix(".py"), place / "__init__.py"]
        candidates += [place / f"{name}.py" for name in re.findall(r"\w+", names)]
    return [path for path in candidates if path.is_file()]
