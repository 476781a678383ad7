"""A dendrogram as Newick text."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import orjson

from service.core.arrays import Floats, Ints
from service.core.runtime.compiler import lean_kernel, spliced_kernel
from service.core.trees.dendrogram import peak_heights

# An underscore is here because readers turn it into a space in a bare name.
_NEEDS_QUOTES = re.compile(r"""[\s()\[\]{}'":;,=\\_]""")
_OPEN, _CLOSE, _COLON, _COMMA, _END = b"():,;"
_STEPS_PER_CHUNK = 2**16


class _Words(NamedTuple):
    text: Ints  # bytes
    separators: Ints  # word i lies between these places i and i + 1


def newick(dendrogram: Floats, names_of: Callable[[Ints], Sequence[str]]) -> Iterator[bytes]:
    """The tree in chunks of UTF-8. The path between two leaves is their merge height.

    A merge that lies below one of its children is raised to it, so no branch is negative.
    """
    leaves, children = len(dendrogram) + 1, dendrogram[:, :2].astype(np.int32)
    lengths, steps = _branch_lengths(dendrogram, children), np.empty(3 * leaves - 2, np.int32)
    _walk(children, np.empty(2 * leaves, np.int32), steps)
    for start in range(0, len(steps), _STEPS_PER_CHUNK):
        chunk = steps[start : start + _STEPS_PER_CHUNK]
        ending = chunk[chunk < leaves]
        # This character is written as the byte 255, which no UTF-8 text holds.
        names = "\udcff".join(_quoted(names_of(ending[ending >= 0])))
        labels = _split(names.encode(errors="surrogateescape"), 255)
        # orjson gives each number's shortest exact spelling, ten times faster than `repr`.
        numbers = orjson.dumps(
            lengths[np.maximum(ending, ~ending)], option=orjson.OPT_SERIALIZE_NUMPY
        )
        text = np.empty(len(labels.text) + len(numbers) + 3 * len(chunk), np.uint8)
        size = _write(steps, start, start + len(chunk), labels, _split(numbers[1:-1], _COMMA), text)
        yield text[:size].tobytes()


def _branch_lengths(dendrogram: Floats, children: Ints) -> Floats:
    peaks = peak_heights(dendrogram)
    above = peaks.copy()
    above[children] = peaks[len(dendrogram) + 1 :, None]
    lengths: Floats = (above - peaks) / 2
    return lengths


def _split(joined: bytes, separator: int) -> _Words:
    text = np.frombuffer(joined, np.uint8)
    return _Words(text, np.concatenate([[-1], np.flatnonzero(text == separator), [len(text)]]))


def _quoted(names: Sequence[str]) -> list[str]:
    if not _NEEDS_QUOTES.search("".join(names)):
        return list(names)
    return [
        "'" + name.replace("'", "''") + "'" if _NEEDS_QUOTES.search(name) else name
        for name in names
    ]


@lean_kernel
def _walk(children: Ints, stack: Ints, steps: Ints) -> None:
    """List the steps of a depth-first walk: a leaf, a merge that opens, or ~merge as it closes."""
    leaves = len(children) + 1
    stack[0], waiting = 2 * leaves - 2, 1
    for step in range(len(steps)):
        waiting -= 1
        node = steps[step] = stack[waiting]
        if node >= leaves:
            left, right = children[node - leaves, 0], children[node - leaves, 1]
            stack[waiting], stack[waiting + 1], stack[waiting + 2] = ~node, right, left
            waiting += 3


@lean_kernel
def _write(steps: Ints, start: int, stop: int, labels: _Words, lengths: _Words, text: Ints) -> int:
    """Write some steps of the walk, whose words come in the same order. Returns the size."""
    leaves, size, named, measured = (len(steps) + 2) // 3, 0, 0, 0
    for step in range(start, stop):
        if steps[step] >= leaves:
            text[size], size = _OPEN, size + 1
            continue
        if steps[step] < 0:
            text[size], size = _CLOSE, size + 1
        else:
            size, named = _append(labels, named, text, size), named + 1
        if step == len(steps) - 1:
            text[size], size = _END, size + 1
        else:
            text[size] = _COLON
            size, measured = _append(lengths, measured, text, size + 1), measured + 1
            if steps[step + 1] >= 0:
                text[size], size = _COMMA, size + 1
    return size


@spliced_kernel
def _append(words: _Words, word: int, text: Ints, size: int) -> int:
    """Copy a word to `text[size:]`, and return the new size."""
    start, stop = words.separators[word] + 1, words.separators[word + 1]
    for at in range(start, stop):
        text[size + at - start] = words.text[at]
    return int(size + stop - start)
