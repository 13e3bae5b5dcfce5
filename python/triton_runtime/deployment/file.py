"""A deployment from its file. docs/deployment.md describes the format."""

import os
import re
from collections.abc import Mapping
from dataclasses import fields, replace
from itertools import combinations
from pathlib import Path

from triton_runtime.base.errors import Error, did_you_mean
from triton_runtime.base.files import require_plain_name
from triton_runtime.base.text import Json, read_text
from triton_runtime.deployment import (
    FIRST_PORT,
    INSTALLED,
    PROTOCOLS,
    Deployment,
    InstanceSpec,
    Mode,
    ModelOptions,
    Placement,
    SourceSpec,
    locate,
    on_loopback,
    on_sockets,
)
from triton_runtime.deployment.arguments import single_instance
from triton_runtime.deployment.locations import DEFAULTS_FILE, STATE
from triton_runtime.deployment.schema import (
    InstanceTable,
    ModelTable,
    ProfileTable,
    RootTable,
    parse_address,
)
from triton_runtime.deployment.toml_file import KeyPath, TomlFile, shown
from triton_runtime.host import socket_directory
from triton_runtime.host.invocation import RESTRICTION_FLAGS, Invocation
from triton_runtime.host.ports import Endpoint
from triton_runtime.models.store import envfile
from triton_runtime.models.store.records import Choices
from triton_runtime.settings.serving import DEFAULT_ADDRESS

DEFAULT_REPOSITORY = "models"
# Such a name needs no escaping in a unit's name, a URL or a metric's label.
NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}")
# The router must be able to reach an instance, and to decide what it loads.
OWN_FLAGS = (
    *("--model-repository", "--model-store", "--model-control-mode", "--load-model"),
    *(f for p in PROTOCOLS for f in (f"--allow-{p}", f"--{p}-address", f"--{p}-port")),
    *(*RESTRICTION_FLAGS.values(), "--grpc-use-ssl"),
)


def _instances(
    file: TomlFile, tables: Json, listen: Endpoint, sockets: Path
) -> dict[str, InstanceSpec]:
    instances, owners = {}, {listen.port: "listen"}
    for name, value in tables.items():
        table = file.table(key := ("instances", name), value, InstanceTable)
        if flag := next(filter(Invocation(table.flags).values, OWN_FLAGS), None):
            file.fault((*key, "flags"), f"the director itself decides {flag}. Remove that one.")
        if table.port:
            directory, endpoints = None, on_loopback(table.port)
            own = [endpoint.port for endpoint in endpoints]
            if taken := next((number for number in own if number in owners), None):
                cause = f"it takes ports {own[0]} to {own[-1]}, and {owners[taken]} has {taken}."
                file.fault((*key, "port"), f"{cause} Choose another port.")
            owners |= dict.fromkeys(own, name)
        else:
            directory = sockets / name
            endpoints = on_sockets(socket_directory.address_of(directory))
        gpus = tuple(getattr(table, "gpus", ()))
        instances[name] = InstanceSpec(name, endpoints, gpus, directory, table.flags, table.env)
    cards = {gpu: name for name in instances for gpu in instances[name].gpus or ()}
    by_uuid = (name for gpu, name in cards.items() if str(gpu).startswith("GPU-"))
    if any(isinstance(gpu, int) for gpu in cards) and (name := next(by_uuid, "")):
        cause = "a number and a UUID may be the same GPU."
        file.fault(("instances", name, "gpus"), f"{cause} Name every GPU in one way.")
    return instances


def _profile(
    file: TomlFile, key: KeyPath, value: object, instances: Mapping[str, InstanceSpec]
) -> Placement:
    placement = {}
    for name, models in file.table(key, value, ProfileTable):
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


def _model(file: TomlFile, name: str, value: object) -> tuple[ModelOptions, SourceSpec | None]:
    """Return the options in a model's table, and its source if it has one."""
    key = ("models", name)
    if isinstance(value, dict):
        nested = (inner for inner in value if inner not in ModelTable.model_fields)
        if inner := next((one for one in nested if isinstance(value[one], dict)), None):
            # TOML takes [models.bge-v1.5] for the table 5 inside the table bge-v1.
            fix = f'If that is one name, write [models."{name}.{inner}"].'
            file.fault(
                (*key, inner),
                f"there is no such option.{did_you_mean(inner, ModelTable.model_fields)} {fix}",
            )
            return ModelOptions(), None
    table = file.table(key, value, ModelTable)
    try:
        require_plain_name(name, shown(name))
    except Error as error:
        file.fault(key, str(error))
    options = ModelOptions(**{one.name: getattr(table, one.name) for one in fields(ModelOptions)})
    choices = Choices(table.task, table.engine, table.precision, table.pooling)
    if table.source:
        location = locate(table.source, file.path.parent)
        return options, SourceSpec(location, f"{name}={table.source}", name, choices, is_table=True)
    if choices.given and "source" not in file.root["models"][name]:
        cause = "it chooses how a model is made from its source."
        file.fault((*key, next(iter(choices.given))), f"{cause} Give this table a source.")
    return options, None


