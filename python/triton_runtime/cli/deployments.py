"""From a command's arguments and settings to a deployment, and to the parts that serve it."""

import logging
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from triton_runtime import settings
from triton_runtime.base.errors import Error
from triton_runtime.cli.context import environment_for, find_choices, find_store
from triton_runtime.cli.edge import find_installation, follow, load, log
from triton_runtime.host.installation import Installation

if TYPE_CHECKING:
    from triton_runtime.deployment import Deployment, Mode
    from triton_runtime.deployment.arguments import RunOptions
    from triton_runtime.deployment.last_good import DeploymentFile
    from triton_runtime.gateway.serving import Setup
    from triton_runtime.host.gpus import Gpu
    from triton_runtime.models.assemble.models import ServedModels
    from triton_runtime.server.model_set import ModelSet
    from triton_runtime.server.model_set.gatherer import Gatherer
    from triton_runtime.server.pool.instance_pool import InstancePool
    from triton_runtime.server.pool.loader import PrivateServer
    from triton_runtime.server.start.pooled import ServerSetup

GROUPS = (
    *(settings.Running, settings.HubModels, settings.ModelChoice, settings.Validation),
    *(settings.Network, settings.Publishing, settings.Access, settings.Server, settings.Starting),
    *(settings.Gpus, settings.Engine, settings.TextModels, settings.Gateway),
)
# They tell of our private directory, and of sockets that nobody else should use.
CHATTY = ("models.store.shelf", "models.add.install", "server.supervisor")


def hush(chatty: Sequence[str] = CHATTY) -> None:
    for name in chatty if log.level == logging.INFO else ():
        logging.getLogger(f"triton_runtime.{name}").setLevel(logging.WARNING)


def load_listening(environment: Mapping[str, str]) -> settings.Listening:
    """Return the settings for listening. A deployment opens few of the ports that they name."""
    return settings.load(settings.Listening, environment, checks_conflicts=False)


def check_settings(environment: Mapping[str, str]) -> None:
    settings.check_all((settings.General, *GROUPS), environment)
    load_listening(environment)


def run_options(environment: Mapping[str, str]) -> "RunOptions":
    from triton_runtime.deployment.arguments import RunOptions

    has_host, has_port = (
        bool(environment.get(name)) for name in ("TRITON_HOST", "TRITON_HTTP_PORT")
    )
    return RunOptions(
        load_listening(environment), load(settings.Running, environment), has_host, has_port
    )


@dataclass(frozen=True)
class Described:
    """What a command was given to describe a deployment: a file or some sources, and options."""

    file: Path | None
    sources: Sequence[str] = ()
    options: Mapping[str, str] = field(default_factory=dict)
    """By the variables that they stand for."""
    is_for_run: bool = True
    """The commands of `director` take their address from the file alone."""
    inherited: Mapping[str, str] = field(default_factory=lambda: environment_for(""), repr=False)

    @classmethod
    def by(cls, texts: Sequence[str], options: Mapping[str, str]) -> "Described":
        """Take the arguments of `run`. With none, a setting or an installed file may stand in."""
        from triton_runtime.deployment.locations import file_among, installed_file

        try:
            texts = texts or shlex.split(load(settings.Running).sources or "")
        except ValueError as error:
            raise Error(f"TRITON_RUN_SOURCES: {error}. Quote it as for a shell.") from None
        file = file_among(texts)
        if not (texts or load(settings.ModelChoice).repository):
            file = installed_file(find_installation())
        return cls(file, () if file else texts, options)

    def environment(self, deployment: "Deployment | None" = None) -> dict[str, str]:
        """Return its processes' variables. The options win, and then those beside the file."""
        return {**self.inherited, **(deployment.variables if deployment else {}), **self.options}

    def _complete(self, deployment: "Deployment", mode: "Mode | None") -> "Deployment":
        from triton_runtime.deployment import Mode

        assert deployment.file
        if mode not in (None, deployment.mode):
            cause = "it has gained or lost its instances while it is served."
            raise Error(f"{self.file}: {cause} Stop the server, and start it again.")
        check_settings(environment := self.environment(deployment))
        if deployment.mode is Mode.DIRECTOR:
            from triton_runtime.director.instance import note_faults

            for one in deployment.instances.values():
                server = find_installation(environment).server
                note_faults(
                    deployment.file,
                    one,
                    server,
                    lambda more: check_settings({**environment, **more}),
                )
            deployment.file.raise_faults()
        options = run_options(environment)
        if not self.is_for_run:
            options = replace(
                options, running=load(settings.Running, {}), has_host=False, has_port=False
            )
        return options.applied_to(deployment)

    def deployment_file(self, state: Path, mode: "Mode | None" = None) -> "DeploymentFile":
        """Return the file. With `mode`, an edit that would change that is a fault."""
        from triton_runtime.deployment.last_good import DeploymentFile

        assert self.file
        return DeploymentFile(self.file, state, lambda deployment: self._complete(deployment, mode))

    def read(self, state: Path) -> "Deployment":
        from triton_runtime.deployment.arguments import from_arguments

        if self.file:
            return self.deployment_file(state).read()
        check_settings(environment := self.environment())
        return from_arguments(self.sources, run_options(environment), state)

    def as_arguments(self, state: Path) -> list[str]:
        """Return the options with which a child process comes to the same deployment."""
        return [
            f"--state={state}",
            *(f"--set={name}={text}" for name, text in self.options.items()),
        ]


