"""The director's file, and the layout of the directory around it."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from ipaddress import ip_address
from itertools import combinations
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from triton_runtime.base.errors import Error, did_you_mean
from triton_runtime.base.files import directories_in, require_plain_name
from triton_runtime.base.text import Json, read_text
from triton_runtime.director import socket_directory
from triton_runtime.director.toml_file import KeyPath, Table, TomlFile, shown
from triton_runtime.host.invocation import RESTRICTION_FLAGS, Invocation
from triton_runtime.host.ports import UNIX, Endpoint
from triton_runtime.models.store import envfile
from triton_runtime.settings.serving import DEFAULT_ADDRESS

Placement = Mapping[str, Sequence[str]]
"""Models by instance."""

FORMAT = 1
FILE_NAME, DEFAULTS_FILE, STATE = "director.toml", "config/triton-defaults.env", "state"
FIRST_PORT = 8000
PROTOCOLS = ("http", "grpc", "metrics")
# Such a name needs no escaping in a unit's name, a URL or a metric's label.
NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}")
# The router must be able to reach an instance, and to decide what it loads.
OWN_FLAGS = (
    *("--model-repository", "--model-store", "--model-control-mode", "--load-model"),
    *(f for p in PROTOCOLS for f in (f"--allow-{p}", f"--{p}-address", f"--{p}-port")),
    *(*RESTRICTION_FLAGS.values(), "--grpc-use-ssl"),
)


def _address(text: str) -> Endpoint:
    found = re.fullmatch(r"(?:\[(.+)\]|([^:]+)):([0-9]{1,5})", text.strip())
    if not (found and 0 < int(found[3]) < 2**16):
        raise ValueError(ascii(text))  # pydantic cannot hold a message that is not UTF-8.
    host = (found[1] or found[2]).replace("localhost", "127.0.0.1")
    return Endpoint.at("http", str(ip_address(host)), int(found[3]))


def _distinct(gpus: list[int | str]) -> list[int | str]:
    """CUDA gives a process only the first of several slices."""
    has_slice = any(str(gpu).startswith("MIG-") for gpu in gpus)
    if len(set(gpus)) < len(gpus) or (has_slice and len(gpus) > 1):
        raise ValueError(gpus)
    return gpus


def _gpu_name(name: object) -> object:
    is_number = type(name) is int and 0 <= name < 1024
    if not (
        is_number or (isinstance(name, str) and re.fullmatch(r"(GPU|MIG)-[\w/-]+", name, re.A))
    ):
        raise ValueError(ascii(name))
    return name


def _as_variable(value: object) -> object:
    return json.dumps(value) if isinstance(value, int | float) else value


Text = Annotated[str, Field(pattern=r"\A[^\x00]*\z")]
Word = Annotated[Text, Field(min_length=1)]
VariableName = Annotated[str, Field(pattern=r"\A[A-Za-z][A-Za-z0-9_]*\z")]
GpuName = Annotated[int | str, BeforeValidator(_gpu_name)]
Seconds = Annotated[
    float, Field(gt=0, lt=10**9, description="a number of seconds above 0, with no quotes")
]


class _Root(Table):
    format: Literal[1] = Field(1, description=f"{FORMAT}, or upgrade triton-runtime")
    repository: Annotated[str, Field(pattern=re.compile(r"(?s)\A(?!.*(://|\0)).+"))] = Field(
        "models", description="the path of a local directory, in quotes"
    )
    listen: Annotated[str, AfterValidator(lambda text: _address(text) and text)] = Field(
        DEFAULT_ADDRESS, description=f'an IP address and a port, as in "{DEFAULT_ADDRESS}"'
    )
    sockets: Text = Field("", description='the path of a directory, as in "state/sockets"')
    sources: list[Word] = Field([], description='a list of sources, as in ["hf://ORG/REPO"]')
    installed: bool = Field(True, description="true or false")
    load_on_demand: bool = Field(False, description="true or false")
    idle_seconds: Seconds = 600
    load_seconds: Seconds = 1800
    max_body_mib: int = Field(2048, ge=1, le=2**30, description="a number from 1")
    instances: Json = Field({}, description="a table for each, [instances.NAME]")
    profiles: Json = Field({}, description="a table for each, [profiles.NAME]")


class _InstanceTable(Table):
    gpus: Annotated[list[GpuName], AfterValidator(_distinct)] = Field(
        description="a list of distinct GPU numbers or whole UUIDs, as in [0, 1], "
        'one slice, as in ["MIG-..."], or [] for the CPU'
    )
    port: int = Field(0, ge=1, le=65533, description="a number from 1 to 65533, with no quotes")
    flags: list[Word] = Field([], description='a list of flags, as in ["--log-verbose=1"]')
    env: dict[VariableName, Annotated[Text, BeforeValidator(_as_variable)]] = Field(
        {}, description='a table of variables, as in { OMP_NUM_THREADS = "4" }'
    )


class _ProfileTable(Table, extra="allow"):
    others = 'a list of models, as in ["a"]'
    __pydantic_extra__: dict[str, list[str]]


@dataclass(frozen=True)
class Instance:
    name: str
    gpus: tuple[int | str, ...]
    port: int
    sockets: Path | None = None
    """Its own directory of them. With one, it opens no port."""
    flags: Sequence[str] = field(default=(), compare=False)
    variables: Mapping[str, str] = field(default_factory=dict, compare=False)
    """These two may change at its restart, since the router does not depend on them."""

    @property
    def is_wide(self) -> bool:
        return len(self.gpus) > 1

    @property
    def socket_address(self) -> Path | None:
        """The path by which its sockets' directory is reached."""
        return socket_directory.address_of(self.sockets) if self.sockets else None

    @property
    def endpoints(self) -> list[Endpoint]:
        directory = self.socket_address
        return [
            Endpoint.at(name, f"{UNIX}{directory / name}" if directory else "127.0.0.1", port)
            for port, name in enumerate(PROTOCOLS, self.port)
        ]

    @property
    def hardware(self) -> str:
        return f"GPU{'s' * self.is_wide} {', '.join(map(str, self.gpus))}" if self.gpus else "CPU"

    def shares_gpu(self, other: "Instance") -> bool:
        return other != self and not set(self.gpus).isdisjoint(other.gpus)

    def excludes(self, other: "Instance") -> bool:
        """A wide instance needs its GPUs to itself."""
        return self.shares_gpu(other) and (self.is_wide or other.is_wide)


