import numpy as np
import pytest

from service.core.runtime import parallel, simd
from service.core.runtime.compiler import kernel


@kernel
def exercise(a, b, out):
    x, y = simd.load(a, 0), simd.load(b, 0)
    two = simd.splat(a.dtype.type(2))
    simd.store(out[0], 0, simd.multiply_add(x - y, x + y, two))
    simd.store(out[1], 0, simd.select(x < y, simd.sqrt(simd.absolute(x)), x * y / two))
    simd.store(out[2], 0, simd.maximum(x, y) - simd.minimum(x, y))
    return simd.lane_sum(x), simd.lane_min(x), simd.lane_max(x), simd.mask_bits(x > y)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_vector_instructions_agree_with_numpy(dtype):
    lanes = simd.VECTOR_BYTES // np.dtype(dtype).itemsize
    a, b = np.random.default_rng(0).normal(size=(2, lanes)).astype(dtype)
    out = np.empty((3, lanes), dtype)
    total, least, most, bits = exercise(a, b, out)
    expected = [a * a - b * b + 2, np.where(a < b, np.sqrt(abs(a)), a * b / 2), abs(a - b)]
    np.testing.assert_allclose(out, expected, rtol=1e-5)
    assert (total, least, most) == pytest.approx((a.sum(), a.min(), a.max()), rel=1e-5)
    assert bits == sum(1 << lane for lane in range(lanes) if a[lane] > b[lane])


def test_blocks_cover_the_range_in_order_whatever_the_thread_count(on_threads):
    one, three = (
        on_threads(threads, lambda: parallel.map_blocks(range, 1003, 10, max_blocks=8))
        for threads in (1, 3)
    )
    assert one == three
    assert [index for block in one for index in block] == list(range(1003))


def test_loops_nest_and_errors_reach_the_caller():
    nested = parallel.map_items(lambda n: parallel.map_items(abs, range(-n, 0)), [1, 2])
    assert nested == [[1], [2, 1]]
    with pytest.raises(ZeroDivisionError):
        parallel.map_items(lambda n: 1 / n, [2, 1, 0])
