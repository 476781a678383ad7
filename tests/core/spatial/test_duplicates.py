import numpy as np
import pytest

from service.core.spatial.duplicates import distinct_rows, first_copies


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.uint64])
@pytest.mark.parametrize("width", [1, 3])
def test_each_row_is_traced_to_its_first_copy(width, dtype):
    x = np.random.default_rng(0).integers(0, 12, size=(5000, width)).astype(dtype)
    _, firsts, places = np.unique(x, axis=0, return_index=True, return_inverse=True)
    np.testing.assert_array_equal(first_copies(x), firsts[places])
    rows, found = distinct_rows(x)
    np.testing.assert_array_equal(rows, np.sort(firsts))
    np.testing.assert_array_equal(x[rows][found], x)


def test_the_sign_of_zero_counts_in_words_but_not_in_numbers():
    x = np.array([[0.0, np.nan], [-0.0, np.nan]])
    assert first_copies(x).tolist() == first_copies(x.astype(np.float32)).tolist() == [0, 0]
    assert first_copies(x.view(np.uint64)).tolist() == [0, 1]
