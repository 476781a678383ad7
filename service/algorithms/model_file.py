"""How a model is laid out: a safetensors file, with its header as one more array of bytes."""

import mmap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from safetensors import safe_open

from service.contract.stored import FORMAT, require_known_format
from service.core.arrays import Floats

_HEADER = "header"
_INDEX_BYTES = max(1 << 14, mmap.PAGESIZE)  # whole pages, with room for over a hundred arrays
_AS_FEATURES = "features"  # stands for a list of columns that only repeats the features' names


def file_content(
    header: dict[str, Any], tensors: Mapping[str, Floats], first: Floats | None
) -> list[bytes | memoryview]:
    """The file, in pieces that share the arrays' memory.

    `first` is one of `tensors`, to go where `place_first` says. The library's own writers would
    copy every array, or hide why the disk refused it.
    """
    header = _with_columns(header, header["members"]["features"], _AS_FEATURES)
    text = orjson.dumps(header, option=orjson.OPT_SERIALIZE_NUMPY)
    arrays = {_HEADER: np.frombuffer(text, np.uint8), **tensors}
    index: dict[str, Any] = {"__metadata__": {"format": str(FORMAT)}}
    contents, end = [], 0
    for name, array in sorted(arrays.items(), key=lambda named: named[1] is not first):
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
        self._file: Any = safe_open(path, "numpy")
        metadata = self._file.metadata()
        require_known_format(int(metadata["format"]), "result")
        self._text: str | None = metadata.get(_HEADER)  # The header may also be there.
        self._names: list[str] = [name for name in self._file.offset_keys() if name != _HEADER]

    def __getitem__(self, name: str) -> Floats:
        if name not in self._names:
            raise KeyError(name)
        return np.asarray(self._file.get_tensor(name))

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def entries(self, name: str, start: int, stop: int) -> Floats:
        return np.asarray(self._file.get_slice(name)[start:stop])

    def header_bytes(self) -> int:
        return len(self._text) if self._text else int(self._file.get_slice(_HEADER).get_shape()[0])

    def header(self) -> dict[str, Any]:
        stored = orjson.loads(self._text or self._file.get_tensor(_HEADER).data)
        return _with_columns(stored, _AS_FEATURES, stored["members"]["features"])


def _with_columns(header: dict[str, Any], old: object, new: object) -> dict[str, Any]:
    """The header, with `new` for each list of columns that is `old`. They can hold thousands."""

    def changed(part: dict[str, Any]) -> dict[str, Any]:
        return part | {"columns": new} if part["columns"] == old else part

    preparation = header["preparation"] | {"recipe": changed(header["preparation"]["recipe"])}
    return header | {"parameters": changed(header["parameters"]), "preparation": preparation}


def _bytes_of(array: Floats) -> memoryview:
    return np.ravel(array).view(np.uint8).data
