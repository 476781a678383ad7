"""What Redis holds about datasets and jobs."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Generic, Literal, Self, TypeAlias, TypeVar, cast

import orjson

from service.contract.job import Status
from service.contract.problem import ProblemError
from service.contract.stored import require_known_format
from service.store.database import Lane, paired

Kind: TypeAlias = Literal["dataset", "job"]
Folder: TypeAlias = Literal["tables", "parameters"]


def new_id() -> str:
    return os.urandom(10).hex()


def new_storage_key(tenant: str, folder: Folder) -> str:
    """A place in storage. No part of it comes from a request."""
    return f"{tenant}/{folder}/{new_id()}"


@dataclass(frozen=True, slots=True)
class DatasetRecord:
    id: str
    sequence: int
    table: str  # storage key
    fingerprint: str  # of the upload and its options
    summary: str  # JSON of a TableSummary
    created_at: datetime
    expires_at: datetime | None

    @classmethod
    def parse(cls, flat: Sequence[str]) -> Self:
        fields = _readable(flat)
        return cls(
            id=fields["id"],
            sequence=int(fields["sequence"]),
            table=fields["table"],
            fingerprint=fields["fingerprint"],
            summary=fields["summary"],
            created_at=_time(fields["created_at"]),
            expires_at=_optional_time(fields, "expires_at"),
        )


@dataclass(frozen=True, slots=True)
class Reference:
    """Another record of the same tenant."""

    kind: Kind
    id: str


@dataclass(frozen=True, slots=True)
class Submission:
    """The part of a job that is settled when it is accepted."""

    tenant: str
    id: str
    algorithm: str
    lane: Lane
    dataset_id: str | None
    table: str | None  # storage key of the rows, unless they are few and the job carries them
    table_owner: Reference
    sources: dict[str, str]  # parameter name to the storage key of that job's model
    needs: list[Reference]  # what may not be deleted until the job ends
    explicit_parameters: list[str]  # the names of those that are not plain defaults
    bulky_parameters: str | None  # storage key of the parameters that are too long for Redis
    files: list[str]  # storage keys to delete with the job
    memory_bytes: int  # the estimate
    limits: dict[str, int]  # as at admission, so that every worker gives the same answer
    timeout_seconds: float | None
    ttl_seconds: float | None
    idempotency_key: str | None  # a digest
    fingerprint: str | None  # of the request, when it has such a key

    @classmethod
    def parse(cls, text: str) -> Self:
        fields = orjson.loads(text)
        fields["table_owner"] = Reference(**fields["table_owner"])
        fields["needs"] = [Reference(**need) for need in fields["needs"]]
        return cls(**fields)


@dataclass(frozen=True, slots=True)
class JobRecord:
    submission: Submission
    sequence: int
    parameters: dict[str, Any]
    status: Status
    progress: float
    attempts: int
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    expires_at: datetime | None
    warnings: list[dict[str, str]]
    error: dict[str, Any] | None
    attempted_model: str | None  # storage key that the running or successful attempt writes

    @property
    def model(self) -> str | None:
        """The storage key of the result, once the job has succeeded."""
        return self.attempted_model if self.status == "succeeded" else None

    @property
    def table(self) -> str:
        """The storage key of a successful job's rows. Those that it carried end its model."""
        key = self.submission.table or self.model
        assert key is not None
        return key

    @property
    def ended(self) -> bool:
        return self.finished_at is not None

    @classmethod
    def parse(cls, flat: Sequence[str]) -> Self:
        fields = _readable(flat)
        return cls(
            submission=Submission.parse(fields["submission"]),
            sequence=int(fields["sequence"]),
            parameters=orjson.loads(fields["parameters"]),
            status=cast(Status, fields["status"]),
            progress=float(fields.get("progress", 0)),
            attempts=int(fields.get("attempts", 0)),
            created_at=_time(fields["created_at"]),
            started_at=_optional_time(fields, "started_at"),
            finished_at=_optional_time(fields, "finished_at"),
            expires_at=_optional_time(fields, "expires_at"),
            warnings=orjson.loads(fields["warnings"]),
            error=orjson.loads(fields.get("error", "null")),
            attempted_model=fields.get("model"),
        )


Record = TypeVar("Record", DatasetRecord, JobRecord)


@dataclass(frozen=True, slots=True)
class Page(Generic[Record]):
    items: list[Record]
    next_cursor: str | None


def paged(
    found: Sequence[Sequence[str]], has_more: int, parse: Callable[[Sequence[str]], Record]
) -> Page[Record]:
    items = [parse(flat) for flat in found]
    return Page(items, str(items[-1].sequence) if has_more else None)


def not_found(kind: Kind, record_id: str) -> ProblemError:
    return ProblemError(
        f"{kind}_not_found",
        f"There is no {kind} {record_id[:128]!r}. GET /v1/{kind}s lists those that exist.",
        404,
    )


def in_use(kind: Kind, record_id: str) -> ProblemError:
    return ProblemError(
        f"{kind}_in_use",
        f"An unfinished job needs {kind} {record_id!r}. Wait for that job or cancel it first.",
        409,
    )


def _readable(flat: Sequence[str]) -> dict[str, str]:
    fields = paired(flat)
    require_known_format(int(fields["format"]), "record")
    return fields


def _time(seconds: str) -> datetime:
    return datetime.fromtimestamp(float(seconds), UTC)


def _optional_time(fields: dict[str, str], name: str) -> datetime | None:
    return _time(fields[name]) if name in fields else None
