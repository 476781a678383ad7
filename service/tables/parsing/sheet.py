"""What every reader is given, and what it returns: columns of cells, not yet typed."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar

from service.contract.base import Notice
from service.contract.dataset import ReadOptions
from service.tables.limits import UploadLimits, empty_table
from service.tables.spelling import Markers
from service.tables.table import CELLS_FILE, map_cells, write_cells

_Row = TypeVar("_Row")
BATCH_CELLS = 1 << 18
_GROUP_CELLS = 1 << 16


@dataclass(frozen=True, slots=True)
class Source:
    """An unpacked upload."""

    path: Path
    options: ReadOptions
    markers: Markers
    limits: UploadLimits
    folder: Path
    """The dataset's folder. Other files may pass through it, and are deleted afterwards."""

    def store(self, batches: Iterable[Any]) -> Any:
        """Write batches of cells to the dataset's folder, and map them as one Arrow table."""
        batches = (batch for batch in batches if batch.num_rows)
        first = next(batches, None)
        if first is None or not first.num_columns:
            raise empty_table()
        write_cells(self.folder / CELLS_FILE, first.schema, chain([first], batches))
        return map_cells(self.folder / CELLS_FILE)


@dataclass(frozen=True, slots=True)
class Sheet:
    cells: Any
    """An Arrow table. Its own column names mean nothing."""
    header: list[str] | None
    warnings: list[Notice] = field(default_factory=list)
    padded: bool = False
    """Whether unnamed, empty columns are an artefact of the format, as in a spreadsheet."""
    typed_numbers: bool = False
    """Whether the format has numbers of its own, whose text here has a decimal point."""


def batch_of(columns: Sequence[Any]) -> Any:
    import pyarrow as pa

    return pa.RecordBatch.from_arrays(columns, [""] * len(columns))


def batch_rows(width: int, cells: int = BATCH_CELLS) -> int:
    """The rows in a batch: enough that the cost of each column does not show."""
    return max(cells // max(1, width), min(256, 16 * BATCH_CELLS // max(1, width)), 1)


def grouped(rows: Iterable[_Row], width: int) -> Iterator[list[_Row]]:
    """Small batches, since Python's objects are large and must stay in the processor's cache."""
    rows = iter(rows)
    while group := list(islice(rows, batch_rows(width, _GROUP_CELLS))):
        yield group
