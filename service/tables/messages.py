"""Wording shared by the messages about tables. Rows are always counted from 0."""

from collections.abc import Sequence

from service.contract.problem import listing


def quoted(text: str, most: int = 60) -> str:
    """A name or cell as a message shows it."""
    return repr(text if len(text) <= most else text[:most] + "…")


def name_columns(names: Sequence[str]) -> str:
    """`column 'a'`, or `columns 'a', 'b'`."""
    shown = listing([quoted(name) for name in names[:8]] + list(names[8:]), 8)
    return f"column {shown}" if len(names) == 1 else f"columns {shown}"


def name_rows(first: Sequence[int], total: int, ids: Sequence[str] | None = None) -> str:
    """`row 3 (counted from 0)`, or the first of `total` rows, with their ids if they have any."""
    shown = ", ".join(map(str, first))
    if total > len(first):
        shown += f" and {total - len(first):,} more"
    known = f"; id {', '.join(map(quoted, ids))}" if ids else ""
    return f"{'row' if total == 1 else 'rows'} {shown} (counted from 0{known})"


def number_text(value: float) -> str:
    """The shortest spelling of a number: `3`, not `3.0`."""
    return repr(float(value) + 0.0).removesuffix(".0")
