import pytest

from service.core.runtime import parallel


@pytest.fixture(autouse=True, scope="session")
def two_threads():
    parallel.set_threads(2)


@pytest.fixture
def on_threads():
    """Return `compute()` as run on a given number of threads."""

    def run(threads, compute):
        parallel.set_threads(threads)
        try:
            return compute()
        finally:
            parallel.set_threads(2)

    return run
