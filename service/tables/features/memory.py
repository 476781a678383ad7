"""The private memory that preparing features takes."""

import numpy as np

from service.contract.dataset import TableSummary
from service.contract.parameters import JobParameters
from service.tables.blocks import BLOCK_VALUES, STRIPE_VALUES
from service.tables.features.selection import Selection
from service.tables.statistics import SORTED_VALUES

IN_MEMORY_BYTES = 16 << 20  # larger features go to a scratch file, unless admitted into memory
_BLOCKS_IN_FLIGHT = 8
_STRIPES_IN_FLIGHT = 4
_BYTES_PER_NAME = 200


def held_bytes(rows: int, width: int, packed: bool, whole_columns: int, droppable: int) -> int:
    """What may stay until the job ends: small features themselves, and something for each row.

    `whole_columns` are those that are not read from the stored matrix, such as categories.
    `droppable` is the most rows that could be dropped.
    """
    may_be_small = packed or (rows - droppable) * width * 4 <= IN_MEMORY_BYTES
    features = min(rows * width * 8, IN_MEMORY_BYTES) if may_be_small else 0
    per_row = (8 * whole_columns + 32 if whole_columns else 0) + (8 if droppable else 0)
    return features + rows * per_row + _BYTES_PER_NAME * width


def is_surely_copied(summary: TableSummary, width: int, is_changed: bool) -> bool:
    """Whether numeric features, `is_changed` by scaling or codes, cannot be the stored matrix."""
    arrays = summary.arrays
    is_narrower_or_wider = width != arrays.width[arrays.is_default].sum()
    return is_changed or bool(is_narrower_or_wider or arrays.missing[arrays.is_default].any())


def lasting_bytes(selection: Selection, width: int, packed: bool, parameters: JobParameters) -> int:
    """`held_bytes`, as far as a table's summary tells."""
    summary, arrays, columns = selection.summary, selection.summary.arrays, selection.columns
    whole_columns = len(selection.categories) + len(selection.ordinals)
    whole_columns += int(np.count_nonzero(~arrays.is_default[selection.numbers]))
    droppable = _gappy_rows(selection)
    if droppable and parameters.missing in ("mean", "median"):
        widths = arrays.width[columns]  # A row stays unless it lacks over half of its features.
        droppable *= bool(2 * widths[arrays.missing[columns] > 0].sum() > widths.sum())
    levels = sum(selection.level_counts.values())
    held = held_bytes(summary.rows, width, packed, whole_columns, droppable)
    return held + _BYTES_PER_NAME * levels


def passing_bytes(
    selection: Selection, width: int, parameters: JobParameters, weighted: bool
) -> int:
    """What is freed before the fit: blocks in flight, and the most that any one step takes."""
    rows, gappy_rows = selection.summary.rows, _gappy_rows(selection)
    blocks = 8 * min(rows * width * 4, _BLOCKS_IN_FLIGHT * max(BLOCK_VALUES, width))
    steps = [0]
    if gappy_rows:  # The numbers of the rows, in parts and joined, and the stripes being searched.
        gaps = int(selection.summary.arrays.missing[selection.columns].sum()) * width
        searched = min(rows * width, _STRIPES_IN_FLIGHT * max(STRIPE_VALUES, width))
        steps.append(8 * rows + 16 * gappy_rows + 10 * searched + 24 * min(gaps, searched))
    if weighted:
        steps.append(32 * rows)
    if parameters.scale == "robust" or parameters.missing == "median":
        values = min(rows * width, max(rows, SORTED_VALUES))
        steps.append(32 * values + 8 * rows if weighted else 10 * values)
    return blocks + max(steps)


def _gappy_rows(selection: Selection) -> int:
    summary = selection.summary
    return min(summary.rows, int(summary.arrays.missing[selection.columns].sum()))
