"""Upload, submit, follow, and fetch what was asked for."""

import json
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any, BinaryIO

import click
from rich.console import Console
from rich.progress import Progress

from service.cli.run.calls import CHUNK_BYTES, Calls, NoAnswerError, RefusedError
from service.cli.run.summary import printable, show_summary, shows_normal

Job = dict[str, Any]

_UNFINISHED = ("queued", "running")
_OUTAGE_SECONDS = 60
_PATH_OF_OUTPUT = {"report": "report", "output": "rows.csv", "newick": "dendrogram.nwk"}
_INTERRUPTED = 128 + signal.SIGINT


@dataclass(frozen=True, slots=True)
class Order:
    """What the command line asks for."""

    algorithm: str
    file: BinaryIO | None
    reading: dict[str, Any]  # the upload's query
    body: dict[str, Any]
    outputs: dict[str, Path]  # by flag
    as_json: bool


def carry_out(order: Order, url: str | None, api_key: str | None) -> None:
    """Do the whole job, on the service at `url` or else on a temporary one."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    messages = Console(stderr=True)
    try:
        with _connected(url, api_key, messages) as calls:
            job = _run_job(calls, order, messages)
            _deliver(calls, job, order, messages, is_kept=url is not None)
    except KeyboardInterrupt:
        messages.print("Interrupted.")
        sys.exit(_INTERRUPTED)
    except RefusedError as refusal:
        if order.as_json:
            click.echo(json.dumps(refusal.problem))
        raise
    except OSError as error:
        raise click.ClickException(str(error)) from error


@contextmanager
def _connected(url: str | None, api_key: str | None, messages: Console) -> Iterator[Calls]:
    if url is not None:
        calls = Calls(url, api_key, by_proxy=True)
        calls.json("GET", "/v1/jobs?limit=1", timeout=10)  # Before an upload that may be long.
        yield calls
        return
    from service.cli.launcher import listening_service

    with ExitStack() as stack:
        with messages.status("Starting a temporary service"):
            service = stack.enter_context(listening_service("--no-small-lane"))
        yield Calls(service.url)  # The file is read while the worker still starts.


def _run_job(calls: Calls, order: Order, messages: Console) -> Job:
    """The ended job. If this is interrupted or refused, nothing of it stays on the service."""
    body = dict(order.body)
    bars = Progress(console=messages, transient=True, disable=not messages.is_terminal)
    with bars, ExitStack() as undo:
        if order.file is not None:
            query = order.reading | {name: body[name] for name in body.keys() & {"ttl_seconds"}}
            body["dataset_id"] = _upload(calls, order.file, query, bars)
            undo.callback(_try, calls, "DELETE", f"/v1/datasets/{body['dataset_id']}")
        links = calls.json("POST", f"/v1/{order.algorithm}", body=json.dumps(body).encode())[
            "links"
        ]
        if "cancel" in links:
            undo.callback(_try, calls, "POST", links["cancel"])
            _follow(calls, links["events"], order.algorithm, bars)
        undo.pop_all()
    job = calls.json("GET", links["job"], query={"arrays": order.as_json})
    if not order.as_json and shows_normal(job):
        job = calls.json("GET", links["job"])
    return job


def _upload(calls: Calls, file: BinaryIO, query: dict[str, Any], bars: Progress) -> str:
    bar = bars.add_task("Uploading", total=os.fstat(file.fileno()).st_size or None)

    def chunks() -> Iterator[bytes]:
        for chunk in iter(partial(file.read, CHUNK_BYTES), b""):
            yield chunk
            bars.advance(bar, len(chunk))
        bars.update(bar, description="Reading the table")

    dataset = calls.json("POST", "/v1/datasets", query=query, body=chunks())
    bars.remove_task(bar)
    return str(dataset["id"])


def _follow(calls: Calls, events_url: str, algorithm: str, bars: Progress) -> None:
    """Show the job's progress until it ends, even across a restart of the API."""
    bar, last_heard = bars.add_task("Queued", total=1), time.monotonic()
    while time.monotonic() - last_heard < _OUTAGE_SECONDS:
        try:
            for line in calls.lines(events_url, timeout=_OUTAGE_SECONDS / 2):
                last_heard = time.monotonic()
                if line.startswith(b"data:") and line.endswith(b"\n"):
                    event = json.loads(line.removeprefix(b"data:"))
                    if event["status"] not in _UNFINISHED:
                        return
                    label = f"{algorithm}: {event['status']}"
                    bars.update(bar, completed=event["progress"], description=label)
        except RefusedError as refusal:
            if refusal.problem["status"] < HTTPStatus.INTERNAL_SERVER_ERROR:
                raise
        except NoAnswerError:
            pass
        time.sleep(0.5)
    raise click.ClickException(f"The service has been silent for {_OUTAGE_SECONDS} seconds.")


def _try(calls: Calls, method: str, url: str) -> None:
    with suppress(RefusedError, NoAnswerError):
        calls.json(method, url, timeout=5)


def _deliver(calls: Calls, job: Job, order: Order, messages: Console, is_kept: bool) -> None:
    if order.as_json:
        click.echo(json.dumps(job))
    if job["status"] != "succeeded":
        reason = job["error"]["detail"] if job["error"] else "The job was cancelled."
        raise click.ClickException(printable(reason))
    if not order.as_json:
        stdout_is_taken = Path("-") in order.outputs.values()
        show_summary(job, messages if stdout_is_taken else Console(), is_kept)
    for warning in job["warnings"]:
        click.echo(f"Warning: {printable(warning['message'])}", err=True)

    for name, path in _PATH_OF_OUTPUT.items():
        if name in order.outputs:
            # A temporary service's URL is of no use to a report's reader.
            is_local = name == "report" and not is_kept and order.file is not None
            query = {"local_file": _name_of(order.file)} if is_local else {}
            _write(calls.chunks(f"{job['links']['job']}/{path}", query), order.outputs[name])


def _name_of(file: Any) -> str:
    return "-" if file.name == "<stdin>" else Path(file.name).name


def _write(chunks: Iterator[bytes], target: Path) -> None:
    """An earlier file is replaced only by a complete one."""
    if target == Path("-") or (target.exists() and not target.is_file()):
        with click.open_file(target, "wb") as stream:
            stream.writelines(chunks)
        return
    unfinished = target.resolve().with_name(f".{target.name}.{os.getpid()}.part")
    try:
        with unfinished.open("wb") as file:
            file.writelines(chunks)
        unfinished.replace(target.resolve())
    finally:
        unfinished.unlink(missing_ok=True)
    click.echo(f"Wrote {target}", err=True)
