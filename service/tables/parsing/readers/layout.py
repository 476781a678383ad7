"""Finding the table among the first rows of a text file or a spreadsheet.

Above the data there may be titles, comments, a header and a row of units, or none of them.
"""

import re
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, pairwise

from service.contract.base import Notice
from service.tables.limits import empty_table
from service.tables.messages import quoted
from service.tables.spelling import (
    DATE,
    NUMBER_GAPS,
    Markers,
    looks_numeric,
    shapes_of,
    split_unit,
    tidy,
)

HEAD_ROWS = 200
_EXAMINED_COLUMNS = 64
_EMPTY, _GAP, _VALUE, _WORD = range(4)
_OTHER_VALUE = re.compile(r"(?i)-?inf|\[[-\d\s].{3,}|(?=.*1)[1a-f]{8,}|[a-f]{16,}")
_UNIT = re.compile(r"[(\[].*[)\]]|.{0,4}|\S{1,5}/\S{1,5}")


@dataclass(frozen=True, slots=True)
class Layout:
    start: int
    """The first row of data."""
    width: int
    header: list[str] | None
    warnings: list[Notice]


def is_blank(row: list[str]) -> bool:
    return not any(map(str.strip, row))


def is_remark(row: list[str]) -> bool:
    """A comment, or the fence of a code block."""
    return bool(row) and row[0].startswith(("#", "```", "//"))


def find_layout(rows: list[list[str]], header: bool | None, markers: Markers) -> Layout:
    """Lay out a table from its first rows. `header` is the caller's word, if any."""
    head = _Head(rows, markers)
    top = head.top_row(header)
    guess = None
    if header is None:
        header, guess = head.is_header(top)
    names = head.names(top) if header else None
    start = top + 1 if header else top
    skipped = [row for row in head.filled if row < top]
    if header and head.is_units(start):
        skipped.append(start)
        start += 1
    warnings = [skipped_notice([rows[row] for row in skipped], len(skipped))] if skipped else []
    if guess:
        role, other = ("column names", "false") if header else ("data", "true")
        message = (
            f"The first row, {show_row(rows[top])}, was read as {role}, but {guess}. If that is "
            f"wrong, upload the file with header={other}."
        )
        warnings.append(Notice(code="header_guessed", message=message))
    return Layout(start, len(names) if names else head.width, names, warnings)


def show_row(row: list[str]) -> str:
    return quoted(", ".join(cell for cell in row[:30] if cell))


def skipped_notice(examples: list[list[str]], count: int) -> Notice:
    shown = "; ".join(map(show_row, examples[:3]))
    lines = "1 line that is" if count == 1 else f"{count:,} lines that are"
    return Notice(code="lines_skipped", message=f"Skipped {lines} not part of the table: {shown}.")


@lru_cache(maxsize=4096)
def _sort_cell(shape: str) -> tuple[int, str]:
    """A cell's kind, and for a value which sort of value it is."""
    text = tidy(shape)
    if not text:
        return _EMPTY, ""
    if text.lower() in NUMBER_GAPS:
        return _GAP, ""
    if looks_numeric(text):
        return _VALUE, split_unit(text)[1]
    if text.lower() in ("true", "false", "yes", "no"):
        return _VALUE, "boolean"
    return (_VALUE if DATE.fullmatch(text) or _OTHER_VALUE.fullmatch(text) else _WORD), ""


