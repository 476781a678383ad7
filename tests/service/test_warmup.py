import subprocess
import sys

import pytest

from service.algorithms.catalog import CATALOG
from service.algorithms.warmup import run_on_matrix, trial_data
from service.worker import warmup

_REPEAT = """
from numba.core import event
from tests.service.test_warmup import run_usual_trials

with event.install_recorder("numba:compile") as recorder:
    run_usual_trials()
print(*{happening.data["dispatcher"].py_func.__name__ for _, happening in recorder.buffer})
"""


def run_usual_trials():
    for spec in CATALOG.values():
        run_on_matrix(spec, dict(spec.trials[0].parameters), trial_data(spec.trials[0]))


def test_a_second_process_compiles_nothing(pytestconfig):
    run_usual_trials()
    command = [sys.executable, "-c", _REPEAT]
    second = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert (second.returncode, second.stdout.split()) == (0, []), second.stderr


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CLUSTERING_KERNEL_CACHE", str(tmp_path))
    warmup._markers.cache_clear()
    yield
    warmup._markers.cache_clear()


def test_each_route_is_compiled_once_for_a_cache_even_if_one_fails(empty_cache, monkeypatch):
    def compile_route(spec):
        compiled.append(spec.name)
        if len(compiled) == 2:
            raise RuntimeError

    compiled = []
    monkeypatch.setattr(warmup, "warm_up", compile_route)
    assert not warmup.preload()
    while warmup.warm_next():
        pass
    assert not warmup.warm_next()
    assert compiled == list(CATALOG)
