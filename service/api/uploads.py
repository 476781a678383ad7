"""From a request's body to a stored dataset."""

import asyncio
import hashlib
from collections.abc import AsyncIterator
from pathlib import Path

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from service.api.bodies import limited_chunks
from service.api.services import SMALL_BYTES, Call, Services
from service.contract.dataset import ReadOptions, TableSummary
from service.contract.problem import ProblemError
from service.store import disk
from service.store.records import DatasetRecord, new_id
from service.tables.blocks import SHARE, SteadyWriter
from service.tables.parsing.readers.npy import NPY_SIGNATURE

_BATCH_BYTES = 2 << 20
_LONGEST_UNSYNCED = 320 << 20
_MULTIPART_SLACK = 16 << 10


async def store_upload(
    call: Call, dataset_id: str | None, options: ReadOptions, ttl_seconds: float | None
) -> tuple[DatasetRecord, bool]:
    """The dataset, and whether it is new."""
    store = call.store
    if (declared := _declared_bytes(call)) <= call.services.settings.max_upload_bytes:
        store.storage.require_room(declared)
    async with store.files.staging() as upload, store.files.staging() as folder:
        fingerprint = await _receive(call, upload, options, ttl_seconds, hashed=bool(dataset_id))
        record = await store.datasets.find(call.tenant, dataset_id) if dataset_id else None
        is_new = False
        if record is None:
            services = call.services
            summary = await services.run(
                "uploads", lambda: _ingest(services, upload, options, folder)
            )
            record, is_new = await store.datasets.create(
                call.tenant,
                dataset_id or new_id(),
                folder,
                fingerprint=fingerprint,
                summary=summary.model_dump_json(exclude_none=True),
                ttl_seconds=ttl_seconds,
            )
    if record.fingerprint != fingerprint:
        raise ProblemError(
            "dataset_exists",
            f"Dataset {record.id!r} exists with other content or options, and datasets never "
            "change. Delete it first, or use another id.",
            409,
        )
    return record, is_new


def _declared_bytes(call: Call) -> int:
    return int(call.request.headers.get("content-length", 0))


async def _receive(
    call: Call, target: Path, options: ReadOptions, ttl_seconds: float | None, *, hashed: bool
) -> str:
    """Write the file to `target`, and return the fingerprint that tells a repeat of the upload."""
    digest = hashlib.sha256(f"{options.model_dump_json()}{ttl_seconds}".encode())
    batches = _batches(_file_chunks(call))
    first = await anext(batches)
    # A short file is deleted before it need reach the disk, unless it is itself what is stored. A
    # long one would get there in one burst, which holds up Redis.
    is_passing = 0 < _declared_bytes(call) <= _LONGEST_UNSYNCED and not first.startswith(
        NPY_SIGNATURE
    )
    with target.open("wb") if is_passing else SteadyWriter(target) as file:

        def write(batch: bytes) -> None:
            call.store.storage.require_room(_BATCH_BYTES)
            file.write(batch)
            if hashed:
                digest.update(batch)

        if len(first) <= SMALL_BYTES:  # It is the only batch, and not worth a thread.
            write(first)
            return digest.hexdigest()
        writing = asyncio.ensure_future(asyncio.to_thread(write, first))
        try:
            async for batch in batches:
                await writing  # One batch is written while the next arrives.
                writing = asyncio.ensure_future(asyncio.to_thread(write, batch))
        finally:
            await writing
    return digest.hexdigest()


def _ingest(services: Services, upload: Path, options: ReadOptions, folder: Path) -> TableSummary:
    from service.tables.parsing.ingest import ingest_file  # With its readers, slow to import.

    settings = services.settings
    SHARE.disk_reserve_bytes = services.store.storage.reserve_bytes
    folder.mkdir()
    summary = ingest_file(
        upload,
        options,
        folder,
        max_bytes=settings.max_upload_bytes,
        max_columns=settings.max_columns,
    )
    disk.remove_gently(upload)  # While on this thread anyway.
    services.store.storage.require_room()
    return summary


async def _batches(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    batch: list[bytes] = []
    size = 0
    async for chunk in chunks:
        batch.append(chunk)
        if (size := size + len(chunk)) >= _BATCH_BYTES:
            yield b"".join(batch)
            batch, size = [], 0
    yield b"".join(batch)


def _file_chunks(call: Call) -> AsyncIterator[bytes]:
    limit = call.services.settings.max_upload_bytes
    refusal = ProblemError(
        "upload_too_large",
        f"An upload may have {limit:,} bytes. Send fewer rows or columns, or a binary format.",
        413,
    )
    media_type, details = parse_options_header(call.request.headers.get("content-type"))
    if media_type.lower() == b"multipart/form-data" and details.get(b"boundary"):
        chunks = limited_chunks(call.request, limit + _MULTIPART_SLACK, refusal)
        return _FileField().chunks(chunks, details[b"boundary"])
    return limited_chunks(call.request, limit, refusal)


class _FileField:
    """Streams the one field of a multipart body. Starlette's parser would copy it to disk first."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        self._header = b""
        self._names: list[bytes | None] = []
        self._ended = False

    async def chunks(self, body: AsyncIterator[bytes], boundary: bytes) -> AsyncIterator[bytes]:
        try:
            parser = MultipartParser(
                boundary,
                {
                    "on_part_begin": lambda: self._names.append(None),
                    "on_header_value": self._on_header_value,
                    "on_header_end": self._on_header_end,
                    "on_headers_finished": self._check_field,
                    "on_part_data": lambda data, start, end: self._pieces.append(data[start:end]),
                    "on_end": self._on_end,
                },
            )
            async for chunk in body:
                parser.write(chunk)
                yield b"".join(self._pieces)
                self._pieces.clear()
        except FormParserError as error:
            raise _bad_multipart("is malformed") from error
        self._check_field()
        if not self._ended:
            raise _bad_multipart("is cut short")

    def _on_header_value(self, data: bytes, start: int, end: int) -> None:
        self._header += data[start:end]

    def _on_header_end(self) -> None:
        kind, details = parse_options_header(self._header)
        if kind.lower() == b"form-data":
            self._names[-1] = details.get(b"name")
        self._header = b""

    def _on_end(self) -> None:
        self._ended = True

    def _check_field(self) -> None:
        if self._names != [b"file"]:
            raise _bad_multipart("must have exactly one field")


def _bad_multipart(fault: str) -> ProblemError:
    detail = f"The multipart body {fault}. Send the table as `file`, and any options in the query."
    return ProblemError("invalid_multipart", detail)
