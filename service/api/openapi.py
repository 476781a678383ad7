"""The OpenAPI description, shaped so that client generators take it without a warning."""

import json
from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Response
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from service.api.problems import MEDIA_TYPE
from service.contract.problem import Problem

_SCHEMAS = "#/components/schemas/"
_PROBLEM = {MEDIA_TYPE: {"schema": {"$ref": f"{_SCHEMAS}Problem"}}}

_bodies: dict[str, type[BaseModel]] = {"Problem": Problem}


def json_body(schema: type[BaseModel], examples: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """The `openapi_extra` of a route that reads its own body, with `read_json`."""
    _bodies[schema.__name__] = schema
    content = {
        "schema": {"$ref": _SCHEMAS + schema.__name__},
        "examples": {name: {"value": dict(value)} for name, value in examples.items()},
    }
    return {"requestBody": {"required": True, "content": {"application/json": content}}}


def answers_with(media_type: str, description: str) -> dict[str, Any]:
    """The decorator's arguments for a route that answers with something other than JSON."""
    is_text = media_type.startswith("text/")
    schema = {"type": "string"} if is_text else {"type": "string", "format": "binary"}
    # Before OpenAPI 3.2, tools disagree on whether a schema means the stream or each event.
    content = {} if media_type == "text/event-stream" else {"schema": schema}
    media_types = [media_type]
    if media_type.startswith("image/"):  # openapi-python-client knows bytes by no other name.
        media_types.append("application/octet-stream")
    answer = {"description": description, "content": dict.fromkeys(media_types, content)}
    return {"response_class": Response, "responses": {200: answer}}


def build_description(app: FastAPI) -> dict[str, Any]:
    description = get_openapi(
        title=app.title,
        version=app.version,
        description=app.description,
        routes=app.routes,
        tags=app.openapi_tags,
        separate_input_output_schemas=False,
    )
    components = description["components"]
    _, bodies = models_json_schema(
        [(body, "validation") for body in _bodies.values()], ref_template=_SCHEMAS + "{model}"
    )
    requests = {name: _without_defaults(schema) for name, schema in bodies["$defs"].items()}
    schemas = requests | components["schemas"] | {"Problem": bodies["$defs"]["Problem"]}
    unused = {"HTTPValidationError", "ValidationError"}
    components["schemas"] = {
        name: _plain(schemas[name]) for name in sorted(schemas.keys() - unused)
    }
    components["securitySchemes"] = {
        "key": {"type": "http", "scheme": "bearer", "description": "If the service has keys."}
    }
    description["security"] = [{"key": []}, {}]
    for path, operations in description["paths"].items():
        for operation in operations.values():
            _complete(operation, path)
    return description


def _complete(operation: dict[str, Any], path: str) -> None:
    problems = {"default": "Any other refusal or failure."}
    if path.startswith("/v1"):
        problems = {
            "401": "The service has keys, and the request has none of them.",
            "404": "There is no such dataset, job or array.",
            "409": "The request conflicts with the state of a dataset or job.",
            "422": "The request, or the data, cannot be used. `detail` says why.",
            "503": "Redis or storage is down. Try again after `Retry-After`.",
            **problems,
        }
    for status, meaning in problems.items():
        operation["responses"][status] = {"description": meaning, "content": _PROBLEM}
    for parameter in operation.get("parameters", []):
        schema = _plain(parameter["schema"])
        if "anyOf" in schema:  # A URL has no null: the argument is simply left out.
            schema |= schema.pop("anyOf")[0]
        schema.pop("description", None)
        parameter["schema"] = schema


def _plain(schema: dict[str, Any]) -> dict[str, Any]:
    """Drop the titles of members, which generators would take for the names of new types."""
    if "properties" in schema:
        return schema | {"properties": {k: _plain(v) for k, v in schema["properties"].items()}}
    return {
        name: value
        for name, value in schema.items()
        if name != "title" and (name, value) != ("default", None)
    }


def _without_defaults(schema: dict[str, Any]) -> dict[str, Any]:
    """State a request's defaults in words. Generators would require such a field, or always send
    it, and a job tells a value that was given from one that was left out."""
    members = {name: dict(member) for name, member in schema.get("properties", {}).items()}
    for member in members.values():
        if (default := member.pop("default", None)) is not None:
            shown = json.dumps(default).strip('"')
            member["description"] = f"{member.get('description', '')} Default: `{shown}`."
    return schema | {"properties": members} if members else schema