@dataclass(frozen=True)
class Config:
    source: TomlFile = field(repr=False, compare=False)
    variables: Mapping[str, str]
    """Those that the router and every instance get."""
    repository: Path
    sources: Sequence[str]
    adds_installed: bool
    listen: Endpoint
    sockets: Path
    instances: Mapping[str, Instance]
    profiles: Mapping[str, Placement]
    load_on_demand: bool
    idle_seconds: float
    load_seconds: float
    max_body_mib: int

    @property
    def file(self) -> Path:
        return self.source.path

    @property
    def state(self) -> Path:
        return self.file.parent / STATE

    @property
    def stock(self) -> Path:
        """The repository of the models from its sources and from the install."""
        return self.state / "models"

    @property
    def repositories(self) -> tuple[Path, Path]:
        return self.repository, self.stock

    @property
    def logs(self) -> Path:
        return self.file.parent / "logs"

    def log_of(self, instance: str) -> Path:
        return self.logs / f"{instance}.log"

    def models(self) -> dict[str, Path]:
        return directories_in(self.stock) | directories_in(self.repository)

    def instance(self, name: str) -> Instance:
        if name not in self.instances:
            raise Error(f"{self.file} has no instance {name!r}. Use {', '.join(self.instances)}.")
        return self.instances[name]

    def mark(self, instance: Instance) -> str:
        """What tells this instance's processes from all others on the host."""
        return f"{self.file.parent.resolve()}:{instance.name}"


