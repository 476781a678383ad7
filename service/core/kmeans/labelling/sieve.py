"""Exact nearest centres of wide rows, by a first look in eight bits.

Rows and centres are rounded to bytes, each in steps of its own size. Their products, and the length
of what the rounding lost, bound every distance from below. Only the few centres that the bounds
leave in doubt are measured. Where they leave many, the row is passed over.
"""

from typing import Any, NamedTuple

import numpy as np

from service.core.arrays import Floats, Index, Ints
from service.core.distance.pair import squared_distance
from service.core.kmeans.labelling.direct import UNLABELLED, Answers, record
from service.core.kmeans.labelling.screening import LANES, Frame
from service.core.runtime import byte_products, parallel, simd
from service.core.runtime.compiler import inline_kernel, lean_kernel, spliced_kernel

_BATCH_ROWS = 16
_PANEL = 2 * LANES  # Centres that are multiplied together.
_BLOCK_PRODUCTS = 2**24
_MOST_DOUBTFUL = 16  # A row is passed over once more than one centre in so many is in doubt.

# A stretch of columns is added up in two 16-bit sums, of 64 products each. They may wrap around on
# the way, but end in range if the 64 rounded values of either side are no longer than √32767.
_STRETCH = 128
_LONGEST = 176.0  # before rounding, which adds at most 4
_IN_FIRST_SUM = np.resize(np.array([1, 1, 0, 0], np.float32), LANES)
# Rows are the unsigned side. Two products must fit in 16 bits, which limits the centres.
_ROW_OFFSET, _LARGEST_IN_ROW, _LARGEST_IN_CENTER = 128, 127, 64
_WHOLE_NUMBERS = 1.5 * 2**23  # Added to a float32, this leaves it rounded in the lowest bits.

_FACTS = _STEP, _SQUARE, _LENGTH, _LOSS = range(4)  # Of a row or centre, in the frame's units.
_NEARLY = 1 - 2e-5  # Squared lengths are lowered by more than float32 can err in a bound.
_TINY, _HUGE = 1e-10, 1e30  # Between these, float32 neither underflows nor overflows.


class _Centers(NamedTuple):
    exact: Floats  # (k, d)
    origin: Floats  # (d,)
    scale: float
    words: Ints  # (panels, words, _PANEL)
    starts: Ints  # (panels, stretches, _PANEL) sums that cancel the rows' offset
    facts: Floats  # (_FACTS, padded k)


class _Batch(NamedTuple):
    """One thread's space for `_BATCH_ROWS` rows."""

    values: Floats  # one row, padded to whole vectors
    rounded: Ints  # (rows, padded d) bytes
    words: Ints  # the same, four at a time
    facts: Floats  # (_FACTS, rows)
    scores: Floats  # (rows, padded k) products, and then bounds
    doubts: Ints  # (padded k,)


def suits(n: int, d: int, k: int) -> bool:
    """Whether the products outweigh the rounding, and their totals are exact in float32."""
    return byte_products.AVAILABLE and n >= 256 and 24 < d <= 2**15 and (d - 24) * (k - 48) > 5000


