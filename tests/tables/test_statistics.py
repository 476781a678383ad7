"""Statistics of columns, against NumPy's."""

import numpy as np
import pytest

from service.tables.statistics import column_statistics


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(7, 3), (5_001, 5), (700_001, 4), (40, 3_000)])
def test_statistics_skip_gaps_and_infinities_however_the_rows_are_cut(shape, dtype):
    x = np.random.default_rng(0).normal(1e3, 5, shape).astype(dtype)
    x[:, :2] = x[:, :2].round()
    x[-1, 1], x[2, 2], x[-2, 2], x[3, 0] = 1000.5, np.nan, np.inf, np.nan
    found = column_statistics(x)

    known = np.where(np.isfinite(x), x, np.nan).astype(np.float64)
    assert found.count.tolist() == np.isfinite(x).sum(axis=0).tolist()
    assert found.infinite.tolist() == np.isinf(x).sum(axis=0).tolist()
    assert found.whole.tolist() == [True] + [False] * (shape[1] - 1)
    np.testing.assert_array_equal(found.low, np.nanmin(known, axis=0))
    np.testing.assert_array_equal(found.high, np.nanmax(known, axis=0))
    np.testing.assert_allclose(found.mean, np.nanmean(known, axis=0), rtol=1e-10)
    np.testing.assert_allclose(found.std, np.nanstd(known, axis=0, ddof=1), rtol=1e-10)