class _Head:
    """The first rows, each cell sorted into empty, gap, value (a number or the like) and word."""

    def __init__(self, rows: list[list[str]], markers: Markers) -> None:
        self.rows = rows
        self.filled = [index for index, row in enumerate(rows) if not is_blank(row)]
        if not self.filled:
            raise empty_table()
        plain = [index for index in self.filled if not is_remark(rows[index])]
        self.body = plain if len(plain) > 1 else self.filled
        self.body = self.body[len(self.body) // 2 :]
        lengths = Counter(len(rows[index]) for index in self.body)
        self.width = max(lengths, key=lambda length: (lengths[length], length))
        self.kinds = self._kinds(markers)
        columns = list(zip(*(self.kinds[index] for index in self.body), strict=True))
        self.used = [j for j, kinds in enumerate(columns) if kinds.count(_EMPTY) * 2 <= len(kinds)]
        self.valued = [
            j for j, kinds in enumerate(columns) if kinds.count(_VALUE) > kinds.count(_WORD)
        ]

    def _kinds(self, markers: Markers) -> dict[int, list[int]]:
        """`5 min` or `No` is a value only above others of its sort; elsewhere it is a word."""
        examined = min(self.width, _EXAMINED_COLUMNS)
        padding = [""] * examined
        rows = ((self.rows[index][:examined] + padding)[:examined] for index in self.filled)
        cells = list(chain.from_iterable(rows))
        if worded := {text for text in markers.texts if text[-1:].isalpha()}:
            cells = ["NA" if cell in worded else cell for cell in cells]
        shapes = shapes_of(cells)
        sorts = {shape: _sort_cell(shape) for shape in set(shapes)}
        sorted_cells = list(map(sorts.__getitem__, shapes))
        starts = dict(zip(self.filled, range(0, len(cells), examined), strict=True))
        kinds = [kind for kind, _ in sorted_cells]
        for column in range(examined) if any(sort for _, sort in sorts.values()) else ():
            usual = {sorted_cells[starts[index] + column] for index in self.body}
            for place in range(column, len(cells), examined):
                if sorted_cells[place][1] and sorted_cells[place] not in usual:
                    kinds[place] = _WORD
        return {index: kinds[start : start + examined] for index, start in starts.items()}

    def _count(self, row: int, kind: int) -> int:
        return sum(self.kinds[row][column] == kind for column in self.valued)

    def _fullness(self, row: int) -> int:
        return sum(kind != _EMPTY for kind in self.kinds[row])

    def _is_title(self, row: int) -> bool:
        """Too sparse for a header and without values, or not as long as the table's rows."""
        cells = self.rows[row]
        if self._lacks_corner(row):
            return False
        if is_remark(cells) and (len(cells) != self.width or self._is_followed_by_names(row)):
            return True
        if len(cells) < self.width - 1 or not is_blank(cells[self.width :]):
            return not self._count(row, _VALUE) or self._is_followed_by_names(row)
        if self._groups_names(row):
            return True
        sparse = self._fullness(row) * 2 <= len(self.used) and not self._is_row_label_header(row)
        return sparse and (self._is_followed_by_names(row) or self._is_followed_by_blank(row))

    def _groups_names(self, row: int) -> bool:
        """The upper row of a two-row header: it begins at the left, and has gaps."""
        above, below = self.kinds[row], self.kinds.get(row + 1)
        return (
            below is not None
            and bool(self.valued and self.used)
            and above[self.used[0]] == _WORD
            and all(below[column] == _WORD for column in self.used)
            and any(above[column] == _EMPTY for column in self.used)
            and _VALUE not in above
        )

    def _is_row_label_header(self, row: int) -> bool:
        return len(self.used) == 2 and self.kinds[row][self.used[0]] == _EMPTY

    def _lacks_corner(self, row: int) -> bool:
        """R writes no header cell above its row names."""
        cells, labels = self.rows[row], [self.rows[index][0] for index in self.body]
        return (
            len(cells) == self.width - 1
            and all(kind == _WORD for kind in self.kinds[row][: len(cells)])
            and not is_remark(cells)
            and not self._is_followed_by_blank(row)
            and not self._is_followed_by_names(row)
            and len(set(labels)) == len(labels)
            and any(self.rows[index][-1].strip() for index in self.body)
        )

    def _is_followed_by_blank(self, row: int) -> bool:
        return row + 1 not in self.kinds

    def _is_followed_by_names(self, row: int) -> bool:
        """Whether a later row, before any data, could be the header."""
        for later in self.filled:
            if later <= row or self._fullness(later) * 2 <= len(self.used):
                continue
            if len(self.rows[later]) < self.width - 1:
                continue
            if not self.valued or self._counts_up(later):
                return self._fullness(later) > self._fullness(row)
            return self._count(later, _WORD) > self._count(later, _VALUE)
        return False

    def top_row(self, header: bool | None) -> int:
        """The table's first row, be it header or data."""
        early = self.filled[: self.filled.index(self.body[0]) + 1]
        # Notes as wide as the table end at a blank row with a header below it.
        for above, row in pairwise(early[:12]):
            set_apart = row > above + 1 and len(self.rows[row]) == self.width
            names = self._count(row, _WORD) == len(self.valued) > 0
            if set_apart and names and header is not False and not self._is_title(row):
                return row
        return next((row for row in early if not self._is_title(row)), early[-1])

    def is_header(self, row: int) -> tuple[bool, str | None]:
        """Whether the row holds names, and the reason for any doubt."""
        if self._lacks_corner(row):
            return True, None
        words, values = self._count(row, _WORD), self._count(row, _VALUE)
        below = [self.rows[index] for index in self.filled if index > row]
        if not below:
            return _VALUE not in self.kinds[row], None
        if self._counts_up(row):
            labelled = self.kinds[row][0] != _VALUE
            return True, None if labelled else "it holds only numbers"
        if words and values >= words and any(n < 0 or n % 1 for n in self._numbers(row)):
            return False, "some of it is words"
        if words:
            return True, "most of it is numbers" if values > words else None
        repeats = any(
            kind == _WORD and any(other[column : column + 1] == [cell] for other in below)
            for column, (cell, kind) in enumerate(
                zip(self.rows[row], self.kinds[row], strict=False)
            )
        )
        if not self.valued:
            return not repeats, "its values recur below it" if repeats else None
        if not values and _WORD not in self.kinds[row] and all(self.rows[row]):
            return False, "it holds no values"
        only_values = _WORD not in self.kinds[row] and not self._ascends(row)
        return False, None if repeats or only_values else "it could be column names"

    def _numbers(self, row: int) -> list[float]:
        cells = self.rows[row]
        texts = (cells[j].replace(",", ".") for j in self.valued if j < len(cells))
        return [float(text) for text in texts if re.fullmatch(r" *-?\d+(\.\d+)? *", text)]

    def _ascends(self, row: int) -> bool:
        """Whether the row counts up in equal steps, as years and column numbers do."""
        numbers = self._numbers(row)
        steps = {round(after - before, 6) for before, after in pairwise(numbers)}
        years = all(number.is_integer() and 1800 <= number <= 2200 for number in numbers)
        if len(numbers) >= 2 and years:
            return min(steps) > 0 or max(steps) < 0
        if len(numbers) >= 8:
            return min(steps) > 0 and max(steps) < 2 * min(steps)
        return steps == {1} and numbers[0] in (0, 1)

    def _counts_up(self, row: int) -> bool:
        """Whether the row ascends and the data is clearly of another kind."""
        others = [index for index in self.body if index != row]
        if (
            not others
            or not self._ascends(row)
            or sum(map(self._ascends, others[:9])) * 2 > len(others[:9])
        ):
            return False
        numbers, data = self._numbers(row), [n for i in others for n in self._numbers(i)]
        if len(numbers) >= 8 or self.kinds[row][0] == _EMPTY:
            return True
        fractions = sum(not number.is_integer() for number in data) > 0.9 * len(data)
        plain = all(cell.strip().isdigit() for cell in self.rows[row][-len(numbers) :])
        apart = bool(data) and (max(numbers) < min(data) or min(numbers) > max(data))
        return (fractions and plain) or (numbers[0] >= 1800 and (apart or len(numbers) > 2))

    def names(self, row: int) -> list[str]:
        names = list(self.rows[row])
        if self._lacks_corner(row):
            return ["", *names]
        names[0] = re.sub(r"^# +(?!of )(?=\S)", "", names[0])  # as NumPy writes a header
        return (names + [""] * self.width)[: self.width]

    def is_units(self, row: int) -> bool:
        """Whether the row below the header holds units: no values, and short words above them."""
        if row not in self.kinds or row in self.body or _VALUE in self.kinds[row]:
            return False
        cells = [cell.strip() for cell in self.rows[row][:_EXAMINED_COLUMNS]]
        words = self._count(row, _WORD)
        if self.width == 1 or any(looks_numeric(cell) for cell in cells):
            return False
        if words > 1:
            return True
        if set(cells) <= {"", "-"}:  # "no unit", unless that is how the data marks its gaps
            return not any("-" in self.rows[index] for index in self.filled if index > row)
        unlabelled = all(cell in ("", "-") for j, cell in enumerate(cells) if j not in self.valued)
        return words == 1 and unlabelled and all(map(_UNIT.fullmatch, cells))
