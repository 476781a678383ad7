"""From the cells of a header to the names of columns."""

from collections.abc import Sequence

from service.contract.problem import ProblemError
from service.tables.messages import quoted
from service.tables.spelling import tidy

_LONGEST_NAME = 2000


def tidy_header(cells: Sequence[str]) -> list[str]:
    header = [tidy(cell) for cell in cells]
    if len(longest := max(header, key=len, default="")) > _LONGEST_NAME:
        raise ProblemError(
            "invalid_header",
            f"The column name {quoted(longest)} is over {_LONGEST_NAME:,} characters long. Shorten "
            "it, or if the file has no header, upload it with header=false.",
        )
    return header


def unique_names(header: Sequence[str]) -> list[str]:
    """`x3` for an unnamed third column, and `a_2` for a second `a`."""
    given, used, names = set(header), set(), []
    copies: dict[str, int] = {}
    for number, cell in enumerate(header, 1):
        name = stem = cell or f"x{number}"
        while name in used or (name != cell and name in given):
            copies[stem] = copies.get(stem, 1) + 1
            name = f"{stem}_{copies[stem]}"
        used.add(name)
        names.append(name)
    return names
