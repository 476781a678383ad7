"""From a validated request to a queued job."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import orjson

from service.algorithms.model import Model
from service.algorithms.spec import Spec
from service.algorithms.steps.admission import Admission, Limits, admit
from service.api.services import Call, model_key
from service.contract.dataset import TableSummary
from service.contract.parameters import InlineRows, JobParameters
from service.contract.problem import ProblemError
from service.store.database import Lane
from service.store.records import JobRecord, Reference, Submission
from service.store.storage import Storage
from service.tables.parsing.inline import inline_table
from service.tables.table import Table

_SMALL_JOB_SECONDS = 0.1
_SMALL_JOB_BYTES = 256 << 20
_LONGEST_RECORDED_VALUE = 400
_MOST_CARRIED_BYTES = 16 << 10
_OVERLOADED = (429, 507)  # a full queue or disk, which a second try would only burden further


@dataclass(frozen=True, slots=True)
class _Rows:
    """What a job will run on."""

    summary: TableSummary
    key: str | None
    owner: Reference
    dataset_id: str | None = None
    unsaved: Table | None = None
    carried: bytes = b""
    """A small table's file. It waits in Redis and ends up in the model, which spares a sync."""


async def submit(
    call: Call,
    spec: Spec[Any],
    parameters: JobParameters,
    *,
    job_id: str,
    idempotency_key: str | None,
    is_small: bool,
) -> JobRecord:
    """Accept a job under `job_id`, or return the one that the idempotency key has made."""
    key_digest = fingerprint = record = None
    if idempotency_key is not None:
        key_digest = _digest(idempotency_key)
        fingerprint = await call.services.run(
            "quick" if is_small else "slow",
            lambda: _digest(spec.name + parameters.model_dump_json()),
        )
        record = await call.store.jobs.find_idempotent(call.tenant, key_digest)
    if record is None:
        draft = _Draft(call, spec, parameters, job_id, is_small, key_digest, fingerprint)
        record = await draft.accept()
    if record.submission.fingerprint != fingerprint:
        raise ProblemError(
            "idempotency_conflict",
            f"This Idempotency-Key made job {record.submission.id} from another request. "
            "Use a new key for a new request.",
            409,
        )
    return record


