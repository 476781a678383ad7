"""Fetch from, and use, the model of a job that has succeeded."""

import io
import math
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Path, Query, Response
from fastapi.responses import StreamingResponse

from service.algorithms import usage
from service.algorithms.model import Model
from service.api.answers import json_response
from service.api.arguments import JobId
from service.api.bodies import read_json
from service.api.openapi import answers_with, json_body
from service.api.services import Call, Pool, ThisCall
from service.contract.parameters import InlineRows
from service.contract.result import ArrayPage
from service.contract.usage import Cut, Decoded, DecodeRequest, Prediction

router = APIRouter(prefix="/v1/jobs/{job_id}", tags=["results"])

ArrayName = Annotated[str, Path(description="A name from `result.arrays`.", examples=["labels"])]

_CHUNK_BYTES = 1 << 20


@router.get("/arrays/{name}.npy", **answers_with("application/octet-stream", "NumPy's format."))
async def download_array(call: ThisCall, job_id: JobId, name: ArrayName) -> Response:
    """One array of the result, whole, for `numpy.load`."""
    model = await call.model(job_id)
    layout = model.layout(name)
    shape, dtype = tuple(layout["shape"]), np.dtype(layout["dtype"])
    header = _npy_header(shape, dtype)
    return StreamingResponse(
        _npy_chunks(call, header, model, name),
        headers={"Content-Length": str(len(header) + math.prod(shape) * dtype.itemsize)},
        media_type="application/octet-stream",
    )


@router.get("/arrays/{name}", response_model=ArrayPage)
async def get_array(
    call: ThisCall,
    job_id: JobId,
    name: ArrayName,
    offset: Annotated[int, Query(ge=0, le=2**53, description="The first entry.")] = 0,
    limit: Annotated[
        int | None,
        Query(ge=1, description="The most entries. A page holds about two million values at most."),
    ] = None,
) -> Response:
    """A page of one array of the result, along its first axis."""
    model = await call.model(job_id)
    return await call.services.run(
        "quick", lambda: json_response(model.array_page(name, offset, limit))
    )


@router.get("/rows.csv", **answers_with("text/csv", "Every uploaded row, in order."))
async def download_rows(
    call: ThisCall,
    job_id: JobId,
    columns: Annotated[
        list[str] | None,
        Query(description="Keep only these uploaded columns. Repeat it, or separate with commas."),
    ] = None,
) -> Response:
    """The uploaded rows, with `cluster` and, where it is defined, `distance` added."""
    job = await call.job(job_id)
    model, table = await call.services.model(job), await call.services.table(job)
    if columns is not None:
        columns = [
            name
            for given in columns
            for name in ([given] if given in table.positions else filter(None, given.split(",")))
        ]
    chunks = await call.services.run("slow", lambda: usage.rows_csv(model, table, columns))
    return StreamingResponse(await call.services.stream(chunks), media_type="text/csv")


@router.post(
    "/predict",
    response_model=Prediction,
    openapi_extra=json_body(InlineRows, {"rows": {"data": [[1.0, 1.5], [8.5, 9.0]]}}),
)
async def predict(call: ThisCall, job_id: JobId) -> Response:
    """Place new rows with the job's model, at once. Columns are matched by name."""
    model = await call.model(job_id)
    rows, is_small = await read_json(call, InlineRows)
    return await _computed(
        call, "quick" if is_small else "slow", lambda: usage.predict(model, rows)
    )


@router.post(
    "/decode",
    response_model=Decoded,
    openapi_extra=json_body(DecodeRequest, {"codes": {"codes": [[0], [1]]}}),
)
async def decode(call: ThisCall, job_id: JobId) -> Response:
    """Rebuild rows from the codes of a `quantize` job."""
    model = await call.model(job_id)
    codes, is_small = await read_json(call, DecodeRequest)
    return await _computed(
        call, "quick" if is_small else "slow", lambda: usage.decode(model, codes)
    )


@router.get("/cut", response_model=Cut)
async def cut_tree(
    call: ThisCall,
    job_id: JobId,
    k: Annotated[int | None, Query(ge=1, le=2**53, description="The number of clusters.")] = None,
    height: Annotated[
        float | None,
        Query(ge=0, allow_inf_nan=False, description="Keep the merges up to this height."),
    ] = None,
) -> Response:
    """The clusters at one level of the job's tree, without refitting. Give `k` or `height`."""
    model = await call.model(job_id)
    return await _computed(call, "quick", lambda: usage.cut(model, k, height))


@router.get("/dendrogram.nwk", **answers_with("text/plain", "The tree in Newick's notation."))
async def download_newick(call: ThisCall, job_id: JobId) -> Response:
    """The job's tree, with the rows' ids as the names of its leaves."""
    model = await call.model(job_id)
    chunks = await call.services.run("slow", lambda: usage.newick(model))
    return StreamingResponse(await call.services.stream(chunks), media_type="text/plain")


async def _computed(call: Call, pool: Pool, compute: Callable[[], dict[str, Any]]) -> Response:
    return await call.services.run(pool, lambda: json_response(compute()))


def _npy_header(shape: tuple[int, ...], dtype: np.dtype[Any]) -> bytes:
    header = io.BytesIO()
    fields = {"descr": dtype.str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, fields)
    return header.getvalue()


async def _npy_chunks(
    call: Call, header: bytes, model: Model, name: str
) -> AsyncIterator[bytes | memoryview]:
    """A page at a time, so that gigabytes are never held at once."""
    yield header
    offset: int | None = 0
    while offset is not None:
        page = await call.services.run("quick", partial(model.array_page, name, offset))
        content, offset = page["values"].view(np.uint8).data, page["next_offset"]
        for start in range(0, len(content), _CHUNK_BYTES):
            yield content[start : start + _CHUNK_BYTES]
