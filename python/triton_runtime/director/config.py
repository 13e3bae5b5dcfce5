"""The director's file, and the layout of the directory around it."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from ipaddress import ip_address
from itertools import combinations
from pathlib import Path
from typing import Any

from triton_runtime.base.errors import Error, did_you_mean
from triton_runtime.base.files import require_plain_name
from triton_runtime.director.toml_file import Key, Table, TomlFile, shown
from triton_runtime.host.ports import Endpoint
from triton_runtime.settings.director import DEFAULT_ADDRESS

Placement = Mapping[str, Sequence[str]]
"""Models by instance."""

FORMAT = 1
FILE_NAME, DEFAULTS_FILE = "director.toml", "config/triton-defaults.env"
FIRST_PORT, PORT_STEP = 8000, 10
PROTOCOLS = ("http", "grpc", "metrics")
# Such a name needs no escaping in a unit's name, a URL or a metric's label.
NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}")


@dataclass(frozen=True)
class Option:
    default: Any
    allowed: str
    accepts: Callable[[Any], object]


def _is_integer(value: object, low: int, high: int) -> bool:
    return type(value) is int and low <= value <= high


def _seconds(default: int) -> Option:
    return Option(
        default,
        "a number of seconds above 0, with no quotes",
        lambda value: type(value) in (int, float) and 0 < value < 10**9,
    )


def _address(text: object) -> Endpoint | None:
    found = re.fullmatch(r"(?:\[(.+)\]|([^:]+)):([0-9]{1,5})", str(text).strip())
    if not (found and 0 < int(found[3]) < 2**16):
        return None
    host = found[1] or found[2]
    try:
        return Endpoint.at(
            "http", str(ip_address(host.replace("localhost", "127.0.0.1"))), int(found[3])
        )
    except ValueError:
        return None


OPTIONS = {
    "format": Option(FORMAT, f"{FORMAT}, or upgrade triton-runtime", lambda v: v == FORMAT),
    "repository": Option(
        "models",
        "the path of a local directory, in quotes",
        lambda value: isinstance(value, str) and value and not re.search(r"://|\0", value),
    ),
    "listen": Option(
        DEFAULT_ADDRESS, f'an IP address and a port, as in "{DEFAULT_ADDRESS}"', _address
    ),
    "load_on_demand": Option(False, "true or false", lambda value: isinstance(value, bool)),
    "idle_seconds": _seconds(600),
    "load_seconds": _seconds(1800),
    "max_body_mib": Option(2048, "a number from 1", lambda value: _is_integer(value, 1, 2**30)),
}
GPUS = Option(
    None,
    "a list of distinct GPU numbers, as in [0] or [0, 1], or [] for the CPU",
    lambda value: (
        isinstance(value, list)
        and all(_is_integer(gpu, 0, 1023) for gpu in value)
        and len(set(value)) == len(value)
    ),
)


@dataclass(frozen=True)
class Instance:
    name: str
    gpus: tuple[int, ...]
    port: int

    @property
    def is_wide(self) -> bool:
        return len(self.gpus) > 1

    @property
    def endpoints(self) -> list[Endpoint]:
        return [Endpoint.at(name, "127.0.0.1", self.port + n) for n, name in enumerate(PROTOCOLS)]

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
    repository: Path
    listen: Endpoint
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
        return self.file.parent / "state"

    @property
    def logs(self) -> Path:
        return self.file.parent / "logs"

    @property
    def defaults_file(self) -> Path:
        return self.file.parent / DEFAULTS_FILE

    def instance(self, name: str) -> Instance:
        if name not in self.instances:
            raise Error(f"{self.file} has no instance {name!r}. Use {', '.join(self.instances)}.")
        return self.instances[name]

    def mark(self, instance: Instance) -> str:
        """What tells this instance's processes from all others on the host."""
        return f"{self.file.parent.resolve()}:{instance.name}"


