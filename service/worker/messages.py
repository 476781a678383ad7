"""What a worker and its compute process say to each other: one JSON object per line."""

from dataclasses import dataclass
from typing import Any, Literal, Self

import orjson

from service.store.storage import StorageSettings

PULSE_SECONDS = 0.2
MORE_TO_WARM = 75  # The exit code of a warm-up process that has left routes for the next.


@dataclass(frozen=True, slots=True)
class Setup:
    """The first line to the compute process."""

    storage: StorageSettings
    threads: int
    log_level: str

    @classmethod
    def parse(cls, line: bytes) -> Self:
        fields = orjson.loads(line)
        return cls(**fields | {"storage": StorageSettings(**fields["storage"])})


@dataclass(frozen=True, slots=True)
class Assignment:
    """Every later line to it. Files are named by their storage keys."""

    job_id: str
    algorithm: str
    parameters: dict[str, Any]
    explicit_parameters: list[str]
    bulky_parameters: str | None
    table: str | None
    carried_table: str  # in base64, where `table` is None
    sources: dict[str, str]
    limits: dict[str, int]
    model: str


@dataclass(frozen=True, slots=True)
class Report:
    """Every line from it, and what the worker concludes when none comes.

    `postponed`: storage is down. `crashed`: the process died or froze. `interrupted`: the worker
    is stopping, has lost the job, or had no process for it.
    """

    event: Literal["pulse", "ready", "succeeded", "failed", "postponed", "crashed", "interrupted"]
    progress: float = 0.0
    warnings: list[dict[str, Any]] | None = None
    problem: dict[str, Any] | None = None


def encode(message: Setup | Assignment | Report) -> bytes:
    return orjson.dumps(message, option=orjson.OPT_APPEND_NEWLINE)