class Assembly:
    """Makes the parts that serve a deployment, from the settings in its environment."""

    def __init__(
        self,
        deployment: "Deployment",
        environment: Mapping[str, str],
        installation: Installation | None = None,
    ) -> None:
        self.deployment, self.environment = deployment, environment
        self.installation = installation or find_installation(environment)
        self.served = cache(self._served)

    def follow_log_settings(self) -> None:
        follow(load(settings.General, self.environment))

    def _served(self) -> "ServedModels":
        from triton_runtime.models.assemble.models import ServedModels

        return ServedModels(self.installation, load(settings.Engine, self.environment), None)

    def installed(self) -> Path:
        """Return the repository of the installed models, as this server's release has them."""
        if self.deployment.file is None and load(settings.ModelChoice, self.environment).repository:
            return self.served().in_place_of(find_store(self.environment).repository)
        return self.served().assembled()

    def read_gpus(self) -> Callable[[], "Sequence[Gpu]"]:
        from triton_runtime.deployment import Mode
        from triton_runtime.host.gpus.read import gpu_reader, visible_gpu_reader

        reader = gpu_reader if self.deployment.mode is Mode.DIRECTOR else visible_gpu_reader
        return reader(load(settings.Gpus, self.environment), self.environment)

    def gatherer(self) -> "Gatherer":
        from triton_runtime.deployment import Mode
        from triton_runtime.server.model_set.llms import cards_at_start

        gatherer = find_gatherer(self.environment, self.installation, self.installed)
        if self.deployment.mode is Mode.DIRECTOR:
            return gatherer
        cards = cards_at_start(self.deployment.state, self.read_gpus())
        return replace(
            gatherer,
            judge=replace(gatherer.judge, target=replace(gatherer.judge.target, cards=cards)),
        )

    def model_set(self) -> "ModelSet":
        from triton_runtime.server.model_set import ModelSet

        return ModelSet(self.deployment, self.gatherer, self.read_gpus())

    def server_setup(self, environment: Mapping[str, str]) -> "ServerSetup":
        from triton_runtime.models.assemble.backends import backends_for_server
        from triton_runtime.server.start.pooled import ServerSetup

        installation = replace(self.installation, settings=load(settings.General, environment))
        if installation == self.installation:
            installation = self.installation  # It remembers its release.
        return ServerSetup(
            installation,
            backends_for_server(installation),
            load(settings.Server, environment),
            load(settings.Starting, environment),
            load(settings.Gpus, environment),
            environment,
        )

    def pool(self, file: "DeploymentFile | None", setup: "Setup") -> "InstancePool":
        from triton_runtime.server.pool.instance_pool import InstancePool

        models = self.model_set()

        @cache
        def private_server() -> "PrivateServer":
            from triton_runtime.models.assemble.backends import backends_for_server
            from triton_runtime.server.supervisor import START_SECONDS
            from triton_runtime.tryout.edits import EditTrial

            # The backends are assembled once, and not for each trial.
            backends = backends_for_server(self.installation)
            general = replace(self.installation.settings, backend_directory=backends)
            return EditTrial(
                replace(self.installation, settings=general),
                models.gatherer.judge.target,
                self.environment,
                models.repository.directory,
                setup.starting.timeout or START_SECONDS,
            )

        return InstancePool(models, file, setup.hashes, self.read_gpus(), private_server)


def find_gatherer(
    environment: Mapping[str, str], installation: Installation, installed: Callable[[], Path]
) -> "Gatherer":
    from triton_runtime.host.target import remembering
    from triton_runtime.models.add.accept import Judge
    from triton_runtime.models.store.provenance import bundled_hub_names
    from triton_runtime.server.model_set.gatherer import Gatherer

    # Triton gets these models through links elsewhere, so the store's own path does not matter.
    target = replace(
        remembering(installation), must_serve=True, quotes_paths=True, has_utf8_stub=True
    )
    has_own_repository = load(settings.ModelChoice, environment).repository
    return Gatherer(
        find_store(environment),
        Judge(load(settings.Validation, environment), target, environment),
        load(settings.Network, environment),
        find_choices(environment),
        installed,
        {} if has_own_repository else bundled_hub_names(installation.real_homes[0]),
    )


def assembled_models(environment: Mapping[str, str]) -> Path:
    """Return the repository of the installed models, for a command that serves none of them."""
    from triton_runtime.models.assemble.models import assemble_models

    if load(settings.ModelChoice, environment).repository:
        return find_store(environment).repository
    return assemble_models(find_installation(environment), load(settings.Engine, environment))