def _value(file: TomlFile, table: Table, key: Key, option: Option) -> Any:
    """The default after a fault, so that the rest of the file is still checked."""
    value = table.get(key[-1], option.default)
    if value is None or not option.accepts(value):
        file.fault(
            key, f"it is {'missing' if value is None else shown(value)}. Use {option.allowed}."
        )
        return option.default
    return value


def _named_tables(file: TomlFile, section: str) -> Table:
    tables = file.table((section,), file.root.get(section, {}))
    for name in tables:
        if not NAME.fullmatch(name):
            file.fault((section, name), "rename it with up to 64 of A-Z a-z 0-9 _ . and -.")
    return tables


def _instances(file: TomlFile, listen: Endpoint) -> dict[str, Instance]:
    instances, owners = {}, {listen.port: "listen"}
    for position, (name, value) in enumerate(_named_tables(file, "instances").items()):
        key = ("instances", name)
        table = file.table(key, value, ("gpus", "port"))
        ports = Option(
            FIRST_PORT + PORT_STEP * position,
            "a number from 1 to 65533, with no quotes",
            lambda port: _is_integer(port, 1, 2**16 - len(PROTOCOLS)),
        )
        gpus = _value(file, table, (*key, "gpus"), GPUS) if table is value else ()
        port = _value(file, table, (*key, "port"), ports)
        instances[name] = Instance(name, tuple(gpus or ()), port)
        own = range(port, port + len(PROTOCOLS))
        if taken := next((number for number in own if number in owners), None):
            cause = f"it takes ports {port} to {own[-1]}, and {owners[taken]} has {taken}."
            file.fault((*key, "port"), f"{cause} Choose another port.")
        owners |= dict.fromkeys(own, name)
    if not instances:
        file.fault(("instances",), "there is none. Add [instances.NAME], with gpus = [0] or [].")
    return instances


def _profile(
    file: TomlFile, key: Key, value: object, instances: Mapping[str, Instance]
) -> Placement:
    placement = {}
    for name, models in file.table(key, value).items():
        if name not in instances:
            fix = did_you_mean(name, instances) or f" Add [instances.{name}], or use another."
            file.fault((*key, name), f"there is no such instance.{fix}")
        elif not (isinstance(models, list) and all(isinstance(model, str) for model in models)):
            file.fault((*key, name), f'it is {shown(models)}. Use a list of models, as in ["a"].')
        elif models:
            placement[name] = list(dict.fromkeys(models))
            for model in models:
                with file.problems.gather():
                    require_plain_name(model, file.line_about((*key, name), shown(model)))
    for one, other in combinations(placement, 2):
        if instances[one].excludes(instances[other]):
            cause = f"it shares a GPU with {one}, and a wide instance needs its GPUs to itself."
            file.fault((*key, other), f"{cause} Move one of them to another profile.")
    return placement


def read_config(path: Path) -> Config:
    """`path` may be the directory. Reports every fault at once."""
    path = (path / FILE_NAME if path.is_dir() else path).absolute()
    if not path.exists():
        raise Error(f"{path} does not exist. triton-runtime director init DIR writes one.")
    file = TomlFile(path)
    file.table((), file.root, [*OPTIONS, "instances", "profiles"])
    values = {name: _value(file, file.root, (name,), option) for name, option in OPTIONS.items()}
    del values["format"]
    values["listen"] = _address(values["listen"])
    values["repository"] = path.parent / os.path.expanduser(values["repository"])  # noqa: PTH111
    if not values["repository"].is_dir():
        cause = f"{values['repository']} is not a directory."
        file.fault(("repository",), f"{cause} Create it, or correct the path.")
    instances = _instances(file, values["listen"])
    profiles = {
        name: _profile(file, ("profiles", name), value, instances)
        for name, value in _named_tables(file, "profiles").items()
    }
    file.problems.raise_any()
    return Config(file, instances=instances, profiles=profiles, **values)
