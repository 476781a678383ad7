"""Uploading and preparing tables without the service around them."""

import itertools

import pytest

from service.contract.dataset import ReadOptions
from service.contract.parameters import JobParameters
from service.contract.problem import ProblemError
from service.tables.features.fitting import prepare
from service.tables.features.plan import plan_features
from service.tables.parsing.ingest import ingest_file
from service.tables.table import Table


@pytest.fixture(scope="session")
def upload(tmp_path_factory):
    """Ingest text or bytes, and open the stored table."""
    root, numbers = tmp_path_factory.mktemp("uploads"), itertools.count()

    def ingest(content, *, max_bytes=1 << 30, max_columns=65536, **options):
        folder = root / str(next(numbers))
        folder.mkdir()
        path = folder.with_suffix(".upload")
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        summary = ingest_file(
            path, ReadOptions(**options), folder, max_bytes=max_bytes, max_columns=max_columns
        )
        table = Table.open(folder)
        assert table.summary == summary
        assert {file.name for file in folder.iterdir()} <= {"table.bin", "cells.arrow"}
        return table

    return ingest


@pytest.fixture(scope="session")
def plan():
    def make(table, encoding="numeric", reserved=None, **parameters):
        request = JobParameters(dataset_id="table", **parameters)
        return plan_features(table.summary, request, encoding, reserved or {})

    return make


@pytest.fixture(scope="session")
def fit(plan, tmp_path_factory):
    """Plan and prepare a table's features."""
    scratch = tmp_path_factory.mktemp("scratch")
    return lambda table, *args, **kwargs: prepare(table, plan(table, *args, **kwargs), scratch)


@pytest.fixture(scope="session")
def refusal(tmp_path_factory):
    """The detail of the problem with which a call is refused."""

    def refused(code, call, *args, **kwargs):
        with pytest.raises(ProblemError) as caught:
            call(*args, **kwargs)
        problem = caught.value.problem
        assert problem.code == code, problem.detail
        assert problem.status == (413 if code == "upload_too_large" else 422)
        assert str(tmp_path_factory.getbasetemp()) not in problem.detail
        return problem.detail

    return refused
