"""Asking a running director about its profiles, and showing a person its status."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from triton_runtime.base.errors import Error, raise_any
from triton_runtime.base.text import Json
from triton_runtime.base.waiting import wait_until
from triton_runtime.client.changes import memory_line, path_part
from triton_runtime.client.http import Client

log = logging.getLogger(__name__)

ROUTER_SECONDS = 120


def profile_route(profile: str) -> str:
    return f"/director/profiles/{path_part(profile)}"


def verify(client: Client, profile: str, repository: Path) -> None:
    """Check a profile's models against a copy of the director's repository."""
    from triton_runtime.repository.reader import read_repository
    from triton_runtime.repository.target import NEWEST, Target

    if not repository.is_dir():
        advice = "Use the director's repository, or unset it."
        raise Error(f"TRITON_MODEL_REPO is {repository}. {advice}")
    found = client.call(profile_route(profile))
    named = {model for models in found["models"].values() for model in models}
    others = found["from_sources"]
    # The server and backends are another host's business, so take the most lenient view.
    target = Target(NEWEST, has_other_models=bool(others), quotes_paths=True, has_utf8_stub=True)
    copy = read_repository(repository, target, sorted(named.difference(others)))
    blocking = (finding for model in copy.models.values() for finding in model.blockers)
    raise_any(map(str, (*copy.own_findings, *blocking)))


def await_router(client: Client, earlier: int) -> None:
    """Wait for the router that follows the one with this pid."""

    def is_back() -> bool:
        with suppress(Error):
            return bool(client.call("/director/status")["router"]["pid"] != earlier)
        return False

    log.info("the router: restarting")
    if not wait_until(is_back, ROUTER_SECONDS, 0.2):
        raise Error(f"the router is not back at {client.url()}. See its log, or its new address.")


def _release_lines(status: Json) -> Iterator[str]:
    parts = {"the router": status["router"]} | {i["name"]: i for i in status["instances"]}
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
    return line + ", stale: it has changed since it was loaded" * bool(model["stale"])


def status_lines(status: Json) -> Iterator[str]:
    for instance in status["instances"]:
        problem = instance["problem"]
        state = f"down: {problem}" if problem else f"up, pid {instance['pid']}"
        yield f"{instance['name']} at {instance['url']} is {state}"
        yield from map(_held_line, instance["models"])
    yield from map(memory_line, status["gpus"])
    yield from _release_lines(status)
    for source in (one for one in status["sources"] if one["state"] != "ready"):
        yield f"The source {source['source']}: {source['problem'] or source['state']}"
    yield from filter(None, [status["file_problem"]])
