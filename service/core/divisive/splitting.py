"""Split clusters by k-means: fit centres to a sample of a cluster's rows, then route all of them.

The rows are never copied or moved. A cluster is a stretch of one list of row numbers.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.divisive.borders import suit_borders
from service.core.divisive.line_cuts import MOST_LEAVES, suit_leaves
from service.core.divisive.lookahead import best_for_two_levels
from service.core.divisive.sizes import LARGE_AT_ONCE, SHARED_VALUES, sampling
from service.core.kmeans.fit import kmeans
from service.core.kmeans.labelling.direct import two_nearest
from service.core.kmeans.labelling.screening import central_row, fetch_ahead
from service.core.kmeans.lloyd import Lloyd
from service.core.kmeans.nearest import nearest_and_rivals, nearest_centers
from service.core.kmeans.search.hartigan import close_share
from service.core.kmeans.small import SmallFit
from service.core.runtime import parallel
from service.core.runtime.compiler import lean_kernel

BLOCK_VALUES = 2**18
_WIDE_WORK = 4_000_000
_START_WORK = 100_000
_LOOKING_WORK = 2**18
_MAJOR_SHARE = 0.5  # of all rows: a split so costly to get wrong looks ahead however small it is
_MOST_STARTS = 8
_SETTLING_ROWS = 4096
_STEPPED_VALUES = 2**20  # From here, Lloyd's steps in vector registers beat moving single rows.
_VALUES_PER_ROW = 24  # what a row costs besides its columns
_MOST_STEPS = 60
_FEW_CLOSE_CALLS = 0.02
_TOL = 3e-6
_WORTH_ROUTING = 3e-5  # of a cluster's cost, which moving its borders must save
_SAMPLING_TOL = 0.02  # of a sample's own error, which is about k / rows of the cost
_LOOKAHEAD = 12  # rows
_COUNT, _SQUARES = -2, -1  # The columns that follow a child's sum of (row − guide).


@dataclass(slots=True, eq=False)
class Node:
    """One cluster."""

    start: int
    stop: int
    guide: Floats  # (d,) the centre that drew these rows away from its siblings
    mean: Floats  # (d,)
    squares: float  # the rows' squared distances from `guide`
    lead: float = 0.0  # its share of its parent's gain
    gain: float = 0.0  # how much its own split lowers the squared error
    children: Sequence["Node"] | None = None  # None until tried; empty if all rows are equal

    @property
    def size(self) -> int:
        return self.stop - self.start


def is_wide(rows: int, width: int, branching: int) -> bool:
    """Whether there is enough work to repay a call to the vector kernel and the full search."""
    return branching > 4 and rows * branching * (width + 6) > _WIDE_WORK


class Splitter:
    """Splits the clusters of one tree. A split depends on no other, nor on their order."""

    def __init__(
        self, x: Floats, branching: int, seed: int, sample_size: int | None = None
    ) -> None:
        n = len(x)
        self._x, self._branching, self._seed = x, branching, seed
        self._sample_size = sampling(n, x.shape[1], branching, sample_size)
        self.order = np.arange(n, dtype=np.int32)
        self._sides, self._spare = np.empty(n, np.int32), np.empty(n, np.int32)
        # Beside `order`: each row's squared distance from its cluster's guide.
        self._distances, self._unsorted = np.empty(n), np.empty(n)
        random = np.random.default_rng(seed)
        self._jitter = random.random(min(n, self._sample_size(n)) + 2)
        self._draws = random.random((_MOST_STARTS, branching, 1 if branching == 2 else 3))

        (self.root,) = self._route(0, n, central_row(x)[None].astype(np.float64))

    def split(self, nodes: Sequence[Node], levels_below: int = 0) -> None:
        """Give each node its `children` and `gain`. All those will split for `levels_below`."""
        guides_for = partial(self._guides, levels_below=levels_below)
        for node in nodes:
            node.children = ()
        nodes = [node for node in nodes if node.size > 1 and node.squares > 0]
        nodes.sort(key=lambda node: -node.size)
        large = sum(node.size * (self._x.shape[1] + 8) > SHARED_VALUES for node in nodes)
        for first in range(0, large, LARGE_AT_ONCE):
            batch = nodes[first : min(large, first + LARGE_AT_ONCE)]
            for node, guides in zip(batch, parallel.map_items(guides_for, batch), strict=True):
                self._split(node, guides)
        parallel.map_items(lambda node: self._split(node, guides_for(node)), nodes[large:])

    def realign(self, node: Node) -> None:
        """Suit a node's split to its grandchildren, which must be leaves, unless that is worse."""
        children = node.children or ()
        if len(children) < 2:
            return
        below = [child.children or [child] for child in children]
        guides, (count, cost) = np.array([child.guide for child in children]), _two_levels(node)
        means = [np.array([leaf.mean for leaf in leaves]) for leaves in below]
        members = np.sort(self.order[node.start : node.stop])  # to read memory in its order
        moved, saving = suit_borders(self._x, members, guides, means)
        if not saving > _WORTH_ROUTING * cost:
            return
        self.order[node.start : node.stop] = members
        self._split_twice(node, moved, means)
        new_count, new_cost = _two_levels(node)
        if new_count < count or not new_cost <= cost:
            earlier = [np.array([leaf.guide for leaf in leaves]) for leaves in below]
            self._split_twice(node, guides, earlier)

    def _split_twice(self, node: Node, guides: Floats, below: Sequence[Floats]) -> None:
        """Children get the wrong guides if one draws no row, but then there are fewer leaves."""
        for child, its_guides in zip(self._split(node, guides), below, strict=False):
            self._split(child, its_guides)

    def _split(self, node: Node, guides: Floats) -> list[Node]:
        """Give the node the children that these guides draw, if they are several."""
        children = self._route(node.start, node.stop, guides)
        children = children if len(children) > 1 else []
        for child in children:
            offset = child.mean - node.mean
            child.lead = child.size * float(offset @ offset)
        node.children, node.gain = children, sum(child.lead for child in children)
        return children

    def _guides(self, node: Node, levels_below: int) -> Floats:
        """Centres for the node's rows: the best of several starts on few, settled on more."""
        k, width = self._branching, self._x.shape[1]
        size = min(node.size, self._sample_size(node.size))
        if is_wide(size, width, k):
            rows, weights = self._sample(node, None, size)
            return kmeans(rows, k, effort="fast", weights=weights, seed=self._seed).centers
        # The starts may take about as long as routing the node's rows will.
        few = min(size, max(min(512, 2**19 // width), 32 * k, min(size, node.size // 4) // 16))
        starts = self._draws[: max(2, (_START_WORK // (width + 6) + node.size // 2) // (few * k))]
        rows, weights = self._sample(node, None, few)
        # Single moves lose digits to an offset. This takes it out, and makes no value larger.
        origin = np.clip(0, rows.min(axis=0), rows.max(axis=0)).astype(np.float64)
        rows = rows - origin
        is_major = node.size > _MAJOR_SHARE * len(self._x)
        looks_ahead = levels_below and (is_major or node.size * (width + 6) > _LOOKING_WORK)
        if looks_ahead:
            centers = best_for_two_levels(rows, weights, starts, self._seed)
        else:
            centers = SmallFit(rows, weights, k).best_of(starts, 0.0 if few == node.size else 1e-4)
        some = max(_SETTLING_ROWS, 4 * few)
        for count in [some] * (2 * some < size) + [size] * (few < size):
            tol = _SAMPLING_TOL * k / count if count < node.size else _TOL
            centers, is_done = self._settled(node, origin, count, centers, tol, count == size)
            if is_done:
                break
        if looks_ahead and width == 1 and (leaves := k**levels_below) <= MOST_LEAVES:
            centers = suit_leaves(*self._sample(node, origin, min(size, some)), centers, leaves)
        return np.asarray(centers + origin)

    def _settled(
        self, node: Node, origin: Floats, size: int, centers: Floats, tol: float, is_last: bool
    ) -> tuple[Floats, bool]:
        """A sample's local optimum near `centers`, and whether to stop there.

        Where few rows lie near a boundary, a larger sample would not move it.
        """
        if size * (len(origin) + _VALUES_PER_ROW) < _STEPPED_VALUES or len(centers) <= 2:
            # Rows in float32 stay so: their offset cannot be large for float64 centres.
            shift = origin if self._x.dtype == np.float64 else None
            fit = SmallFit(*self._sample(node, shift, size), len(centers))
            rest = origin if shift is None else 0
            centers = fit.settled(centers + rest, tol) - rest
            return centers, is_last or fit.close_share < _FEW_CLOSE_CALLS
        rows, weights = self._sample(node, None, size)
        # One of these steps saves less than a sweep of single moves does.
        lloyd = Lloyd(rows, centers + origin, weights)
        means = lloyd.run(_MOST_STEPS, tol / 5, momentum=True).means
        is_done = is_last or close_share(nearest_and_rivals(rows, means)[1]) < _FEW_CLOSE_CALLS
        return means - origin, is_done

    def _sample(self, node: Node, origin: Floats | None, size: int) -> tuple[Floats, Floats]:
        """Weighted rows: less `origin` in float64, or else as they are."""
        width, dtype = self._x.shape[1], self._x.dtype if origin is None else np.float64
        rows, weights = np.empty((size + 1, width), dtype), np.empty(size + 1)
        origin = np.zeros(width) if origin is None else origin
        stretch = slice(node.start, node.stop)
        count = _draw(
            self._x, self.order[stretch], self._distances[stretch], node.squares,
            self._jitter, origin, np.empty(size + 1, np.int32), rows, weights,
        )  # fmt: skip
        return rows[:count], weights[:count]

    def _route(self, start: int, stop: int, guides: Floats) -> list[Node]:
        """Send each row of a stretch to its nearest guide, and sort the stretch by guide."""
        x, (k, width) = self._x, guides.shape
        rows, sides = self.order[start:stop], self._sides[start:stop]
        unsorted = self._unsorted[start:stop]
        screened = is_wide(len(rows), width, k)

        def route_block(first: int, last: int) -> Floats:
            block, sums = rows[first:last], np.zeros((k, width + 2))
            if screened:
                sides[first:last] = nearest_centers(x.take(block, axis=0), guides).labels
            _route_rows(x, block, guides, screened, sides[first:last], unsorted[first:last], sums)
            return sums

        block_rows = max(BLOCK_VALUES // width, 16 * k)
        sums = parallel.sum_blocks(route_block, len(rows), block_rows, max_blocks=1024)
        sizes = sums[:, _COUNT].astype(np.int64)
        spare, distances = self._spare[start:stop], self._distances[start:stop]
        _sort_by_side(rows, unsorted, sides, sizes.cumsum() - sizes, spare, distances)
        children = []
        for guide, its_sums, size in zip(guides, sums, sizes.tolist(), strict=True):
            if size:
                mean = guide + its_sums[:_COUNT] / size
                children.append(Node(start, start + size, guide, mean, its_sums[_SQUARES]))
                start += size
        return children


def _two_levels(node: Node) -> tuple[int, float]:
    """How many clusters a node's split and those of its children make, and their cost."""
    leaves = [leaf for child in node.children or () for leaf in child.children or [child]]
    costs = (leaf.squares - leaf.size * np.square(leaf.mean - leaf.guide).sum() for leaf in leaves)
    return len(leaves), float(sum(costs))


@lean_kernel
def _draw(
    x: Floats, members: Ints, distances: Floats, squares: float, jitter: Floats, origin: Floats,
    drawn: Ints, rows: Floats, weights: Floats,
) -> int:  # fmt: skip
    """Fill `rows` with members less `origin`: all that fit, or else a weighted sample.

    Half the chance goes by squared distance, so that no far row is missed (the lightweight coreset
    of Bachem, Lucic and Krause, KDD 2018). One row is drawn from each stretch of equal chance.
    """
    size = len(rows) - 1
    even, far = (1.0, 0.0) if size >= len(members) else (0.5 * size / len(members), 0.5 * size)
    count, stretch, reached, per_square = 0, 0, 0.0, far / max(squares, 1e-300)
    for place in range(len(members)):
        chance = even + per_square * distances[place]
        if chance >= 1:
            weight = 1.0
        else:
            reached += chance
            if reached <= stretch + jitter[stretch]:
                continue
            weight, stretch = 1 / chance, stretch + 1
        drawn[count], weights[count] = members[place], weight
        count += 1
        if count > size:
            break
    for place in range(count):
        fetch_ahead(x, drawn, place + _LOOKAHEAD, count)
        for column in range(x.shape[1]):
            rows[place, column] = x[np.uintp(drawn[place]), column] - origin[column]
    return count


@lean_kernel
def _route_rows(
    x: Floats, rows: Ints, guides: Floats, has_sides: bool, sides: Ints, distances: Floats,
    sums: Floats,
) -> None:  # fmt: skip
    """Find each row's nearest guide, unless `sides` has it, and add the row to its `sums`."""
    width = x.shape[1]
    for place in range(len(rows)):
        fetch_ahead(x, rows, place + _LOOKAHEAD, len(rows))
        row = np.int64(rows[place])
        first = np.int64(sides[place]) if has_sides else 0
        last = first + 1 if has_sides else len(sums)
        side, distance, _, _ = two_nearest(x, row, guides, first, last)
        sides[place], distances[place] = side, distance
        at = np.uintp(side)
        for column in range(width):
            sums[at, column] += x[np.uintp(row), column] - guides[at, column]
        sums[at, _COUNT] += 1
        sums[at, _SQUARES] += distance


@lean_kernel
def _sort_by_side(
    rows: Ints, unsorted: Floats, sides: Ints, places: Ints, spare: Ints, distances: Floats
) -> None:
    """Sort `rows` in place and `unsorted` into `distances`. Each side begins at its `places`."""
    for place in range(len(rows)):
        side = np.uintp(sides[place])
        at = np.uintp(places[side])
        spare[at], distances[at] = rows[place], unsorted[place]
        places[side] += 1
    for place in range(len(rows)):
        rows[place] = spare[place]
