"""Unloading a model whose processes may be dead, stuck or still starting."""

from contextlib import suppress

from psutil import Process

from triton_runtime.base.errors import Error
from triton_runtime.base.waiting import wait_until
from triton_runtime.client import Control
from triton_runtime.host import processes, stubs

POLL_SECONDS = 0.05


def unload(
    client: Control, server: Process, model: str, seconds: float, is_broken: bool = False
) -> bool:
    """Whether Triton let it go in time. Its stubs, engines and workers have ended either way.

    With `is_broken` only they are waited for, since Triton may never let it go.
    """
    own: set[Process] = set()

    def states() -> dict[str, str]:
        """By version. A server that lives and does not answer still has the model."""
        try:
            entries = [entry for entry in client.index() if entry["name"] == model]
        except Error:
            return {"": "READY"} if processes.is_alive(server) else {}
        return {entry.get("version", ""): entry.get("state", "") for entry in entries}

    def note_processes(versions: dict[str, str]) -> None:
        running = stubs.stubs_of(server)
        for stub in (found for one in versions for found in stubs.serving(running, model, one)):
            own.update(processes.tree(stub.process))

    note_processes(before := states())
    # A load that starts later is someone else's.
    held = {"READY", "UNLOADING"} | ({"LOADING"} & set(before.values()))

    def is_gone() -> bool:
        note_processes(left := {one: state for one, state in states().items() if state in held})
        return not left or (is_broken and not any(map(processes.is_alive, own)))

    if "LOADING" in held and "READY" not in before.values():
        processes.kill(list(own))  # Triton cannot interrupt a load.
    with suppress(Error):  # What counts is whether it goes.
        client.unload(model)
    has_gone = wait_until(is_gone, seconds, POLL_SECONDS)
    processes.kill(list(own))
    stubs.remove_regions()
    return has_gone
