"""Reading a table's columns as unscaled features, a block of rows at a time."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np

from service.contract.dataset import DecimalMark, FingerprintSpelling
from service.contract.problem import ProblemError, listing
from service.tables.blocks import Array, copy_rows
from service.tables.messages import name_columns, quoted
from service.tables.spelling import Markers, NumberStyle
from service.tables.table import Table, recode

_Rows: TypeAlias = slice | Array
_UNSEEN = -2
_MOST_TABLED_LEVELS = 64
_COMPARED = 50  # column names, in the search for misspellings
_DIGIT_VALUES = np.full(256, 255, np.uint8)
_DIGIT_VALUES[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]


@dataclass(frozen=True)
class Recipe:
    """How columns become features. A column that no mapping names is one number."""

    columns: list[str]
    one_hot: bool
    """Whether a category becomes one feature for each level, or a single code."""
    sizes: dict[str, int] = field(default_factory=dict)
    """The lengths of vectors and fingerprints."""
    categories: dict[str, list[str]] = field(default_factory=dict)
    ordinals: dict[str, list[str]] = field(default_factory=dict)
    fingerprints: dict[str, FingerprintSpelling] = field(default_factory=dict)
    decimal: DecimalMark | None = None
    units: dict[str, str] = field(default_factory=dict)
    optional: list[str] = field(default_factory=list)
    """The columns that had gaps. New rows may lack them, as some fitted records may have."""
    table_width: int = 0
    positions: list[int] | None = None
    """Where the columns were in the fitted table, for unnamed rows as wide as it was."""

    @cached_property
    def widths(self) -> Array:
        """How many features each column makes."""
        wide = self._wide_columns()
        if not wide:
            return np.ones(len(self.columns), np.intp)
        return np.array([wide.get(name, 1) for name in self.columns])

    @cached_property
    def owners(self) -> Array:
        """For each feature, the position of its column."""
        return np.repeat(np.arange(len(self.columns)), self.widths)

    def among(self, names: Container[str]) -> Array:
        """Whether each column is one of these."""
        if not names:
            return np.zeros(len(self.columns), bool)
        return np.array([name in names for name in self.columns])

    def _wide_columns(self) -> dict[str, int]:
        one_hot = self.categories if self.one_hot else {}
        return self.sizes | {name: len(levels) for name, levels in one_hot.items()}

    @cached_property
    def feature_names(self) -> list[str]:
        if not self._wide_columns():
            return self.columns
        names = []
        for name in self.columns:
            if self.one_hot and name in self.categories:
                names += [f"{name}={level}" for level in self.categories[name]]
            elif name in self.sizes:
                names += [f"{name}[{index}]" for index in range(self.sizes[name])]
            else:
                names.append(name)
        return names


class Encoder:
    """A recipe bound to a table. Gaps come out as NaN in each feature of their column."""

    def __init__(
        self,
        recipe: Recipe,
        table: Table,
        markers: Markers,
        codes: Mapping[str, Array] | None = None,
    ) -> None:
        """`markers` are the fitted table's `missing_values`, which hold for new rows too.

        `codes` are those of the categories, where the recipe was just made from this table.
        """
        self._known_codes = codes or {}
        self.recipe, self.table, self._markers = recipe, table, markers
        self.width = int(recipe.widths.sum())
        self._has_new_markers = not set(markers.values) <= set(table.markers.values)
        self.has_gaps = self._has_new_markers
        """False only if it is certain that there are none."""
        self.unseen: dict[str, Array] = {}
        """Column name to the rows whose category the recipe does not know."""
        self._slots = np.full(self.width, -1)  # each feature's column of the matrix, if it is one
        self._computed: list[tuple[slice, Callable[[_Rows], Array]]] = []
        self._bind_columns()
        self._runs = _runs_of(self._slots)

    def is_stored_as(self, dtype: np.dtype[np.generic]) -> bool:
        """Whether the features, in this type, are the table's matrix as it stands."""
        matrix = self.table.matrix
        is_whole = not self._computed and self._runs == [(0, 0, matrix.shape[1])]
        return is_whole and matrix.dtype == dtype and not self._has_new_markers

    def block(self, rows: _Rows, count: int, dtype: np.dtype[np.generic]) -> Array:
        """The features of `count` rows, not to be written to."""
        if isinstance(rows, slice) and self.is_stored_as(dtype):
            return self.table.matrix[rows]
        self.write(rows, block := np.empty((count, self.width), dtype))
        return block

    def write(self, rows: _Rows, block: Array) -> None:
        """Put the features of some rows into `block`."""
        matrix = self.table.matrix
        if not isinstance(rows, slice) and self.is_stored_as(block.dtype):
            matrix.take(rows, axis=0, out=block, mode="clip")  # which needs no buffer
            return
        with np.errstate(over="ignore"):
            for feature, slot, length in self._runs:
                stored = matrix[rows, slot : slot + length]
                copy_rows(block[:, feature : feature + length], self._markers.blank(stored))
            for features, compute in self._computed:
                copy_rows(block[:, features], compute(rows))

    def _bind_columns(self) -> None:
        """Plain numbers that the matrix holds are bound all at once, and the rest one by one."""
        recipe, table, arrays = self.recipe, self.table, self.table.summary.arrays
        sources, spans = _match_columns(recipe, table)
        starts = np.cumsum(recipe.widths) - recipe.widths
        is_plain = (sources >= 0) & (arrays.is_default & ~arrays.is_special)[sources]
        is_plain &= ~recipe.among({*recipe.sizes, *recipe.categories, *recipe.ordinals})
        self._slots[starts[is_plain]] = table.slots[sources[is_plain]]
        self.has_gaps |= bool(arrays.missing[sources[is_plain]].any())
        for column in np.flatnonzero(~is_plain).tolist():
            source, start = sources[column], int(starts[column])
            supplied = arrays.names[source : source + spans[column]] if source >= 0 else []
            features = slice(start, start + int(recipe.widths[column]))
            self._bind(recipe.columns[column], supplied, features)

    def _bind(self, name: str, sources: list[str], features: slice) -> None:
        if not sources:
            self._bind_values(np.full(self.table.summary.rows, np.nan), features)
            return
        recipe, source = self.recipe, sources[0]
        if name in recipe.categories:
            self._bind_category(name, source, features)
        elif name in recipe.ordinals:
            self._bind_values(self._ranks(source, recipe.ordinals[name]), features)
        elif name in recipe.fingerprints and len(sources) == 1:
            self.has_gaps |= self.table.column(source).missing > 0
            self._computed.append((features, lambda rows: self._bits(name, source, rows)))
        else:
            each = (features.stop - features.start) // len(sources)
            for index, source in enumerate(sources):
                self._bind_numbers(name, source, features.start + index * each, each)

    def _bind_numbers(self, name: str, source: str, feature: int, length: int) -> None:
        column, position = self.table.column(source), self.table.positions[source]
        slot, width = self.table.slots[position], self.table.summary.arrays.width[position]
        unit = self.recipe.units.get(name, "")
        if column.missing == self.table.summary.rows:
            self._bind_values(np.full(column.missing, np.nan), slice(feature, feature + length))
        elif width != length:
            raise ProblemError(
                "wrong_width",
                f"Column {quoted(source)} has {width} values a row, and the model "
                f"was fitted on {length}. Send rows like those that it was fitted on.",
            )
        elif column.unreadable and (column.type == "vector" or not self.table.has_cells):
            raise ProblemError("unreadable_cell", column.unreadable)
        elif slot < 0 or column.unreadable or column.unit not in (None, unit):
            # A few new rows may not show how they are written; the fitted table did.
            values = self.table.read_numbers(source, NumberStyle(self.recipe.decimal, unit))
            self._bind_values(self._markers.blank(values), slice(feature, feature + 1))
        else:
            self.has_gaps |= column.missing > 0
            self._slots[feature : feature + length] = range(slot, slot + length)

    def _bind_values(self, values: Array, features: slice) -> None:
        self.has_gaps |= bool(np.isnan(values).any())
        self._computed.append((features, lambda rows: values[rows, None]))

    def _bind_category(self, name: str, source: str, features: slice) -> None:
        levels = self.recipe.categories[name]
        if (codes := self._known_codes.get(name)) is None:
            codes = self._codes(source, levels)
            if len(unseen := np.flatnonzero(codes == _UNSEEN)):
                self.unseen[source] = unseen
                codes[unseen] = len(levels)
        if not self.recipe.one_hot:
            self._bind_values(np.where(codes < 0, np.nan, codes), features)
            return
        indicators = partial(_one_hot, len(levels))
        if len(levels) <= _MOST_TABLED_LEVELS:  # Looking rows up is quicker than making them.
            indicators = partial(indicators(np.r_[: len(levels) + 1, -1]).copy().take, axis=0)
        self.has_gaps |= bool(codes.min() < 0)
        self._computed.append((features, lambda rows: indicators(codes[rows])))

    def _codes(self, source: str, levels: list[str]) -> Array:
        """Match cells to levels as they are written, or else by value (`1.0` is `1`).

        Both are needed because a few new rows may be typed differently from the fitted table.
        """
        written = recode(*self.table.spellings(source), levels, _UNSEEN)
        if written.min() >= 0:
            return written
        codes, values = self.table.levels(source)
        marked = [index for index, value in enumerate(values) if value in self._markers.texts]
        codes[np.isin(codes, marked)] = -1
        return np.where(written >= 0, written, recode(codes, values, levels, _UNSEEN))

    def _ranks(self, source: str, levels: list[str]) -> Array:
        codes = self._codes(source, levels)
        if len(unknown := np.flatnonzero(codes == _UNSEEN)):
            raise ProblemError(
                "unknown_level",
                f"Column {quoted(source)} holds {quoted(self.table.texts(source, unknown[:1])[0])} "
                f"in {self.table.describe_rows(None, unknown[:1])}, which is not among its "
                f"`ordinals` ({listing([quoted(level) for level in levels])}). List every level.",
            )
        return np.where(codes < 0, np.nan, codes)

    def _bits(self, name: str, source: str, rows: _Rows) -> Array:
        """Fingerprints as 0 and 1, in the order of their characters; high bit first in hex."""
        spelling, size = self.recipe.fingerprints[name], self.recipe.sizes[name]
        length, base = (size, 2) if spelling == "binary" else (size // 4, 16)
        texts = [text.strip() for text in self.table.texts(source, rows)]
        fits = np.array([len(text) == length for text in texts])
        padded = "".join(text if len(text) == length else "?" * length for text in texts)
        digits = _DIGIT_VALUES[np.frombuffer(padded.encode("ascii", "replace"), np.uint8)]
        digits = digits.reshape(-1, length)
        gaps = np.flatnonzero(~fits | (digits.max(axis=1) >= base))
        for row in gaps:
            if not self.table.markers.is_gap(texts[row]):
                raise ProblemError(
                    "invalid_fingerprint",
                    f"Column {quoted(source)} holds {quoted(texts[row])} in "
                    f"{self.table.describe_rows(None, np.r_[rows][row : row + 1])}. The model "
                    f"takes fingerprints as strings of {length} {spelling} digits.",
                )
        if spelling == "hex":
            digits = (
                np.unpackbits(digits, axis=1).reshape(-1, length, 8)[:, :, 4:].reshape(-1, size)
            )
        if len(gaps):
            digits = digits.astype(np.float32)
            digits[gaps] = np.nan
        return digits


def _one_hot(levels: int, codes: Array) -> Array:
    """A row for each code: NaN for a gap, and all zeros for the code `levels`, which is unseen."""
    block = np.zeros((len(codes), levels + 1))
    block[np.arange(len(codes)), codes] = 1
    block[codes < 0] = np.nan
    return block[:, :-1]


def _runs_of(slots: Array) -> list[tuple[int, int, int]]:
    """The first feature, first slot and length of each stretch that the matrix has in order."""
    starts = [0, *(np.flatnonzero((slots[1:] != slots[:-1] + 1) | (slots[:-1] < 0)) + 1).tolist()]
    stops = [*starts[1:], len(slots)]
    return [
        (start, slot, stop - start)
        for start, stop, slot in zip(starts, stops, slots[starts].tolist(), strict=True)
        if slot >= 0
    ]


def _needed_but_absent(recipe: Recipe, table: Table) -> list[str]:
    """An optional column is needed too if the table seems to have it under another spelling."""
    absent = [name for name in recipe.columns if name not in table.positions]
    optional, used = set(recipe.optional), set(recipe.columns)
    others = [name.lower()[:100] for name in table.positions if name not in used][:_COMPARED]
    misspelled = {
        name for name in absent[:_COMPARED] if get_close_matches(name.lower()[:100], others, 1, 0.8)
    }
    return [name for name in absent if name not in optional or name in misspelled]


def _match_columns(recipe: Recipe, table: Table) -> tuple[Array, Array]:
    """For each column of the recipe, the first of the table's that supply it, or -1, and how many.

    There are several where unnamed rows spell a vector out.
    """
    present, single = table.summary.arrays.names, np.ones(len(recipe.columns), np.intp)
    if table.named:
        sources = table.summary.arrays.find(recipe.columns)
        if sources.min() < 0 and (absent := _needed_but_absent(recipe, table)):
            raise ProblemError(
                "unknown_column",
                f"The rows lack {name_columns(absent)}, which the model was fitted on; they have "
                f"{name_columns(present)}. Send every such column, with null for a gap.",
            )
        return sources, single
    if recipe.positions is not None and len(present) == recipe.table_width:
        return np.array(recipe.positions), single
    if len(present) == len(recipe.columns):
        return np.arange(len(present)), single
    spans = np.array([recipe.sizes.get(name, 1) for name in recipe.columns])
    if len(present) != spans.sum():
        raise ProblemError(
            "wrong_width",
            f"The rows have {len(present)} values each, and the model needs {spans.sum()}: "
            f"{name_columns(recipe.columns)}, in that order. Send those, or `records` by name.",
        )
    return np.cumsum(spans) - spans, spans
