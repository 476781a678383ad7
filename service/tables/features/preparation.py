"""From a table to the matrix that an algorithm sees: encode, drop rows, fill gaps, scale."""

from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from service.contract.base import Notice
from service.contract.dataset import TableSummary
from service.contract.parameters import MissingPolicy
from service.contract.problem import ProblemError
from service.tables.blocks import Array
from service.tables.features.collecting import collect
from service.tables.features.encoder import Encoder, Recipe
from service.tables.features.gaps import sift_rows
from service.tables.features.memory import held_bytes, is_surely_copied
from service.tables.features.plan import LARGEST_FLOAT32, Encoding, not_yes_no
from service.tables.messages import quoted
from service.tables.spelling import Markers
from service.tables.statistics import LARGEST
from service.tables.table import Table

_FOLDED_VALUES = 1024


@dataclass(frozen=True, eq=False)
class Preparation:
    """What was learned from the fitted rows: their encoding, fill values and scaling."""

    encoding: Encoding
    recipe: Recipe
    dtype: str
    """The type of the features; under `bits`, before they are packed."""
    offset: Array
    scale: Array
    """(d,) each: scaled = (value - offset) / scale."""
    categorical: Array
    """(d,): which features of a `mixed` matrix are codes without an order."""
    missing: MissingPolicy = "error"
    fill: Array | None = None
    missing_values: tuple[str, ...] = ()
    id_column: str | None = None

    @property
    def features(self) -> list[str]:
        return self.recipe.feature_names

    @property
    def bit_count(self) -> int:
        return len(self.offset) if self.encoding == "bits" else 0

    @cached_property
    def is_scaled(self) -> bool:
        return bool(self.offset.any() or (self.scale != 1).any())

    def restore(self, points: Array) -> Array:
        """Points of the scaled space in the upload's units, as float64. Packed bits unpack."""
        if self.encoding == "bits" and points.dtype == np.uint64:
            packed = np.ascontiguousarray(points).view(np.uint8)
            points = np.unpackbits(packed, axis=-1, count=self.bit_count, bitorder="little")
        points = np.array(points, np.float64)
        return points * self.scale + self.offset if self.is_scaled else points

    def scaled(self, points: Array) -> Array:
        """Points in the upload's units in the scaled space, as float64."""
        scaled: Array = (np.asarray(points, np.float64) - self.offset) / self.scale
        return scaled

    def memory_bytes(self, rows: int) -> int:
        """The private memory that `apply` needs for so many rows, given a scratch folder."""
        coded = len(self.recipe.categories) + len(self.recipe.ordinals)
        droppable = 0 if self.missing == "error" else rows
        return held_bytes(rows, len(self.offset), self.encoding == "bits", coded, droppable)

    def copy_bytes(self, summary: TableSummary) -> int:
        """The size of this table's features, where they surely are not its stored matrix."""
        width, recipe = len(self.offset), self.recipe
        is_changed = self.is_scaled or bool(recipe.categories or recipe.ordinals)
        if self.encoding != "numeric" or not is_surely_copied(summary, width, is_changed):
            return 0
        return summary.rows * width * np.dtype(self.dtype).itemsize

    def to_json(self) -> dict[str, Any]:
        return {
            "encoding": self.encoding,
            "recipe": {entry.name: getattr(self.recipe, entry.name) for entry in fields(Recipe)},
            "dtype": self.dtype,
            "width": len(self.offset),
            "offset": self.offset.tolist() if self.is_scaled else None,
            "scale": self.scale.tolist() if self.is_scaled else None,
            "categorical": np.flatnonzero(self.categorical).tolist(),
            "missing": self.missing,
            "fill": None if self.fill is None else self.fill.tolist(),
            "missing_values": list(self.missing_values),
            "id_column": self.id_column,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Preparation":
        width = stored["width"]
        categorical = np.zeros(width, bool)
        categorical[stored["categorical"]] = True
        return cls(
            encoding=stored["encoding"],
            recipe=Recipe(**stored["recipe"]),
            dtype=stored["dtype"],
            offset=np.array(stored["offset"]) if stored["offset"] else np.zeros(width),
            scale=np.array(stored["scale"]) if stored["scale"] else np.ones(width),
            categorical=categorical,
            missing=stored["missing"],
            fill=None if stored["fill"] is None else np.array(stored["fill"]),
            missing_values=tuple(stored["missing_values"]),
            id_column=stored["id_column"],
        )

    def apply(self, table: Table, scratch: Path | None = None) -> "Features":
        """Prepare new rows as the fitted ones were. `x` is empty if every row is dropped.

        A category that the fit did not see differs from all that it saw: its one-hot features
        are all 0.
        """
        if (self.encoding == "distances") != (table.summary.kind == "distances"):
            raise ProblemError(
                "needs_coordinates",
                "A model of a distance matrix cannot place rows of a table, nor the other way "
                "round. Fit the model on a table to place new rows.",
            )
        if self.encoding == "distances":
            return Features(table.matrix, None, self, [])
        encoder = Encoder(self.recipe, table, Markers(self.missing_values))
        rows, dropped, warnings = sift_rows(encoder, self.missing, self.encoding, self.id_column)
        x = self.transform(encoder, rows, scratch)
        if self.encoding == "numeric":
            check_range(x, self, table, rows)
        return Features(x, rows, self, warnings + _unseen_notices(encoder, self.id_column), dropped)

    def sample(self, table: Table, rows: Array | None) -> Array:
        """The features of some rows that were kept, or of all, without reading the others."""
        if self.encoding == "distances":
            return table.matrix
        return self.transform(Encoder(self.recipe, table, Markers(self.missing_values)), rows, None)

    def transform(self, encoder: Encoder, rows: Array | None, scratch: Path | None) -> Array:
        """The features of some rows or all. If nothing need change, the stored matrix itself."""
        count = encoder.table.summary.rows if rows is None else len(rows)
        dtype, fill = np.dtype(self.dtype), self.fill if encoder.has_gaps else None

        def pack(part: slice, words: Array) -> None:
            block = encoder.block(part if rows is None else rows[part], len(words), dtype)
            _pack(block, words, self.features)

        def encode(part: slice, block: Array) -> None:
            encoder.write(part if rows is None else rows[part], block)
            self._fill_and_scale(fill, block)

        if self.encoding == "bits":
            shape = (count, -(-encoder.width // 64))
            return collect(pack, shape, np.dtype(np.uint64), encoder.width, scratch)
        if encoder.is_stored_as(dtype) and rows is None and fill is None and not self.is_scaled:
            return encoder.table.matrix
        return collect(encode, (count, encoder.width), dtype, encoder.width, scratch)

    def _fill_and_scale(self, fill: Array | None, block: Array) -> None:
        with np.errstate(over="ignore"):
            if fill is not None:
                gaps = np.flatnonzero(np.isnan(block))
                block.put(gaps, fill[gaps % len(fill)])
            if self.is_scaled:
                offset, scale = self._folded_scaling
                values = block.reshape(-1)
                even = len(values) - len(values) % len(offset)
                for part in (values[:even].reshape(-1, len(offset)), values[None, even:]):
                    width = part.shape[1]
                    shifted = np.subtract(
                        part, offset[:width], out=part if part.itemsize == 8 else None
                    )
                    np.divide(shifted, scale[:width], out=part, casting="same_kind")

    @cached_property
    def _folded_scaling(self) -> tuple[Array, Array]:
        """Offset and scale for several rows side by side: NumPy is slow on short rows."""
        fold = max(1, _FOLDED_VALUES // len(self.offset))
        return np.tile(self.offset, fold), np.tile(self.scale, fold)


@dataclass(frozen=True, slots=True, eq=False)
class Features:
    x: Array
    """C-contiguous and writable: (n, d) floats, (n, words) packed bits or condensed distances."""
    rows: Array | None
    """Where the rows of `x` are in the table, or None if all were kept."""
    preparation: Preparation
    warnings: list[Notice]
    """What the rows showed; the plan has the warnings that the summary showed."""
    dropped_rows: Array | None = None
    """The rest of the table's rows, where there is `rows`."""


def _pack(block: Array, words: Array, features: list[str]) -> None:
    ones = block == 1
    if np.count_nonzero(ones) != np.count_nonzero(block):
        raise not_yes_no(f"column {quoted(features[np.nonzero(block != ones)[1][0]])}")
    words[:, -1] = 0
    words.view(np.uint8)[:, : -(-block.shape[1] // 8)] = np.packbits(
        ones, axis=1, bitorder="little"
    )


def check_range(x: Array, preparation: Preparation, table: Table, rows: Array | None) -> None:
    """Refuse features whose squares would overflow."""
    limit = LARGEST_FLOAT32 * 1e3 if x.dtype == np.float32 else LARGEST
    arrays = table.summary.arrays
    extremes = np.array([arrays.low, arrays.high])[:, arrays.is_default] if x is table.matrix else x
    if -limit <= extremes.min(initial=0) and extremes.max(initial=0) <= limit:
        return
    row, feature = divmod(int(x.argmax() if x.max() > limit else x.argmin()), x.shape[1])
    place = table.describe_rows(
        preparation.id_column, np.array([row if rows is None else rows[row]])
    )
    raise ProblemError(
        "out_of_range",
        f"Column {quoted(preparation.features[feature])} has a value in {place} so far from the "
        "others that floating point cannot hold its square. Correct it, or fit with `scale` set "
        "to `standard` on rows that include it.",
    )


def _unseen_notices(encoder: Encoder, id_column: str | None) -> list[Notice]:
    table = encoder.table
    return [
        Notice(
            code="unseen_category",
            message=f"Column {quoted(name)} has values that the fit did not see, such as "
            f"{quoted(table.texts(name, rows[:1])[0])}, in {table.describe_rows(id_column, rows)}. "
            "They count as different from every known value.",
        )
        for name, rows in encoder.unseen.items()
    ]
