"""The hidden command that tells scripts/run which packages the arguments of `run` call for."""

import json
import logging
from dataclasses import replace
from typing import TYPE_CHECKING

import click

from triton_runtime import settings
from triton_runtime.base.process import on_stop
from triton_runtime.cli.context import CliCommand, say
from triton_runtime.cli.deployments import GROUPS, Assembly, Described, hush, run_options
from triton_runtime.cli.edge import load
from triton_runtime.cli.options import given_options
from triton_runtime.cli.run import run

if TYPE_CHECKING:
    from triton_runtime.server.model_set.packages import Requirements

# `run` plans the same models next, and gives their warnings then.
REPEATED = ("models.recipes", "server.model_set.projects")


def _described(arguments: tuple[str, ...]) -> Described | None:
    """Parse the arguments as `run` does. Return None if it would only print help or a complaint."""
    try:
        with run.make_context("run", list(arguments), help_option_names=[]) as context:
            return Described.by(context.params["sources"], given_options())
    except click.UsageError:
        return None


def _requirements(described: Described) -> "Requirements":
    """Return what a deployment needs, after the checks of `run` that need no model."""
    from triton_runtime.deployment import Mode
    from triton_runtime.host import private
    from triton_runtime.host.cuda import Driver
    from triton_runtime.host.driver import find_libraries
    from triton_runtime.host.gpus.read import visible_gpu_reader
    from triton_runtime.server import foreground
    from triton_runtime.server.model_set import ModelSet
    from triton_runtime.server.model_set.outlines import OutlineGatherer
    from triton_runtime.server.model_set.packages import PackageChooser, Requirements

    deployment = described.read(state := private.unused_path())
    assembly = Assembly(deployment, environment := described.environment(deployment))
    options = run_options(environment)
    options.require_guarded(deployment)
    if deployment.mode is Mode.RUN:
        foreground.require_free_ports(deployment)
    if assembly.installation.settings.backend_directory:  # Triton will see no other backends.
        return Requirements()
    assembly.follow_log_settings()
    hush()
    for name in REPEATED:
        logging.getLogger(f"triton_runtime.{name}").setLevel(logging.ERROR)
    # Whoever skips the check of the GPUs' health still wants to use them.
    gpus = replace(load(settings.Gpus, environment), skip=False)
    with private.holding(state):
        gatherer = OutlineGatherer.like(assembly.gatherer(), state)
        chooser = PackageChooser(
            ModelSet(deployment, lambda: gatherer, assembly.read_gpus()),
            Driver.among(find_libraries(gpus.library_path)),
            visible_gpu_reader(gpus, environment)(),
            has_own_vllm=bool(load(settings.Engine, environment).python),
        )
        return chooser.choose(options.running.update)


@click.command("packages-for-run", cls=CliCommand, reads=GROUPS, hidden=True)
@click.argument("arguments", nargs=-1)
def packages_for_run(arguments: tuple[str, ...]) -> None:
    """Print as JSON what `run ARGUMENTS` needs installed. Put -- before the ARGUMENTS."""
    on_stop()
    described = _described(arguments)
    say(json.dumps(_requirements(described)._asdict() if described else {}))
