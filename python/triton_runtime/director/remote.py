"""Asking a running director to load or unload, and showing a person how it goes."""

import logging
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from triton_runtime.base.errors import Error
from triton_runtime.base.text import Json
from triton_runtime.client.http import Client

log = logging.getLogger(__name__)

BAR_WIDTH = 30
LOGGED_STEP_MIB = 512


def _route(profile: str) -> str:
    return f"/director/profiles/{quote(profile, safe='', errors='replace')}"


def verify(client: Client, profile: str, repository: Path) -> None:
    from triton_runtime.director.catalog import read_models
    from triton_runtime.repository.target import NEWEST, Target

    if not repository.is_dir():
        advice = "Use the director's repository, or unset it."
        raise Error(f"TRITON_MODEL_REPO is {repository}. {advice}")
    placement = client.call(_route(profile))["models"]
    # The server and backends are another host's business, so take the most lenient view.
    names = sorted({model for models in placement.values() for model in models})
    read_models(repository, Target(NEWEST), names)


def _memory_line(gpu: Json) -> str:
    total, free = gpu["memory_total_mib"], gpu["memory_free_mib"]
    if not total or free is None:
        return f"GPU {gpu['index']}: memory unknown"
    bar = "#" * round(BAR_WIDTH * (total - free) / total)
    return f"GPU {gpu['index']} [{bar:.<{BAR_WIDTH}}] {total - free} of {total} MiB used"


def _model_line(event: Json) -> str:
    note = ", since something else needs it" if event["state"] == "kept" else ""
    return f"{event['model']} on {event['instance']}: {event['state']}{note}"


@contextmanager
def _on_terminal() -> Iterator[Callable[[Json], None]]:
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    models: dict[tuple[str, str], str] = {}
    gpus: list[str] = []
    start = time.monotonic()

    def show(event: Json) -> None:
        if event["event"] == "model":
            models[event["instance"], event["model"]] = _model_line(event)
        elif event["event"] == "memory":
            gpus[:] = map(_memory_line, event["gpus"])
        lines = [*models.values(), *gpus, f"{time.monotonic() - start:.0f} s"]
        live.update(Text("\n".join(lines)), refresh=True)

    with Live(console=Console(stderr=True), auto_refresh=False) as live:
        yield show


@contextmanager
def _in_log() -> Iterator[Callable[[Json], None]]:
    steps: dict[int, int] = {}

    def show(event: Json) -> None:
        if event["event"] == "model":
            log.info("%s", _model_line(event))
        for gpu in event["gpus"] if event["event"] == "memory" else ():
            step = (gpu["memory_free_mib"] or 0) // LOGGED_STEP_MIB
            if steps.get(gpu["index"]) != step:
                steps[gpu["index"]] = step
                log.info("%s", _memory_line(gpu))

    yield show


def change(client: Client, action: str, profile: str, parameters: Json) -> Json:
    """The last event. Raises Error if the change fails."""
    client = replace(client, keys={**client.keys, "Accept": "text/event-stream"})
    is_live = sys.stderr.isatty() and log.isEnabledFor(logging.INFO)
    with _on_terminal() if is_live else _in_log() as show:
        for event in client.events(f"{_route(profile)}/{action}", {"parameters": parameters}):
            show(event)
            if event["event"] == "done":
                return event
    raise Error(f"the director stopped before the {action} ended. Run this again when it is back.")


def status_lines(status: Json) -> Sequence[str]:
    lines = []
    for instance in status["instances"]:
        problem = instance["problem"]
        state = f"down: {problem}" if problem else f"up, pid {instance['pid']}"
        lines.append(f"{instance['name']} at {instance['url']} is {state}")
        for model in instance["models"]:
            holders = ", ".join(f"{one['kind']} {one['name']}" for one in model["held_by"])
            lines.append(f"  {model['name']}: {model['health']}" + f" ({holders})" * bool(holders))
    return [*lines, *map(_memory_line, status["gpus"])]
