"""How people write numbers, yes and no, dates, missing values and the header of an id or a date."""

import math
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from service.contract.dataset import DecimalMark
from service.tables.blocks import Array

# In a column of text, `none` or `-` may well be a category; among numbers it cannot be.
TEXT_GAPS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "?"})
NUMBER_GAPS = TEXT_GAPS | {"none", "nil", "missing", "n.a.", "-nan", "-", "--", "–", "—", ".", ".."}
TRUTH = {"true": 1.0, "yes": 1.0, "t": 1.0, "y": 1.0, "false": 0.0, "no": 0.0, "f": 0.0, "n": 0.0}

_CURRENCY = "[$€£¥₹]"
_AFFIXES = re.compile(
    rf"(?P<sign>[-+(]?)(?P<before>{_CURRENCY}?) ?(?P<number>.*?[\d.)-])"
    rf"(?: ?(?P<symbol>%|{_CURRENCY}|°[CF]?|k?g|mg|[kmc]m)| (?P<word>[^\W\d][^\s\d]{{0,7}}))?"
)
_DIGITS = {
    mark: re.compile(
        rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group} '\u2019]\d{{3}})+"
        rf"|[1-9]\d?(?:[{group}]\d\d)+[{group}]\d{{3}})(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:[eE][-+]?\d+)?",
        re.ASCII,
    )
    for mark, group in ((".", ","), (",", "."))
}
_UNGROUP = {
    ".": str.maketrans("", "", ", '\u2019"),
    ",": str.maketrans(",", ".", ". '\u2019"),
}
_ONES = str.maketrans("023456789", "1" * 9)
_LONGEST_NUMBER = 300
DATE = re.compile(
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    r"|\d\d?[- ][A-Z][a-z]{2}[- ]\d{2,4})"
    r"(?:[T ]\d\d?:\d\d(?::\d\d(?:\.\d+)?)? ?(?:[AP]M|Z|UTC|[-+]\d\d(?::?\d\d)?)?)?"
)
_OWNERS = "customer|cust|client|user|member|account|patient|student|person|employee|subject|"
_OWNERS += "product|item|order|transaction|invoice|sample|record|row|case|movie|store|session"
_ID_HEADER = re.compile(
    rf"(?i:(?:{_OWNERS})[ _.-]?(?:id|no\.?|nr|key)|index|idx|row|row[ _.]?(?:names?|num(?:ber)?)"
    r"|#|no\.|unnamed: 0|__index_level_\d+__"
    r"|(?:.*[\W_])?(?:id|uuid|guid|identifier)|id[\W_].*)"
    r"|.*[a-z\d](?:ID|Id)|(?:ID|[Ii]d)[A-Z][a-z].*",
    re.DOTALL,
)
_DATE_HEADER = re.compile(
    r"(?!(?i:.*to[\W_]?date))"  # sales to date
    r"(?:(?i:(?:.*[\W_])?(?:(?:birth|start|end)?date|datetime|timestamp|birthday|dob|datum|fecha)"
    r"(?:[\W_].*)?|[a-z]+ed[ _](?:at|on))|.*[a-z\d](?:Date|edAt)|[Dd]ate[A-Z].*)",
    re.DOTALL,
)


def tidy(cell: str) -> str:
    """One spelling for texts that look the same."""
    return unicodedata.normalize("NFC", cell).replace("\xa0", " ").strip(" \t\r\n\0")


def names_an_identifier(header: str) -> bool:
    """Whether a header says that its column identifies rows: `id`, `CustomerID`, `index`."""
    return _ID_HEADER.fullmatch(header) is not None


def names_a_date(header: str) -> bool:
    """Whether a header says that its column holds dates: `Date`, `orderDate`, `created_at`."""
    return _DATE_HEADER.fullmatch(header) is not None


