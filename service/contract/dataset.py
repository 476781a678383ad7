"""Datasets: how an upload is read, and what was found in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import repeat
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, with_config

from service.contract.base import Answer, Notice

DatasetKind: TypeAlias = Literal["table", "distances"]
FileFormat: TypeAlias = Literal["csv", "tsv", "json", "jsonl", "npy", "parquet", "arrow", "xlsx"]
ColumnType: TypeAlias = Literal["number", "text", "boolean", "datetime", "vector"]
Precision: TypeAlias = Literal["float32", "float64"]
DecimalMark: TypeAlias = Literal[".", ","]
FingerprintSpelling: TypeAlias = Literal["binary", "hex"]


class ReadOptions(BaseModel):
    """How to read an upload. Whatever is left out is found from the file."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    kind: DatasetKind = "table"
    """`distances` is a matrix of distances between rows: square, lower-triangular, or SciPy's
    condensed form as `.npy`."""
    format: FileFormat | None = None
    """The file's format. `csv` covers all delimited text. Any format may be gzipped."""
    delimiter: str | None = Field(None, min_length=1, max_length=10)
    """What separates the cells of a text file: one character, or `comma`, `semicolon`, `tab` or
    `whitespace`."""
    decimal: DecimalMark | None = None
    """The decimal mark. The other of the two then groups thousands."""
    encoding: str | None = Field(None, min_length=1, max_length=40)
    """The encoding of a text file, such as `utf-8`, `utf-16` or `cp1252`."""
    header: bool | None = None
    """Whether the table's first row holds the column names."""
    sheet: str | None = Field(None, min_length=1, max_length=200)
    """The name of the workbook's sheet to read."""
    missing_values: list[str] | None = Field(None, max_length=100)
    """More spellings of a missing value, such as `-999`. Repeat it, or separate with commas."""


@with_config(Answer.model_config)
@dataclass(slots=True)
class Column:
    """One column of a dataset."""

    name: str
    """From the header. Unnamed columns are `x1`, `x2`, ... by position."""
    type: ColumnType
    """What the cells hold. A `vector` is a list of numbers, equally long in every row."""
    identifier: bool = False
    """Whether the column names rows, and so is not clustered on by default."""
    missing: int = 0
    """The number of rows without a value."""
    first_missing: list[int] | None = None
    """The first few of those rows, counted from 0."""
    mean: float | None = None
    """The mean of the numbers."""
    min: float | None = None
    """The smallest number."""
    max: float | None = None
    """The largest number."""
    std: float | None = None
    """The sample standard deviation; of a vector, the root mean square over its elements."""
    whole: bool | None = None
    """Whether every number is a whole number."""
    precision: Precision | None = None
    """The floating-point type that holds the numbers exactly."""
    decimal: DecimalMark | None = None
    """The decimal mark, where the numbers were written as text that shows it."""
    unit: str | None = None
    """A unit or symbol that was written beside the numbers, and ignored."""
    distinct: int | None = None
    """The number of different values, where they are few enough to have been counted."""
    size: int | None = None
    """The length of a vector, or the number of bits in a fingerprint."""
    fingerprint: FingerprintSpelling | None = None
    """Set when the cells are equally long 0/1 or hex strings, which the bit metrics can read."""
    marker: float | None = None
    """A frequent value far from the rest, which probably stands for a missing one."""
    unreadable: str | None = None
    """Names a cell that is not a number among numbers. A `number` column with such a cell
    cannot serve as numbers."""

    @property
    def holds_numbered_dates(self) -> bool:
        """Whether its cells are dates written as numbers, which are read as they stand."""
        return self.type == "datetime" and self.min is not None


class ColumnArrays:
    """The columns side by side, one entry each, so that no job need walk through thousands."""

    def __init__(self, columns: Sequence[Column], rows: int) -> None:
        self.names = [column.name for column in columns]
        self.positions = {name: position for position, name in enumerate(self.names)}
        self.missing = np.array([column.missing for column in columns], np.int64)
        self.low = np.array([column.min or 0.0 for column in columns])
        self.high = np.array([column.max or 0.0 for column in columns])
        self.mean = np.array([column.mean or 0.0 for column in columns])
        self.std = np.array([column.std or 0.0 for column in columns])
        self.width = np.array(
            [(column.size or 1) if column.type == "vector" else 1 for column in columns], np.int64
        )
        """How many numbers a cell holds."""

        def flags(values: list[object]) -> NDArray[np.bool_]:
            return np.array(values, bool)

        self.is_text = flags([column.type == "text" for column in columns])
        self.is_boolean = flags([column.type == "boolean" for column in columns])
        self.is_datetime = flags([column.type == "datetime" for column in columns])
        self.is_identifier = flags([column.identifier for column in columns])
        self.is_whole = flags([column.whole for column in columns])
        self.is_float32 = flags([column.precision == "float32" for column in columns])
        self.has_point = flags([column.decimal == "." for column in columns])
        self.has_comma = flags([column.decimal == "," for column in columns])
        self.is_special = flags(
            [bool(c.size or c.unit or c.unreadable) or c.marker is not None for c in columns]
        )
        """Has a `size`, `unit`, `unreadable` or `marker`, so the column itself must be read."""
        self.is_default = ~(self.is_text | self.is_datetime | self.is_identifier)
        """A job uses it unasked, and so the stored matrix holds it."""
        self.is_default &= self.missing < rows

    def find(self, names: list[str]) -> NDArray[np.intp]:
        """The position of each name, or -1."""
        if names == self.names:
            return np.arange(len(names))
        return np.fromiter(map(self.positions.get, names, repeat(-1)), np.intp, len(names))

    def names_at(self, positions: NDArray[np.intp]) -> list[str]:
        if np.array_equal(positions, np.arange(len(self.names))):
            return self.names
        return [self.names[position] for position in positions.tolist()]


class TableSummary(Answer):
    """What was found in a table."""

    kind: DatasetKind = "table"
    """A table of rows, or a matrix of distances between them."""
    rows: int
    """The number of rows."""
    columns: list[Column]
    """The columns, in the file's order. A distance matrix has only its names, if any."""
    warnings: list[Notice] = Field([])
    """What was skipped, guessed or looks wrong."""

    @cached_property
    def arrays(self) -> ColumnArrays:
        """Made once, so `columns` must not change after the first use."""
        return ColumnArrays(self.columns, self.rows)

    def columns_at(self, positions: NDArray[np.intp]) -> list[Column]:
        return [self.columns[position] for position in positions.tolist()]

    def special_columns(self, positions: NDArray[np.intp]) -> list[Column]:
        return self.columns_at(positions[self.arrays.is_special[positions]])


class Dataset(TableSummary):
    """An uploaded table. It never changes."""

    id: str
    """Give this as a job's `dataset_id`."""
    created_at: datetime
    """When it was uploaded."""
    expires_at: datetime | None = None
    """When it will be deleted, if `ttl_seconds` was given."""
