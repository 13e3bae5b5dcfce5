"""The installer of MiniLM beside plain tools, and its commands beside those with no namespace."""

import os
import random
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from triton_dev.bench.measure import Result, cost_of
from triton_dev.bench.texts import QUIET, Contestant, fresh_texts
from triton_dev.bench.traffic import KEYED
from triton_dev.ports import reserve_ports
from triton_runtime.base.errors import Error
from triton_runtime.base.files import remove_tree
from triton_runtime.base.process import Command, find_program
from triton_runtime.client.tensors import cosine

NAME, MB = "all-MiniLM-L6-v2", 10**6
SOURCE = f"hf://Xenova/{NAME}"
# PyTorch's embedding of "hello" starts with these.
HELLO = (-0.0628, 0.0550, 0.0522, 0.0858, -0.0827)
INSTALLS, PAIRS, TEXTS = 9, 31, 128
PLAIN = 'sha256sum "$0" && mkdir "$1" && zstd -dc "$0" | tar -xC "$1" && sync -f "$1"'


@dataclass(frozen=True)
class Journey:
    packages: Path
    scratch: Path

    @property
    def _environment(self) -> dict[str, str]:
        return {"PATH": os.defpath, "HOME": str(self.scratch / "home"), **QUIET, **KEYED}

    def as_user(self, *arguments: str | Path) -> Command:
        """Root would install to /nix."""
        user = ["unshare", "--map-user=1000", "--map-group=1000"] if os.geteuid() == 0 else []
        return Command([*user, *arguments], self._environment)

    def create(self) -> Path:
        file, key = self.scratch / "app.run", self.scratch / "key"
        homes = dict.fromkeys(("XDG_CACHE_HOME", "XDG_DATA_HOME"), str(self.scratch / "maker"))
        for words in (
            ("keygen", key),
            ("create", file, SOURCE, f"--key={key}.secret", "--installer"),
        ):
            program = self.packages / "bin/triton-runtime"
            cost_of(Command([program, "bundle", *words], {**os.environ, **QUIET, **homes}))
        return file

    def server(self, *start: str | Path) -> Contestant:
        (port,) = reserve_ports(1)
        command = self.as_user(*start, "run", f"--port={port}")
        return Contestant("triton-runtime", NAME, port, command)

    def first_answer(self, file: Path) -> tuple[float, float]:
        """The seconds to install, and those until a right answer."""
        (home := self.scratch / "home").mkdir()
        os.sync()
        start = time.perf_counter()
        installing = cost_of(self.as_user("sh", file, "--prefix", home / "triton")).seconds
        with (server := self.server(home / "triton/bin/triton-runtime")).running(home / "log"):
            (vector,) = server.embed(["hello"], 1, 1)[1]
            seconds = time.perf_counter() - start
        if cosine(vector[: len(HELLO)], HELLO) < 0.9999:
            raise Error(f"the installed model gave a wrong answer: {vector[:5]}")
        return installing, seconds

    def plain(self) -> float:
        """With the same files, compressed as much."""
        archive, store = self.scratch / "store.tar.zst", self.scratch / "home/triton/nix/store"
        if not archive.exists():
            Command(
                ["tar", "-cf", archive, "-I", "zstd -9 --long=25 -T0", "-C", store, "."]
            ).output()
        os.sync()
        seconds = cost_of(Command(["sh", "-c", PLAIN, archive, self.scratch / "plain"])).seconds
        remove_tree(self.scratch / "plain")
        return seconds

    def throughputs(self) -> Iterator[float]:
        """Outside, the same models run on the packages that the bundle was made of."""
        prefix, texts = self.scratch / "home/triton", random.Random(0)
        (models,) = prefix.glob("nix/store/*-triton-model-*")
        outside = self.server(self.packages / "bin/triton-runtime")
        arguments = (*outside.command.arguments, f"{NAME}={models}")
        servers = [
            self.server(prefix / "bin/triton-runtime"),
            replace(outside, command=replace(outside.command, arguments=arguments)),
        ]
        with ExitStack() as held:
            for server in servers:
                held.enter_context(server.running(self.scratch / f"{server.port}.log"))
            for turn in range(PAIRS):
                batch, order = fresh_texts(texts, TEXTS), servers[:: (-1) ** turn]
                rates = {server.port: server.embed(batch, 1, 8)[0] for server in order}
                yield rates[servers[0].port] / rates[servers[1].port]


def results(packages: Path, scratch: Path) -> Iterator[Result]:
    find_program("zstd", os.environ, "the tool to compare with")
    file, rounds = (journey := Journey(packages, scratch)).create(), []
    yield Result.of("installer: MB for MiniLM", 250, [file.stat().st_size / MB])
    for _ in range(INSTALLS):
        if (scratch / "home").exists():
            remove_tree(scratch / "home")
        rounds.append((*journey.first_answer(file), journey.plain()))
    for name, column in zip(
        ("to install", "to an answer", "of plain tools"), zip(*rounds, strict=True), strict=True
    ):
        yield Result.of(f"installer: seconds {name}", None, column)
    ratios = [ours / plain for _, ours, plain in rounds]
    yield Result.of("installer: time to an answer / plain tools", 2.5, ratios)
    rates = list(journey.throughputs())
    yield Result.of("installer: throughput in the namespace / outside", None, rates, floor=0.98)
    remove_tree(scratch / "home")
