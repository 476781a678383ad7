"""The minimum spanning tree by Borůvka's algorithm (1926), on a screen or a given matrix.

In each round every component takes its cheapest edge to another. On a screen, one search for each
row's few nearest neighbours settles most of those edges, in this round and later ones: a row
searches again only when an edge that it has not seen could be its component's cheapest.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.distance.panels import condensed_start
from service.core.progress import Progress, stage
from service.core.runtime import parallel, simd
from service.core.runtime.compiler import lean_kernel
from service.core.spatial import screen as screens
from service.core.spatial.kdtree import LANES
from service.core.spatial.screen import Screen
from service.core.spatial.search import Neighbors, nearest
from service.core.trees.merges import Merges, empty_merges
from service.core.trees.union_find import set_labels, singletons, union

_MATRIX_PARTS = 4


class _Offers(NamedTuple):
    """What each point knows of its edges to other components."""

    targets: Ints  # the end of the cheapest that it has seen, or −1
    costs: Floats
    bounds: Floats  # no edge that it has not seen is cheaper


def boruvka_on_screen(screen: Screen, listed: Neighbors, progress: Progress) -> Merges:
    """The tree's edges between the screen's points, whose floors are the core distances, squared.

    `listed` holds each point's nearest neighbours by plain squared distance. Changes the tags.
    """
    points, count = screen.points, len(screen.slots)
    bounds = np.maximum(listed.costs[:, -1], points.floors)
    offers = _Offers(np.arange(count, dtype=np.int32), np.empty(count), bounds)
    edges, parents, components = empty_merges(count - 1), singletons(count), count
    while components > 1:
        points.tags[:] = set_labels(parents)
        cheapest, owners = np.full(components, np.inf), np.full(components, -1, np.int32)
        _offer_listed(points, listed, offers, cheapest, owners)
        done = [1 - math.log(max(1, left), count) for left in (components, components // 2)]
        _search_doubtful(screen, offers, cheapest, owners, stage(progress, *done))
        components = count - _join(offers, owners, parents, edges, count - components)
    return edges


def boruvka_on_matrix(condensed: Floats, cores: Floats, progress: Progress) -> Merges:
    """The tree's edges in a condensed matrix.

    Each round reads the matrix from end to end, which is quicker than Prim's one pass by columns.
    """
    count = len(cores)
    everyone = np.arange(count, dtype=np.int32)
    offers = _Offers(np.empty(count, np.int32), np.empty(count), np.zeros(count))
    edges, parents, components = empty_merges(count - 1), singletons(count), count
    while components > 1:
        tags = set_labels(parents)
        cheapest, owners = np.full(components, np.inf), np.full(components, -1, np.int32)
        _offer_found(tags, everyone, _scan_matrix(condensed, cores, tags), offers, cheapest, owners)
        components = count - _join(offers, owners, parents, edges, count - components)
        progress(1 - math.log(components, count))
    return edges


def _scan_matrix(condensed: Floats, cores: Floats, tags: Ints) -> Neighbors:
    """Each row's cheapest edge to a row of another tag."""
    parts = _MATRIX_PARTS if len(tags) > 1000 else 1
    costs, targets = np.full((parts, len(tags)), np.inf), np.zeros((parts, len(tags)))
    scan = partial(_scan_rows, condensed, cores, tags.astype(np.float64), costs, targets)
    parallel.map_items(scan, range(parts))
    best = costs.argmin(axis=0), np.arange(len(tags))
    return Neighbors(costs[best].reshape(-1, 1), targets[best].astype(np.int32).reshape(-1, 1))