@dataclass(frozen=True, slots=True)
class _Draft:
    call: Call
    spec: Spec[Any]
    parameters: JobParameters
    job_id: str
    is_small: bool
    key_digest: str | None
    fingerprint: str | None

    async def accept(self) -> JobRecord:
        """Where a second try is cheap, first go by what is remembered. `referents.py` says why."""
        if self.is_small and not self._has_inline_rows:
            try:
                with suppress(FileNotFoundError):
                    return await self._record(afresh=False)
            except ProblemError as error:
                if error.problem.status in _OVERLOADED:
                    raise
        return await self._record(afresh=True)

    @property
    def _has_inline_rows(self) -> bool:
        return self.parameters.data is not None or self.parameters.records is not None

    async def _record(self, *, afresh: bool) -> JobRecord:
        call, parameters, settings = self.call, self.parameters, self.call.services.settings
        if not self.is_small or settings.storage.is_bucket:
            await call.store.jobs.require_place(settings.max_queued_jobs)
        jobs = {
            field: await call.services.referents.job(call.tenant, name, afresh=afresh)
            for field, name in parameters.source_jobs().items()
        }
        models: dict[str, Model] = {f: await call.services.model(job) for f, job in jobs.items()}
        rows = await self._find_rows(jobs, afresh=afresh)
        call.store.storage.require_room(rows.unsaved.matrix.nbytes if rows.unsaved else 0)
        limits = Limits(await call.services.job_memory_bytes(), settings.max_columns)
        admission = admit(self.spec, parameters, rows.summary, models, limits)

        recorded, bulky = _split(admission.parameters)
        explicit = admission.parameters.model_fields_set
        if "columns" in bulky and "columns" not in parameters.model_fields_set:
            del bulky["columns"]  # They are the source job's, where the worker finds them again.
            recorded["columns"], explicit = None, explicit - {"columns"}
        bulky_key = await call.store.files.new_key(call.tenant, "parameters") if bulky else None
        files = [key for key in (rows.unsaved and rows.key, bulky_key) if key]
        if files:
            await call.services.run(
                "quick" if self.is_small else "slow",
                lambda: _publish(call.store.storage, rows, bulky_key, bulky),
            )
        needs = [Reference("job", job.submission.id) for job in jobs.values()]
        submission = Submission(
            tenant=call.tenant,
            id=self.job_id,
            algorithm=self.spec.name,
            lane=_lane(admission),
            dataset_id=rows.dataset_id,
            table=rows.key,
            table_owner=rows.owner,
            sources={field: model_key(job) for field, job in jobs.items()},
            needs=needs if self._has_inline_rows else [*needs, rows.owner],
            explicit_parameters=sorted(explicit),
            bulky_parameters=bulky_key,
            files=files,
            memory_bytes=admission.memory_bytes,
            limits={"memory_bytes": limits.memory_bytes, "max_columns": limits.max_columns},
            timeout_seconds=parameters.timeout_seconds,
            ttl_seconds=parameters.ttl_seconds,
            idempotency_key=self.key_digest,
            fingerprint=self.fingerprint,
        )
        return await call.store.jobs.create(
            submission, recorded, admission.warnings, settings.max_queued_jobs, rows.carried
        )

    async def _find_rows(self, jobs: dict[str, JobRecord], *, afresh: bool) -> _Rows:
        call, parameters, services = self.call, self.parameters, self.call.services
        if (name := parameters.dataset_id) is not None:
            key, summary = await services.referents.table(call.tenant, name, afresh=afresh)
            return _Rows(summary, key, Reference("dataset", name), name)
        if not self._has_inline_rows:
            lender, summaries = jobs["job_id"], services.referents.summaries
            key, lent = lender.table, lender.submission
            if afresh or key not in summaries:
                summaries[key] = (await services.table(lender)).summary
            return _Rows(summaries[key], key, lent.table_owner, lent.dataset_id)

        def build() -> Table:
            return inline_table(parameters, max_columns=services.settings.max_columns)

        if self.is_small and parameters.records is None:
            table = build()
        else:
            table = await services.run("quick" if self.is_small else "slow", build)
        owner = Reference("job", self.job_id)
        if carried := _to_carry(table):
            call.store.storage.require_mounted()
            return _Rows(table.summary, None, owner, carried=carried)
        key = await call.store.files.new_key(call.tenant, "tables")
        return _Rows(table.summary, key, owner, unsaved=table)


def _to_carry(table: Table) -> bytes:
    """The table's file if it is small enough, and otherwise nothing."""
    if table.has_cells or table.matrix.nbytes > _MOST_CARRIED_BYTES:
        return b""
    content = b"".join(table.file_content())
    return content if len(content) <= _MOST_CARRIED_BYTES else b""


def _split(parameters: JobParameters) -> tuple[dict[str, Any], dict[str, Any]]:
    """The values for the job's record, and those so long that they go to storage instead."""
    values = parameters.model_dump(exclude=set(InlineRows.model_fields))
    bulky = [
        name
        for name, value in values.items()
        if isinstance(value, list | dict | str) and len(_encode(value)) > _LONGEST_RECORDED_VALUE
    ]
    moved = {name: values.pop(name) for name in bulky}
    _encode(values)  # Refuses a huge whole number among them too.
    return values, moved


def _encode(value: object) -> bytes:
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError as error:
        raise ProblemError(
            "invalid_request", "A whole number in the request is too large."
        ) from error


def _publish(storage: Storage, rows: _Rows, bulky_key: str | None, bulky: dict[str, Any]) -> None:
    if rows.unsaved and rows.key:
        _publish_table(storage, rows.unsaved, rows.key)
    if bulky_key is not None:
        storage.put(bulky_key, [orjson.dumps(bulky)])


def _publish_table(storage: Storage, table: Table, key: str) -> None:
    if not table.has_cells:
        storage.put(key, table.file_content())
        return
    with storage.staging() as folder:
        folder.mkdir()
        table.save(folder)
        storage.publish(folder, key)


def _lane(admission: Admission) -> Lane:
    small = admission.seconds <= _SMALL_JOB_SECONDS and admission.memory_bytes <= _SMALL_JOB_BYTES
    return "small" if small else "large"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
