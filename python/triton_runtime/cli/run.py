"""`triton-runtime run`, and the demo, which is a run of the installed models."""

import json
import logging
import os
import shlex
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import click

from triton_runtime import settings
from triton_runtime.base.errors import Error
from triton_runtime.base.files import directories_in
from triton_runtime.base.process import on_stop
from triton_runtime.cli.context import (
    HUB_NAMES,
    CliCommand,
    environment_for,
    find_choices,
    find_judge,
    find_store,
    say,
)
from triton_runtime.cli.edge import find_installation, load, log
from triton_runtime.cli.options import Function, hub_options, option_for, with_options
from triton_runtime.cli.serve import QUIET_ID, ourselves, serving_request
from triton_runtime.repository.target import Card

if TYPE_CHECKING:
    from triton_runtime.models.assemble.models import ServedModels
    from triton_runtime.running.service import Greeter, Ready
    from triton_runtime.running.sources import Gatherer, Source

GROUPS = (
    *(settings.Running, settings.HubModels, settings.ModelChoice, settings.Validation),
    *(settings.Network, settings.Publishing, settings.Access, settings.Server, settings.Starting),
    *(settings.Gpus, settings.Engine, settings.TextModels, settings.Gateway),
)
DEMOS = ("TRITON_SERVER_BIN", "TRITON_VERBOSITY", "TRITON_VLLM_PYTHON")
# They tell of our private directory, and of sockets that nobody else should use.
CHATTY = ("models.store.shelf", "models.add.install", "serving.supervisor")


def hush() -> None:
    for name in CHATTY if log.level == logging.INFO else ():
        logging.getLogger(f"triton_runtime.{name}").setLevel(logging.WARNING)


def _as_bundled(text: str, environment: Mapping[str, str]) -> str:
    """The installed name of a Hub model that came in a bundle, whose host may have no network."""
    from triton_runtime.models.store.provenance import bundled_hub_names

    given, scheme, hub_id = text.partition("hf://")
    if not scheme:
        return text
    wants_another = find_choices(environment).given or load(settings.Running, environment).update
    if wants_another or load(settings.ModelChoice, environment).repository:
        return text
    name = bundled_hub_names(find_installation(environment).packages).get(hub_id)
    return f"{given}{name}" if name and not os.path.lexists(name) else text


def served_models(environment: Mapping[str, str]) -> "ServedModels":
    from triton_runtime.models.assemble.models import ServedModels

    engine, choice = load(settings.Engine, environment), load(settings.ModelChoice, environment)
    return ServedModels(find_installation(environment), engine, choice.model)


def find_sources(
    texts: Sequence[str], environment: Mapping[str, str], served: "ServedModels | None" = None
) -> "list[Source]":
    """Return the named sources, or with none the installed models. A server gives `served`."""
    from triton_runtime.models.assemble.models import assemble_models
    from triton_runtime.running.project import expanded
    from triton_runtime.running.sources import Source

    choice, installed = load(settings.ModelChoice, environment), find_store(environment).repository
    texts = [_as_bundled(text, environment) for text in texts]
    is_own = all("/" in text or os.path.lexists(text) for text in texts)
    adds_installed = not texts or load(settings.Running, environment).adds_installed
    needs_installed = adds_installed or not is_own
    if needs_installed and served:
        installed = served.in_place_of(installed) if choice.repository else served.assembled()
    elif needs_installed and choice.repository is None:
        engine = load(settings.Engine, environment)
        assemble_models(find_installation(environment), engine, choice.model)
    if adds_installed and directories_in(installed):
        texts.append(str(installed))
    if not texts:
        shown = find_store(environment).repository
        raise Error(f"{shown} has no models. Name one, as in run hf://ORG/REPO.")
    return [one for text in texts for one in expanded(Source.parse(text, installed))]


def find_gatherer(environment: Mapping[str, str], cards: Sequence[Card] = ()) -> "Gatherer":
    from triton_runtime.running.sources import Gatherer

    judge, own = find_judge(environment), load(settings.Running, environment)
    # Triton gets these models through links elsewhere, so the store's own path does not matter.
    target = replace(
        judge.target, must_serve=True, cards=cards, quotes_paths=True, has_utf8_stub=True
    )
    judge = replace(judge, target=target)
    choices = find_choices(environment).for_new_model
    network = load(settings.Network, environment)
    return Gatherer(find_store(environment), judge, network, choices, own.update, own.watch)