def sift(x: Floats, centers: Floats, answers: Answers) -> None:
    """Fill in the answers, but leave `UNLABELLED` the rows that are passed over."""
    answers.labels.fill(UNLABELLED)
    prepared = _prepare(centers, Frame.around(x, centers))
    if not prepared.facts[_SQUARE, : len(centers)].max() < _HUGE:
        return

    def sift_block(start: int, stop: int) -> None:
        k, width = prepared.facts.shape[1], 4 * prepared.words.shape[1]
        rounded = np.zeros((_BATCH_ROWS, width), np.uint8)
        batch = _Batch(
            np.zeros(width, np.float32), rounded, rounded.view(np.int32),
            np.empty((len(_FACTS), _BATCH_ROWS), np.float32),
            np.empty((_BATCH_ROWS, k), np.float32), np.empty(k, np.int32),
        )  # fmt: skip
        _sift_rows(x, start, stop, prepared, batch, answers)

    batches = max(8, _BLOCK_PRODUCTS // (_BATCH_ROWS * centers.size))
    parallel.map_blocks(sift_block, len(x), _BATCH_ROWS * batches)


def _prepare(centers: Floats, frame: Frame) -> _Centers:
    (k, d), origin, scale = centers.shape, frame.axes[0].astype(np.float64), frame.scale
    rounded = np.zeros((k + -k % simd.WIDE_LANES, d + -d % LANES), np.uint8)
    facts = np.zeros((len(_FACTS), len(rounded)), np.float32)
    facts[_SQUARE] = np.inf
    values = np.zeros(rounded.shape[1], np.float32)
    _round(
        centers, origin, scale, np.int64(_LARGEST_IN_CENTER), np.int64(0), values, rounded, facts
    )
    words = rounded.view(np.int32).reshape(-1, _PANEL, len(values) // 4).transpose(0, 2, 1).copy()
    pairs = words.view(np.int8)[..., ::2].astype(np.int16) + words.view(np.int8)[..., 1::2]
    sums = [
        pairs[:, first : first + _STRETCH // 4].sum(axis=1, dtype=np.int16)
        for first in range(0, words.shape[1], _STRETCH // 4)
    ]
    starts = (np.stack(sums, axis=1) * -_ROW_OFFSET).view(np.int32)
    return _Centers(centers, origin, scale, words, starts, facts)


@lean_kernel
def _round(
    x: Floats, origin: Floats, scale: float, largest: Index, offset: Index, values: Floats,
    rounded: Ints, facts: Floats,
) -> None:  # fmt: skip
    """Round each row of `x` to whole steps, from -`largest` to `largest`, plus `offset`."""
    width, whole = len(values), simd.splat(np.float32(_WHOLE_NUMBERS + offset))
    for row in range(len(x)):
        for column in range(x.shape[1]):
            values[column] = (x[row, column] - origin[column]) * scale
        square = longest = 0.0
        peak = losses = zero = simd.splat(np.float32(0))
        for start in range(0, width, _STRETCH):
            squares = zero
            for at in range(start, min(width, start + _STRETCH), LANES):
                value = simd.load(values, at)
                squares = simd.multiply_add(value, value, squares)
                peak = simd.maximum(simd.absolute(value), peak)
            both, first = (
                simd.lane_sum(squares),
                simd.lane_sum(squares * simd.load(_IN_FIRST_SUM, 0)),
            )
            square, longest = square + both, max(longest, max(first, both - first))
        step = max(_TINY, max(np.sqrt(longest) / _LONGEST, simd.lane_max(peak) / largest))
        per_step = simd.splat(np.float32(1 / step))
        for at in range(0, width, LANES):
            steps = simd.load(values, at) * per_step
            simd.store(rounded, row * width + at, byte_products.low_bytes(steps + whole))
            lost = steps - (steps + whole - whole)
            losses = simd.multiply_add(lost, lost, losses)
        facts[_STEP, row], facts[_SQUARE, row] = step, square * _NEARLY
        facts[_LENGTH, row] = np.sqrt(square)
        facts[_LOSS, row] = 1.001 * step * np.sqrt(simd.lane_sum(losses)) + _TINY


@inline_kernel
def _add_word(sums: Any, words: Ints, at: int, left: Any, right: Any) -> Any:
    """Add four columns of one row to its sums with a panel's two vectors of centres."""
    word = simd.load_splat(words, at)
    return (
        byte_products.add_products(sums[0], word, left),
        byte_products.add_products(sums[1], word, right),
    )


@inline_kernel
def _deposit(sums: Any, products: Floats, at: int, stretch: int) -> None:
    """Add a stretch's sums to those of the stretches before it."""
    left, right = byte_products.total(sums[0]), byte_products.total(sums[1])
    if stretch:
        left, right = left + simd.load(products, at), right + simd.load(products, at + LANES)
    simd.store(products, at, left)
    simd.store(products, at + LANES, right)


@lean_kernel
def _multiply(rows: Ints, panels: Ints, starts: Ints, products: Floats) -> None:
    """The inner products of rounded rows and centres: four rows by a panel at a time."""
    width, k = rows.shape[1], products.shape[1]
    for panel in range(len(panels)):
        for stretch in range(starts.shape[1]):
            start, first = (panel * starts.shape[1] + stretch) * _PANEL, stretch * (_STRETCH // 4)
            for row in range(0, _BATCH_ROWS, 4):
                a = b = c = d = simd.load(starts, start), simd.load(starts, start + LANES)
                for word in range(first, min(width, first + _STRETCH // 4)):
                    here, there = row * width + word, (panel * width + word) * _PANEL
                    left, right = simd.load(panels, there), simd.load(panels, there + LANES)
                    a = _add_word(a, rows, here, left, right)
                    b = _add_word(b, rows, here + width, left, right)
                    c = _add_word(c, rows, here + 2 * width, left, right)
                    d = _add_word(d, rows, here + 3 * width, left, right)
                at = row * k + panel * _PANEL
                _deposit(a, products, at, stretch)
                _deposit(b, products, at + k, stretch)
                _deposit(c, products, at + 2 * k, stretch)
                _deposit(d, products, at + 3 * k, stretch)


@spliced_kernel
def _bound(batch: _Batch, place: int, facts: Floats) -> tuple[float, float]:
    """Turn a row's products into lower bounds on |x − c|² − |x|². Returns two of the least.

    With losses e and f, x·c exceeds the rounded product by at most |e||c| + (|x| + |e|)|f|.
    """
    k, loss = facts.shape[1], batch.facts[_LOSS, place]
    by_product = simd.splat(np.float32(-2 * batch.facts[_STEP, place]))
    by_length = simd.splat(np.float32(-2 * loss))
    by_loss = simd.splat(np.float32(-2 * (batch.facts[_LENGTH, place] + loss)))
    least = none = simd.splat(np.float32(np.inf))
    for at in range(0, k, LANES):
        product = simd.load(batch.scores, place * k + at) * simd.load(facts, _STEP * k + at)
        lower = simd.multiply_add(product, by_product, simd.load(facts, _SQUARE * k + at))
        lower = simd.multiply_add(simd.load(facts, _LENGTH * k + at), by_length, lower)
        lower = simd.multiply_add(simd.load(facts, _LOSS * k + at), by_loss, lower)
        simd.store(batch.scores, place * k + at, lower)
        least = simd.minimum(lower, least)
    first = simd.lane_min(least)
    return first, simd.lane_min(simd.select(least == simd.splat(first), none, least))


@spliced_kernel
def _list_doubts(batch: _Batch, place: int, bar: float) -> int:
    """List the centres whose bound does not exceed `bar`. Returns their number."""
    k, listed, bars = batch.scores.shape[1], 0, simd.splat_wide(np.float32(min(bar, 1e38)))
    for at in range(0, k, simd.WIDE_LANES):
        bits = simd.mask_bits(simd.load_wide(batch.scores, place * k + at) <= bars)
        while bits:
            batch.doubts[np.uintp(listed)] = at + simd.lowest_bit(bits)
            bits, listed = bits & (bits - 1), listed + 1
    return listed


@spliced_kernel
def _choose(
    x: Floats, row: int, centers: _Centers, batch: _Batch, place: int, wants_rival: bool
) -> tuple[int, float, int, float]:
    """The nearest centre and the next of those measured, each with its squared distance.

    The likeliest are measured first, and then all that might still beat them.
    """
    best, least, rival, second = UNLABELLED, np.inf, 0, np.inf
    lowest, low = _bound(batch, place, centers.facts)
    bar = np.float64(low if wants_rival else lowest)
    for _ in range(2):
        listed = _list_doubts(batch, place, bar)
        if listed > len(centers.exact) // _MOST_DOUBTFUL + 2:
            best = UNLABELLED
            break
        for turn in range(listed):
            center = np.int64(batch.doubts[turn])
            batch.scores[place, np.uintp(center)] = np.inf
            distance = squared_distance(x, row, centers.exact, center)
            if distance < least or (distance == least and center < best):
                best, least, rival, second = int(center), distance, best, least
            elif distance < second:
                rival, second = int(center), distance
        bar = least * centers.scale * centers.scale - batch.facts[_SQUARE, place]
    return best, least, rival, second


@lean_kernel
def _sift_rows(
    x: Floats, start: int, stop: int, centers: _Centers, batch: _Batch, answers: Answers
) -> None:
    """Label rows `start` to `stop`, and leave off once most have had to be passed over."""
    labelled = 0
    for first in range(start, stop, _BATCH_ROWS):
        rows = x[first : min(stop, first + _BATCH_ROWS)]
        _round(
            rows, centers.origin, centers.scale, np.int64(_LARGEST_IN_ROW), np.int64(_ROW_OFFSET),
            batch.values, batch.rounded, batch.facts,
        )  # fmt: skip
        _multiply(batch.words, centers.words, centers.starts, batch.scores)
        for place in range(len(rows)):
            if batch.facts[_SQUARE, place] < _HUGE:
                found = _choose(x, first + place, centers, batch, place, len(answers.rivals) > 0)
                record(answers, first + place, found)
                labelled += found[0] != UNLABELLED
        if 2 * labelled < first + len(rows) - start:
            break
