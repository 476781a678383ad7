import pytest

from benchmarks.deployment import temporary_service


@pytest.fixture(scope="session")
def service():
    """A real `serve` that tests share: `.url`, and an httpx `.client`."""
    with temporary_service() as running:
        yield running
