"""The connected components of the graph that joins rows within a distance."""

import itertools
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.distance.space import BOXED_COLUMNS, COORDINATE_CODES, Space
from service.core.progress import Progress, stage, unwatched
from service.core.runtime import parallel
from service.core.runtime.compiler import lean_kernel
from service.core.tally import tally
from service.core.threshold.boxes import Boxes
from service.core.threshold.neighbors import Sweep, inclusive
from service.core.trees.union_find import find, set_labels, singletons, union

Task = TypeVar("Task")

_INDEXED_ROWS = 1024
_MOST_MEASURED = 0.4  # Where boxes leave more than this share of all pairs, tiles are quicker.


def connected(space: Space, max_distance: float, progress: Progress = unwatched) -> Ints:
    """Label the rows, so that two within `max_distance` of each other share a label."""
    space, limit = inclusive(space, max_distance)
    indexed = (
        space.code in COORDINATE_CODES
        and space.rows.shape[1] <= BOXED_COLUMNS
        and space.size >= _INDEXED_ROWS
    )
    found = _by_boxes(space, limit, progress) if indexed else None
    order, parents = found or _by_tiles(space, limit, progress)
    labels = np.empty(space.size, np.int32)
    labels[order] = set_labels(parents)
    return labels


def _by_boxes(space: Space, limit: float, progress: Progress) -> tuple[Ints, Ints] | None:
    """The order of the rows and their sets; None if one branch shows that boxes prune little."""
    boxes = Boxes(space, limit)
    parents, whole = singletons(space.size), np.zeros(boxes.node_count, np.bool_)
    branches = boxes.branches()
    pairs = boxes.near_pairs(branches)
    near_share = (2 * len(pairs) + len(branches)) / len(branches) ** 2
    if near_share * boxes.link_within(branches[0], parents, whole) > _MOST_MEASURED:
        return None
    advance = tally(stage(progress, 0.2, 0.5), len(branches) - 1)

    def link_within(branch: int) -> None:
        boxes.link_within(branch, parents, whole)
        advance(1)

    def linker(own_parents: Ints) -> Callable[[tuple[int, int]], None]:
        own_whole = whole.copy()
        return lambda pair: boxes.link(*pair, own_parents, own_whole)

    parallel.map_items(link_within, branches[1:])
    _link_on_all_threads(parents, pairs, linker, stage(progress, 0.5, 1))
    return boxes.order, parents


def _by_tiles(space: Space, limit: float, progress: Progress) -> tuple[Ints, Ints]:
    sweep, parents = Sweep(space, limit), singletons(space.size)

    def linker(own_parents: Ints) -> Callable[[tuple[int, int]], None]:
        def link(strip: tuple[int, int]) -> None:
            for start, stop, tile in sweep.across(*strip):
                _link_tile(tile, strip[0], start, stop, limit, own_parents)

        return link

    _link_on_all_threads(parents, sweep.tiles.strips(), linker, progress)
    return sweep.order, parents


def _link_on_all_threads(
    parents: Ints,
    tasks: Sequence[Task],
    linker: Callable[[Ints], Callable[[Task], None]],
    progress: Progress,
) -> None:
    """Let each thread join sets in a copy of `parents`, then merge the copies into it."""
    threads = max(1, min(parallel.thread_count(), len(tasks)))
    forests = [parents, *(parents.copy() for _ in range(threads - 1))]
    tickets = itertools.count()

    def work(forest: Ints) -> None:
        link = linker(forest)
        while (ticket := next(tickets)) < len(tasks):
            progress(ticket / len(tasks))
            link(tasks[ticket])

    parallel.map_items(work, forests)
    for forest in forests[1:]:
        _merge(forest, parents)


@lean_kernel
def _merge(other: Ints, parents: Ints) -> None:
    """Join in `parents` whatever `other` has joined."""
    for member in range(len(parents)):
        if other[member] != parents[member]:
            union(parents, member, find(other, member))


@lean_kernel
def _link_tile(
    tile: Floats, first: int, start: int, stop: int, limit: float, parents: Ints
) -> None:
    """Join the near pairs of a tile."""
    theirs = parents[start:stop]
    for i in range(len(tile)):
        line, root, news = tile[i], find(parents, first + i), 0
        for j in range(len(theirs)):
            news += (line[j] <= limit) & (theirs[j] != root)
        if news:
            for j in range(len(theirs)):
                if line[j] <= limit and theirs[j] != root:
                    union(parents, first + i, start + j)
                    root = theirs[j] = find(parents, first + i)
