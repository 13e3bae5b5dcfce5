"""Asking a running director to load or unload, and showing a person how it goes."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from triton_runtime.base.errors import Error
from triton_runtime.base.text import Json
from triton_runtime.base.waiting import wait_until
from triton_runtime.client.http import Client

log = logging.getLogger(__name__)

BAR_WIDTH = 30
LOGGED_STEP_MIB = 512
ROUTER_SECONDS = 120


def _route(profile: str) -> str:
    return f"/director/profiles/{quote(profile, safe='', errors='replace')}"


def verify(client: Client, profile: str, repository: Path) -> None:
    from triton_runtime.director.catalog import read_models
    from triton_runtime.repository.target import NEWEST, Target

    if not repository.is_dir():
        advice = "Use the director's repository, or unset it."
        raise Error(f"TRITON_MODEL_REPO is {repository}. {advice}")
    found = client.call(_route(profile))
    named = {model for models in found["models"].values() for model in models}
    others = found.get("from_sources", ())
    # The server and backends are another host's business, so take the most lenient view.
    target = Target(NEWEST, has_other_models=bool(others), quotes_paths=True, has_utf8_stub=True)
    read_models([repository], target, sorted(named.difference(others)))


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


def change(client: Client, action: str, profile: str | None, parameters: Json) -> Json:
    """Of a profile, or of the whole director. Gives the last event, or raises Error."""
    route = f"{'/director' if profile is None else _route(profile)}/{action}"
    client = replace(client, keys={**client.keys, "Accept": "text/event-stream"})
    is_live = sys.stderr.isatty() and log.isEnabledFor(logging.INFO)
    with _on_terminal() if is_live else _in_log() as show:
        for event in client.events(route, {"parameters": parameters}):
            show(event)
            if event["event"] == "done":
                if problem := event.get("file_problem"):
                    log.warning("%s", problem)
                return event
    raise Error(f"the director stopped before the {action} ended. Run this again when it is back.")


def await_router(client: Client, earlier: int) -> None:
    """After a restart that ends with the router's own."""

    def is_back() -> bool:
        with suppress(Error):
            return bool(client.call("/director/status")["router"]["pid"] != earlier)
        return False

    log.info("the router: restarting")
    if not wait_until(is_back, ROUTER_SECONDS, 0.2):
        raise Error(f"the router is not back at {client.url()}. See its log, or its new address.")


def _release_lines(status: Json) -> Iterator[str]:
    parts = {"the router": status.get("router", {})} | {i["name"]: i for i in status["instances"]}
    releases = {name: part["release"] for name, part in parts.items() if part.get("release")}
    for release in (distinct := dict.fromkeys(releases.values())):
        running = ", ".join(name for name in releases if releases[name] == release)
        yield f"Release {release}" + f", in {running}" * (len(distinct) > 1)
    installed = (parts[name]["installed_release"] for name in releases)
    if newer := next((one for one in installed if set(distinct) != {one}), None):
        yield f"Installed is {newer}. triton-runtime director restart moves to it."


def _held_line(model: Json) -> str:
    holders = ", ".join(f"{one['kind']} {one['name']}" for one in model["held_by"])
    line = f"  {model['name']}: {model['health']}" + f" ({holders})" * bool(holders)
    return line + ", stale: it has changed since it was loaded" * bool(model.get("stale"))


def status_lines(status: Json) -> Iterator[str]:
    """A director of an earlier release has fewer fields."""
    for instance in status["instances"]:
        problem = instance["problem"]
        state = f"down: {problem}" if problem else f"up, pid {instance['pid']}"
        yield f"{instance['name']} at {instance['url']} is {state}"
        yield from map(_held_line, instance["models"])
    yield from map(_memory_line, status["gpus"])
    yield from _release_lines(status)
    for source in (one for one in status.get("sources", ()) if one["state"] != "ready"):
        yield f"The source {source['source']}: {source['problem'] or source['state']}"
    yield from filter(None, [status.get("file_problem")])
