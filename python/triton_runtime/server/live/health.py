"""Whether each model can answer. Triton reports one as ready after its stub has died."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from psutil import Process

from triton_runtime.base.errors import Error
from triton_runtime.base.text import Json
from triton_runtime.base.walk import with_steps
from triton_runtime.client import Control
from triton_runtime.client.http import TimedOut
from triton_runtime.host import stubs
from triton_runtime.host.stubs import Stub
from triton_runtime.server.live.supervisor_state import SupervisorState

READY, DEAD, HUNG, NOT_LOADED, UNKNOWN = "ready", "dead", "hung", "not-loaded", "unknown"


@dataclass(frozen=True)
class Health:
    name: str
    version: str | None
    state: str
    problem: str | None = None
    steps: Sequence[tuple[str, str]] = ()
    """An ensemble's models, each with a version or -1 for the latest."""
    stubs: Sequence[Stub] = ()
    keeps_state: bool = False
    """Whether the requests of a sequence must all reach one server."""
    failed_update: str | None = None
    """Why its last load failed, where an earlier one still answers."""

    @property
    def is_loaded(self) -> bool:
        return self.state not in (NOT_LOADED, "failed", "loading", "unloading")


def first_line(reason: str) -> str:
    """Triton's reasons start with a status code, and may end with a traceback."""
    codes = "Internal|Invalid argument|Not found|Unavailable|Unknown|Unsupported"
    return re.sub(rf"^(({codes}): )+", "", reason.strip().partition("\n")[0]).rstrip(" ;.")


def cause_of_failed_load(error: Error) -> str:
    """Return the model's own error, from Triton's answer to a load."""
    return first_line(str(error).split(" state: ", 1)[-1])


def _instances(config: Json) -> int:
    groups = config.get("instance_group", ())
    return sum(int(group.get("count", 1)) * len(group.get("gpus") or [0]) for group in groups)


def _loaded(name: str, version: str, config: Json, running: list[Stub] | None) -> Health:
    if steps := config.get("ensemble_scheduling", {}).get("step"):
        named = [(step["model_name"], str(step.get("model_version", 0))) for step in steps]
        return Health(name, version, READY, steps=named)
    if config.get("backend") != "python" and config.get("runtime") != "model.py":
        return Health(name, version, READY)
    if running is None:
        problem = "its stubs cannot be seen from here. Ask on the server's host, as its user"
        return Health(name, version, UNKNOWN, problem)
    own, wanted = stubs.serving(running, name, version), _instances(config)
    if len(own) < wanted:
        problem = f"{wanted - len(own)} of its {wanted} stub processes died"
        return Health(name, version, DEAD, problem, stubs=own)
    if frozen := [stub.process.pid for stub in own if stub.is_frozen]:
        return Health(name, version, "blocked", f"its stub {frozen[0]} is stopped", stubs=own)
    return Health(name, version, READY, stubs=own)


def _entry(
    config_of: Callable[[str, str], Json], entry: Json, running: list[Stub] | None
) -> Health:
    name, version = entry["name"], entry.get("version")
    state, reason = entry.get("state", ""), entry.get("reason", "")
    if state == "READY":
        try:
            config = config_of(name, entry["version"])
            found = _loaded(name, entry["version"], config, running)
            return replace(found, keeps_state="sequence_batching" in config)
        except TimedOut:  # So would every other model, each in its turn.
            raise
        except Error as error:  # It may be unloading by now.
            return Health(name, version, UNKNOWN, first_line(str(error)))
    if state in ("LOADING", "UNLOADING"):
        return Health(name, version, state.lower())
    if reason in ("", "unloaded"):
        return Health(name, version, NOT_LOADED)
    return Health(name, version, "failed", first_line(reason))


def _as_supervised(model: Health, supervisor_state: SupervisorState) -> Health:
    """A model keeps the fault that it is being replaced for, until it is back or fails to load."""
    if (repair := supervisor_state.under_repair(model.name)) and model.state != "failed":
        is_hung = repair.cause == HUNG
        if model.state != READY or is_hung:
            return replace(model, state=repair.cause, problem=repair.problem)
    failure = supervisor_state.failures.get(model.name) if model.state == READY else None
    return replace(model, failed_update=failure)


def _through_steps(models: list[Health]) -> list[Health]:
    """An ensemble is as healthy as the version of each step that it would use."""

    def used(name: str, version: str) -> int | None:
        own = (i for i, model in enumerate(models) if model.is_loaded and model.name == name)
        loaded = (index for index in own if version in ("-1", models[index].version))
        return max(loaded, key=lambda index: int(models[index].version or 0), default=None)

    uses = [[(name, used(name, version)) for name, version in model.steps] for model in models]
    for own in with_steps(range(len(models)), lambda i: (s for _, s in uses[i] if s is not None)):
        for name, index in uses[own]:
            step = Health(name, None, NOT_LOADED) if index is None else models[index]
            if step.state != READY:
                state = UNKNOWN if step.state == UNKNOWN else "blocked"
                problem = f"its step {name} is {step.state}"
                models[own] = replace(models[own], state=state, problem=problem)
                break
            if step.keeps_state:
                models[own] = replace(models[own], keeps_state=True)
    return models


def survey(
    client: Control,
    server: Process | None,
    configs: dict[object, Json] | None = None,
    ask_supervisor: Callable[[Process | None], SupervisorState] = SupervisorState.of,
) -> list[Health]:
    """An entry for each version that Triton knows. `server` is None if we cannot see it.

    A caller that asks often keeps `configs`, which saves a request for each unchanged model.
    """
    index, configs = client.index(), {} if configs is None else configs
    # After the index, so that every model that is ready there has had its stubs started.
    running, supervisor_state = stubs.stubs_of(server) if server else None, ask_supervisor(server)
    earlier, used = dict(configs), dict[object, Json]()

    def config_of(name: str, version: str) -> Json:
        if name not in supervisor_state.loads:  # Nothing would tell us of a reload.
            return client.config(name, version)
        own = (stub.process for stub in stubs.serving(running or [], name, version))
        key = name, version, supervisor_state.loads[name], *own
        return used.setdefault(key, earlier.get(key) or client.config(name, version))

    models = [_entry(config_of, entry, running) for entry in index]
    configs.clear()
    configs.update(used)
    return _through_steps([_as_supervised(model, supervisor_state) for model in models])
