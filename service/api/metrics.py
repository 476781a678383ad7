"""Prometheus metrics. Requests are this process's own; the rest is the whole installation's."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from prometheus_client import REGISTRY, Counter, Histogram, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from redis.exceptions import RedisError

from service.store.database import DURATION_BOUNDS
from service.store.fleet import Figures, Fleet, Offer

_REQUESTS = Counter("clustering_http_requests", "Requests answered.", ["method", "route", "status"])
_REQUEST_SECONDS = Histogram(
    "clustering_http_request_duration_seconds",
    "Time to answer, any `wait` included.",
    ["method", "route"],
    buckets=(0.001, *DURATION_BOUNDS[:-2]),
)


def count_request(method: str, route: str, status: int, seconds: float) -> None:
    _REQUESTS.labels(method, route, status).inc()
    _REQUEST_SECONDS.labels(method, route).observe(seconds)


async def exposition(fleet: Fleet) -> bytes:
    try:
        installation = _Installation(await fleet.figures(), await fleet.offers())
    except RedisError:
        installation = _Installation(None, [])
    return generate_latest(REGISTRY) + generate_latest(installation)


@dataclass(frozen=True)
class _Installation(Collector):
    figures: Figures | None
    offers: list[Offer]

    def collect(self) -> Iterator[Metric]:
        up = self.figures is not None
        yield GaugeMetricFamily("clustering_redis_up", "Whether Redis answers.", up)
        if self.figures is None:
            return
        threads = sum(offer.threads for offer in self.offers)
        yield GaugeMetricFamily("clustering_workers", "Live workers.", len(self.offers))
        yield GaugeMetricFamily("clustering_worker_threads", "Their threads.", threads)
        yield from _lanes(self.figures)
        yield from _jobs(self.figures)


def _lanes(figures: Figures) -> Iterator[Metric]:
    for name, meaning, member in (
        ("queue_depth", "Queued jobs.", "queued"),
        ("jobs_running", "Running jobs.", "running"),
        ("queue_oldest_wait_seconds", "The longest wait so far.", "oldest_wait_seconds"),
    ):
        gauge = GaugeMetricFamily(f"clustering_{name}", meaning, labels=["lane"])
        for lane, load in figures.lanes.items():
            gauge.add_metric([lane], getattr(load, member))
        yield gauge


def _jobs(figures: Figures) -> Iterator[Metric]:
    ended = CounterMetricFamily("clustering_jobs", "Ended jobs.", labels=["algorithm", "status"])
    for labels, count in figures.ended.items():
        ended.add_metric(labels, count)
    yield ended
    durations = HistogramMetricFamily(
        "clustering_job_duration_seconds", "From start to end.", labels=["algorithm"]
    )
    bounds = [*map(str, DURATION_BOUNDS), "+Inf"]
    for algorithm, counts in figures.durations.items():
        buckets = list(zip(bounds, accumulate(counts), strict=True))
        durations.add_metric([algorithm], buckets, figures.seconds[algorithm])
    yield durations
