"""Sheets from rows of text, for the formats that people lay out by hand."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from service.contract.base import Notice
from service.contract.problem import ProblemError
from service.tables.messages import name_rows
from service.tables.parsing.readers.layout import (
    Layout,
    is_blank,
    is_remark,
    show_row,
    skipped_notice,
)
from service.tables.parsing.sheet import Sheet, Source, batch_of, grouped


class Body:
    """Collects the rows below a header, and accounts for each one that it leaves out."""

    def __init__(self, source: Source, layout: Layout) -> None:
        source.limits.check_columns(layout.width)
        self._source, self._layout = source, layout
        self._rows = 0
        self._blank_rows = 0
        self._blank_rows_within = 0  # those with data below them
        self._notes: list[list[str]] = []
        self._note_count = 0

    def from_rows(self, rows: Iterable[list[str]]) -> Sheet:
        groups = grouped(self._even_rows(rows), self._layout.width)
        return self.from_batches(map(_as_batch, groups))

    def from_batches(self, batches: Iterable[Any]) -> Sheet:
        cells = self._source.store(map(self._without_blank_rows, batches))
        warnings = list(self._layout.warnings)
        if self._note_count:
            warnings.append(skipped_notice(self._notes, self._note_count))
        if self._blank_rows_within:
            message = (
                f"Skipped {self._blank_rows_within:,} row(s) with nothing in any cell. Row numbers "
                "do not count them."
            )
            warnings.append(Notice(code="blank_rows_skipped", message=message))
        return Sheet(cells, self._layout.header, warnings, padded=True)

    def _even_rows(self, rows: Iterable[list[str]]) -> Iterator[list[str]]:
        """Rows of the table's width. Only remarks and notes at the very end may be otherwise."""
        width, header = self._layout.width, self._layout.header
        named = max((i + 1 for i, name in enumerate(header or ()) if name.strip()), default=width)
        footer: list[str] | None = None
        count = 0
        for row in rows:
            if len(row) != width:
                if is_blank(row):
                    continue
                if is_remark(row) or (len(row) == 1 and named > 1 and " " in row[0].strip()):
                    footer = footer or (None if is_remark(row) else row)
                    self._notes = [*self._notes[:2], row]
                    self._note_count += 1
                    continue
                if len(row) < named or not is_blank(row[width:]):
                    raise _ragged(row, count, width)
                row = (row + [""] * width)[:width]
            if not is_blank(row):
                if footer:
                    raise _ragged(footer, count, width)
                count += 1
            yield row

    def _without_blank_rows(self, batch: Any) -> Any:
        self._rows += len(batch)
        self._source.limits.check_shape(self._rows, batch.num_columns)
        blank = np.ones(len(batch), bool)
        for index in range(batch.num_columns):
            lengths = pc.binary_length(pc.ascii_trim_whitespace(batch.column(index)))
            blank &= lengths.fill_null(0).to_numpy() == 0
            if not blank.any():
                break
        if not blank.all():
            last = len(blank) - int(blank[::-1].argmin())
            self._blank_rows_within = self._blank_rows + int(blank[:last].sum())
        self._blank_rows += int(blank.sum())
        return batch.filter(~blank) if blank.any() else batch


def _as_batch(rows: list[list[str]]) -> Any:
    """Transposed by Arrow, since Python's strings lie in memory row by row."""
    flat = pa.array(list(chain.from_iterable(rows)), pa.string())
    by_column = flat.take(np.arange(len(flat)).reshape(len(rows), -1).T.ravel())
    starts = range(0, len(flat), len(rows))
    return batch_of([by_column.slice(start, len(rows)) for start in starts])


def _ragged(row: list[str], number: int, width: int) -> ProblemError:
    return ProblemError(
        "ragged_row",
        f"The table has {width} columns, but {name_rows([number], 1)} has {len(row)}: "
        f"{show_row(row)}. Give every row the same number of cells and put quotes around any "
        "that holds the separator, or set `delimiter`; for a triangle of distances, set "
        "kind=distances.",
    )
