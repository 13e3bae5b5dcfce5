"""Downloads from SeaweedFS on loopback, beside the AWS CLI and rclone."""

import hashlib
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from triton_dev import CHECKOUT, environments, s3_server
from triton_dev.bench.measure import MIB, ROUNDS, Cost, Result, cost_of
from triton_runtime.base.process import Command

NAME = "identity_fp32"
MODELS = {"1 GiB": (1, 1024 * MIB), "2,000 small files": (2000, 16 * 1024)}


@dataclass(frozen=True)
class Clients:
    prefix: Path
    scratch: Path
    variables: dict[str, str]

    @property
    def output(self) -> Path:
        return self.scratch / "output"

    def _command(self, *arguments: str | Path, **more: str) -> Command:
        variables = {"PATH": os.defpath, "HOME": str(self.output), **self.variables, **more}
        return Command(arguments, variables)

    def aws(self, *arguments: str | Path) -> Command:
        program = environments.conda_prefix("s3-clients") / "bin/aws"
        endpoint = self.variables["R2_ENDPOINT_URL"]
        return self._command(program, "s3", *arguments, AWS_ENDPOINT_URL=endpoint)

    def rclone(self, bucket: str) -> Command:
        return self._command(
            *(environments.conda_prefix("s3-clients") / "bin/rclone", "copy", "--s3-env-auth"),
            *("--s3-provider=SeaweedFS", f"--s3-endpoint={self.variables['R2_ENDPOINT_URL']}"),
            *(f":s3:{bucket}/{NAME}", self.output),
        )

    def ours(self, bucket: str) -> Command:
        return self._command(
            self.prefix / "bin/triton-resolve-model",
            TRITON_MODEL=NAME,
            TRITON_MODEL_SOURCES="r2",
            TRITON_MODEL_REPOSITORY=str(self.output / "models"),
            R2_BUCKET=bucket,
            R2_MODELS_PREFIX="/",
        )

    def upload(self, count: int, size: int) -> str:
        """An example model with `count` files of noise. Returns its bucket."""
        model = shutil.copytree(CHECKOUT / "models" / NAME, self.output / NAME)
        for number in range(count):
            with (model / f"1/{number}.bin").open("wb") as file:
                for start in range(0, size, MIB):
                    file.write(os.urandom(min(MIB, size - start)))
        bucket = f"b{count}-{size}"
        cost_of(self.aws("mb", f"s3://{bucket}"))
        cost_of(self.aws("sync", "--quiet", self.output, f"s3://{bucket}"))
        self.clear()
        return bucket

    def clear(self) -> None:
        shutil.rmtree(self.output)
        os.sync()

    def cost(self, command: Command) -> Cost:
        cost = cost_of(command)
        self.clear()
        return cost


@contextmanager
def _clients(prefix: Path, scratch: Path) -> Iterator[Clients]:
    with s3_server.running(scratch / "server") as variables:
        yield Clients(prefix, scratch, variables)


def _hashing_seconds(size: int) -> float:
    """On one core, for our content hash and for the ETag."""
    block, start = bytes(MIB), time.perf_counter()
    for hasher in (hashlib.sha256(), hashlib.md5(usedforsecurity=False)):
        for _ in range(size // MIB):
            hasher.update(block)
    return time.perf_counter() - start


def results(prefix: Path, scratch: Path) -> Iterator[Result]:
    with _clients(prefix, scratch) as clients:
        for title, (count, size) in MODELS.items():
            bucket = clients.upload(count, size)
            aws = clients.aws("sync", "--quiet", f"s3://{bucket}/{NAME}", clients.output)
            commands = (aws, clients.ours(bucket), clients.rclone(bucket))
            theirs, ours, rclone = zip(
                *([*map(clients.cost, commands)] for _ in range(ROUNDS)), strict=True
            )
            yield Result.of(f"{title}: seconds for aws s3 sync", None, [c.seconds for c in theirs])
            for name, costs, limit in (
                ("our verified download", ours, 0.6),
                ("rclone", rclone, None),
            ):
                pairs = list(zip(costs, theirs, strict=True))
                ratios = [own.seconds / other.seconds for own, other in pairs]
                yield Result.of(f"{title}: {name} / aws s3 sync", limit, ratios)
                ratios = [own.cpu_seconds / other.cpu_seconds for own, other in pairs]
                yield Result.of(f"{title}: CPU of {name} / that of aws s3 sync", None, ratios)
            ratios = [_hashing_seconds(count * size) / cost.seconds for cost in theirs]
            yield Result.of(f"{title}: hashing alone / aws s3 sync", None, ratios)


def large_results(prefix: Path, scratch: Path) -> Iterator[Result]:
    """One round, which needs 20 GiB of disk."""
    with _clients(prefix, scratch) as clients:
        resolve = clients.ours(clients.upload(1, 10 * 1024 * MIB))
        yield Result.of("10 GiB: peak MiB of a download", 250, [cost_of(resolve).peak_mib])
        rerun = cost_of(resolve)
        yield Result.of("10 GiB: MiB read by a rerun, imports included", 32, [rerun.read_mib])
