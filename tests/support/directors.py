"""A director of real Tritons, on ports of its own."""

import json
import urllib.error
import urllib.request
from dataclasses import replace

import psutil

from support import python_model, vector_config, wait_for, write_tree
from support.hosts import alive
from support.llms import LlmHost
from triton_dev.ports import reserve_ports
from triton_runtime.client.http import Client
from triton_runtime.host import processes


def plain(*names):
    return [python_model(name, "x") for name in names]


def ensemble(name, step):
    maps = (
        'input_map { key: "INPUT0" value: "INPUT0" } output_map { key: "OUTPUT0" value: "OUTPUT0" }'
    )
    tensors = vector_config("").partition("\n")[2]
    scheduling = (
        f'ensemble_scheduling {{ step {{ model_name: "{step}" model_version: -1 {maps} }} }}'
    )
    return {
        f"{name}/1": None,
        f"{name}/config.pbtxt": f'platform: "ensemble" max_batch_size: 4 {tensors}{scheduling}',
    }


class Director(LlmHost):
    def describe(self, instances, profiles, *models, host="127.0.0.1", **options):
        """`instances` has the GPUs of each."""
        self.port, *ports = reserve_ports(1 + 3 * len(instances))
        self.instance_ports = dict(zip(instances, ports[::3], strict=True))
        tables = {
            "": {"listen": f"{host}:{self.port}", **options},
            **{
                f"[instances.{name}]": {"gpus": gpus}
                | ({} if "sockets" in options else {"port": self.instance_ports[name]})
                for name, gpus in instances.items()
            },
            **{f"[profiles.{name}]": placement for name, placement in profiles.items()},
        }
        self.file = self.root / "director.toml"
        self.file.write_text(
            "".join(
                f"{header}\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in table.items())
                for header, table in tables.items()
            )
        )
        for files in models:
            write_tree(self.repository, files)
        self.client, self.openai_port = Client("127.0.0.1", self.port, timeout=120), self.port
        self.variables["TRITON_DIRECTOR_URL"] = self.client.url()
        return self

    def up(self, *under, **variables):
        program = self.prefix / "bin/triton-runtime"
        self.running = self.start(*under, program, "director", "run", self.file, **variables)
        self.running.said("The director is ready")
        wait_for(lambda: under or all(not one["problem"] for one in self.instances().values()))
        return self

    def command(self, *arguments, **options):
        return self.run("triton-runtime", "director", *arguments, **options)

    def change(self, action, profile):
        return self.client.call(f"/director/profiles/{profile}/{action}", {})

    def ask(self, route, body=None, **headers):
        """The status and the body, whatever they are."""
        data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        request = urllib.request.Request(f"http://127.0.0.1:{self.port}{route}", data, headers)
        try:
            reply = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
        except urllib.error.HTTPError as error:
            reply = error
        with reply:
            return reply.status, reply.read().decode()

    def instances(self):
        keys = {"admin-key": self.variables.get("TRITON_ADMIN_KEY", "")}
        found = replace(self.client, keys=keys).call("/director/status")["instances"]
        return {one["name"]: one for one in found}

    def held(self, instance):
        return {model["name"]: model for model in self.instances()[instance]["models"]}

    def edit(self, old, new):
        text = self.file.read_text()
        assert old in text
        self.file.write_text(text.replace(old, new))

    def direct(self, instance):
        return Client("127.0.0.1", self.instance_ports[instance])

    def loaded(self):
        """By the instances' own word."""
        return {
            name: sorted(
                entry["name"]
                for entry in self.direct(name).index()
                if entry.get("state", "UNAVAILABLE") != "UNAVAILABLE"
            )
            for name in self.instance_ports
        }

    def part(self, last_argument):
        """The router, by the file, or an instance's supervisor, by its name."""
        children = alive(self.running.process.children())
        return next(child for child in children if child.cmdline()[-1] == str(last_argument))

    def stubs(self):
        named = ((p, processes.seen(p.cmdline, [""]) or [""]) for p in alive(self.running.tree()))
        return [p for p, arguments in named if arguments[0].endswith("backend_stub")]

    def triton(self, instance):
        return psutil.Process(self.instances()[instance]["pid"])
