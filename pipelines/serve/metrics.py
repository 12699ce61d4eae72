"""Prometheus metrics. Each process has its own registry, and a scrape of any gateway merges them all."""

from collections.abc import Iterable
from dataclasses import dataclass
from http import HTTPStatus

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector, generate_latest

_LATENCY_BUCKETS_S = (0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


class ProcessMetrics(CollectorRegistry):
    """The metrics of one gateway or detector replica, with its memory and CPU time."""

    def __init__(self, role: str, replica: str) -> None:
        super().__init__()
        ProcessCollector(registry=self)
        self._labels = {"role": role, "replica": replica}

    def take_snapshot(self) -> list[Metric]:
        """Return the current values with `role` and `replica` labels, so that a restart begins a new series."""
        families = list(self.collect())
        for family in families:
            family.samples = [
                sample._replace(labels=sample.labels | self._labels)
                for sample in family.samples
                if not sample.name.endswith("_created")
            ]
        return families


class RequestMetrics:
    """Counts the upload requests of one gateway in `registry`."""

    def __init__(self, registry: CollectorRegistry) -> None:
        self.ongoing_count = 0
        self._requests = Counter("east_requests", "Upload requests.", ["status", "error_code"], registry=registry)
        self._successes = self._requests.labels(HTTPStatus.OK.value, "")
        self._latency = Histogram(
            "east_request_seconds", "Latency of successful requests.", buckets=_LATENCY_BUCKETS_S, registry=registry
        )

    def record_success(self, latency_s: float) -> None:
        """Count a request with status 200, and its latency."""
        self._successes.inc()
        self._latency.observe(latency_s)

    def record_error(self, status: HTTPStatus, error_code: str) -> None:
        """Count a rejected or failed request."""
        self._requests.labels(status.value, error_code).inc()


@dataclass
class _StaticCollector:
    families: Iterable[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


def format_metrics(snapshots: Iterable[list[Metric]]) -> bytes:
    """Merge `snapshots` by metric family and encode them in Prometheus's text format."""
    merged: dict[str, Metric] = {}
    for snapshot in snapshots:
        for family in snapshot:
            if merged.setdefault(family.name, family) is not family:
                merged[family.name].samples += family.samples
    return generate_latest(_StaticCollector(merged.values()))
