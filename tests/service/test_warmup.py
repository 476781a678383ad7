import pytest

from service.algorithms.catalog import CATALOG
from service.worker import warmup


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
