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
from pathlib import Path
from typing import Any, BinaryIO

import click
import httpx
from rich.console import Console
from rich.progress import Progress

from service.cli.launcher import LaunchError, temporary_service
from service.cli.run.summary import printable, show_summary, shows_normal

Job = dict[str, Any]

_CHUNK_BYTES = 2**20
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


class RefusedError(click.ClickException):
    """The service answered with a problem."""

    def __init__(self, problem: dict[str, Any]) -> None:
        super().__init__(printable(problem["detail"]))
        self.problem = problem


def carry_out(order: Order, url: str | None, api_key: str | None) -> None:
    """Do the whole job, on the service at `url` or else on a temporary one."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    messages = Console(stderr=True)
    try:
        with _connected(url, api_key, messages) as client:
            job = _run_job(client, order, messages)
            _deliver(client, job, order, messages, is_kept=url is not None)
    except KeyboardInterrupt:
        messages.print("Interrupted.")
        sys.exit(_INTERRUPTED)
    except RefusedError as refusal:
        if order.as_json:
            click.echo(json.dumps(refusal.problem))
        raise
    except (httpx.TransportError, httpx.InvalidURL) as error:
        raise click.ClickException(f"No answer from {url or 'the service'}: {error}") from error
    except (LaunchError, OSError) as error:
        raise click.ClickException(str(error)) from error


@contextmanager
def _connected(url: str | None, api_key: str | None, messages: Console) -> Iterator[httpx.Client]:
    with ExitStack() as stack:
        if url is None:
            with messages.status("Starting a temporary service"):
                client = stack.enter_context(temporary_service()).client
        else:
            headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
            base_url = url if "://" in url else f"http://{url}"
            client = stack.enter_context(httpx.Client(base_url=base_url, headers=headers))
        client.timeout = httpx.Timeout(None, connect=10)  # Parsing a large upload takes minutes.
        client.event_hooks = {"response": [_raise_problem]}
        yield client


def _raise_problem(response: httpx.Response) -> None:
    if response.is_success:
        return
    if "problem+json" in response.headers.get("content-type", ""):
        raise RefusedError(json.loads(response.read()))
    detail = f"{response.url} answered {response.status_code}. Check --url."
    raise RefusedError({"status": response.status_code, "detail": detail})


def _run_job(client: httpx.Client, order: Order, messages: Console) -> Job:
    """The ended job. If this is interrupted or refused, nothing of it stays on the service."""
    body = dict(order.body)
    bars = Progress(console=messages, transient=True, disable=not messages.is_terminal)
    with bars, ExitStack() as undo:
        if order.file is not None:
            query = order.reading | {name: body[name] for name in body.keys() & {"ttl_seconds"}}
            body["dataset_id"] = _upload(client, order.file, query, bars)
            undo.callback(_try, client, "DELETE", f"/v1/datasets/{body['dataset_id']}")
        # Not httpx's own encoder, so that the service can name a value that is not finite.
        links = client.post(
            f"/v1/{order.algorithm}",
            content=json.dumps(body),
            headers={"Content-Type": "application/json"},
        ).json()["links"]
        if "cancel" in links:
            undo.callback(_try, client, "POST", links["cancel"])
            _follow(client, links["events"], order.algorithm, bars)
        undo.pop_all()
    job: Job = client.get(links["job"], params={"arrays": order.as_json}).json()
    if not order.as_json and shows_normal(job):
        job = client.get(links["job"]).json()
    return job


def _upload(client: httpx.Client, file: BinaryIO, query: dict[str, Any], bars: Progress) -> str:
    bar = bars.add_task("Uploading", total=os.fstat(file.fileno()).st_size or None)

    def chunks() -> Iterator[bytes]:
        for chunk in iter(partial(file.read, _CHUNK_BYTES), b""):
            yield chunk
            bars.advance(bar, len(chunk))
        bars.update(bar, description="Reading the table")

    dataset = client.post("/v1/datasets", params=query, content=chunks()).json()
    bars.remove_task(bar)
    return str(dataset["id"])


def _follow(client: httpx.Client, events_url: str, algorithm: str, bars: Progress) -> None:
    """Show the job's progress until it ends, even across a restart of the API."""
    bar, last_heard = bars.add_task("Queued", total=1), time.monotonic()
    while time.monotonic() - last_heard < _OUTAGE_SECONDS:
        try:
            with client.stream("GET", events_url, timeout=_OUTAGE_SECONDS / 2) as events:
                for line in events.iter_lines():
                    last_heard = time.monotonic()
                    if line.startswith("data:"):
                        event = json.loads(line.removeprefix("data:"))
                        if event["status"] not in _UNFINISHED:
                            return
                        label = f"{algorithm}: {event['status']}"
                        bars.update(bar, completed=event["progress"], description=label)
        except RefusedError as refusal:
            if refusal.problem["status"] < httpx.codes.INTERNAL_SERVER_ERROR:
                raise
        except httpx.TransportError:
            pass
        time.sleep(0.5)
    raise click.ClickException(f"The service has been silent for {_OUTAGE_SECONDS} seconds.")


def _try(client: httpx.Client, method: str, url: str) -> None:
    with suppress(RefusedError, httpx.TransportError):
        client.request(method, url, timeout=5)


def _deliver(
    client: httpx.Client, job: Job, order: Order, messages: Console, is_kept: bool
) -> None:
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
            with client.stream("GET", f"{job['links']['job']}/{path}") as answer:
                _write(answer.iter_bytes(), order.outputs[name])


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
