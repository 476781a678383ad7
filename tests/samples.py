"""Small inputs that tests of several layers make."""

import io

import numpy as np


def padded(values, width=1, dtype=np.float64):
    """The values as a first column, with zeros beside it: one problem for kernels of any width."""
    return np.pad(np.asarray(values, dtype)[:, None], ((0, 0), (0, width - 1)))


def npy(array):
    """The array as the bytes of a `.npy` file."""
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()
