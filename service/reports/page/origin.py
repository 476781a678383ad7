"""Where a result came from, and the request that gives it again."""

import json
import shlex
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from service.reports.wording import series

_LONGEST_VALUE = 4_000  # letters of JSON
_OWN_LIFETIME = ("timeout_seconds", "ttl_seconds")


@dataclass(frozen=True, slots=True)
class Origin:
    """What a job's record knows and its model does not."""

    job_id: str
    dataset_id: str | None
    request: dict[str, Any]  # without inline rows
    had_inline_rows: bool
    finished_at: datetime
    service_url: str
    needs_key: bool


def reproduction(origin: Origin, algorithm: str) -> tuple[str, list[str]]:
    """A shell command, and what its reader must add to it."""
    values = {
        name: json.dumps(value, ensure_ascii=False)
        for name, value in origin.request.items()
        if value is not None and name not in _OWN_LIFETIME
    }
    long = [name for name, text in values.items() if len(text) > _LONGEST_VALUE]
    fields = ",\n".join(f'  "{name}": {text}' for name, text in values.items() if name not in long)
    url = shlex.quote(f"{origin.service_url}/v1/{algorithm}?wait=60")
    key = ' -H "Authorization: Bearer $KEY"' if origin.needs_key else ""
    body = shlex.quote(f"{{\n{fields}\n}}")

    notes = []
    if origin.had_inline_rows:
        notes.append("The rows were sent with the request: add them again as data or records.")
    if long:
        notes.append(f"Too long to print: {series(long)}. Copy from the job's parameters.")
    return f"curl {url}{key} --json {body}", notes
