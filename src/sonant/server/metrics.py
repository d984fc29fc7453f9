"""What Prometheus can scrape. Labels come from fixed sets, never from a request."""

from collections.abc import Iterable

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    Metric,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import GaugeMetricFamily

_FIRST_AUDIO_BUCKETS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5)
_NOT_SUMS = ("_created", "_start_time_seconds", "_max_fds")


class Metrics:
    """One front end's."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "sonant_requests", "HTTP requests and sockets", ["route", "status"], registry=registry
        )
        self.speeches = Counter(
            "sonant_speeches", "Texts asked for", ["protocol", "outcome"], registry=registry
        )
        self.audio = Counter("sonant_audio_seconds", "Audio made", registry=registry)
        self.first_audio = Histogram(
            "sonant_first_audio_seconds",
            "From a request to its first audio",
            buckets=_FIRST_AUDIO_BUCKETS,
            registry=registry,
        )


def of_host(active: int, queued: int, capacity: int, loaded: int, engine_pid: int) -> list[Metric]:
    return [
        GaugeMetricFamily("sonant_active_streams", "Streams that are admitted", active),
        GaugeMetricFamily("sonant_queued_streams", "Streams that wait for that", queued),
        GaugeMetricFamily("sonant_seats", "The default model's streams that fit at once", capacity),
        GaugeMetricFamily("sonant_model_loaded", "Models in memory", loaded),
        # This gives nothing while the engine has no process of its own.
        *ProcessCollector("sonant_engine", lambda: engine_pid, registry=None).collect(),
    ]


def total(*parts: Iterable[Metric]) -> list[Metric]:
    """Adds up several processes' metrics."""
    families: dict[str, Metric] = {}
    values: dict[tuple[str, str, tuple[tuple[str, str], ...]], list[float]] = {}
    for family in (family for part in parts for family in part):
        families.setdefault(family.name, Metric(family.name, family.documentation, family.type))
        for sample in family.samples:
            key = family.name, sample.name, tuple(sample.labels.items())
            values.setdefault(key, []).append(sample.value)
    for (family_name, name, labels), each in values.items():
        value = min(each) if name.endswith(_NOT_SUMS) else sum(each)
        families[family_name].add_sample(name, dict(labels), value)
    return list(families.values())


def render(families: list[Metric]) -> bytes:
    return generate_latest(_Collected(families))


class _Collected:
    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> list[Metric]:
        return self._families
