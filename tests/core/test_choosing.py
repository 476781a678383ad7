"""The criteria for k, against their definitions."""

import numpy as np
import pytest
from scipy.stats import norm

from service.core.choosing import gap
from service.core.choosing.criteria import first_near_peak, kmeans_bic, knees
from service.core.choosing.gap import gap_statistic
from service.core.choosing.valleys import valley_evidence


def test_a_knee_is_a_fall_over_the_mean_of_the_next_three():
    found = knees(-np.cumsum([0.0, 4, 6, 1, 2, 3, 1]))
    np.testing.assert_allclose(found, [np.nan, 4 / 3, 3, 1 / 2, 1, 3, np.nan])


def test_the_gap_picks_the_first_k_within_an_error_of_its_peak():
    assert first_near_peak(np.array([0, 0.5, 0.92, 1, 0.95]), np.full(5, 0.1)) == 2


def test_the_bic_is_that_of_round_normals_with_one_variance():
    x, labels = np.random.default_rng(0).normal(size=(30, 3)), np.repeat([0, 1], [10, 20])
    gaps = x - np.array([x[:10].mean(axis=0), x[10:].mean(axis=0)])[labels]
    sizes, cost = np.bincount(labels), np.square(gaps).sum()
    likelihood = norm.logpdf(gaps, 0, np.sqrt(cost / x.size)).sum() + sizes @ np.log(sizes / 30)
    assert kmeans_bic(cost, sizes, 3) == pytest.approx(-2 * likelihood + 8 * np.log(30))


def test_gaps_and_valleys_show_two_groups_and_not_an_even_spread():
    even, labels = np.linspace(-1, 1, 400)[:, None], np.repeat([0, 1], 200)
    parted = even + 2 * np.sign(even)
    for points, is_parted in (even, False), (parted, True):
        gaps = gap_statistic(points, 3, seed=0)
        assert gaps.values[0] == 0
        assert (gaps.values[1] > 3 * gaps.errors[1]) == is_parted
        assert (valley_evidence(points, labels) > 1) == is_parted


@pytest.mark.parametrize(("rows", "width"), [(1, 1), (2, 1), (33, 32), (200, 5)])
def test_references_have_the_given_axes_exactly(rows, width):
    lengths = np.geomspace(1, 1e-5, width) * (rows > 1)
    boxes = gap._boxes(7, rows, lengths, np.random.default_rng(0))
    np.testing.assert_allclose(boxes.mean(axis=1), 0, atol=1e-9)
    for box in boxes:
        np.testing.assert_allclose(box.T @ box, np.diag(lengths**2), atol=1e-6)


def test_references_are_drawn_until_a_gap_is_beyond_doubt(monkeypatch):
    counts, boxes = [], gap._boxes
    monkeypatch.setattr(gap, "_boxes", lambda *given: counts.append(given[0]) or boxes(*given))
    even = np.linspace(-1, 1, 400)[:, None]
    for parting, expected in (0, 7), (0.06, 19), (9, 3):
        counts.clear()
        gap_statistic(even + parting * np.sign(even), 3, seed=0)
        assert sum(counts) == expected
