"""The decorators that compile kernels."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from service.core.runtime.cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])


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


def _compile(function: Function, **options: bool | str) -> Function:
    compiled = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(
        function
    )
    compiled._cache = KernelCache(function)  # What `cache=True` does, with our class.
    return cast(Function, compiled)
