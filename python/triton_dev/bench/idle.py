"""What many small models cost while nobody calls them."""

import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from triton_dev.bench.measure import Result, proportional_mib, tree_of
from triton_dev.bench.serving import Servers
from triton_dev.bench.throughput import Subject
from triton_dev.bench.traffic import exchanges, start_serving
from triton_dev.ports import reserve_ports

MODELS = 100
LIMIT_MIB, LIMIT_THREADS = 1587, 20


def results(prefix: Path, scratch: Path) -> Iterator[Result]:
    """Each has the config that `models add` writes, and has answered once."""
    servers = Servers(prefix, scratch, reserve_ports(3))
    subject, port = Subject(servers, "small", scratch), servers.ports[0]
    subject.add()
    names = [subject.name, *(f"copy{number}" for number in range(1, MODELS))]
    for name in names[1:]:
        shutil.copytree(scratch / "models" / subject.name, scratch / "models" / name)
    servers.command(prefix / "bin/triton-resolve-model").output()
    (post,) = subject.posts([0])
    with ExitStack() as held:
        server = start_serving(servers.ours(), port, subject.name, scratch, held)
        posts = (replace(post, route=f"/v2/models/{name}/infer") for name in names)
        for _, body in exchanges(port, posts, 1)[1]:
            post.require_right(body)
        time.sleep(2)
        memory = proportional_mib(server.pid)
        threads = sum(len(list(Path(f"/proc/{pid}/task").iterdir())) for pid in tree_of(server.pid))
    title = f"{MODELS} small ONNX models, idle"
    yield Result.of(f"{title}: MiB (PSS) of Triton and its stubs", LIMIT_MIB, [memory])
    yield Result.of(f"{title}: threads for each", LIMIT_THREADS, [threads / MODELS])
