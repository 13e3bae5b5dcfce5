"""Debian's Prometheus."""

import json
from urllib.parse import urlencode

from support import CHECKOUT, run, wait_for, write_tree
from triton_dev import CACHE
from triton_dev.ports import reserve_ports
from triton_runtime.base.files import locked
from triton_runtime.client.http import Client, answers


def tools():
    """Debian 13 has promtool in a package of its own, and conda-forge has none."""
    with locked(CACHE / "prometheus.lock"):
        if not (root := CACHE / "prometheus").exists():
            run(CHECKOUT / "scripts/apt-unpack", root, "prometheus", "promtool")
    return root / "usr/bin"


def watching(gateway, key="unused", **labels):
    """Start one that scrapes the gateway. Returns a function from a query to its series."""
    host, target = gateway.host, {"targets": [f"127.0.0.1:{gateway.port}"], "labels": labels}
    job = {"job_name": "triton", "static_configs": [target], "authorization": {"credentials": key}}
    config = {"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}
    file = write_tree(host.root, {"prometheus.yml": json.dumps(config)}) / "prometheus.yml"
    client = Client("127.0.0.1", *reserve_ports(1))
    flags = (f"--config.file={file}", f"--storage.tsdb.path={host.root}/series")
    host.start(tools() / "prometheus", *flags, f"--web.listen-address=127.0.0.1:{client.port}")
    wait_for(lambda: answers(client.url("/-/ready")))
    return lambda text: client.call(f"/api/v1/query?{urlencode({'query': text})}")["data"]["result"]
