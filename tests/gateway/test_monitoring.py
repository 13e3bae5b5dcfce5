"""The access log, and the metrics as a real Prometheus sees them."""

import json
import re

import pytest

from support import CHECKOUT, prometheus, python_model, run, wait_for, write_tree
from support.fronts import EVERY_WAY, by_director, by_run, tensors, with_minilm
from support.llms import llm

pytestmark = pytest.mark.slow

ALERTS = CHECKOUT / "monitoring/alerts.yml"
CHAT = {"model": "llm", "messages": [{"role": "user", "content": "say(private words)"}]}


def test_every_alert_passes_its_test():
    cases = CHECKOUT / "tests/gateway/alerts_test.yml"
    run(prometheus.tools() / "promtool", "test", "rules", cases)
    tested = set(re.findall(r"alertname: (\w+)", cases.read_text()))
    assert tested == set(re.findall(r"alert: (\w+)", ALERTS.read_text()))


@pytest.mark.parametrize("start", [by_run, by_director])
def test_every_query_of_the_dashboard_and_series_of_the_alerts_has_data(host, start):
    gateway = start(with_minilm(host), llm("llm"), TRITON_OPENAI_API_KEY="open-sesame")
    ask = prometheus.watching(gateway, "open-sesame")

    def found(query):
        for name, value in (("$model", ".*"), ("$__rate_interval", "1m"), ("$__range", "1h")):
            query = query.replace(name, value)
        return [one["metric"] for one in ask(query) if one["value"][1] != "NaN"]

    def lacking(queries):
        key = "Authorization: Bearer open-sesame"
        gateway.ask("/v1/chat/completions", CHAT, key)
        gateway.ask("/v1/embeddings", {"model": "minilm", "input": "a"}, key)
        gateway.ask("/v1/embeddings", {})
        return [query for query in queries if not found(query)]

    panels = json.loads((CHECKOUT / "monitoring/dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    queries += re.findall(r"triton_\w+", ALERTS.read_text())
    wait_for(lambda: not lacking(queries), 60)
    (labels,) = found('nv_inference_count{model="llm"}')
    assert labels.get("triton_instance") == ("cpu" if start is by_director else None)


@pytest.mark.parametrize("start", EVERY_WAY)
def test_a_request_is_counted_and_has_one_line_with_its_id_and_no_body(host, start):
    host.variables["TRITON_LOG_FORMAT"] = "json"
    stored = write_tree(host.root / "source", python_model("m", "x")) / "m"
    sha256 = host.run("triton-runtime", "models", "add", "m", stored).stdout.strip()
    gateway = start(host, llm("llm"))
    answers = [
        gateway.ask("/v1/chat/completions", CHAT | {"n": 2}, "X-Request-Id: mine-1"),
        gateway.ask("/v2/models/m/infer", tensors(1, 2), 'X-Request-Id: not "plain"'),
        gateway.ask("/v1/embeddings", {"model": "absent", "input": "private words"}),
        gateway.ask("/private%0Aline?words"),
    ]
    ids = [answer.headers["X-Request-Id"] for answer in answers]
    assert (ids[0], {len(one) for one in ids[1:]}, len(set(ids))) == ("mine-1", {24}, 4)
    gateway.started.said(ids[-1])
    objects = (json.loads(line) for line in gateway.started.log.splitlines() if line[:1] == "{")
    lines = [line for line in objects if line.get("request_id") in ids]
    assert [(one["route"], one["model"], one["status"], one["bytes"]) for one in lines] == [
        ("/v1/chat/completions", "llm", 200, len(answers[0].body)),
        ("/v2/models/{model}/infer", "m", 200, len(answers[1].body)),
        ("/v1/embeddings", None, 404, len(answers[2].body)),
        ("other", None, 404, len(answers[3].body)),
    ]
    assert "words" not in gateway.started.log

    usage = json.loads(answers[0].body)["usage"]
    for kind in ("prompt", "completion"):
        assert gateway.metric("triton_gateway_tokens_total", kind=kind) == usage[f"{kind}_tokens"]
    chats = {"route": "/v1/chat/completions", "model": "llm"}
    assert gateway.metric("triton_gateway_request_seconds_count", **chats) == 1
    assert gateway.metric("triton_model_info", model="m", health="ready", sha256=sha256) == 1
    assert "absent" not in gateway.ask("/metrics").body


def test_the_metrics_outlive_triton_and_count_its_restarts(host):
    hold = host.root / "hold"
    waiting = f"import os, time\nwhile os.path.exists('{hold}'): time.sleep(0.05)"
    gateway = by_run(host, python_model("m", "x", waiting))
    hold.touch()
    gateway.started.server.kill()
    wait_for(lambda: gateway.metric("triton_server_restarts_total") == 1)
    assert (gateway.metric("triton_server_up"), gateway.infer("m", 1, 2).status) == (0, 503)
    hold.unlink()
    wait_for(lambda: gateway.metric("triton_model_ready") == 1)
    assert re.search(r"Z 127.0.0.1 POST /v2/models/m/infer 503 [\d.]+ms", gateway.started.log)
