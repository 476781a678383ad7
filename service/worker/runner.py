"""Inside the compute process: from an assignment to a published model."""

import gc
import logging
from base64 import b64decode
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache

from service.algorithms.catalog import CATALOG
from service.algorithms.model import Model
from service.algorithms.steps.admission import Limits
from service.algorithms.steps.running import run
from service.contract.parameters import JobParameters
from service.contract.problem import ProblemError
from service.core.progress import Progress
from service.core.runtime import parallel
from service.process import machine
from service.store import disk
from service.store.storage import StorageDownError, open_storage
from service.tables.blocks import SHARE
from service.tables.table import Table
from service.worker import warmup
from service.worker.messages import Assignment, Report, Setup
from service.worker.saving import Saver

_OUT_OF_MEMORY = ProblemError(
    "not_enough_memory", "The worker ran out of memory. Use fewer rows or a larger worker."
)
_INTERNAL = ProblemError(
    "internal_error", "The job met a fault in the service. The log has it under the job's id.", 500
)

_log = logging.getLogger("service.worker.runner")


class Runner:
    def __init__(self, setup: Setup) -> None:
        parallel.set_threads(setup.threads)
        self._storage = open_storage(setup.storage)
        SHARE.threads = setup.threads
        SHARE.disk_reserve_bytes = self._storage.reserve_bytes // 2  # As `require_room` promises.
        # Jobs come in runs on one dataset, and mapping its pages again is a real cost.
        self._open_table = lru_cache(maxsize=1)(Table.open)
        self._open_model = lru_cache(maxsize=2)(Model.open)
        self._scratch = self._storage.new_scratch_folder()
        self._is_loaded = False
        machine.keep_freed_memory()
        warmup.start_numba()
        machine.calm_garbage_collector()

    @contextmanager
    def running(self, assignment: Assignment, progress: Progress) -> Iterator[Report]:
        """Yield the outcome, and only then tidy up, so that nobody waits for that."""
        with ExitStack() as afterwards:
            try:
                model = self._compute(assignment, progress, afterwards)
                report = Report("succeeded", warnings=model.header.warnings)
            except Exception as error:
                report = self._failure(error, assignment.job_id)
            yield report

    def rest(self) -> None:
        """Use a quiet moment to let go of files and memory, and to load common kernels."""
        self._open_table.cache_clear()
        self._open_model.cache_clear()
        self._is_loaded = self._is_loaded or warmup.preload()
        gc.collect()
        machine.return_freed_memory()
        machine.calm_garbage_collector()  # What is left is code and kernels, which stay.

    def _compute(self, assignment: Assignment, progress: Progress, afterwards: ExitStack) -> Model:
        storage = self._storage
        afterwards.callback(self._empty_scratch)
        carried = b64decode(assignment.carried_table)
        if assignment.table is None:
            table = Table.read(carried)
        else:
            table = self._open_table(afterwards.enter_context(storage.holding(assignment.table)))
        sources = {
            field: self._open_model(storage.fetch(key)) for field, key in assignment.sources.items()
        }
        with storage.writing(assignment.model) as file:
            saver = Saver(storage, file)
            model = run(
                CATALOG[assignment.algorithm],
                self._parameters(assignment),
                table,
                sources,
                self._scratch,
                Limits(**assignment.limits),
                progress,
                saver.write_ahead,
            )
            saver.save(model, carried)
        return model

    def _empty_scratch(self) -> None:
        with suppress(FileNotFoundError):
            for left in self._scratch.iterdir():
                disk.remove(left)

    def _parameters(self, assignment: Assignment) -> JobParameters:
        values = self._storage.with_bulky(assignment.parameters, assignment.bulky_parameters)
        schema: type[JobParameters] = CATALOG[assignment.algorithm].parameters
        # They were validated at submission, and have since lost their inline rows.
        return schema.model_construct(set(assignment.explicit_parameters), **values)

    def _failure(self, error: Exception, job_id: str) -> Report:
        if isinstance(error, OSError):
            _log.warning("Storage failed", extra={"job_id": job_id, "reason": str(error)})
            if isinstance(error, StorageDownError) or not self._storage.is_up():
                return Report("postponed")
            refusal = self._storage.explain(error)
        elif isinstance(error, ProblemError):
            refusal = error
        elif isinstance(error, MemoryError):
            refusal = _OUT_OF_MEMORY
        else:
            _log.error("A job met a fault", exc_info=error, extra={"job_id": job_id})
            refusal = _INTERNAL
        return Report("failed", problem=refusal.problem.model_dump())
