"""Principal axes and coordinates, against a full decomposition."""

import numpy as np
import pytest

from service.core.distance.space import coordinate_space
from service.core.projection import principal_axes, principal_coordinates


@pytest.mark.parametrize(("width", "rank"), [(5, 5), (150, 150), (150, 3)])
def test_leading_axes_and_coordinates_are_those_of_the_singular_vectors(width, rank):
    random = np.random.default_rng(0)
    x = random.normal(size=(120, rank)) * 0.7 ** np.arange(rank) @ random.normal(size=(rank, width))
    x -= x.mean(axis=0)
    left, lengths, _ = np.linalg.svd(x, full_matrices=False)
    axes, shares = principal_axes(x, 3)
    for points, its_shares in (x @ axes, shares), principal_coordinates(coordinate_space(x), 3):
        np.testing.assert_allclose(np.abs(points), np.abs(left * lengths)[:, :3], atol=1e-6)
        np.testing.assert_allclose(its_shares, lengths[:3] ** 2 / (lengths @ lengths))
