"""Asking a running deployment to load, unload or reload, and showing a person how it goes."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from urllib.parse import quote

from triton_runtime.base.errors import Error
from triton_runtime.base.text import Json
from triton_runtime.client.http import Client

log = logging.getLogger(__name__)

BAR_WIDTH = 30
LOGGED_STEP_MIB = 512


def path_part(name: str) -> str:
    return quote(name, safe="", errors="replace")


def memory_line(gpu: Json) -> str:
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
            gpus[:] = map(memory_line, event["gpus"])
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
                log.info("%s", memory_line(gpu))

    yield show


def change(client: Client, route: str, parameters: Json) -> Json:
    """Ask for a change, and show its progress. Return its last event, or raise Error."""
    client = replace(client, keys={**client.keys, "Accept": "text/event-stream"})
    is_live = sys.stderr.isatty() and log.isEnabledFor(logging.INFO)
    with _on_terminal() if is_live else _in_log() as show:
        for event in client.events(route, {"parameters": parameters}):
            show(event)
            if event["event"] == "done":
                if problem := event.get("file_problem"):
                    log.warning("%s", problem)
                return event
    action = route.rpartition("/")[2]
    raise Error(f"the server stopped before the {action} ended. Run this again when it is back.")