@lean_kernel
def _scan_rows(
    condensed: Floats, cores: Floats, tags: Floats, costs: Floats, targets: Floats, part: int
) -> None:
    """Offer the cells of one part's rows to both their ends, in its `costs` and `targets`."""
    size, best = len(tags), costs[part]
    for row in range(part, size, len(costs)):
        start = condensed_start(row, size)
        for first in range(row + 1, size, LANES):
            if first + LANES <= size:
                cells = simd.maximum(simd.load(condensed, start + first), simd.load(cores, first))
                cells = simd.maximum(cells, simd.splat(cores[row]))
                limits = simd.maximum(simd.load(best, first), simd.splat(best[row]))
                inside = simd.load(tags, first) == simd.splat(tags[row])
                if not simd.mask_bits(cells < limits) & ~simd.mask_bits(inside):
                    continue
            for other in range(first, min(first + LANES, size)):
                if tags[other] != tags[row]:
                    cost = max(condensed[start + other], cores[row], cores[other])
                    if cost < best[row]:
                        best[row], targets[part, row] = cost, other
                    if cost < best[other]:
                        best[other], targets[part, other] = cost, row


def _search_doubtful(
    screen: Screen, offers: _Offers, cheapest: Floats, owners: Ints, progress: Progress
) -> None:
    """Make each component's offer its true cheapest edge, or withdraw it."""
    tags = screen.points.tags
    doubts, queries = np.zeros(len(cheapest), np.int32), np.empty(len(tags), np.int32)
    queries = queries[: _list_doubtful(tags, offers, cheapest, owners, doubts, queries)]
    if len(queries):
        screens.refresh(screen, first_column=len(screen.origin))
        found = nearest(screen, queries, progress=progress, tag_limits=cheapest)
        _offer_found(tags, queries, found, offers, cheapest, owners)


@lean_kernel
def _offer_listed(
    points: screens.Points, listed: Neighbors, offers: _Offers, cheapest: Floats, owners: Ints
) -> None:
    """Replace offers that no longer leave their component, and find each component's best."""
    tags, floors = points.tags, points.floors
    for point in range(len(tags)):
        tag = tags[point]
        if offers.targets[point] < 0:
            continue
        if tags[offers.targets[point]] == tag:
            target, least = -1, np.inf
            for rank in range(listed.points.shape[1]):
                other = listed.points[point, rank]
                cost = max(listed.costs[point, rank], floors[point], floors[other])
                if (tags[other] != tag) & (cost < least):
                    target, least = other, cost
            offers.targets[point], offers.costs[point] = target, least
        if offers.costs[point] < cheapest[tag]:
            cheapest[tag], owners[tag] = offers.costs[point], point


@lean_kernel
def _list_doubtful(
    tags: Ints, offers: _Offers, cheapest: Floats, owners: Ints, doubts: Ints, queries: Ints
) -> int:
    """Fill `queries` with the points that might beat their component's offer, and count them.

    The component with the most such points sits the round out. The others still halve in number.
    """
    most = 0
    for point in range(len(tags)):
        if offers.bounds[point] < cheapest[tags[point]]:
            doubts[tags[point]] += 1
            if doubts[tags[point]] > doubts[most]:
                most = tags[point]
    if doubts[most]:
        cheapest[most], owners[most] = 0, -1
    count = 0
    for point in range(len(tags)):
        queries[count] = point
        count += offers.bounds[point] < cheapest[tags[point]]
    return count


@lean_kernel
def _offer_found(
    tags: Ints, queries: Ints, found: Neighbors, offers: _Offers, cheapest: Floats, owners: Ints
) -> None:
    """Enter the outcome of a search in the points' and the components' offers."""
    for at in range(len(queries)):
        point, cost = queries[at], found.costs[at, 0]
        offers.bounds[point] = max(offers.bounds[point], cost)
        if found.points[at, 0] >= 0:
            offers.targets[point], offers.costs[point] = found.points[at, 0], cost
            if cost < cheapest[tags[point]]:
                cheapest[tags[point]], owners[tags[point]] = cost, point


@lean_kernel
def _join(offers: _Offers, owners: Ints, parents: Ints, edges: Merges, count: int) -> int:
    """Append the components' offers to the first `count` edges, and return the new count.

    Offers form a cycle only where they tie, so it does not matter which of them is left out.
    """
    for point in owners:
        if point >= 0 and union(parents, point, offers.targets[point]):
            edges.first[count], edges.second[count] = point, offers.targets[point]
            edges.heights[count] = offers.costs[point]
            count += 1
    return count
