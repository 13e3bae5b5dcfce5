"""The gateway's own Prometheus metrics. docs/monitoring.md lists them."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache

import prometheus_client as prometheus
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from triton_runtime.server.live import health
from triton_runtime.server.pool.group import InstanceSnapshot

BUCKETS = (0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
# By name: its type and its help.
OF_THE_MOMENT = {
    "triton_gateway_connections": ("gauge", "Open connections"),
    "triton_gateway_active_requests": ("gauge", "Requests that are waiting or being answered"),
    "triton_gateway_queue_depth": ("gauge", "Calls that wait in the gateway for their turn"),
    "triton_server_up": ("gauge", "Whether Triton answers"),
    "triton_server_restarts": ("counter", "Times that the supervisor has restarted Triton"),
    "triton_model_ready": ("gauge", "Whether the model can answer"),
    "triton_model_info": ("gauge", "The model's health, and the hash of what is loaded"),
    "triton_model_update_failed": ("gauge", "Whether its last load failed while an older answers"),
    "triton_model_repairs": ("counter", "Times that the model was replaced"),
}

Sample = tuple[str, dict[str, str], float]


def instance_samples(
    snapshot: InstanceSnapshot, waiting: Mapping[str, int], is_labelled: bool
) -> Iterator[Sample]:
    """Yield the samples of one Triton. `waiting` is the depth of each model's queue."""
    own = {"triton_instance": snapshot.name} if is_labelled else {}
    repairs = snapshot.supervisor.repairs
    yield "triton_server_up", own, snapshot.problem is None
    yield "triton_server_restarts", own, snapshot.supervisor.restarts
    shown = [pair for pair in snapshot.models if pair[0].state != health.NOT_LOADED]
    for model, (sha256, _) in shown:
        labels = own | {"model": model.name, "version": model.version or ""}
        yield "triton_model_ready", labels, model.state == health.READY
        yield "triton_model_info", labels | {"health": model.state, "sha256": sha256 or ""}, 1
        yield "triton_model_update_failed", labels, bool(model.failed_update)
    # From zero, or Prometheus would not see the first repair as an increase.
    for name in sorted({model.name for model, _ in shown} | repairs.keys()):
        counts = repairs[name].counts if name in repairs else {}
        yield "triton_gateway_queue_depth", own | {"model": name}, waiting.get(name, 0)
        for cause in (health.DEAD, health.HUNG):
            labels = own | {"model": name, "cause": cause}
            yield "triton_model_repairs", labels, counts.get(cause, 0)


class _Moment(Collector):
    def __init__(self, samples: Sequence[Sample]) -> None:
        self._samples = samples

    def collect(self) -> list[Metric]:
        families = {name: Metric(name, text, kind) for name, (kind, text) in OF_THE_MOMENT.items()}
        for name, labels, value in self._samples:
            suffix = "_total" if families[name].type == "counter" else ""
            families[name].add_sample(name + suffix, labels, float(value))
        return list(families.values())


class Metrics:
    def __init__(self) -> None:
        prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        requests = prometheus.Counter(
            "triton_gateway_requests",
            "Requests that have ended. Status 499 is a client that left",
            ("route", "model", "status"),
            registry=registry,
        )
        seconds = prometheus.Histogram(
            "triton_gateway_request_seconds",
            "From a request's headers to the end of a successful answer",
            ("route", "model"),
            registry=registry,
            buckets=BUCKETS,
        )
        tokens = prometheus.Counter(
            "triton_gateway_tokens", "Tokens that were run", ("model", "kind"), registry=registry
        )
        self._truncated = prometheus.Counter(
            "triton_gateway_truncated_inputs",
            "Texts that were cut at the model's length",
            ("model",),
            registry=registry,
        )
        # Finding a series by its labels costs more than counting.
        self._requests, self._seconds = cache(requests.labels), cache(seconds.labels)
        self._tokens = cache(tokens.labels)

    def count_request(self, route: str, model: str, status: int, seconds: float) -> None:
        self._requests(route, model, status).inc()
        if status < 400:
            self._seconds(route, model).observe(seconds)

    def count_tokens(self, model: str, prompt: int, completion: int) -> None:
        for kind, count in (("prompt", prompt), ("completion", completion)):
            if count:
                self._tokens(model, kind).inc(count)

    def count_truncated(self, model: str, count: int) -> None:
        self._truncated.labels(model).inc(count)

    def page(
        self, of_instances: Sequence[Sample], active: Mapping[str, int], connections: int
    ) -> str:
        samples: list[Sample] = [("triton_gateway_connections", {}, connections)]
        samples += [("triton_gateway_active_requests", {"model": m}, active[m]) for m in active]
        samples += of_instances
        return b"".join(
            map(prometheus.generate_latest, (self._registry, _Moment(samples)))
        ).decode()
