"""Turning an upload's bytes into UTF-8."""

import codecs
import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from charset_normalizer import from_bytes

from service.contract.base import Notice
from service.contract.problem import ProblemError
from service.tables.blocks import SteadyWriter
from service.tables.limits import unreadable_file
from service.tables.messages import quoted
from service.tables.parsing.sheet import Source

_NARROW = ["utf_8", "cp1252", "latin_1"]  # Each decodes fewer files than the next.
_WIDE = ["utf_16", "utf_32", "utf_16_le", "utf_16_be"]  # their line ends hold a zero byte
_CHUNK = 1 << 20
_SCANNED = 1 << 16  # stays in the cache, and in memory that the allocator reuses
_SAMPLE = 1 << 14


def as_utf8(source: Source) -> tuple[Source, list[Notice]]:
    """The source in UTF-8, perhaps with a byte-order mark, and a warning if that took a guess."""
    encoding, warnings = source.options.encoding, []
    if encoding is None:
        encoding = _guess(_sample(source.path))
        if not encoding.startswith("utf"):
            message = (
                f"The file is not UTF-8 and was read as {encoding}. If its text looks wrong, "
                "upload it with `encoding`."
            )
            warnings.append(Notice(code="encoding_guessed", message=message))
    try:
        if codecs.lookup(encoding).name in ("utf-8", "utf-8-sig"):
            return source, warnings
        return replace(source, path=_transcode(source, encoding)), warnings
    except UnicodeError:
        raise not_text(encoding) from None
    except (LookupError, ValueError):
        raise ProblemError(
            "invalid_option",
            f"`encoding`: {quoted(encoding)} is not known. Use a name like `utf-8` or `cp1252`.",
        ) from None


def _guess(sample: bytes) -> str:
    """The library tells wide encodings apart. Among the others, the strictest that fits is right.

    It judges those by how usual the letters look, and so takes a UTF-8 `€` for three of them.
    """
    if 0 in sample:
        match = from_bytes(sample, cp_isolation=_NARROW + _WIDE, threshold=math.inf).best()
        if match is not None and match.encoding in _WIDE:
            return match.encoding
    for encoding in _NARROW[:-1]:
        with suppress(UnicodeError):
            sample.decode(encoding)
            return encoding
    return _NARROW[-1]


def not_text(encoding: str) -> ProblemError:
    return unreadable_file("text", f"it has bytes that are not valid {encoding}")


def _transcode(source: Source, encoding: str) -> Path:
    target = source.folder / "utf8"
    with source.path.open(encoding=encoding, newline="") as text, SteadyWriter(target) as file:
        while chunk := text.read(_CHUNK):
            file.write(chunk.encode())
            source.limits.check_bytes(file.tell())
    return target


def _sample(path: Path) -> bytes:
    """A small file whole; of a large one, the first lines that are more than ASCII.

    It is cut only at line ends, so never within a character.
    """
    with path.open("rb") as file:
        head = file.read(_SAMPLE)
        if len(head) < _SAMPLE:
            return head
        if head.count(0) > _SAMPLE // 16:  # UTF-16 or UTF-32
            return head[: head.rfind(b"\n") // 4 * 4] or head
        file.seek(0)
        sample = b""
        while len(sample) < _SAMPLE and (chunk := file.read(_SCANNED) + file.readline(_CHUNK)):
            if not chunk.isascii():
                for line in chunk.splitlines():
                    if len(sample) < _SAMPLE and not line.isascii():
                        sample += line + b"\n"
        return sample