def _serve(texts: Sequence[str], environment: Mapping[str, str], greet: "Greeter") -> None:
    from triton_runtime.host.ports import endpoint_of
    from triton_runtime.running import service
    from triton_runtime.running.edits import Edits
    from triton_runtime.running.llms import fitted, visible_cards
    from triton_runtime.running.sources import merged
    from triton_runtime.running.stage import stage
    from triton_runtime.serving.supervisor import START_SECONDS

    on_stop()
    settings.check_all(GROUPS, environment)
    find_installation(environment).server()  # Without one, nothing is worth fetching.
    hush()
    own = load(settings.Running, environment)
    port = load(settings.Listening, {**environment, **service.ONE_PORT}).http_port
    if port == own.grpc_port:
        raise Error(f"--port and --grpc-port are both {port}. Give each its own.")
    service.require_guarded(load(settings.Listening, {**environment, **service.ONE_PORT}), own)
    with stage() as private:
        serving = {**environment, **service.variables(private, port, own.grpc_port)}
        listening = load(settings.Listening, serving)
        service.require_free(endpoint_of(listening, "openai"), "--port")
        if own.grpc_port:
            service.require_free(endpoint_of(listening, "grpc"), "--grpc-port")
        if listening.open_metrics_port:
            service.require_free(endpoint_of(listening, "open_metrics"), "--open-metrics-port")

        cards = visible_cards(load(settings.Gpus, environment), environment)
        sources = find_sources(texts, environment, served_models(environment))
        gatherer = find_gatherer(environment, cards)
        if own.watch and not any(source.path for source in sources):
            log.warning("--watch follows only local paths, and none is given.")
        request = serving_request(serving, service.flags(private, bool(own.grpc_port)))
        general = replace(request.installation.settings, backend_directory=request.backends)
        seconds = request.starting.timeout or START_SECONDS
        installation = replace(request.installation, settings=general)
        edits = Edits(private, gatherer, installation, seconds, sources if own.watch else ())
        edits.parts = {source: gatherer.entries(source) for source in sources}
        private.publish(fitted(merged(edits.parts.values()), cards))

        names = {entry.hub_id: name for name, entry in private.entries.items() if entry.hub_id}
        serving[HUB_NAMES] = json.dumps(names)
        serving[QUIET_ID] = quiet_id = os.urandom(12).hex()
        request = replace(request, environment=serving, has_fixed_models=not own.watch)
        service.serve(private, request, ourselves(), greet, edits, quiet_id)


def run_parameters(command: Function) -> Function:
    for add in reversed(
        (
            click.argument("sources", nargs=-1, metavar="[[NAME=]SOURCE]..."),
            option_for(settings.Listening, "host", "--host", "HOST", "Listen on this address"),
            option_for(settings.Listening, "http_port", "--port", "PORT", "Serve on this port"),
            option_for(settings.Running, "grpc_port", "--grpc-port", "PORT"),
            option_for(settings.Listening, "openai_key_file", "--api-key-file", "FILE"),
            option_for(settings.Listening, "certificate", "--tls-cert", "FILE"),
            option_for(settings.Listening, "certificate_key", "--tls-key", "FILE"),
            option_for(settings.Running, "is_open", "--open"),
            option_for(settings.Listening, "open_metrics_port", "--open-metrics-port", "PORT"),
            hub_options,
            option_for(settings.Running, "watch", "--watch"),
            option_for(settings.Running, "update", "--update"),
        )
    ):
        command = add(command)
    return command


@click.command("run", cls=CliCommand, reads=GROUPS)
@run_parameters
def run(sources: tuple[str, ...]) -> None:
    """Fetch models, check them, and serve them on one port until Ctrl-C.

    A SOURCE is hf://ORG/REPO[@REV][/PATH], s3://BUCKET/PREFIX, a path, or the name of an installed
    model. It may be one model, a repository of them, or a project from `init`. With none, it serves
    those in TRITON_RUN_SOURCES, or else the installed models.

    With TRITON_OPENAI_API_KEY or --api-key-file, every request needs a key.
    """
    from triton_runtime.running.greeting import Greeting

    environment = with_options(environment_for(""))
    try:
        texts = sources or shlex.split(load(settings.Running, environment).sources or "")
    except ValueError as error:
        raise Error(f"TRITON_RUN_SOURCES: {error}. Quote it as for a shell.") from None

    def greet(ready: "Ready") -> bool:
        closing = f"\nThe dashboard is at {ready.gateway.url('/')}\n"
        closing += f"Triton's log is {ready.stage.log}. Ctrl-C stops it."
        say("\n".join([*Greeting(ready).lines(), closing]))
        return True

    _serve(texts, environment, greet)


@click.command("demo", cls=CliCommand)
@click.option("--once", is_flag=True, help="Exit after checking the answers.")
def demo(once: bool) -> None:
    """Run the installed models on a free port, and try them."""
    from triton_runtime.host.ports import free_ports
    from triton_runtime.running.demo import lines

    def greet(ready: "Ready") -> bool:
        for line in lines(ready.gateway, ready.models, not once):
            say(line)
        return not once

    log.info("Starting Triton...")
    # It shares nothing with a server that may be running, so it has a cache of its own too.
    kept = {k: v for k, v in os.environ.items() if not k.startswith("TRITON_") or k in DEMOS}
    with tempfile.TemporaryDirectory(prefix="triton-demo-") as cache:
        own = {"FLOX_ENV_CACHE": cache, "TRITON_HTTP_PORT": str(free_ports(1)[0])}
        _serve((), kept | own, greet)
