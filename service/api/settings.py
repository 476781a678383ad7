"""What an operator decides about an API process."""

from dataclasses import dataclass, field

from service.store.storage import StorageSettings


@dataclass(frozen=True, slots=True)
class ApiSettings:
    redis_url: str = field(repr=False)
    storage: StorageSettings
    api_keys: dict[str, str] = field(repr=False)  # secret to tenant; empty for no keys
    allowed_hosts: frozenset[str] | None  # besides loopback's names; None for any
    max_upload_bytes: int
    max_inline_bytes: int
    max_columns: int
    max_queued_jobs: int
    max_job_memory_bytes: int | None  # None: whatever the largest worker offers
