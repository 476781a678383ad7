"""Upload, list, read and delete datasets."""

from typing import Annotated, Any

import orjson
from fastapi import APIRouter, Path, Query, Response
from pydantic import Field

from service.api.answers import json_response
from service.api.arguments import Cursor, Limit
from service.api.services import ThisCall
from service.api.uploads import store_upload
from service.contract.base import Answer
from service.contract.dataset import Dataset, ReadOptions
from service.store.records import DatasetRecord

router = APIRouter(tags=["datasets"])

DatasetId = Annotated[str, Path(description="The dataset's `id`.")]

_FILE = {"type": "string", "format": "binary", "description": "The table's file."}
_UPLOAD_BODY = {
    "required": True,
    "description": (
        "The file itself, under any content type. A `multipart/form-data` body with the one field "
        "`file` is taken too."
    ),
    "content": {"application/octet-stream": {"schema": _FILE}},
}


class UploadOptions(ReadOptions):
    id: str | None = Field(None, pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$")
    """A name of your choice. Sending the same file and options under it again changes nothing."""
    ttl_seconds: float | None = Field(None, gt=0, le=1e9, allow_inf_nan=False)
    """Delete the dataset after this long, or once no unfinished job needs it. By default it is
    kept."""


class DatasetList(Answer):
    """A page of datasets, newest first."""

    items: list[Dataset]
    """The datasets."""
    next_cursor: str | None
    """Pass this as `cursor` for the next page; `null` on the last."""


@router.post(
    "/v1/datasets",
    status_code=201,
    responses={
        201: {"model": Dataset, "description": "The new dataset."},
        200: {"model": Dataset, "description": "The same upload was already stored under this id."},
    },
    openapi_extra={"requestBody": _UPLOAD_BODY},
)
async def upload_dataset(call: ThisCall, options: Annotated[UploadOptions, Query()]) -> Response:
    """Store a table, to run any number of jobs on.

    CSV, TSV, whitespace-separated text, JSON, JSON Lines, `.npy`, Parquet, Arrow or xlsx, plain or
    gzipped. The format and its dialect are found from the file.
    """
    reading = ReadOptions(**options.model_dump(exclude={"id", "ttl_seconds"}, exclude_none=True))
    record, is_new = await store_upload(call, options.id, reading, options.ttl_seconds)
    response = json_response(_dataset(record))
    response.status_code = 201 if is_new else 200
    response.headers["Location"] = f"/v1/datasets/{record.id}"
    return response


@router.get("/v1/datasets", response_model=DatasetList)
async def list_datasets(call: ThisCall, limit: Limit = 50, cursor: Cursor = None) -> Response:
    """Your datasets, newest first."""
    page = await call.store.datasets.page(call.tenant, cursor, limit)
    items = [_dataset(record) for record in page.items]
    return json_response({"items": items, "next_cursor": page.next_cursor})


@router.get("/v1/datasets/{dataset_id}", response_model=Dataset)
async def get_dataset(call: ThisCall, dataset_id: DatasetId) -> Response:
    """A dataset's columns and warnings."""
    return json_response(_dataset(await call.store.datasets.get(call.tenant, dataset_id)))


@router.delete("/v1/datasets/{dataset_id}", status_code=204)
async def delete_dataset(call: ThisCall, dataset_id: DatasetId) -> None:
    """Delete a dataset, unless an unfinished job needs it. Results and `predict` outlive it."""
    await call.store.datasets.delete(call.tenant, dataset_id)


def _dataset(record: DatasetRecord) -> dict[str, Any]:
    return {
        "id": record.id,
        "created_at": record.created_at,
        "expires_at": record.expires_at,
        **orjson.loads(record.summary),
    }
