"""Bundles beside a bare `nix copy`."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from triton_dev import CHECKOUT
from triton_dev.bench.measure import MIB, Cost, Result, cost_of
from triton_dev.nix import Store
from triton_runtime.base.files import remove_tree
from triton_runtime.base.process import Command

MB, ROUNDS = 10**6, 9


@dataclass(frozen=True)
class Bench:
    prefix: Path
    scratch: Path

    def ours(self, *arguments: str | Path) -> Cost:
        environment = {"PATH": os.environ["PATH"], "HOME": str(self.scratch)}
        environment["TRITON_MODEL_REPOSITORY"] = str(self.scratch / "models")
        os.sync()
        return cost_of(Command([self.prefix / "bin/triton-runtime", *arguments], environment))

    def create(self, name: str, *flags: str | Path) -> Cost:
        key = ("--key", self.scratch / "secret")
        return self.ours(
            "bundle", "create", self.scratch / name, self.prefix, *key, "--no-trial", *flags
        )

    def install(self, name: str) -> Cost:
        flags = ("--trust", self.scratch / "public", "--store", self.scratch / "store")
        return self.ours("bundle", "install", self.scratch / name, *flags)

    def bare(self, *flags: str | Path) -> Cost:
        os.sync()
        return cost_of(Store().command("nix", "copy", *flags, self.prefix))

    def remove(self, *names: str) -> None:
        for name in names:
            remove_tree(self.scratch / name)

    def add_model(self, size: int) -> None:
        """Its weights are new each time, and no compressor can shrink them."""
        model = self.scratch / "models/large"
        shutil.copytree(CHECKOUT / "models/identity_fp32", model, dirs_exist_ok=True)
        config = model / "config.pbtxt"
        config.write_text(config.read_text().replace("identity_fp32", "large"))
        block = os.urandom(64 * MIB)
        with (model / "1/weights").open("wb") as file:
            file.writelines([block] * (size // len(block)))


def _against_nix(bench: Bench) -> Iterator[Result]:
    cache, creating, installing = f"file://{bench.scratch}/cache", [], []
    for _ in range(ROUNDS):
        ours = bench.create("env").seconds
        creating.append(ours / bench.bare("--to", f"{cache}?compression=zstd").seconds)
        bare = bench.bare("--no-check-sigs", "--from", cache, "--to", bench.scratch / "bare")
        flushed = bare.seconds + cost_of(Command(["sync", "-f", bench.scratch])).seconds
        installing.append(bench.install("env").seconds / flushed)
        size = (bench.scratch / "env").stat().st_size
        bench.remove("env", "cache", "store", "bare")
    yield Result.of("bundle: MB of triton-env", 350, [size / MB])
    yield Result.of("bundle: time to create / nix copy", 1.5, creating)
    yield Result.of("bundle: time to install / nix copy and sync", 1.5, installing)


def _update(bench: Bench) -> Result:
    for name, flags in (("first", ()), ("update", ("--since", bench.scratch / "first"))):
        bench.add_model(64 * MIB)
        bench.create(name, "--model", "large", *flags)
    extra = (bench.scratch / "update").stat().st_size - 64 * MIB
    return Result.of("bundle: MB of an update beyond its model", 1, [extra / MB])


def _memory(bench: Bench) -> Iterator[Result]:
    bench.add_model(10 * 2**30)
    peak = bench.create("large", "--model", "large").peak_mib
    yield Result.of("bundle: peak MiB to create 10 GiB", 250, [peak])
    bench.remove("models")
    yield Result.of("bundle: peak MiB to install it", 250, [bench.install("large").peak_mib])
    bench.remove("store")


def results(prefix: Path, scratch: Path) -> Iterator[Result]:
    secret, public = scratch / "secret", scratch / "public"
    secret.write_text(Store().command("nix", "key", "generate-secret", "--key-name", "b").output())
    with secret.open("rb") as file:
        public.write_text(Store().command("nix", "key", "convert-secret-to-public").output(file))
    bench = Bench(prefix, scratch)
    yield from _against_nix(bench)
    yield _update(bench)
    yield from _memory(bench)
