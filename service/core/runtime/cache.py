"""The disk cache of compiled kernels, which any number of processes share."""

import fcntl
import hashlib
import logging
import os
import pickle
import re
import shutil
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, Self

import numba
from numba.core import caching

_SOURCE_ROOT = Path(__file__).parents[3]
_CORE_IMPORT = re.compile(r"^from (service\.core[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)

_log = logging.getLogger(__name__)


def cache_root() -> Path:
    """The folder that holds compiled kernels."""
    if chosen := os.environ.get("CLUSTERING_KERNEL_CACHE"):
        return Path(chosen)
    user_cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(user_cache) / "clustering-service" / "kernels"


class _Locator(caching.UserProvidedCacheLocator):  # type: ignore[misc]
    """Names a module's folder after all the source that it can reach.

    Numba's own locators notice an edit to a kernel's file, but not to a callee in another.
    """

    @classmethod
    def from_function(cls, function: Callable[..., Any], source: str) -> Self:
        return cls(function, source)

    def get_cache_path(self) -> str:
        return str(cache_root() / f"{numba.__version__}-{_digest(Path(self._py_file))}")


class _Located(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_Locator,)


class KernelCache(caching.FunctionCache):  # type: ignore[misc]
    """Numba's cache of one function, made safe for several writers.

    Numba numbers a function's files without a lock. Two processes that saved different signatures
    at once could take the same number, and leave one's code under the other's name for good.
    """

    _impl_class = _Located

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except (EOFError, pickle.UnpicklingError):  # Numba never syncs, so a power cut does this.
            _log.warning("A damaged kernel cache is deleted", extra={"folder": self.cache_path})
            shutil.rmtree(self.cache_path, ignore_errors=True)
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            (folder := Path(self.cache_path)).mkdir(parents=True, exist_ok=True)
            with (folder / "lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                super().save_overload(signature, compiled)
        except OSError as error:  # The kernel still runs; the next process compiles it again.
            _log.warning("A kernel was not cached", extra={"reason": str(error)})


@cache
def _digest(source: Path) -> str:
    reached, waiting = set(), [source]
    while waiting:
        if (path := waiting.pop()) not in reached:
            reached.add(path)
            waiting.extend(_core_imports(path))
    digest = hashlib.sha256()
    for path in sorted(reached):  # Names count too: compiled code imports its module by name.
        digest.update(os.path.relpath(path, _SOURCE_ROOT).encode() + path.read_bytes())
    return digest.hexdigest()[:16]


@cache
def _core_imports(source: Path) -> list[Path]:
    """The files that `source` names in its top-level `from service.core... import` lines."""
    candidates = []
    for package, names in _CORE_IMPORT.findall(source.read_text(encoding="utf-8")):
        place = _SOURCE_ROOT.joinpath(*package.split("."))
        candidates += [place.with_suffix(".py"), place / "__init__.py"]
        candidates += [place / f"{name}.py" for name in re.findall(r"\w+", names)]
    return [path for path in candidates if path.is_file()]
