"""`triton-runtime run`, and the demo, which is a run of the installed models."""

import os
import tempfile
from dataclasses import replace
from typing import TYPE_CHECKING

import click

from triton_runtime import settings
from triton_runtime.base.errors import Error
from triton_runtime.base.process import on_stop
from triton_runtime.cli.context import CliCommand, find_store, say
from triton_runtime.cli.deployments import GROUPS, Assembly, Described, hush, run_options
from triton_runtime.cli.edge import find_installation, log, warn_of_misspellings
from triton_runtime.cli.options import Function, given_options, hub_options, option_for
from triton_runtime.cli.serve import ourselves
from triton_runtime.host.owners import NIX_STORE

if TYPE_CHECKING:
    from triton_runtime.deployment import Deployment
    from triton_runtime.server.foreground import Greeter, Ready

DEMOS = ("TRITON_SERVER_BIN", "TRITON_VERBOSITY", "TRITON_VLLM_PYTHON")


def _gateway_arguments(described: Described, assembly: Assembly) -> list[str]:
    """Return the command line of a gateway that keeps to our release through an upgrade."""
    installation = assembly.installation
    homes = (f"--home={home}" for home in installation.real_homes)
    words = [
        *described.as_arguments(assembly.deployment.state),
        f"--prefix={installation.own_prefix}",
        *homes,
    ]
    if described.file:
        words.append(f"--file={described.file}")
    return [*ourselves(), "gateway", "run", *words, "--", *described.sources]


def _serve_one_instance(described: Described, deployment: "Deployment", greet: "Greeter") -> None:
    from triton_runtime.server import foreground
    from triton_runtime.server.model_set.repository import showing_user_paths

    assembly = Assembly(deployment, environment := described.environment(deployment))
    options = run_options(environment)
    options.require_guarded(deployment)
    foreground.require_free_ports(deployment)
    if described.file:
        assembly.follow_log_settings()
        described.deployment_file(deployment.state).keep(deployment)
    hush()
    setup, models = assembly.server_setup(environment), assembly.model_set()
    with showing_user_paths(models.repository):
        models.fetch_all(options.running.update)
        if not models.offered():
            place = described.file or find_store(environment).repository
            raise Error(f"{place} has no models. Name one, as in run hf://ORG/REPO.")
        if deployment.watch and not (described.file or models.local_directories()):
            log.warning("--watch follows only local paths, and none is given.")
        gateway = _gateway_arguments(described, assembly)
        foreground.serve(models, setup, options.listening, gateway, greet)


def serve_described(described: Described, greet: "Greeter") -> None:
    """Serve a deployment in the foreground, with one instance or with a director."""
    from triton_runtime.deployment import Mode
    from triton_runtime.host import private

    on_stop()
    deployment = described.read(state := private.unused_path())
    warn_of_misspellings({k: v for k, v in deployment.variables.items() if k not in os.environ})
    installation = find_installation(described.environment(deployment))
    installation.server()  # Without one, nothing is worth fetching.
    if deployment.mode is Mode.DIRECTOR:
        from triton_runtime.cli.director_parts import run_director

        run_director(described)
        return
    if described.file and described.file.resolve().is_relative_to(NIX_STORE):
        described = replace(described, file=described.file.resolve())  # That of this release.
    with private.holding(state):
        _serve_one_instance(described, deployment, greet)


def greet_user(ready: "Ready") -> bool:
    from triton_runtime.deployment import ONLY_INSTANCE
    from triton_runtime.tryout.greeting import Greeting

    closing = f"\nThe dashboard is at {ready.gateway.url('/')}\n"
    closing += f"Triton's log is {ready.deployment.log_of(ONLY_INSTANCE)}. Ctrl-C stops it."
    say("\n".join([*Greeting(ready).lines(), closing]))
    return True


def run_parameters(command: Function) -> Function:
    for add in reversed(
        (
            click.argument("sources", nargs=-1, metavar="[FILE | [NAME=]SOURCE...]"),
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

    FILE is a deployment file, whose name ends in .toml. A SOURCE is hf://ORG/REPO[@REV][/PATH],
    s3://BUCKET/PREFIX, a path, or the name of an installed model. It may be one model, a repository
    of them, or a project from `init`. With neither, it serves what TRITON_RUN_SOURCES names, or
    else what is installed.

    With TRITON_OPENAI_API_KEY or --api-key-file, every request needs a key.
    """
    serve_described(Described.by(sources, given_options()), greet_user)


@click.command("demo", cls=CliCommand)
@click.option("--once", is_flag=True, help="Exit after checking the answers.")
def demo(once: bool) -> None:
    """Run the installed models on a free port, and try them."""
    from triton_runtime.host.port_choice import free_port
    from triton_runtime.tryout.demo import lines

    def greet(ready: "Ready") -> bool:
        for line in lines(ready.gateway, ready.models, not once):
            say(line)
        return not once

    log.info("Starting Triton...")
    # It shares nothing with a server that may be running, so it has a cache of its own too.
    kept = {k: v for k, v in os.environ.items() if not k.startswith("TRITON_") or k in DEMOS}
    with tempfile.TemporaryDirectory(prefix="triton-demo-") as cache:
        own = {"FLOX_ENV_CACHE": cache, "TRITON_HTTP_PORT": str(free_port())}
        serve_described(Described(None, inherited=kept | own), greet)
