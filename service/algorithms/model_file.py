"""How a model is laid out: a safetensors file, with its header as one more array of bytes.

A last such array may hold the rows that the job carried. The file then also opens as their table.
"""

import mmap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from safetensors import safe_open

from service.contract.stored import FORMAT, require_known_format
from service.core.arrays import Floats

_HEADER, _TABLE = "header", "table"
_ALIAS = "alias."  # in the metadata, before the name of an array that repeats another
_LEAST_ALIASED_BYTES = 32 << 10
_INDEX_BYTES = max(1 << 14, mmap.PAGESIZE)  # whole pages, with room for over a hundred arrays
_AS_FEATURES = "features"  # stands for a list of columns that only repeats the features' names


def file_content(
    header: dict[str, Any], tensors: Mapping[str, Floats], first: Floats | None, table: bytes
) -> list[bytes | memoryview]:
    """The file, in pieces that share the arrays' memory.

    `first` is one of `tensors`, to go where `place_first` says. The library's own writers would
    copy every array, or hide why the disk refused it.
    """
    header = _with_columns(header, header["members"]["features"], _AS_FEATURES)
    text = orjson.dumps(header, option=orjson.OPT_SERIALIZE_NUMPY)
    arrays = {_HEADER: np.frombuffer(text, np.uint8), **tensors}
    stored, aliases = _each_once(sorted(arrays.items(), key=lambda named: named[1] is not first))
    if table:
        stored[_TABLE] = np.frombuffer(table, np.uint8)
    metadata = {"format": str(FORMAT)} | {_ALIAS + name: twin for name, twin in aliases.items()}
    index: dict[str, Any] = {"__metadata__": metadata}
    contents, end = [], 0
    for name, array in stored.items():
        contents.append(_bytes_of(array))
        start, end = end, end + array.nbytes
        kind = array.dtype.kind.upper()
        dtype = "BOOL" if kind == "B" else f"{kind}{8 * array.itemsize}"
        index[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": (start, end)}
    encoded = orjson.dumps(index)
    if first is not None:
        assert 8 + len(encoded) <= _INDEX_BYTES
        encoded = encoded.ljust(place_first(first)[0] - 8)
    return [len(encoded).to_bytes(8, "little"), encoded, *contents]


def place_first(array: Floats) -> tuple[int, memoryview]:
    """The offset and bytes of a file's first array, which do not depend on the others.

    It keeps its place within a page, so that the disk can take it straight from memory.
    """
    return _INDEX_BYTES + array.ctypes.data % mmap.PAGESIZE, _bytes_of(array)


class ModelFile(Mapping[str, Floats]):
    """The arrays of an open file. Each read makes a new, writable copy."""

    def __init__(self, path: Path) -> None:
        file: Any = safe_open(path, "numpy")
        self._file, metadata = file, file.metadata()
        require_known_format(int(metadata["format"]), "result")
        self._text: str | None = metadata.get(_HEADER)  # where format 1 has it
        stored = (name for name in file.offset_keys() if name not in (_HEADER, _TABLE))
        self._names = {name: name for name in stored} | {
            key.removeprefix(_ALIAS): metadata[key] for key in metadata if key.startswith(_ALIAS)
        }

    def __getitem__(self, name: str) -> Floats:
        return np.asarray(self._file.get_tensor(self._names[name]))

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def entries(self, name: str, start: int, stop: int) -> Floats:
        return np.asarray(self._file.get_slice(self._names[name])[start:stop])

    def header_bytes(self) -> int:
        return len(self._text) if self._text else int(self._file.get_slice(_HEADER).get_shape()[0])

    def header(self) -> dict[str, Any]:
        stored = orjson.loads(self._text or self._file.get_tensor(_HEADER).data)
        return _with_columns(stored, _AS_FEATURES, stored["members"]["features"])


def _each_once(arrays: list[tuple[str, Floats]]) -> tuple[dict[str, Floats], dict[str, str]]:
    """The arrays to store, and for each other name the stored array that it repeats."""
    stored: dict[str, Floats] = {}
    aliases: dict[str, str] = {}
    for name, array in arrays:
        earlier = stored if array.nbytes >= _LEAST_ALIASED_BYTES else {}
        if twin := next((other for other in earlier if _is_same(array, stored[other])), None):
            aliases[name] = twin
        else:
            stored[name] = array
    return stored, aliases


def _is_same(one: Floats, other: Floats) -> bool:
    """Bit for bit. Most arrays that differ do so at once, and are not read further."""
    if (one.dtype, one.shape) != (other.dtype, other.shape):
        return False
    bits, other_bits = (array.view(f"u{array.itemsize}") for array in (one, other))
    return one is other or (
        np.array_equal(bits.flat[:64], other_bits.flat[:64]) and np.array_equal(bits, other_bits)
    )


def _with_columns(header: dict[str, Any], old: object, new: object) -> dict[str, Any]:
    """The header, with `new` for each list of columns that is `old`. They can hold thousands."""

    def changed(part: dict[str, Any]) -> dict[str, Any]:
        return part | {"columns": new} if part["columns"] == old else part

    preparation = header["preparation"] | {"recipe": changed(header["preparation"]["recipe"])}
    return header | {"parameters": changed(header["parameters"]), "preparation": preparation}


def _bytes_of(array: Floats) -> memoryview:
    return np.ravel(array).view(np.uint8).data
