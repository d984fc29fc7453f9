"""What Prometheus can scrape."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_FIRST_AUDIO_BUCKETS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5)


class Metrics:
    """Labels come from fixed sets, never from a request."""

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

    def watch(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        Gauge(f"sonant_{name}", meaning, registry=self.registry).set_function(read)

    def watch_engine(self, pid: Callable[[], int]) -> None:
        """Gives nothing while the engine has no process of its own."""
        ProcessCollector("sonant_engine", pid, registry=self.registry)
