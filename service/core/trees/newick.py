"""A dendrogram as Newick text."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import orjson

from service.core.arrays import Floats, Ints
from service.core.runtime.compiler import lean_kernel, spliced_kernel
from service.core.trees.dendrogram import peak_heights

# An underscore is here because readers turn it into a space in a bare name.
_NEEDS_QUOTES = re.compile(r"""[\s()\[\]{}'":;,=\\_]""")
_OPEN, _CLOSE, _COLON, _COMMA = b"():,"


class _Words(NamedTuple):
    text: Ints  # bytes
    separators: Ints  # word i lies between these places i and i + 1


def newick(dendrogram: Floats, names: Sequence[str]) -> str:
    """The tree with leaf i called `names[i]`. The path between two leaves is their merge height.

    A merge that lies below one of its children is raised to it, so no branch is negative.
    """
    children = dendrogram[:, :2].astype(np.int32)
    # This character is written as the byte 255, which no UTF-8 text holds.
    labels = _split("\udcff".join(_quoted(names)).encode(errors="surrogateescape"), 255)
    # orjson gives each number's shortest exact spelling, ten times faster than `repr`.
    numbers = orjson.dumps(_branch_lengths(dendrogram, children), option=orjson.OPT_SERIALIZE_NUMPY)
    lengths = _split(numbers[1:-1], _COMMA)
    text = np.empty(len(labels.text) + len(lengths.text) + 4 * len(names), np.uint8)
    size = _write(children, labels, lengths, np.empty(2 * len(names), np.int32), text)
    return str(text[:size].data, "utf-8") + ";"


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
def _write(children: Ints, labels: _Words, lengths: _Words, stack: Ints, text: Ints) -> int:
    """Write the tree depth first, and return the size. On the stack, ~node closes a node."""
    leaves, size = len(children) + 1, 0
    stack[0], waiting = 2 * leaves - 2, 1
    while waiting:
        waiting -= 1
        node = stack[waiting]
        if node >= leaves:
            text[size], size = _OPEN, size + 1
            left, right = children[node - leaves, 0], children[node - leaves, 1]
            stack[waiting], stack[waiting + 1], stack[waiting + 2] = ~node, right, left
            waiting += 3
            continue
        if node < 0:
            text[size], size = _CLOSE, size + 1
        else:
            size = _append(labels, node, text, size)
        if waiting:
            text[size] = _COLON
            size = _append(lengths, max(node, ~node), text, size + 1)
            if stack[waiting - 1] >= 0:
                text[size], size = _COMMA, size + 1
    return size


@spliced_kernel
def _append(words: _Words, word: int, text: Ints, size: int) -> int:
    """Copy a word to `text[size:]`, and return the new size."""
    start, stop = words.separators[word] + 1, words.separators[word + 1]
    for at in range(start, stop):
        text[size + at - start] = words.text[at]
    return int(size + stop - start)
