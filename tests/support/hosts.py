"""The built commands on ports of their own, and the processes that they start."""

import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from support import echo, run, user_environment, wait_for, write_tree
from triton_dev.ports import reserve_ports
from triton_runtime.base.errors import Error
from triton_runtime.client.http import Client, model_route
from triton_runtime.host import processes

# A network with only loopback, where a wildcard address reaches nobody.
ISOLATED = ("bwrap", "--dev-bind", "/", "/", "--unshare-net", "--die-with-parent")


class Started:
    def __init__(self, arguments, environment, log):
        self._log = log
        with log.open("wb") as file:
            self.child = subprocess.Popen(
                arguments, env=environment, stdout=file, stderr=file, start_new_session=True
            )
        self.process = psutil.Process(self.child.pid)
        self.pid = self.child.pid

    @property
    def log(self):
        return self._log.read_text()

    def said(self, text, times=1, seconds=120):
        wait_for(lambda: self.log.count(text) >= times or self.child.poll() is not None, seconds)
        assert self.log.count(text) >= times, self.log

    @property
    def server(self):
        return next(p for p in self.tree() if processes.program(p) == "tritonserver")

    def tree(self):
        return [self.process, *self.process.children(recursive=True)]

    def stub(self, model):
        # One that was just killed may end while we look at it.
        lines = {p: processes.seen(p.cmdline, []) for p in alive(self.server.children())}
        return next(p for p, line in lines.items() if line and f"/{model}/" in line[1])

    def regions(self):
        links = set().union(*map(processes.open_links, self.tree()))
        return [Path(link) for link in links if link.startswith("/dev/shm/")]

    def end(self):
        if self.child.poll() is None:
            regions = self.regions()
            processes.kill(self.tree())
            self.child.wait()
            for region in regions:
                region.unlink(missing_ok=True)


class Host(ExitStack):
    def __init__(self, prefix, root):
        super().__init__()
        self.prefix, self.root, self.repository = prefix, root, root / "models"
        self.ports = reserve_ports(3)
        self.client = Client("127.0.0.1", self.ports[0], timeout=30)
        self.repository.mkdir()
        self.variables = {
            **{
                f"TRITON_{name}_PORT": port
                for name, port in zip(("HTTP", "GRPC", "METRICS"), self.ports, strict=True)
            },
            "TRITON_MODEL_REPOSITORY": self.repository,
            "TRITON_PREFLIGHT_LOCKDIR": root,
            "TRITON_SKIP_GPU_CHECK": 1,
            "TRITON_SERVE_READY_INTERVAL": 0.05,
        }
        self._count = 0

    def environment(self, **variables):
        return user_environment(self.root, **self.variables | variables)

    def run(self, command, *arguments, status=0, under=(), **variables):
        program = self.prefix / "bin" / command
        return run(*under, program, *arguments, status=status, env=self.environment(**variables))

    def start(self, *arguments, **variables):
        self._count += 1
        started = Started(
            arguments, self.environment(**variables), self.root / f"{self._count}.log"
        )
        self.callback(started.end)
        return started

    def add(self, *models):
        for files in models:
            write_tree(self.repository, files)
        self.run("triton-resolve-model")

    def launch(self, *flags, **variables):
        return self.start(self.prefix / "bin/triton-serve", "--", *flags, **variables)

    def serve(self, *flags, **variables):
        """A bare Triton, with no supervisor."""
        started = self.launch(*flags, **{"TRITON_SERVE_SUPERVISE": "false"} | variables)
        started.said("Started Metrics Service")
        return started

    def supervise(self, *flags, **variables):
        started = self.launch(*flags, **variables)
        started.said("Triton is ready")
        return started

    def preflight(self, status=0, **options):
        result = self.run("triton-preflight", status=status, TRITON_PREFLIGHT_JSON=1, **options)
        return json.loads(result.stdout) | {"said": result.stderr}

    def status(self, status=0, **options):
        found = json.loads(
            self.run("triton-runtime", "status", "--json", status=status, **options).stdout
        )
        assert found["healthy"] == (status == 0)
        return found | {"by_name": {model["name"]: model for model in found["models"]}}

    def answers(self, model):
        try:
            return echo(self.client, model)
        except Error:
            return None

    @contextmanager
    def under_load(self, *models):
        """Any failed request fails the test. Gives the set of the answers to [1]."""
        is_over, answers = threading.Event(), set()

        def ask(model):
            answers.update(echo(self.client, model, [1]))
            while not is_over.wait(0.01):
                answers.update(echo(self.client, model, [1]))
            answers.update(echo(self.client, model, [1]))

        with ThreadPoolExecutor(3 * len(models)) as pool:
            askers = [pool.submit(ask, model) for model in models * 3]
            try:
                wait_for(lambda: answers or any(asker.done() for asker in askers))
                yield answers
            finally:
                is_over.set()
        for asker in askers:
            asker.result()


def alive(found):
    return list(filter(processes.is_alive, found))


def counts(client, model, total):
    """Its statistics, once they have this many requests. Triton answers before it counts."""

    def read():
        (stats,) = client.call(model_route(model, "stats"))["model_stats"]
        return {name: stats["inference_stats"][name]["count"] for name in ("success", "fail")}

    wait_for(lambda: sum(read().values()) >= total)
    return read()
