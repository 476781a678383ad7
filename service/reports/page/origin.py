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
    local_file: str | None = None  # where the service was started for this one job, on this file


def reproduction(origin: Origin, algorithm: str) -> tuple[str, list[str]]:
    """A shell command, and what its reader must add to it."""
    values = {
        name: value
        for name, value in origin.request.items()
        if value is not None and name not in _OWN_LIFETIME
    }
    long = [name for name, value in values.items() if len(_json(value)) > _LONGEST_VALUE]
    values = {name: value for name, value in values.items() if name not in long}
    notes = []
    if origin.had_inline_rows:
        notes.append("The rows were sent with the request: add them again as data or records.")
    if long:
        notes.append(f"Too long to print: {series(long)}. Copy from the job's parameters.")
    if origin.local_file is None:
        return _curl_command(origin, algorithm, values), notes
    notes.append("Add any flags that said how to read the file, such as --kind or --decimal.")
    return _run_command(origin.local_file, algorithm, values), notes


def _curl_command(origin: Origin, algorithm: str, values: dict[str, Any]) -> str:
    fields = ",\n".join(f'  "{name}": {_json(value)}' for name, value in values.items())
    url = shlex.quote(f"{origin.service_url}/v1/{algorithm}?wait=60")
    key = ' -H "Authorization: Bearer $KEY"' if origin.needs_key else ""
    body = shlex.quote(f"{{\n{fields}\n}}")
    return f"curl {url}{key} --json {body}"


def _run_command(file: str, algorithm: str, values: dict[str, Any]) -> str:
    words = ["clustering-service", "run", algorithm, file]
    for name, value in values.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        elif name != "dataset_id":
            words += [f"--{flag}", value if isinstance(value, str) else _json(value)]
    return shlex.join(words)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