def _instances(
    file: TomlFile, tables: Json, listen: Endpoint, sockets: Path
) -> dict[str, Instance]:
    instances, owners = {}, {listen.port: "listen"}
    for name, value in tables.items():
        table = file.table(key := ("instances", name), value, _InstanceTable)
        gpus = tuple(getattr(table, "gpus", ()))
        if flag := next(filter(Invocation(table.flags).values, OWN_FLAGS), None):
            file.fault((*key, "flags"), f"the director itself decides {flag}. Remove that one.")
        if not (port := table.port):
            instances[name] = Instance(
                name, gpus, FIRST_PORT, sockets / name, table.flags, table.env
            )
            continue
        instances[name] = Instance(name, gpus, port, None, table.flags, table.env)
        own = range(port, port + len(PROTOCOLS))
        if taken := next((number for number in own if number in owners), None):
            cause = f"it takes ports {port} to {own[-1]}, and {owners[taken]} has {taken}."
            file.fault((*key, "port"), f"{cause} Choose another port.")
        owners |= dict.fromkeys(own, name)
    cards = {gpu: name for name in instances for gpu in instances[name].gpus}
    by_uuid = (name for gpu, name in cards.items() if str(gpu).startswith("GPU-"))
    if any(isinstance(gpu, int) for gpu in cards) and (name := next(by_uuid, "")):
        cause = "a number and a UUID may be the same GPU."
        file.fault(("instances", name, "gpus"), f"{cause} Name every GPU in one way.")
    if not instances:
        file.fault(("instances",), "there is none. Add [instances.NAME], with gpus = [0] or [].")
    return instances


def _profile(
    file: TomlFile, key: KeyPath, value: object, instances: Mapping[str, Instance]
) -> Placement:
    placement = {}
    for name, models in file.table(key, value, _ProfileTable):
        if name not in instances:
            fix = did_you_mean(name, instances) or f" Add [instances.{name}], or use another."
            file.fault((*key, name), f"there is no such instance.{fix}")
        elif models:
            placement[name] = list(dict.fromkeys(models))
            for model in models:
                try:
                    require_plain_name(model, shown(model))
                except Error as error:
                    file.fault((*key, name), str(error))
    for one, other in combinations(placement, 2):
        if instances[one].excludes(instances[other]):
            cause = f"it shares a GPU with {one}, and a wide instance needs its GPUs to itself."
            file.fault((*key, other), f"{cause} Move one of them to another profile.")
    return placement


def parse_config(file: TomlFile, variables: Mapping[str, str]) -> Config:
    """Reports every fault at once."""
    path, root = file.path, file.table((), file.root, _Root)
    repository = path.parent / os.path.expanduser(root.repository)  # noqa: PTH111
    if not repository.is_dir():
        cause = f"{repository} is not a directory."
        file.fault(("repository",), f"{cause} Create it, or correct the path.")
    for section, tables in (("instances", root.instances), ("profiles", root.profiles)):
        for name in (name for name in tables if not NAME.fullmatch(name)):
            file.fault((section, name), "rename it with up to 64 of A-Z a-z 0-9 _ . and -.")
    sockets = path.parent.resolve() / (root.sockets or f"{STATE}/sockets")
    instances = _instances(file, root.instances, listen := _address(root.listen), sockets)
    profiles = {
        name: _profile(file, ("profiles", name), value, instances)
        for name, value in root.profiles.items()
    }
    file.raise_faults()
    limits = root.model_dump(
        include={"load_on_demand", "idle_seconds", "load_seconds", "max_body_mib"}
    )
    models = repository, list(dict.fromkeys(root.sources)), root.installed
    return Config(file, variables, *models, listen, sockets, instances, profiles, **limits)


def file_at(path: Path) -> Path:
    """`path` may be its directory."""
    return (path / FILE_NAME if path.is_dir() else path).absolute()


def read_config(path: Path) -> Config:
    if not (path := file_at(path)).exists():
        raise Error(f"{path} does not exist. triton-runtime director init DIR writes one.")
    defaults = path.parent / DEFAULTS_FILE
    file = TomlFile(path, read_text(path))
    return parse_config(file, envfile.read(defaults) if defaults.exists() else {})
