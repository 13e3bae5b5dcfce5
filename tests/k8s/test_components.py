"""What a user opts in to: each file against its schema, and the autoscaler's metric."""

import json
from contextlib import ExitStack

import numpy as np
import pytest
import tritonclient.grpc as triton
import yaml

from support import CHECKOUT, cluster, prometheus, schemas, wait_for
from support.directors import Director
from support.fronts import by_serve, sleeper, tensors, wire
from support.manual import documented
from support.pods import container_of

pytestmark = pytest.mark.slow


def read(name):
    return yaml.safe_load((CHECKOUT / "k8s" / name).read_text())


def misspelt(document, field):
    return json.loads(json.dumps(document).replace(f'"{field}":', f'"{field}x":'))


@pytest.fixture
def rendered(kubectl, tmp_path):
    """With every component, by kind."""
    overlay = cluster.overlay(tmp_path / "k8s", "network-policy", "pod-monitor", "autoscaler")
    return {one["kind"]: one for one in yaml.safe_load_all(kubectl("kustomize", overlay).stdout)}


@pytest.mark.parametrize(
    ("kind", "field"), [("HorizontalPodAutoscaler", "averageValue"), ("NetworkPolicy", "except")]
)
def test_the_api_server_takes_its_own_kinds(kubectl, rendered, kind, field):
    kubectl("apply", "-f-", document=rendered["Namespace"])
    trial = ("create", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "-f-")
    kubectl(*trial, document=rendered[kind])
    assert f"{field}x" in kubectl(*trial, document=misspelt(rendered[kind], field), status=1).stderr


@pytest.mark.parametrize(
    ("check", "document", "field"),
    [
        (schemas.check_pod_monitor, read("pod-monitor/pod-monitor.yaml"), "interval"),
        (schemas.check_kserve, read("kserve/serving-runtime.yaml"), "version"),
        (
            schemas.check_kserve,
            yaml.safe_load(documented("docs/kubernetes.md", "KServe", "yaml")),
            "storageUri",
        ),
    ],
    ids=["PodMonitor", "ServingRuntime", "InferenceService"],
)
def test_a_custom_resource_suits_its_schema(check, document, field):
    check(document)
    with pytest.raises(AssertionError, match=f"{field}x"):
        check(misspelt(document, field))


def test_the_monitor_and_the_policy_name_the_pod_and_its_ports(rendered):
    template = rendered["Deployment"]["spec"]["template"]
    monitor, policy = rendered["PodMonitor"]["spec"], rendered["NetworkPolicy"]["spec"]
    ours = {"matchLabels": template["metadata"]["labels"]}
    assert monitor["selector"] == policy["podSelector"] == ours
    clients, scrapers = ({one["port"] for one in rule["ports"]} for rule in policy["ingress"])
    assert clients | scrapers == {port["name"] for port in container_of(template)["ports"]}
    (scraped,) = monitor["podMetricsEndpoints"]
    assert (scraped["port"], scraped["path"]) == ("metrics", "/metrics")
    assert (scrapers, "metrics" in clients) == ({"metrics"}, False)
    assert {"name": "TRITON_OPEN_METRICS_PORT", "value": "8002"} in container_of(template)["env"]


def test_the_autoscaler_takes_over_the_replicas_and_an_apply_leaves_them(kubectl, tmp_path):
    def replicas():
        return kubectl("get", "-n=triton", "deployment/triton", "-o=jsonpath={..replicas}").stdout

    kubectl("apply", "-k", CHECKOUT / "k8s")
    kubectl(*documented("docs/kubernetes.md", "Autoscaling").replace("\\\n", "").split()[1:])
    overlay = cluster.overlay(tmp_path / "k8s", "autoscaler")
    kubectl("apply", "-k", overlay)
    assert replicas() == "3"
    scaler = json.loads(kubectl("get", "-n=triton", "hpa/triton", "-o=json").stdout)["spec"]
    kubectl(
        "scale", "-n=triton", "{kind}/{name}".format(**scaler["scaleTargetRef"]), "--replicas=5"
    )
    kubectl("apply", "-k", overlay)
    assert replicas() == "5"


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_the_adapters_rule_gives_the_autoscaler_the_queue(triton_env, scratch, protocol):
    (rule,) = read("autoscaler/adapter-values.yaml")["rules"]["custom"]
    (metric,) = read("autoscaler/autoscaler.yaml")["spec"]["metrics"]
    assert metric["pods"]["metric"]["name"] == rule["name"]["as"]
    with Director(triton_env, scratch) as host, ExitStack() as stack:
        # With a key the gateway holds Triton's ports, as it does in a pod.
        gateway = by_serve(host, sleeper("m"), TRITON_ADMIN_KEY="open-sesame")
        ask = prometheus.watching(gateway, namespace="triton", pod="a")
        wait_for(lambda: ask(rule["seriesQuery"]))
        (labels,) = (one["metric"] for one in ask(rule["seriesQuery"]))
        assert rule["resources"]["overrides"].keys() <= labels.keys()
        fields = {"Series": labels["__name__"], "GroupBy": "pod"}
        fields["LabelMatchers"] = 'namespace="triton",pod=~"a|b"'
        query = rule["metricsQuery"].replace("[1m]", "[3s]")  # So that it settles soon.
        for name, text in fields.items():
            query = query.replace(f"<<.{name}>>", text)

        def waiting():
            return {one["metric"]["pod"]: float(one["value"][1]) for one in ask(query)}

        wait_for(lambda: waiting() == {"a": 0})
        client = triton.InferenceServerClient(f"127.0.0.1:{host.ports[1]}")
        tensor = triton.InferInput("INPUT0", [1, 2], "FP32")
        tensor.set_data_from_numpy(np.float32([[0, 600]]))
        for _ in range(10):
            if protocol == "http":
                stack.enter_context(gateway.connect(wire("/v2/models/m/infer", tensors(0, 600))))
            else:
                client.async_infer("m", [tensor], lambda result, error: None)
        wait_for(lambda: waiting() == {"a": 9}, 60)
        assert gateway.metric(labels["__name__"]) == 8
