"""One subcommand of `run` per algorithm, built from the packaged OpenAPI file.

Reading that file instead of the specs keeps NumPy and pydantic out of the client.
"""

import csv
import json
import os
import re
from functools import cache, partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import click

from service.cli.options import variable

Schema = dict[str, Any]

_FROM_THE_FILE = ("data", "records")
_NOT_ABOUT_READING = ("id", "ttl_seconds")
_SCALARS: dict[str, Any] = {"integer": int, "number": float, "string": str}
_OTHER_FORMATS = (".arrow", ".gz", ".json", ".jsonl", ".npy", ".parquet", ".tsv", ".xlsx")
_OUTPUTS = {
    "output": "Write your rows with their clusters here, as CSV. `-` is standard output.",
    "report": "Write the HTML report here.",
    "newick": "Write the tree here, where there is one.",
}


class Algorithms(click.Group):
    """Finds its subcommands only when one is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_operations())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _command(cmd_name) if cmd_name in _operations() else None


class _Structured(click.ParamType[Any]):
    """A list or an object, as JSON. A flat list may also be separated by commas."""

    def __init__(self, schema: Schema) -> None:
        self.item = _SCALARS.get(schema.get("items", {}).get("type"))
        self.name = "a,b,..." if self.item else "json"

    def split_envvar_value(self, rv: str) -> list[str]:
        return [rv]  # A column's name may hold spaces.

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            if self.item is None or value.startswith("["):
                return json.loads(value)
            return [self.item(item) for item in next(csv.reader([value], skipinitialspace=True))]
        except ValueError as error:
            self.fail(f"expected {self.name}: {error}", param, ctx)


@cache
def _description() -> Schema:
    return dict(json.loads(files("service.cli").joinpath("openapi.json").read_bytes()))


def _operations() -> dict[str, Schema]:
    return {
        path.removeprefix("/v1/"): methods["post"]
        for path, methods in _description()["paths"].items()
        if "algorithms" in methods.get("post", {}).get("tags", ())
    }


def _command(algorithm: str) -> click.Command:
    operation = _operations()[algorithm]
    body = _resolved(operation["requestBody"]["content"]["application/json"]["schema"])
    fields = {
        name: _flag(name, schema, required=name in body.get("required", ()))
        for name, schema in body["properties"].items()
        if name not in _FROM_THE_FILE
    }
    reading = {
        argument["name"]: _flag(argument["name"], argument["schema"] | argument)
        for argument in _description()["paths"]["/v1/datasets"]["post"]["parameters"]
        if argument["name"] not in _NOT_ABOUT_READING
    }
    # An algorithm's own fields follow the common ones in its schema, and lead in its help.
    common = list(fields)[: list(fields).index("ttl_seconds") + 1]
    job_flags = [fields[name] for name in sorted(fields, key=lambda name: name in common)]
    return click.Command(
        algorithm,
        params=[
            *job_flags[: -len(common)],
            *_client_flags(),
            *job_flags[-len(common) :],
            *reading.values(),
        ],
        callback=partial(_execute, algorithm, list(fields), list(reading)),
        short_help=operation["summary"],
        help=f"{operation['description']}\n\nFILE is the table; `-` reads standard input.",
    )


def _resolved(schema: Schema) -> Schema:
    """The schema itself, past a reference or a union with null."""
    schema = {**schema, **schema.get("anyOf", [{}])[0]}
    if "$ref" not in schema:
        return schema
    return {**_description()["components"]["schemas"][schema["$ref"].rpartition("/")[2]], **schema}


def _flag(name: str, schema: Schema, required: bool = False) -> click.Option:
    """A flag whose default is None, so that the service's own applies."""
    schema, flag = _resolved(schema), "--" + name.replace("_", "-")
    settings: dict[str, Any] = {
        "envvar": variable(flag),
        "help": " ".join(schema["description"].split()),
    }
    if schema["type"] == "boolean":
        return click.Option([f"{flag}/--no-{flag[2:]}"], default=None, **settings)
    if "enum" in schema:
        settings["type"] = click.Choice(schema["enum"])
    else:
        settings["type"] = _SCALARS.get(schema["type"]) or _Structured(schema)
    if isinstance(settings["type"], _Structured) and settings["type"].item:
        settings |= {"multiple": True, "callback": _joined}
    return click.Option([flag], required=required, **settings)


def _joined(_: click.Context, __: click.Parameter, lists: tuple[list[Any], ...]) -> Any:
    """A list's flag may be repeated."""
    return [item for items in lists for item in items] if lists else None


def _client_flags() -> list[click.Parameter]:
    def flag(*names: str, **settings: Any) -> click.Option:
        return click.Option(names, envvar=variable(names[0]), **settings)

    target = click.Path(dir_okay=False, writable=True, allow_dash=True, path_type=Path)
    return [
        click.Argument(["file"], type=click.File("rb"), required=False),
        *(flag(f"--{name}", type=target, help=text) for name, text in _OUTPUTS.items()),
        flag("--json", "as_json", is_flag=True, help="Print the whole job as JSON."),
        flag("--url", help="A running service. By default, a temporary one is started."),
        flag("--api-key", show_envvar=True, help="Best given in the environment."),
    ]


def _execute(algorithm: str, fields: list[str], reading: list[str], /, **flags: Any) -> None:
    def given(names: Any) -> dict[str, Any]:
        return {name: flags[name] for name in names if flags[name] is not None}

    body, outputs = given(fields), given(_OUTPUTS)
    stored = body.keys() & {"dataset_id", "job_id", "match_job_id"}
    if stored and flags["url"] is None:
        raise click.UsageError(
            "A stored dataset or job needs the --url of the service that has it."
        )
    if flags["file"] is None and not stored - {"match_job_id"}:
        raise click.UsageError("Name the FILE to cluster, or `-` for standard input.")
    if flags["file"] is not None and "dataset_id" in stored:
        raise click.UsageError("Give either FILE or --dataset-id.")
    _check_outputs(outputs, flags["file"], flags["as_json"])

    from service.cli.run.client import Order, carry_out

    query = given(reading)
    if flags["url"] is None:
        query["id"] = _dataset_id(flags["file"].name)
    order = Order(algorithm, flags["file"], query, body, outputs, flags["as_json"])
    carry_out(order, flags["url"], flags["api_key"])


def _dataset_id(path: str) -> str:
    """On a service of its own, the dataset can bear the file's name, which the report shows."""
    return re.sub(r"[^A-Za-z0-9._-]+", "-", Path(path).name).strip("._-")[:128] or "table"


def _check_outputs(outputs: dict[str, Path], file: Any, as_json: bool) -> None:
    """Refuse now what would lose a file, or the job's work, at the end."""
    places = [path.resolve() for path in outputs.values()] + [Path("-").resolve()] * as_json
    if len(set(places)) < len(places):
        raise click.UsageError("Two outputs go to the same place. Give each its own.")
    if "output" in outputs and (suffix := outputs["output"].suffix.lower()) in _OTHER_FORMATS:
        raise click.UsageError(f"--output writes CSV, not {suffix}. Give a name that ends in .csv.")
    for name, path in outputs.items():
        if not os.access(path.parent, os.W_OK) and str(path) != "-":
            raise click.UsageError(f"--{name}: cannot write in the folder {path.parent}.")
        if file and path.exists() and os.path.samestat(path.stat(), os.fstat(file.fileno())):
            raise click.UsageError(f"--{name} would overwrite the input. Give another path.")
