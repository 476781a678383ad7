"""Fills the kernel cache ahead of the jobs that will need it.

As a program, this compiles one route and exits, since the compiler never returns its memory.
"""

import fcntl
import hashlib
import logging
import os
import sys
from functools import cache
from pathlib import Path
from typing import Any

from service.algorithms.catalog import CATALOG
from service.algorithms.spec import Spec
from service.algorithms.warmup import run_on_matrix, trial_data, warm_up
from service.core.runtime import parallel
from service.process.logs import start_logging
from service.store.disk import locked
from service.worker.messages import MORE_TO_WARM

_log = logging.getLogger("service.worker.warmup")


def start_numba() -> None:
    """Do now what Numba would do for its first kernel, at the cost of a hundred small jobs."""
    from numba.core.registry import cpu_target

    cpu_target.target_context.refresh()


def preload() -> bool:
    """Load the first route's kernels, if they are compiled."""
    spec = next(iter(CATALOG.values()))
    if is_warm := _marker(spec).exists():
        trial = spec.trials[0]
        run_on_matrix(spec, dict(trial.parameters), trial_data(trial))
    return is_warm


def warm_next() -> bool:
    """Compile the first route that needs it, and return whether others do."""
    _markers().mkdir(parents=True, exist_ok=True)
    with locked(_markers(), fcntl.LOCK_EX):  # Workers that share a cache take turns.
        cold = [spec for spec in CATALOG.values() if not _marker(spec).exists()]
        if cold:
            try:
                warm_up(cold[0])
            except Exception:
                _log.exception("A route did not compile", extra={"algorithm": cold[0].name})
            _marker(cold[0]).touch()
    return len(cold) > 1


def main() -> int:
    os.nice(19)
    start_logging("warning")
    parallel.set_threads(1)
    return MORE_TO_WARM if warm_next() else 0


def _marker(spec: Spec[Any]) -> Path:
    return _markers() / spec.name


@cache
def _markers() -> Path:
    """A folder named after everything that decides whether compiled code can be used again."""
    import numba
    from llvmlite.binding import get_host_cpu_features, get_host_cpu_name

    from service.core.runtime.cache import cache_root

    package = Path(__file__).parents[1]
    target = (numba.config.CPU_NAME or get_host_cpu_name(), get_host_cpu_features().flatten())
    digest = hashlib.sha256(repr((sys.version, numba.__version__, target)).encode())
    for source in sorted([*package.glob("core/**/*.py"), *package.glob("algorithms/**/*.py")]):
        digest.update(source.read_bytes())
    return cache_root() / f"warm-{digest.hexdigest()[:16]}"


if __name__ == "__main__":
    sys.exit(main())
