"""Parquet and Arrow files, and other typed columns."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from service.tables import cells
from service.tables.blocks import Array, row_blocks
from service.tables.limits import unreadable_file
from service.tables.parsing.headers import tidy_header, unique_names
from service.tables.parsing.matrices import store_blocks
from service.tables.parsing.sheet import Sheet, Source, batch_of, batch_rows
from service.tables.spelling import names_a_date, names_an_identifier
from service.tables.table import Table

_FRAME_MAGICS = [0x184D2204, 0xFD2FB528]  # LZ4 and Zstandard
# The types whose every value the matrix holds exactly.
_MATRIX_TYPES = {
    pa.from_numpy_dtype(dtype): dtype
    for dtype in map(np.dtype, ("f8", "f4", "i4", "i2", "i1", "u4", "u2", "u1"))
}
_NUMBER_IDS = {kind.id for kind in (*_MATRIX_TYPES, pa.int64(), pa.uint64())}
_DAMAGED = "it is damaged, cut short or uses a feature that is not read"


def read_parquet(source: Source) -> Sheet | Table:
    from pyarrow import parquet

    try:
        with pa.OSFile(str(source.path)) as file:
            metadata = parquet.read_metadata(file)
            source.limits.check_shape(metadata.num_rows, metadata.num_columns)
            values = _check_parquet_size(source, metadata)
            # Kept as dictionaries, repeated texts can be measured before they are spelled out.
            leaves = map(metadata.schema.column, range(metadata.num_columns))
            texts = [leaf.path for leaf in leaves if leaf.physical_type == "BYTE_ARRAY"]
            reader = parquet.ParquetFile(
                file,
                metadata=metadata,
                read_dictionary=texts,
                buffer_size=1 << 16,
                pre_buffer=False,
            )
            batches = reader.iter_batches(4 * batch_rows(values // max(1, metadata.num_rows)))
            return _store(source, reader.schema_arrow, batches)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise _damaged("Parquet", error) from None


def read_arrow(source: Source) -> Sheet | Table:
    source.limits.check_bytes(_declared_bytes(source))
    try:
        with pa.memory_map(str(source.path)) as file:
            if file.read_at(6, 0) == b"ARROW1":
                reader = pa.ipc.open_file(file)
                batches = map(reader.get_batch, range(reader.num_record_batches))
            else:
                batches = reader = pa.ipc.open_stream(file)
            return _store(source, reader.schema, batches)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise _damaged("Arrow", error) from None


def read_array(source: Source, array: Array) -> Sheet:
    """A NumPy array of strings, dates or records as a sheet."""
    names = array.dtype.names if array.ndim == 1 else None
    source.limits.check_columns(len(names or ()) or array[0].size)
    columns = [array[name] for name in names] if names else list(array.reshape(len(array), -1).T)
    for column in columns:
        if column.dtype.kind not in "biufUSM" or column.ndim > 1:
            raise unreadable_file(".npy", f"values of type {column.dtype} are not read")

    def batch(rows: slice) -> object:
        parts = (column[rows].astype(column.dtype.newbyteorder("=")) for column in columns)
        return batch_of([pa.array(p.astype(str) if p.dtype.kind == "S" else p) for p in parts])

    try:
        batches = map(batch, row_blocks(len(array), 1, batch_rows(len(columns))))
        return _sheet(source, list(names) if names else None, batches)
    except (pa.ArrowException, ValueError):
        raise unreadable_file(".npy", f"values of type {array.dtype} are not read") from None


def _damaged(kind: str, error: Exception) -> Exception:
    """Arrow reports damage as an `OSError` too, but without a number. Its text may hold a path."""
    return error if getattr(error, "errno", None) else unreadable_file(kind, _DAMAGED)


def _check_parquet_size(source: Source, metadata: Any) -> int:
    """Refuse a file whose own account of its size is too much; return its number of values."""
    values = size = 0
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for chunk in map(group.column, range(group.num_columns)):
            width = {"INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8}.get(chunk.physical_type, 1)
            values += chunk.num_values
            size += max(chunk.total_uncompressed_size, chunk.num_values * width)
    source.limits.check_bytes(size)
    return values


def _declared_bytes(source: Source) -> int:
    """What an Arrow file's compressed buffers say they hold, without unpacking any.

    Each is aligned to 8 bytes, and is its unpacked length followed by a frame's magic number.
    """
    count = source.path.stat().st_size // 8
    words = np.memmap(source.path, "<u8", "r", shape=count) if count else np.zeros(0, np.uint64)
    total = 0
    for rows in row_blocks(count - 1, 1):
        magic = words[rows.start + 1 : rows.stop + 1].astype(np.uint32)
        lengths = words[rows][(magic == _FRAME_MAGICS[0]) | (magic == _FRAME_MAGICS[1])]
        total += int(lengths[lengths < 1 << 48].sum())
    return total


def _store(source: Source, schema: Any, batches: Iterable[Any]) -> Sheet | Table:
    """Plain measurements of one type go straight into the matrix."""
    header, kinds = tidy_header(schema.names), set(schema.types)
    dtype = _MATRIX_TYPES.get(kinds.pop()) if len(kinds) == 1 else None
    has_role = any(not name or names_an_identifier(name) or names_a_date(name) for name in header)
    if dtype is None or has_role or source.markers.texts:
        return _sheet(source, header, batches)
    blocks = (part.to_tensor(null_to_nan=True).to_numpy() for part in _parts(source, batches))
    return store_blocks(source, blocks, dtype, unique_names(header))


def _sheet(source: Source, header: list[str] | None, batches: Iterable[Any]) -> Sheet:
    plain = (batch_of(list(map(_plain, part.columns))) for part in _parts(source, batches))
    return Sheet(source.store(plain), header, typed_numbers=True)


def _parts(source: Source, batches: Iterable[Any]) -> Iterator[Any]:
    """The batches, checked, and cut to a size that stays small once it is written out."""
    total = 0
    widths: list[int] = []  # the bytes of each number, and 0 for other columns
    for batch in batches:
        widths = widths or [t.byte_width if t.id in _NUMBER_IDS else 0 for t in batch.schema.types]
        source.limits.check_shape(batch.num_rows, batch.num_columns)
        batch.validate(full=True)
        others = (batch[index] for index, width in enumerate(widths) if not width)
        size = sum(widths) * len(batch) + sum(map(_unpacked_bytes, others))
        source.limits.check_bytes(total := total + size)
        step = max(1, len(batch) * (16 << 20) // max(1, size))
        for rows in row_blocks(len(batch), 1, min(step, 1 << 18)):
            yield batch[rows]


def _unpacked_bytes(column: Any) -> int:
    """The column's size once every value that it shares or implies is written out."""
    kind, types = column.type, pa.types
    if isinstance(kind, pa.BaseExtensionType):
        return _unpacked_bytes(column.storage)
    if types.is_dictionary(kind):
        values = column.dictionary
        if not _is_bytes(values.type):
            return len(column) * max(
                8, _unpacked_bytes(values) if kind.value_type.num_fields else 0
            )
        return int(_lengths(values)[column.indices.drop_null().to_numpy()].sum()) + len(column)
    if _is_bytes(kind):
        return int(_lengths(column).sum()) + len(column)
    if cells.is_list(kind) and not types.is_map(kind):
        return _unpacked_bytes(column.flatten()) + len(column)
    if types.is_map(kind):
        return _unpacked_bytes(column.values) + len(column)
    if types.is_struct(kind):
        return sum(map(_unpacked_bytes, column.flatten())) + len(column)
    if kind.num_fields:
        raise unreadable_file("a table", f"columns of type {kind} are not read")
    return max(int(column.nbytes), len(column))


def _is_bytes(kind: Any) -> bool:
    return not kind.num_fields and str(kind).removeprefix("large_").startswith(("string", "binary"))


def _lengths(column: Any) -> Any:
    if str(column.type).endswith("_view"):  # 16 bytes a cell, of which the first 4 are its length
        views = np.frombuffer(column.buffers()[1] or b"", np.uint32)
        return views[4 * column.offset :: 4][: len(column)].astype(np.int64)
    return pc.binary_length(column).fill_null(0).to_numpy().astype(np.int64)


def _plain(column: Any) -> Any:
    """The column as numbers, booleans, times, lists of numbers or strings."""
    kind, types = column.type, pa.types
    if kind.id in _NUMBER_IDS:
        return column
    if isinstance(kind, pa.BaseExtensionType):
        return _plain(column.storage)
    if types.is_dictionary(kind):
        return _plain(column.dictionary).take(column.indices)
    if types.is_float16(kind):
        return column.cast(pa.float32())
    element = kind.value_type if cells.is_list(kind) else kind
    if cells.is_number(element) or types.is_boolean(element):
        return column
    return column if types.is_timestamp(kind) or types.is_date(kind) else cells.as_text(column)
