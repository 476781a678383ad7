"""What must hold for every route in the catalog, on each of its trials."""

import numpy as np
import orjson
import pytest

from service.algorithms import usage
from service.algorithms.catalog import CATALOG
from service.algorithms.model import Model
from service.algorithms.warmup import run_on_matrix, trial_data
from service.contract.parameters import InlineRows
from service.contract.problem import ProblemError
from service.contract.result import Result
from service.core.runtime import parallel

TRIALS = [
    pytest.param(spec, trial, id=f"{spec.name}-{number}")
    for spec in CATALOG.values()
    for number, trial in enumerate(spec.trials)
]
USUAL_TRIALS = [pytest.param(spec, spec.trials[0], id=spec.name) for spec in CATALOG.values()]
CLUSTERING_TRIALS = [trial for trial in USUAL_TRIALS if "k" in trial.values[1].parameters]


def as_json(model):
    return orjson.dumps(model.result("/v1/jobs/j"), option=orjson.OPT_SERIALIZE_NUMPY)


def run_on(threads, spec, request, x):
    parallel.set_threads(threads)
    try:
        return run_on_matrix(spec, dict(request), x)
    finally:
        parallel.set_threads(2)


@pytest.mark.parametrize(("spec", "trial"), TRIALS)
def test_a_stored_answer_is_complete_repeatable_and_predicts_its_own_rows(spec, trial, tmp_path):
    x = trial_data(trial)
    content = run_on(3, spec, trial.parameters, x).file_content()
    (tmp_path / "model").write_bytes(b"".join(content))
    model = Model.open(tmp_path / "model")

    answer = as_json(model)
    result = Result.model_validate_json(answer, extra="forbid")
    assert orjson.loads(answer) == orjson.loads(as_json(run_on(1, spec, trial.parameters, x)))
    for info in result.arrays:
        array = model.array(info.name)
        assert list(array.shape) == info.shape
        assert np.isfinite(array).all(), info.name

    if result.labels is None:
        return
    labels = np.array(result.labels)
    assert np.bincount(labels[labels >= 0], minlength=result.k).tolist() == result.sizes
    if "predict" in model.abilities and trial.parameters.get("metric") != "shared_fraction":
        rows = x[:200].tolist()
        if "labels" in (together := usage.predict(model, InlineRows(data=rows))):
            singly = [usage.predict(model, InlineRows(data=[row]))["labels"][0] for row in rows[:9]]
            assert singly == together["labels"][:9].tolist()
            if not {"group_column", "job_id"} & trial.parameters.keys():
                assert together["labels"].tolist() == result.labels[:200]


@pytest.mark.parametrize(("spec", "trial"), USUAL_TRIALS)
def test_a_large_offset_changes_no_label(spec, trial):
    x = np.round(trial_data(trial) * 1024) / 1024  # so that the shifted values are exact
    near, far = (run_on_matrix(spec, dict(trial.parameters), x + shift) for shift in (0, 1.7e9))
    assert near.header.arrays == far.header.arrays
    if near.has("labels"):
        np.testing.assert_array_equal(near.array("labels"), far.array("labels"))


@pytest.mark.parametrize(("spec", "trial"), USUAL_TRIALS)
def test_values_whose_squares_overflow_are_refused_by_column(spec, trial):
    x = trial_data(trial)
    x[:, 1] *= 1e200
    with pytest.raises(ProblemError) as refusal:
        run_on_matrix(spec, dict(trial.parameters), x)
    assert "x2" in refusal.value.problem.detail


@pytest.mark.parametrize(("spec", "trial"), CLUSTERING_TRIALS)
def test_more_clusters_than_rows_is_refused(spec, trial):
    with pytest.raises(ProblemError) as refusal:
        run_on_matrix(spec, {**trial.parameters, "k": 21}, trial_data(trial)[:20])
    assert refusal.value.problem.status == 422


@pytest.mark.parametrize("width", [1, 2, 16, 128])
@pytest.mark.parametrize(
    "spec",
    [spec for spec in CATALOG.values() if spec.has_centers and "k" in spec.trials[0].parameters],
    ids=lambda spec: spec.name,
)
def test_three_distinct_points_give_three_clusters_and_a_warning(spec, width):
    x = np.zeros((60, width))
    x[:, 0] = np.repeat([0.0, 4.0, 10.0], 20)
    model = run_on_matrix(spec, {**spec.trials[0].parameters, "k": 5}, x)
    assert model.array("sizes").tolist() == [20, 20, 20]
    assert len(np.unique(model.array("centers"), axis=0)) == 3
    assert "fewer_clusters" in [warning.code for warning in model.warnings]
