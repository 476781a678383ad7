import numpy as np
import pytest
from scipy.spatial.distance import cdist

from tests.algorithms.jobs import run


def diagnose(x, **request):
    return run("diagnose", x, **request).header.members["diagnosis"]


@pytest.mark.parametrize("width", [1, 3, 20])
def test_uniform_data_meets_the_figures_expected_of_it(width):
    x = np.random.default_rng(0).random((4000, width))
    found = diagnose(x, epsilon=0.1)

    along = (x - x.min(axis=0)) / np.ptp(x, axis=0)
    cells = len(np.unique(np.minimum(along * 10, 9).astype(int), axis=0))
    assert found["shell_share"] == (np.abs(along - 0.5) > 0.45).any(axis=1).mean()
    assert found["uniform_shell_share"] == pytest.approx(1 - 0.9**width)
    assert found["shell_share"] == pytest.approx(found["uniform_shell_share"], abs=0.03)
    assert (found["occupied_cells"], found["occupied_share"]) == (cells, cells / 10**width)
    assert found["hopkins"] == pytest.approx(0.5, abs=0.04)
    assert not found["clumped"]


def test_contrast_fades_as_columns_are_added():
    x = np.random.default_rng(0).normal(size=(400, 500))
    narrow, wide = diagnose(x[:, :2].copy()), diagnose(x)
    distances = np.sort(cdist(x, x), axis=1)[:, 1:]
    assert wide["nearest_distance"] == pytest.approx(np.median(distances[:, 0]))
    assert wide["typical_distance"] == pytest.approx(np.median(distances.mean(axis=1)))
    assert wide["distance_contrast"] < 1.2 < 10 < narrow["distance_contrast"]
    assert any("distances say little" in sentence for sentence in wide["advice"])
    assert wide["redundant_columns"] is None


@pytest.mark.parametrize("dimension", [1, 2, 5])
def test_intrinsic_dimension_sees_through_an_embedding(dimension):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, dimension)) @ rng.normal(size=(dimension, 40))
    assert diagnose(x)["intrinsic_dimension"] == pytest.approx(dimension, rel=0.12)


@pytest.mark.parametrize("width", [2, 10, 100])
def test_blobs_are_clumped_and_one_normal_is_not(width):
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(1000, width))
    assert not diagnose(noise)["clumped"]
    assert diagnose(noise + 10 * np.eye(3, width)[np.arange(1000) % 3])["clumped"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_faulty_columns_and_rows_are_named_and_the_request_mends_them(dtype):
    a, b, c, noise = np.random.default_rng(0).normal(size=(4, 300))
    x = np.column_stack([a, b, a + b, np.full(300, 0.1), 500 * c, b + noise / 100])
    found = diagnose(np.concatenate([x, x[:60]]).astype(dtype))

    assert found["dominant_columns"] == ["x5"]
    assert found["constant_columns"] == ["x4"]
    assert found["redundant_columns"] == ["x3", "x6"]
    assert (found["duplicate_rows"], found["sample_size"]) == (60, 300)
    assert found["suggested_request"] == {
        "algorithm": "choose-k",
        "body": {"dataset_id": "trial", "scale": "standard", "columns": ["x1", "x2", "x5"]},
    }


def test_a_large_offset_changes_no_figure():
    x = np.round(np.random.default_rng(0).normal(size=(300, 3)) * 1024) / 1024
    assert diagnose(x + 1.7e9) == diagnose(x)


@pytest.mark.parametrize("rows", [[[1.0, 2.0]], [[0.0, 1.0], [-0.0, 1.0], [2.0, 1.0]]])
def test_too_few_distinct_rows_leave_the_distances_out(rows):
    found = diagnose(np.array(rows))
    assert found["sample_size"] == len(rows) - found["duplicate_rows"] < 3
    assert found["hopkins"] is found["distance_contrast"] is None


def test_one_far_fill_value_leaves_the_other_rows_apart():
    found = diagnose(np.array([-3.4e38, *np.arange(99) / 7])[:, None])
    assert (found["sample_size"], found["duplicate_rows"]) == (100, 0)
    assert found["nearest_distance"] == pytest.approx(1 / 7)
    assert np.isfinite(found["distance_contrast"])
