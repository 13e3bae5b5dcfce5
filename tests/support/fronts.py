"""The three ways to get a gateway, and clients that misbehave."""

import http.client
import json
import socket
import ssl
from collections import namedtuple

import psutil
from prometheus_client.parser import text_string_to_metric_families

from support import python_model, run, write_tree
from support.hosts import alive
from triton_runtime.base.files import directories_in
from triton_runtime.host import processes

Answer = namedtuple("Answer", "status headers body")

# It notes each input's first number, and then sleeps for the second.
SLEEPER = (
    "work(x)",
    """
import pathlib, time
def work(x):
    with (pathlib.Path.home() / "ran").open("a") as file:
        print(int(x[0][0]), file=file)
    time.sleep(float(x[0][1]))
    return x
""",
)


def sleeper(name):
    return python_model(name, *SLEEPER)


def ran(host):
    file = host.root / "ran"
    return list(map(int, file.read_text().split())) if file.exists() else []


def tensors(*values):
    tensor = {"name": "INPUT0", "datatype": "FP32", "shape": [1, len(values)], "data": values}
    return {"inputs": [tensor]}


def wire(route, body, *headers):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    lines = (f"POST {route} HTTP/1.1", "Host: localhost", f"Content-Length: {len(data)}", *headers)
    return "\r\n".join([*lines, "", ""]).encode() + data


def issue(root, name, *kind):
    files = root / f"{name}.crt", root / f"{name}.key"
    options = ("-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1", "-nodes")
    making = ("openssl", "req", "-x509", "-newkey", *(kind or ["rsa:2048"]), *options)
    run(*making, "-out", files[0], "-keyout", files[1])
    return files


def answer_on(connection):
    reply = http.client.HTTPResponse(connection)
    reply.begin()
    return Answer(reply.status, reply.headers, reply.read().decode(errors="replace"))


class Gateway:
    """`started` is the command that runs it."""

    def __init__(self, host, started, port):
        self.host, self.started, self.port = host, started, port
        self.certificate = None

    def connect(self, data=b"", seconds=120):
        connection = socket.create_connection(("127.0.0.1", self.port), seconds)
        if self.certificate:
            context = ssl.create_default_context(cafile=self.certificate)
            connection = context.wrap_socket(connection, server_hostname="127.0.0.1")
        connection.sendall(data)
        return connection

    def ask(self, route, body=None, *headers, seconds=120):
        request = wire(route, b"" if body is None else body, *headers)
        with self.connect(b"GET" + request[4:] if body is None else request, seconds) as connection:
            return answer_on(connection)

    def infer(self, model, *values, **options):
        return self.ask(f"/v2/models/{model}/infer", tensors(*values), **options)

    def metric(self, name, **labels):
        """The sum of the series that have these labels."""
        families = text_string_to_metric_families(self.ask("/metrics").body)
        own = (sample for family in families for sample in family.samples if sample.name == name)
        return sum(sample.value for sample in own if labels.items() <= sample.labels.items())

    def _running(self, is_it):
        lines = {one: processes.seen(one.cmdline, []) for one in alive(self.started.tree())}
        return [process for process, line in lines.items() if line and is_it(line)]

    @property
    def process(self) -> psutil.Process:
        return self._running(lambda line: {"gateway", "router"} & set(line))[0]

    def stubs(self, model):
        return self._running(lambda line: line[0].endswith("_stub") and f"/{model}/" in line[1])


def by_run(host, *models, **variables):
    for files in models:
        write_tree(host.repository, files)
    started = host.start(host.prefix / "bin/triton-runtime", "run", **variables)
    started.said("Ctrl-C")
    return Gateway(host, started, host.ports[0])


def by_serve(host, *models, **variables):
    host.add(*models)
    started = host.front("--load-model=*", TRITON_MODEL_CONTROL_MODE="explicit", **variables)
    return Gateway(host, started, host.openai_port)


def by_director(host, *models, **variables):
    for files in models:
        write_tree(host.repository, files)
    host.variables |= variables
    profiles = {"all": {"cpu": list(directories_in(host.repository))}}
    host.describe({"cpu": []}, profiles, sockets="state/sockets")
    if "TRITON_TLS_CERT_FILE" in variables:
        host.variables["TRITON_DIRECTOR_URL"] = f"https://127.0.0.1:{host.port}"
    host.running = host.start(host.prefix / "bin/triton-runtime", "director", "run", host.file)
    host.running.said("The director is ready")
    host.command("load", "all")
    return Gateway(host, host.running, host.port)


EVERY_WAY = (by_run, by_serve, by_director)


def with_minilm(host):
    for model in (host.prefix / "share/models").iterdir():
        (host.repository / model.name).symlink_to(model)
    return host
