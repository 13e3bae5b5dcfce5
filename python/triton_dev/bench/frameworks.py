"""Our PyTorch backend beside PyTorch with no server, and our forests beside MLServer's XGBoost."""

import json
import statistics
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from triton_dev import build, environments
from triton_dev.bench.framework_peer import FEATURES, IMAGE
from triton_dev.bench.measure import ROUNDS, Result
from triton_dev.bench.serving import HERE, Servers
from triton_dev.bench.throughput import MLSERVERS, OURS
from triton_dev.bench.traffic import Post, requests_a_second, start_serving
from triton_dev.ports import reserve_ports

SECONDS, CONCURRENCY = 4, 32
RESNET = f"""platform: "pytorch_libtorch" max_batch_size: 8
input {{ name: "input__0" data_type: TYPE_FP32 dims: {list(IMAGE[1:])} }}
output {{ name: "output__0" data_type: TYPE_FP32 dims: 1000 }}
"""
# As NVIDIA's manual has it.
FOREST = f"""backend: "fil" max_batch_size: 32768 dynamic_batching {{ }}
input {{ name: "input__0" data_type: TYPE_FP32 dims: {FEATURES} }}
output {{ name: "output__0" data_type: TYPE_FP32 dims: 1 }}
parameters {{ key: "model_type" value {{ string_value: "xgboost_json" }} }}
parameters {{ key: "output_class" value {{ string_value: "false" }} }}
"""


class Framework(ExitStack):
    """One model on one of our backends' packages."""

    def __init__(self, prefix: Path, scratch: Path, name: str, config: str) -> None:
        super().__init__()
        self.servers, self.name = Servers(prefix, scratch, reserve_ports(3)), name
        self.route, self.version = f"/v2/models/{name}/infer", scratch / "models" / name / "1"
        self._python = environments.with_frameworks() / "bin/python"
        self.version.mkdir(parents=True)
        self.version.with_name("config.pbtxt").write_text(config)

    def peer(self, job: str, *arguments: object) -> str:
        program = (self._python, "-P", HERE / "framework_peer.py", job, self.version)
        return self.servers.command(*program, *map(str, arguments)).output()

    def serve(self, package: str) -> int:
        """The package stands in as the project, whose backends join the installed ones."""
        servers, backend = self.servers, str(build.kept(package, f"bench-{package}"))
        servers.command(servers.prefix / "bin/triton-resolve-model").output()
        command = servers.ours(FLOX_ENV_PROJECT=backend)
        start_serving(command, servers.ports[0], self.name, servers.scratch, self)
        return servers.ports[0]


def torch_results(prefix: Path, scratch: Path) -> Iterator[Result]:
    with Framework(prefix, scratch, "resnet", RESNET) as model:
        right, image = json.loads(model.peer("resnet")), (model.version / "image").read_bytes()
        tensor = {"name": "input__0", "datatype": "FP32", "shape": IMAGE}
        inputs = [tensor | {"parameters": {"binary_data_size": len(image)}}]
        body = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}})
        posts, port = (
            [Post(model.route, body.encode(), right, image)],
            model.serve("triton-torch-backend"),
        )
        requests_a_second(port, posts, 1, SECONDS)
        rounds = [
            (requests_a_second(port, posts, 1, SECONDS), float(model.peer("rate", SECONDS)))
            for _ in range(ROUNDS)
        ]
    title = "ResNet-50 as TorchScript"
    for column, name in enumerate((OURS, "PyTorch")):
        yield Result.of(f"{title}: requests a second of {name}", None, [r[column] for r in rounds])
    yield Result.of(f"{title}: ours / PyTorch", None, [a / b for a, b in rounds], floor=0.9)


def forest_results(prefix: Path, scratch: Path) -> Iterator[Result]:
    with Framework(prefix, scratch, "forest", FOREST) as model:
        tensor = {"name": "input__0", "datatype": "FP32", "shape": [1, FEATURES]}
        posts = [
            Post(model.route, json.dumps({"inputs": [tensor | {"data": row}]}).encode(), [right])
            for row, right in zip(*json.loads(model.peer("forest")), strict=True)
        ]
        ports = {OURS: model.serve("triton-forest-backend")}
        for title, tuning in MLSERVERS.items():
            other, file = (
                replace(model.servers, ports=reserve_ports(3)),
                model.version / "xgboost.json",
            )
            own = {**tuning.get("model", {}), "implementation": "mlserver_xgboost.XGBoostModel"}
            own |= {"max_batch_size": CONCURRENCY} if "max_batch_size" in own else {}
            command = other.mlserver(model.name, file, **tuning | {"model": own})
            start_serving(command, other.ports[0], model.name, scratch, model)
            ports[title] = other.ports[0]
        # The first round only warms them.
        _, *rounds = (
            {
                name: requests_a_second(ports[name], posts, CONCURRENCY, SECONDS / 2)
                for name in ports
            }
            for _ in range(ROUNDS + 1)
        )
    best = max(MLSERVERS, key=lambda name: statistics.median(rates[name] for rates in rounds))
    title = f"a forest at concurrency {CONCURRENCY}"
    for name, column in ((OURS, OURS), (f"MLServer with {best}", best)):
        yield Result.of(f"{title}: requests a second of {name}", None, [r[column] for r in rounds])
    ratios = [rates[OURS] / rates[best] for rates in rounds]
    yield Result.of(f"{title}: ours / MLServer", None, ratios, floor=1.5)