def _sources(file: TomlFile, root: RootTable, of_tables: list[SourceSpec]) -> list[SourceSpec]:
    """Return the sources, each before those whose models it hides."""
    directory, listed = file.path.parent, []
    for text in dict.fromkeys(root.sources):
        try:
            listed.append(SourceSpec.parse(text, directory))
        except Error as error:
            file.fault(("sources",), str(error))
    # A director loads only what it is asked for. Without instances, all that is offered is loaded.
    takes_defaults = bool(root.instances) or not (listed or of_tables)
    repository = root.repository
    if not repository and takes_defaults and (directory / DEFAULT_REPOSITORY).is_dir():
        repository = DEFAULT_REPOSITORY
    sources = list(of_tables)
    if repository:
        path = directory / os.path.expanduser(repository)  # noqa: PTH111
        if not path.is_dir():
            cause = f"{path} is not a directory."
            file.fault(("repository",), f"{cause} Create it, or correct the path.")
        sources.append(SourceSpec(str(path), repository, is_repository=True))
    adds_installed = root.installed
    if adds_installed is None:
        adds_installed = bool(root.instances) or not (sources or listed)
    if adds_installed:
        sources.append(INSTALLED)
    return [*sources, *listed]


def _for_director(file: TomlFile, root: RootTable, state: Path) -> Deployment:
    for section, tables in (("instances", root.instances), ("profiles", root.profiles)):
        for name in (name for name in tables if not NAME.fullmatch(name)):
            file.fault((section, name), "rename it with up to 64 of A-Z a-z 0-9 _ . and -.")
    listen = parse_address(root.listen or DEFAULT_ADDRESS)
    sockets = state.parent.resolve() / (root.sockets or f"{STATE}/sockets")
    instances = _instances(file, root.instances, listen, sockets)
    profiles = {
        name: _profile(file, ("profiles", name), value, instances)
        for name, value in root.profiles.items()
    }
    return Deployment(
        mode=Mode.DIRECTOR, instances=instances, ports=(listen,), state=state, profiles=profiles
    )


def parse_file(file: TomlFile, variables: Mapping[str, str], state: Path) -> Deployment:
    """Return the file's deployment, or raise all of its faults at once."""
    root = file.table((), file.root, RootTable)
    if root.instances:
        deployment = _for_director(file, root, state)
    else:
        deployment = single_instance(state, parse_address(root.listen or f"127.0.0.1:{FIRST_PORT}"))
        for key in ("profiles", "sockets"):
            if getattr(root, key):
                fix = "Add [instances.NAME], with gpus = [0] or []."
                file.fault((key,), f"this is for a file with instances. {fix}")
    tables = {name: _model(file, name, value) for name, value in root.models.items()}
    for name, (options, _) in tables.items():
        is_on_demand = (
            root.load_on_demand if options.load_on_demand is None else options.load_on_demand
        )
        if options.idle_seconds and not is_on_demand:
            cause = "only a model that is loaded on demand is ever unloaded."
            file.fault(("models", name, "idle_seconds"), f"{cause} Add load_on_demand = true.")
    sources = _sources(file, root, [source for _, source in tables.values() if source])
    file.raise_faults()
    return replace(
        deployment,
        sources=tuple(sources),
        models={name: options for name, (options, _) in tables.items()},
        load_on_demand=root.load_on_demand,
        idle_seconds=root.idle_seconds,
        load_seconds=root.load_seconds,
        max_body_mib=root.max_body_mib,
        file=file,
        variables=variables,
    )


def read_toml(path: Path) -> tuple[TomlFile, dict[str, str]]:
    """Return the file, and the variables from beside it."""
    if not path.exists():
        raise Error(
            f"{path} does not exist. triton-runtime manual deployment shows how to write one."
        )
    defaults = path.parent / DEFAULTS_FILE
    return TomlFile(path, read_text(path)), envfile.read(defaults) if defaults.exists() else {}


def read_file(path: Path, state: Path | None = None) -> Deployment:
    """Return the deployment in a file. By default its state is beside it."""
    return parse_file(*read_toml(path), state or path.parent / STATE)
