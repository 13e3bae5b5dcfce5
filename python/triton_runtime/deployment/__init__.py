"""What to serve and where, as one frozen value.

Command-line arguments, the deployment file and `triton-serve`'s variables are three ways to write
it. Everything that serves or ships takes it.
"""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Any

from triton_runtime.base.errors import Error
from triton_runtime.base.files import require_plain_name
from triton_runtime.host.invocation import Invocation
from triton_runtime.host.ports import UNIX, Endpoint
from triton_runtime.models.store.records import Choices

if TYPE_CHECKING:
    from triton_runtime.deployment.toml_file import TomlFile

Placement = Mapping[str, Sequence[str]]
"""The names of models, by the name of their instance."""

PROTOCOLS = ("http", "grpc", "metrics")
FIRST_PORT = 8000
ONLY_INSTANCE = "Triton"
"""The name of the instance of a deployment that declares none."""
GATEWAY = "openai"
"""The protocol of the gateway's own port, after its variable TRITON_OPENAI_PORT."""
IDLE_SECONDS, LOAD_SECONDS, MAX_BODY_MIB = 600, 1800, 2048


class Mode(Enum):
    """Who decides which models are loaded."""

    SERVE = "serve"
    """Triton does, by its control mode. This is `triton-serve`."""
    RUN = "run"
    """The instance pool does. It has one instance, which loads every model."""
    DIRECTOR = "director"
    """The instance pool does. The file declares its instances, and profiles choose their models."""


@dataclass(frozen=True)
class SourceSpec:
    """A place to get models from, as the user named it."""

    location: str
    """A URL, an absolute path, or the name of an installed model. Empty for all of those."""
    label: str
    """What to call it in a message."""
    name: str | None = None
    choices: Choices = Choices()  # noqa: RUF009
    is_repository: bool = False
    """Whether it is the file's `repository`, which may be empty, and hides the `sources`."""
    is_table: bool = False
    """Whether it is the `source` of a model's table, which hides all others of its name."""

    @classmethod
    def parse(cls, text: str, directory: Path) -> "SourceSpec":
        """Parse `[NAME=]SOURCE`. A relative path starts from `directory`."""
        named = re.fullmatch(r"([^=/]+)=(.+)", text, re.S)
        if named is None or os.path.lexists(directory / text):
            return cls(locate(text, directory), text)
        require_plain_name(named[1], f"the model {named[1]!r}")
        return cls(locate(named[2], directory), text, named[1])

    @property
    def path(self) -> Path | None:
        return Path(self.location) if self.location.startswith("/") else None


INSTALLED = SourceSpec("", "installed")


def locate(source: str, directory: Path) -> str:
    """Return the absolute path of a source that is a path. Any other stays as it is."""
    if "://" in source or not source:
        return source
    path = directory / os.path.expanduser(source)  # noqa: PTH111
    if source.startswith((".", "/", "~")) or os.path.lexists(path):
        return os.path.normpath(path)
    return source


@dataclass(frozen=True)
class ModelOptions:
    """The options of a model's table that apply when it is served, whatever its source."""

    max_input_tokens: int | None = None
    prompts: Mapping[str, str] = field(default_factory=dict)
    default_prompt_name: str | None = None
    count: int | None = None
    arguments: Mapping[str, Any] = field(default_factory=dict)
    load_on_demand: bool | None = None
    idle_seconds: float | None = None


@dataclass(frozen=True)
class InstanceSpec:
    """One Triton of a deployment."""

    name: str
    endpoints: tuple[Endpoint, ...]
    """Where Triton itself listens."""
    gpus: tuple[int | str, ...] | None = None
    """None for all that are visible."""
    sockets: Path | None = None
    """The directory of its sockets, if that must be made for it."""
    # These two may change at the instance's restart, since the gateway does not depend on them.
    flags: Sequence[str] = field(default=(), compare=False)
    variables: Mapping[str, str] = field(default_factory=dict, compare=False)

    @property
    def is_wide(self) -> bool:
        return len(self.gpus or ()) > 1

    def shares_gpu(self, other: "InstanceSpec") -> bool:
        return other != self and not set(self.gpus or ()).isdisjoint(other.gpus or ())

    def excludes(self, other: "InstanceSpec") -> bool:
        """Return whether only one of the two may have models, as one needs its GPUs to itself."""
        return self.shares_gpu(other) and (self.is_wide or other.is_wide)


