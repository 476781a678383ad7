"""Admission's estimate is never under a large job's peak, and at most twice it."""

import sys
import tracemalloc

import numpy as np
import pytest

from service.algorithms.catalog import CATALOG
from service.algorithms.spec import Trial
from service.algorithms.steps.admission import Limits, admit
from service.algorithms.steps.running import run
from service.algorithms.warmup import run_on_matrix, trial_data
from service.core.runtime import parallel
from service.tables.parsing.inline import matrix_table
from tests.algorithms.jobs import predict

# Each needs 100 MB or more, beside which the estimates' fixed allowances are small.
LARGE_JOBS = [
    ("kmeans", Trial({"k": 3, "effort": "fast"}, 4_500_000, 2)),
    ("kmeans", Trial({"k": 3, "effort": "fast", "scale": "robust"}, 4_500_000, 2)),
    ("kmeans", Trial({"k": 3, "effort": "fast", "metric": "cosine"}, 100_000, 128)),
    ("agglomerative", Trial({"k": 3}, 1_000_000, 2)),
    ("agglomerative", Trial({"k": 3, "linkage": "average"}, 5_500, 2)),
    ("mvn", Trial({"job_id": "source"}, 5_000_000, 2)),
    ("mvn", Trial({"scale": "robust"}, 7_000_000, 2)),
    ("mvn", Trial({}, 1_300, 2_000)),
    ("gaussian-mixture", Trial({"k": 3}, 1_500_000, 2)),
    ("gaussian-mixture", Trial({"k": 8, "effort": "plain", "missing": "drop"}, 600_000, 2)),
    ("soft-kmeans", Trial({"k": 3}, 2_000_000, 2)),
    ("hierarchical-kmeans", Trial({"branching": 3, "depth": 2}, 6_000_000, 2)),
    ("hierarchical-kmeans", Trial({"branching": 8, "depth": 2}, 1_200_000, 8)),
    ("kmedoids", Trial({"k": 3}, 5_000, 2)),
    ("kmedoids", Trial({"k": 3, "effort": "fast", "sample_size": 2_000}, 1_200_000, 2)),
    ("divisive", Trial({"k": 5}, 3_000_000, 2)),
    ("divisive", Trial({"k": 64}, 2_000_000, 16)),
    ("threshold", Trial({"max_distance": 0.1}, 2_000_000, 2)),
    ("threshold", Trial({"max_distance": 1e-9}, 1_000_000, 4)),  # a cluster for every row
    ("mean-shift", Trial({"bandwidth": 2.0}, 2_500_000, 2)),
    ("mean-shift", Trial({"bandwidth": 1e-6}, 4_000, 384)),  # a cluster for every row
    ("quantize", Trial({"k": 8, "subspaces": 4}, 2_000_000, 8)),
    ("choose-k", Trial({"k_max": 3, "effort": "fast"}, 3_500_000, 2)),
    ("evaluate", Trial({"job_id": "source", "sample_size": 2_000}, 4_500_000, 2)),
    ("hdbscan", Trial({"min_cluster_size": 15}, 300_000, 2)),
    ("diagnose", Trial({}, 4_000_000, 4)),
    ("assign", Trial({"job_id": "source"}, 4_500_000, 2)),
]


def test_every_route_has_a_large_job():
    assert {name for name, _ in LARGE_JOBS} == CATALOG.keys()


@pytest.mark.parametrize(("name", "trial"), LARGE_JOBS, ids=[name for name, _ in LARGE_JOBS])
def test_the_estimate_is_between_the_peak_and_twice_it(name, trial, tmp_path):
    parallel.set_threads(2)
    spec, request, x = CATALOG[name], dict(trial.parameters), trial_data(trial)
    if "missing" in request:
        x[0, 0] = np.nan
    # The compiler's memory is not the job's, and some kernels are loaded only for many rows.
    run_on_matrix(spec, request, x[: max(1200, len(x) // 10)])
    parameters = spec.parameters.model_validate({"dataset_id": "large", **request})
    sources = {
        field: run_on_matrix(CATALOG["kmeans"], {"k": 3, "effort": "fast"}, x)
        for field in parameters.source_jobs()
    }
    check_estimate(spec, parameters, x, sources, tmp_path)


def test_assign_counts_memberships_that_its_source_did_not_store(tmp_path):
    x = trial_data(Trial({}, 200_000, 2))
    groups = np.column_stack([x[:1200], np.arange(1200) % 40])
    source = run_on_matrix(CATALOG["mvn"], {"group_column": "x3"}, groups)
    parameters = CATALOG["assign"].parameters(dataset_id="large", job_id="source")
    predict(source, groups[:9])  # The compiler's memory is not the job's.
    check_estimate(CATALOG["assign"], parameters, x, {"job_id": source}, tmp_path)


def check_estimate(spec, parameters, x, sources, tmp_path):
    table, limits = matrix_table(x), Limits(sys.maxsize)
    estimate = admit(spec, parameters, table.summary, sources, limits).memory_bytes

    tracemalloc.start()
    try:
        run(spec, parameters, table, sources, tmp_path, limits).file_content()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak <= estimate <= 2 * peak
