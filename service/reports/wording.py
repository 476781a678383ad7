"""Numbers and names as people read them."""

import math
import unicodedata
from collections.abc import Sequence

_UNPRINTABLE = ("Cc", "Cs", "Cn", "Zl", "Zp")  # XML forbids some; the others break lines


def number(value: float, spread: float = 0.0) -> str:
    """To three digits of its own size or, given one, of the `spread` of its column."""
    size = spread or abs(value)
    if size == 0 or isinstance(value, int):
        text = f"{int(value):,}"
    elif not 1e-4 <= size < 1e15 or abs(value) >= 1e15:
        text = f"{value:.3g}"
    else:
        decimals = max(0, 2 - math.floor(math.log10(size)))
        text = f"{value:z,.{decimals}f}"
        if decimals and not spread:
            text = text.rstrip("0").rstrip(".")
    return "−" + text[1:] if text.startswith("-") else text


def percent(share: float) -> str:
    """Never 0% for some, nor 100% for nearly all."""
    if 0 < share < 0.001:
        return "<0.1%"
    if 0.999 < share < 1 - 1e-12:
        return ">99.9%"
    return f"{share:.1%}" if 0 < share < 0.01 or 0.99 < share <= 0.999 else f"{share:z.0%}"


def count(amount: int, noun: str) -> str:
    """`1 row`, `1,200 rows`."""
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def series(parts: Sequence[str]) -> str:
    """`a, b and c`."""
    return f"{', '.join(parts[:-1])} and {parts[-1]}" if len(parts) > 1 else "".join(parts)


def metric_name(metric: str) -> str:
    """Most are named after someone."""
    is_plain = metric in ("cosine", "correlation", "shared_fraction")
    return metric.replace("_", "-") if is_plain else metric.capitalize()


def width(text: str) -> int:
    """The room that a text takes, in Latin letters."""
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)


def shorten(text: str, most: int) -> str:
    """A caller's text on one line of at most `most` letters' room.

    The middle goes, since long names tend to differ at their ends.
    """
    if len(text) > 2 * most:
        text = text[:most] + text[-most:]
    text = "".join(" " if unicodedata.category(c) in _UNPRINTABLE else c for c in text)
    shown, kept = text, most
    while width(shown) > most:
        kept -= 1
        shown = f"{text[: kept - kept // 3]}…{text[len(text) - kept // 3 :]}"
    return shown