def on_sockets(directory: Path) -> tuple[Endpoint, ...]:
    """Return the endpoints of a Triton that has its Unix sockets in this directory."""
    ports = enumerate(PROTOCOLS, FIRST_PORT)
    return tuple(Endpoint.at(name, f"{UNIX}{directory / name}", port) for port, name in ports)


def on_loopback(first_port: int) -> tuple[Endpoint, ...]:
    """Return the endpoints of a Triton that has three ports in a row."""
    ports = enumerate(PROTOCOLS, first_port)
    return tuple(Endpoint.at(name, "127.0.0.1", port) for port, name in ports)


@dataclass(frozen=True, kw_only=True)
class Deployment:
    mode: Mode
    instances: Mapping[str, InstanceSpec]
    ports: tuple[Endpoint, ...]
    """Those that the gateway holds, with the main one last. With none there is no gateway."""
    state: Path
    """The directory that its processes share. Only a director's outlasts them."""

    sources: tuple[SourceSpec, ...] = ()
    models: Mapping[str, ModelOptions] = field(default_factory=dict)
    """The tables of the file, by the model's name."""
    profiles: Mapping[str, Placement] = field(default_factory=dict)
    load_on_demand: bool = False
    idle_seconds: float = IDLE_SECONDS
    load_seconds: float = LOAD_SECONDS
    max_body_mib: int = MAX_BODY_MIB
    watch: bool = False

    file: "TomlFile | None" = field(default=None, repr=False, compare=False)
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The settings from beside the file, which all of its processes get."""

    restricts_administration: bool = False
    """Whether Triton's administration APIs need the admin key, on the ports held in its place."""
    has_fixed_models: bool = False
    """Whether the control mode is `none` to clients. Triton's own is then `explicit`."""

    @property
    def listen(self) -> Endpoint:
        return self.ports[-1]

    @property
    def only_instance(self) -> InstanceSpec:
        (instance,) = self.instances.values()
        return instance

    @property
    def served_repository(self) -> Path:
        """The repository that the model set writes, and the instances read."""
        return self.state / "repository"

    @property
    def repositories(self) -> list[Path]:
        """Those that the instances read."""
        if self.mode is Mode.SERVE:
            return Invocation(self.only_instance.flags).repositories
        return [self.served_repository]

    @property
    def serves_in_place(self) -> bool:
        """Whether Triton reads the user's own directories at the start, and not copies of them."""
        return self.mode is Mode.RUN and self.file is None and not self.watch

    @property
    def logs(self) -> Path:
        return self.state.with_name("logs") if self.mode is Mode.DIRECTOR else self.state

    def log_of(self, instance: str) -> Path:
        if self.mode is Mode.DIRECTOR:
            return self.logs / f"{instance}.log"
        return self.logs / "triton.log"

    def instance(self, name: str) -> InstanceSpec:
        if name not in self.instances:
            raise Error(f"the file has no instance {name!r}. Use {', '.join(self.instances)}.")
        return self.instances[name]

    def mark_of(self, instance: str) -> str | None:
        """Return what tells the processes of a director's instance from all others on the host."""
        if self.mode is not Mode.DIRECTOR:
            return None
        return f"{self.state.parent.resolve()}:{instance}"

    def is_on_demand(self, model: str) -> bool:
        """Return whether a request loads the model."""
        own = self.models.get(model, ModelOptions()).load_on_demand
        return self.load_on_demand if own is None else own

    def idle_seconds_of(self, model: str) -> float:
        return self.models.get(model, ModelOptions()).idle_seconds or self.idle_seconds

    def always_loads(self, model: str) -> bool:
        """Return whether the model is loaded at the start, with nobody asking for it."""
        if self.is_on_demand(model):
            return False
        if self.mode is not Mode.DIRECTOR:
            return True
        placements = self.profiles.values()
        is_in_profile = any(model in names for one in placements for names in one.values())
        return model in self.models and not is_in_profile
