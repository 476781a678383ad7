"""The flags of `serve`, `api` and `worker`. Each is also a CLUSTERING_* environment variable."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_UNITS |= {"ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}


def variable(name: str) -> str:
    """The environment variable behind a flag."""
    return "CLUSTERING_" + name.removeprefix("--").replace("-", "_").upper()


def _flag(name: str, help: str, **settings: Any) -> Callable[[Command], Command]:
    settings = {"envvar": variable(name.split("/")[0]), "show_default": True, **settings}
    return click.option(name, help=help, show_envvar=True, **settings)


def _together(*flags: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for flag in reversed(flags):
            command = flag(command)
        return command

    return decorate


def size(text: str) -> int:
    match = re.fullmatch(r"(\d+) *((?:[kmgt]i?)?)b?", str(text).lower())
    if match is None:
        raise click.BadParameter("give a number of bytes, or a size such as 512MiB or 8GB")
    return int(match[1]) * _UNITS[match[2]]


def _parse_keys(_context: object, _flag: object, text: str | None) -> dict[str, str]:
    """Secret to tenant. A tenant may have several, so that one can be replaced at leisure."""
    from service.store.storage import IDENTITY_FILE

    keys: dict[str, str] = {}
    for position, entry in enumerate(text.split(",") if text else [], 1):
        match = re.fullmatch(r"([A-Za-z0-9_-]{1,64}):([!-~]+)", entry.strip())
        if match is None:
            raise click.BadParameter(
                f"entry {position} is not NAME:SECRET, with a name of letters, digits, - and _"
            )
        if match[1].lower() == IDENTITY_FILE:  # Each tenant has a folder beside that file.
            raise click.BadParameter(f"entry {position} has a reserved name; choose another")
        if keys.setdefault(match[2], match[1]) != match[1]:
            raise click.BadParameter(f"entry {position} repeats another tenant's secret")
    return keys


def _parse_hosts(_context: object, _flag: object, text: str | None) -> list[str]:
    return [host.strip().lower() for host in text.split(",")] if text else []


def _check_storage_url(_context: object, _flag: object, url: str | None) -> str | None:
    if url is not None and "://" in url and not url.startswith("s3://"):
        raise click.BadParameter("give a folder or s3://bucket/prefix")
    return url


def _user_folder(variable_name: str, fallback: str) -> Path:
    return Path(os.environ.get(variable_name) or Path.home() / fallback) / "clustering-service"


def store(*, required: bool) -> Callable[[Command], Command]:
    return _together(
        _flag(
            "--redis-url", "redis://, rediss:// or unix://, with any password.", required=required
        ),
        _flag(
            "--storage-url",
            "A folder, or s3://bucket/prefix.",
            required=required,
            callback=_check_storage_url,
        ),
        _flag(
            "--cache-dir",
            "Where local copies of a bucket's objects are kept.",
            default=lambda: str(_user_folder("XDG_CACHE_HOME", ".cache") / "objects"),
            show_default="~/.cache/clustering-service/objects",
        ),
        _flag(
            "--disk-reserve-bytes",
            "Refuse writes when no more than this is free.",
            type=size,
            show_default="a tenth of the disk, up to 1GiB",
        ),
        _flag(
            "--max-job-memory-bytes",
            "The most memory that one job may need.",
            type=size,
            show_default="75% of the machine's",
        ),
        _flag(
            "--log-level",
            "`info` logs every request and job.",
            type=click.Choice(["info", "warning", "error"], case_sensitive=False),
            default="info",
        ),
    )


api = _together(
    _flag("--host", "The address to listen on.", default="127.0.0.1"),
    _flag("--port", "The port; 0 takes a free one.", type=click.IntRange(0, 65535), default=8000),
    _flag(
        "--api-keys",
        "NAME:SECRET,... Each name is a tenant that sees only its own data.",
        callback=_parse_keys,
    ),
    _flag("--allow-anonymous", "Listen beyond loopback without keys.", is_flag=True),
    _flag(
        "--allowed-hosts",
        "NAME,... Without keys, answer only to these Host names and loopback's.",
        callback=_parse_hosts,
    ),
    _flag("--max-upload-bytes", "The largest upload, decompressed.", type=size, default="8GiB"),
    _flag("--max-inline-bytes", "The largest JSON body.", type=size, default="64MiB"),
    _flag("--max-columns", "The most columns, encoded.", type=click.IntRange(1), default=65_536),
    _flag("--max-queued-jobs", "The longest queue.", type=click.IntRange(1), default=10_000),
)

worker = _together(
    _flag(
        "--threads",
        "The threads that one job may use.",
        type=click.IntRange(1),
        show_default="all cores",
    ),
    _flag(
        "--lease-seconds",
        "How long a silent worker keeps its job.",
        type=click.FloatRange(1),
        default=8.0,
    ),
    _flag(
        "--small-lane/--no-small-lane",
        "Keep a second compute process, so that small jobs never wait for large ones.",
        default=True,
    ),
    _flag("--warm-up/--no-warm-up", "Compile every route in the background.", default=True),
    _flag(
        "--kernel-cache",
        "Where compiled kernels are kept.",
        show_default="~/.cache/clustering-service/kernels",
    ),
)

health_file = _flag(
    "--health-file",
    "A file to touch every few seconds while the worker can take jobs.",
    type=click.Path(dir_okay=False, path_type=Path),
)

serve = _together(
    _flag(
        "--data-dir",
        "Where the embedded server and the default storage keep their files.",
        type=click.Path(file_okay=False, path_type=Path, resolve_path=True),
        default=lambda: _user_folder("XDG_DATA_HOME", ".local/share"),
        show_default="~/.local/share/clustering-service",
    ),
    _flag("--workers", "How many workers share the machine.", type=click.IntRange(1), default=1),
    _flag("--server-binary", "The server to embed.", show_default="valkey-server or redis-server"),
)