def split_unit(cell: str) -> tuple[str, str]:
    """`-$5` as `-5` and `$`; `12 kg` as `12` and `kg`."""
    text = unicodedata.normalize("NFKC", cell).replace("−", "-").strip()
    match = _AFFIXES.fullmatch(text) if len(text) <= _LONGEST_NUMBER else None
    if match is None:
        return "", ""
    unit = match["before"] + (match["symbol"] or match["word"] or "")
    return match["sign"] + match["number"], unit


def read_digits(text: str, decimal: str) -> float | None:
    """The finite number that `text` spells with this decimal mark, if it spells one."""
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    elif text.endswith("-"):
        text = "-" + text[:-1]
    if not _DIGITS[decimal].fullmatch(text):
        return None
    value = float(text.translate(_UNGROUP[decimal]))
    return value if math.isfinite(value) else None


def shapes_of(cells: list[str]) -> list[str]:
    """The cells with every digit made 1. A column has few shapes, and they show its type."""
    shapes = "\x1f".join(cells).translate(_ONES).split("\x1f")
    if len(shapes) != len(cells):
        shapes = [cell.translate(_ONES) for cell in cells]
    return [shape[: _LONGEST_NUMBER + 1] for shape in shapes] if _is_long(shapes) else shapes


def _is_long(cells: list[str]) -> bool:
    return max(map(len, cells), default=0) > _LONGEST_NUMBER


def looks_numeric(cell: str, bare: bool = False) -> bool:
    """Whether the cell is a number in any style; if `bare`, one without a unit."""
    text, unit = split_unit(cell)
    if bare and unit:
        return False
    return read_digits(text, ".") is not None or read_digits(text, ",") is not None


@dataclass(frozen=True)
class Markers:
    """The caller's own spellings of a missing value."""

    texts: tuple[str, ...] = ()

    @classmethod
    def parse(cls, given: Iterable[str] | None) -> "Markers":
        parts = (tidy(part) for entry in given or () for part in entry.split(","))
        return cls(tuple(dict.fromkeys(part for part in parts if part)))

    @cached_property
    def values(self) -> list[float]:
        """Numbers match by value, so `-200` also covers `-200.0`."""
        values = (read_digits(text.replace("−", "-"), ".") for text in self.texts)
        infinite = (float(text) for text in self.texts if re.fullmatch("(?i)-?inf(inity)?", text))
        return [value for value in values if value is not None] + list(infinite)

    def blank(self, numbers: Array) -> Array:
        """The numbers, with NaN for each marker."""
        if not self.values:
            return numbers
        return np.where(np.isin(numbers, np.array(self.values, numbers.dtype)), np.nan, numbers)

    def is_gap(self, cell: str) -> bool:
        """Whether a cell among numbers stands for a gap."""
        text = tidy(cell)
        return text.lower() in NUMBER_GAPS or text in self.texts

    def text_gaps(self, values: Iterable[str]) -> set[str]:
        """Those of a text column's tidied values that stand for a gap."""
        values = set(values)
        gaps = {text for text in values if text.lower() in TEXT_GAPS or text in self.texts}
        if "NA" in gaps and "NA" not in self.texts and _are_region_codes(values - gaps):
            gaps.remove("NA")  # North America, or Namibia
        return gaps


def _are_region_codes(values: set[str]) -> bool:
    known = {"EU", "EMEA", "APAC", "LATAM", "AF", "ZA"}
    return bool(values & known) and all(re.fullmatch("[A-Z]{2,5}", text) for text in values)


@dataclass(frozen=True, slots=True)
class NumberStyle:
    """How one column writes its numbers."""

    decimal: DecimalMark | None = None
    """None where nothing shows the mark: a point is then decimal, and a comma is not read."""
    unit: str = ""

    def read(self, cell: str) -> float | None:
        text, unit = split_unit(cell)
        if unit not in ("", self.unit) or (self.decimal is None and "," in text):
            return None
        return read_digits(text, self.decimal or ".")
