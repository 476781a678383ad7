"""The dialect of delimited text, and its rows one at a time."""

import csv
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from service.contract.dataset import ReadOptions
from service.contract.problem import ProblemError
from service.tables.messages import quoted
from service.tables.spelling import TEXT_GAPS, looks_numeric, split_unit

LONGEST_LINE = 64 << 20
_NAMED = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "whitespace": " ", "space": " "}
_USUAL = ",;\t|"
_NOWHERE = "\x1f"  # the delimiter of a single column
_QUOTED = re.compile(r'"(?<![^,;\t| \r\n]")(?:[^"\\]++|""|\\"(?![,;\t|\r\n])|\\)*+"')
_SEP_LINE = re.compile(r'"?sep=(.)"?\s*')
_LONE_NAME = re.compile(r"(?![-+\d.]+\s*[\r\n])[^,\r\n]++(?:\r\n|\r|\n)[^\r\n]")
_TITLE = re.compile(r"\A(?:[^\r\n]++\r?\n){1,3}\r?\n(?=[^\r\n]++\r?\n[^\r\n])")
_SNIFFED_LINES = 50
_SNIFFED_CHARACTERS = 1000

csv.field_size_limit(LONGEST_LINE)


@dataclass(frozen=True, slots=True)
class Dialect:
    delimiter: str
    """A space stands for any run of spaces and tabs."""
    escape: str | None = None
    """A backslash, if that and not a second quote marks a quote within quotes."""
    padded_quotes: bool = False
    """Whether spaces may come between a delimiter and an opening quote."""
    skipped_lines: int = 0

    def rows(self, lines: Iterable[str]) -> Iterator[list[str]]:
        """Parse lines, taking no more of them than each row needs."""
        spaced = self.delimiter == " "
        if spaced:
            lines = (re.sub("^# +", "#\x1f", line.replace("\t", " ").strip()) for line in lines)
        rows = csv.reader(
            lines,
            delimiter=self.delimiter,
            escapechar=self.escape,
            skipinitialspace=spaced or self.padded_quotes,
        )
        return map(_restore_comment, rows) if spaced else rows


def _restore_comment(row: list[str]) -> list[str]:
    """In `# x y`, the sign is no cell of its own."""
    return [row[0].replace("#\x1f", "# "), *row[1:]] if row and row[0][:1] == "#" else row


def find_dialect(lines: list[str], options: ReadOptions) -> Dialect:
    """The dialect of a file that begins with these lines."""
    declared = _SEP_LINE.fullmatch(lines[0]) if lines else None
    text = "".join(lines)
    if options.delimiter is not None:
        delimiter = _given_delimiter(options.delimiter)
    elif declared or options.format == "tsv":
        delimiter = declared[1] if declared and declared[1].isascii() else "\t"
    else:
        delimiter = _sniff(text, options.decimal)
    escapes = '\\"' in text and re.search(r'\\"(?!["\r\n,;\t|]|$)', text)
    padded = delimiter != " " and '"' in text and f'{delimiter} "' in _QUOTED.sub('"', text)
    return Dialect(delimiter, "\\" if escapes else None, padded, 1 if declared else 0)


def _given_delimiter(given: str) -> str:
    delimiter = _NAMED.get(given, given)
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0\\':
        raise ProblemError(
            "invalid_option",
            f"`delimiter`: {quoted(given)} cannot separate cells. Give one ASCII character, or "
            "`comma`, `semicolon`, `tab` or `whitespace`.",
        )
    return delimiter


def _sniff(text: str, decimal: str | None) -> str:
    """The delimiter. Only what lies outside quotes, comments and numbers can be one."""
    untitled = _TITLE.sub("", _QUOTED.sub("q1q", text))
    lines = [line for line in untitled.replace("\r", "\n").split("\n") if line.strip()]
    lines = [line for line in lines if not line.startswith(("#", "```"))] or lines
    lines = [_both_ends(line) for line in lines]
    body = lines[len(lines) // 2 :][:_SNIFFED_LINES]  # well below any titles
    if _commas_are_in_numbers(body, decimal == "," or _LONE_NAME.match(text) is not None):
        body = [line.replace(",", ".") for line in body]
    present = [mark for mark in _USUAL if sum(mark in line for line in body) * 2 > len(body)]
    if present == ["\t"] and all(" " in line for line in body) and _is_spaced(body, wholly=True):
        return " "
    if not present:
        return " " if _is_spaced(body, wholly=False) else _NOWHERE
    # A mark within the cells is seldom in the header too, and a tab is seldom within a cell.
    reach = {mark: sum(mark in line for line in lines) for mark in present}
    present = [mark for mark in present if reach[mark] == max(reach.values())]
    if "\t" in present and not re.search("[,;|]\t", body[0]):
        return "\t"
    return present[0] if len(present) == 1 else _ask_duckdb(body, present)


def _both_ends(line: str) -> str:
    """Enough of a long line to show its delimiter, even if its first cell is an essay."""
    return line[:_SNIFFED_CHARACTERS] + line[_SNIFFED_CHARACTERS:][-_SNIFFED_CHARACTERS // 10 :]


def _commas_are_in_numbers(body: list[str], one_column: bool) -> bool:
    """`1,5;2,5` has as many commas as a row of three cells, but is two numbers."""
    if not (one_column or all(re.search("[;\t| ]", line.strip()) for line in body)):
        return False
    cells = [cell for line in body for cell in re.split("[;\t| ]", line)[:30] if "," in cell]
    return bool(cells) and all(map(looks_numeric, cells))


def _is_spaced(body: list[str], wholly: bool) -> bool:
    """Whether white space splits the lines evenly, into cells of which some or all are numbers."""
    if all(map(looks_numeric, body)) and len({split_unit(line)[1] for line in body} - {""}) == 1:
        return False  # one column, such as `12 kg`
    rows = [line.split() for line in body]
    lengths = Counter(map(len, rows))
    even = bool(rows) and lengths.most_common(1)[0][1] >= 0.8 * len(rows) and max(lengths) > 1
    numeric = [[_is_bare_number(cell) for cell in row[:30]] for row in rows]
    if wholly or not even:
        return any(len(row) > 1 for row in rows) and all(all(row[1:]) for row in numeric)
    return sum(map(any, numeric)) >= 0.8 * len(rows)


def _is_bare_number(cell: str) -> bool:
    return cell.lower() in TEXT_GAPS or looks_numeric(cell, bare=True)


def _ask_duckdb(body: list[str], present: list[str]) -> str:
    """Choose among several marks that are all in most lines."""
    import duckdb

    with tempfile.TemporaryDirectory() as folder:
        sample = Path(folder, "sample.csv")
        sample.write_text("\n".join(body).replace("'", "").replace('"', "") + "\n", "utf-8")
        settings: dict[str, str | bool | int | float | list[str]] = {
            "threads": 1,
            "autoload_known_extensions": False,
            "autoinstall_known_extensions": False,
        }
        try:
            with duckdb.connect(config=settings) as connection:
                query = "SELECT Delimiter FROM sniff_csv(?, all_varchar=true, null_padding=true)"
                found = connection.execute(query, [str(sample)]).fetchall()[0][0]
        except duckdb.Error:
            found = None
    if found not in present:
        raise ProblemError(
            "ambiguous_delimiter",
            f"The cells could be separated by {' or '.join(map(repr, present))}. Upload the file "
            "with `delimiter`.",
        )
    return str(found)
