"""A dendrogram as Newick text."""

import re
from collections.abc import Sequence

import numpy as np
import orjson

from service.core.arrays import Floats
from service.core.trees.dendrogram import leaf_spans, peak_heights

# An underscore is here because readers turn it into a space in a bare name.
_NEEDS_QUOTES = re.compile(r"""[\s()\[\]{}'":;,=\\_]""")


def newick(dendrogram: Floats, names: Sequence[str]) -> str:
    """The tree with leaf i called `names[i]`. The path between two leaves is their merge height.

    A merge that lies below one of its children is raised to it, so no branch is negative.
    """
    leaves = len(names)
    starts, sizes = leaf_spans(dendrogram)
    children = dendrogram[:, :2].astype(np.intp)

    # Each node is written as: brackets that open before it, name or ")", ":", length, comma.
    pieces = np.full((len(starts), 5), "", object)
    openings = np.bincount(starts[leaves:], minlength=leaves)[starts[:leaves]]
    pieces[:leaves, 0] = openings.astype(object) * "("
    pieces[:leaves, 1] = _quoted(names)
    pieces[leaves:, 1] = ")"
    pieces[:-1, 2] = ":"
    pieces[:-1, 3] = _decimals(_branch_lengths(dendrogram)[:-1])
    pieces[children[:, 0], 4] = ","

    # A node is complete once its last leaf is written; among those, children come first.
    written = np.argsort(starts + sizes, kind="stable")
    return "".join(pieces[written].ravel().tolist()) + ";"


def _branch_lengths(dendrogram: Floats) -> Floats:
    peaks = peak_heights(dendrogram)
    above = peaks.copy()
    above[dendrogram[:, :2].astype(np.intp)] = peaks[len(dendrogram) + 1 :, None]
    lengths: Floats = (above - peaks) / 2
    return lengths


def _decimals(values: Floats) -> list[str]:
    """The shortest exact spelling of each value, ten times faster than by `repr`."""
    return orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].decode().split(",")


def _quoted(names: Sequence[str]) -> list[str]:
    if not _NEEDS_QUOTES.search("".join(names)):
        return list(names)
    return [
        "'" + name.replace("'", "''") + "'" if _NEEDS_QUOTES.search(name) else name
        for name in names
    ]
