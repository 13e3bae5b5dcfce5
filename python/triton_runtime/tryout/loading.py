"""`check --load`: loading each model by itself in a private Triton, and asking it once."""

import math
import os
import re
import signal
from collections.abc import Container, Generator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from triton_runtime.base.errors import Error
from triton_runtime.base.files import names_in
from triton_runtime.base.process import in_background
from triton_runtime.base.text import MAX_TEXT_BYTES, Json
from triton_runtime.base.waiting import wait_until
from triton_runtime.client.http import Refused, TimedOut
from triton_runtime.client.models import ModelClient, made_up_request
from triton_runtime.client.streaming import StreamingClient
from triton_runtime.host import private, processes, stubs
from triton_runtime.host.installation import Installation
from triton_runtime.host.ports import UNIX
from triton_runtime.models.store.shelf import Shelved
from triton_runtime.repository.check.trial import (
    ANSWERED,
    CRASHED,
    FAILED,
    HUNG,
    SKIPPED,
    Trial,
)
from triton_runtime.repository.example_file import FILE, has_example
from triton_runtime.repository.model import Model
from triton_runtime.repository.reader import Repository
from triton_runtime.server.live.health import first_line
from triton_runtime.server.live.unloading import unload
from triton_runtime.server.start.view import publish_view
from triton_runtime.tryout import examples
from triton_runtime.tryout.private import Workshop, workshop

START_SECONDS, STOP_SECONDS = 60, 5
LOADING = "while loading"
# For a variable dimension. The second is for what has a least size, as a convolution does.
MADE_UP_SIZES = (1, 224)
# What Python prints as a signal ends it, without its list of extension modules.
LAST_WORDS = re.compile(r"Fatal Python error: (.*)\n((?:(?!Extension modules).*\n){0,200})")
PREAMBLE = re.compile(
    r"^(.*?version \d+ is at \w+ state|Failed to process the request.*?, message): "
)
BAD_CONFIG = re.compile(r"""Poll failed for model directory '.*?': (.*?)"?$""", re.M)
DEAD_STUB = re.compile(r"[Ss]tub process .*is not healthy")


def _failure(model: Model, stage: str, error: Error) -> Trial:
    """Triton ends a Python model's error with its frames, the innermost first."""
    said, _, frames = str(error).partition("\n\nAt:\n")
    head, *rest = PREAMBLE.sub("", said).strip().rstrip(";").splitlines() or [""]
    own = (line.strip(" ;") for line in frames.splitlines() if "<frozen " not in line)
    lines = list(filter(str.strip, (*rest, *own)))
    return Trial(model.name, FAILED, f"{stage}: {first_line(head)}", lines)


def _ask(client: StreamingClient, model: Model) -> str:
    if has_example(model.path):
        return examples.try_example(client, model).lines[0]
    target = ModelClient.find(client, model.name)
    if target.generates:
        return target.try_once()
    refusals = []
    requests = {
        str(found): found
        for size in MADE_UP_SIZES
        if (found := made_up_request(target.inputs, size))
    }
    for request in requests.values():
        try:
            outputs = target.ask(request)
        except Refused as refusal:
            if DEAD_STUB.search(str(refusal)):
                raise
            refusals.append(refusal)
        else:
            return ", ".join(f"{name} {one['shape']}" for name, one in outputs.items()) or "nothing"
    raise (refusals[0] if refusals else Error(f"its input is too large. Give it an {FILE}."))


@dataclass(frozen=True)
class _Server:
    client: StreamingClient
    process: psutil.Process
    log: Path

    def _logged(self, position: int) -> str:
        with self.log.open("rb") as file:
            file.seek(position)
            return file.read().decode(errors="replace")

    def _load(self, name: str) -> None:
        position = self.log.stat().st_size
        loading = in_background(lambda: self.client.load(name, self.client.timeout))
        if not wait_until(loading.done, math.inf, 0.05, stubs.death_watch(self.process)):
            raise Error("its stub process is not healthy")
        try:
            loading.result()
        except Refused:  # Of a bad config, Triton tells the reason only to its log.
            if found := BAD_CONFIG.search(self._logged(position)):
                raise Error(found[1]) from None
            raise

    def _last_words(self, position: int) -> tuple[str, list[str]]:
        found = LAST_WORDS.search(self._logged(position))
        frames = re.findall(r'(?m)^ +(File "(?!<frozen ).*)', found[2]) if found else []
        return found[1] if found else "", frames

    def _interrupt(self) -> None:
        """Each stub says where it is as it ends."""
        running = [stub.process for stub in stubs.stubs_of(self.process)]
        # The newest first, since that is the model's own if it has steps or callees.
        for stub in sorted(running, key=lambda one: -(processes.start_ticks(one.pid) or 0)):
            processes.send([stub], signal.SIGABRT, 1)

    def try_model(self, model: Model, callees: Sequence[str]) -> Trial:
        position = self.log.stat().st_size
        try:
            for name in (*callees, model.name):
                stage = LOADING + f" {name}, which it may call" * (name in callees)
                self._load(name)
            stage = f"on its {FILE}" if has_example(model.path) else "on a made-up request"
            return Trial(model.name, ANSWERED, _ask(self.client, model))
        except TimedOut:
            self._interrupt()
            detail = f"{stage}, for {self.client.timeout:g} s. If it needs longer, raise --timeout"
            return Trial(model.name, HUNG, detail, self._last_words(position)[1])
        except Error as error:
            cause, frames = self._last_words(position)
            if not processes.is_alive(self.process):
                cause = cause or "Triton itself ended"
            elif not (cause or DEAD_STUB.search(str(error))):
                return _failure(model, stage, error)
            return Trial(model.name, CRASHED, f"{stage}: {cause or 'its process ended'}", frames)

    def config_of(self, model: Model) -> Json:
        """Load a model, and return its config as Triton has completed it."""
        try:
            self._load(model.name)
        except Error as error:
            raise Error("\n".join(_failure(model, LOADING, error).lines())) from None
        return self.client.config(model.name, str(model.served[-1]))

    def unload_all(self) -> bool:
        with suppress(Error):
            loaded = {one["name"] for one in self.client.index() if one.get("state") == "READY"}
            return all(unload(self.client, self.process, name, STOP_SECONDS) for name in loaded)
        return False


class _Loader(ExitStack):
    """Starts a server when it has none. Closing it stops that one."""

    def __init__(
        self,
        shop: Workshop,
        path: Path,
        environment: Mapping[str, str],
        seconds: float,
        flags: Sequence[str],
    ) -> None:
        super().__init__()
        self._shop, self._path, self._seconds = shop, path, seconds
        self._given_flags = flags
        self._flags: list[str] = []
        self._environment = {**environment, "PYTHONFAULTHANDLER": "1"}
        self._server: _Server | None = None

    def start(self) -> _Server:
        region = f"triton_check_{os.getpid()}_"
        flags = [
            "--model-control-mode=explicit",
            *self._given_flags,
            "--exit-timeout-secs=0",
            *self._flags,
        ]
        flags.append(f"--backend-config=python,{stubs.REGION_OPTION}={region}")
        socket = self.enter_context(private.holding(private.unused_path())) / "triton"
        command, ports = self._shop.command(self._path, socket, self._environment, *flags)
        log = self._shop.scratch / "tritonserver.log"
        self.callback(stubs.remove_regions, region)
        child = self.enter_context(
            command.running(self.enter_context(log.open("wb")), STOP_SECONDS)
        )
        process = psutil.Process(child.pid)
        self.callback(lambda: processes.kill(processes.tree(process)[:-1]))
        client = StreamingClient(
            f"{UNIX}{socket}", ports.http_port, self._seconds, grpc_port=ports.grpc_port
        )
        if not wait_until(
            replace(client, timeout=1).is_ready, START_SECONDS, 0.05, child.has_ended
        ):
            last = log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise Error(f"Triton did not start, even with no model: {last}")
        return _Server(client, process, log)

    def _stop(self) -> None:
        self._server = None
        self.close()

    def try_model(self, model: Model, callees: Sequence[str] = ()) -> Trial:
        is_named = model.config_path.parent != model.path
        name = model.target.config_name or (is_named and model.config_path.stem)
        if (flags := [f"--model-config-name={name}"] if name else []) != self._flags:
            self._flags = flags
            self._stop()
        self._server = self._server or self.start()
        trial = self._server.try_model(model, callees)
        if trial.state in (CRASHED, HUNG) or not self._server.unload_all():
            self._stop()
        return trial


def _callees(members: Sequence[Model], error: str, names: Sequence[str]) -> list[str]:
    """The models that it may call from its code: those that its files or its error name."""
    patterns = ("[0-9]*/*.py", "config.pbtxt", FILE)
    files = (file for model in members for pattern in patterns for file in model.path.glob(pattern))
    small = (file for file in files if file.stat().st_size <= MAX_TEXT_BYTES)
    text = "\n".join([error, *(file.read_text(errors="replace") for file in small)])
    quoted = set(re.findall(r"""(?<=["'])[^"'\s]+(?=["'])""", text))
    return [name for name in names if name in quoted and name not in (m.name for m in members)]


def completed_config(
    model: Model,
    installed: Installation,
    environment: Mapping[str, str],
    seconds: float,
    flags: Sequence[str],
) -> Json:
    """Return the config that Triton's auto-complete gives to a model. That takes a load."""
    with (
        workshop(installed, "config") as shop,
        _Loader(shop, model.path.parent, environment, seconds, flags) as loader,
    ):
        return loader.start().config_of(model)


def load_each(
    repository: Repository,
    installed: Installation,
    environment: Mapping[str, str],
    seconds: float,
    only: Container[str] | None = None,
    instead: Mapping[str, Shelved] | None = None,
    flags: Sequence[str] = (),
) -> Generator[Trial, None, None]:
    """A model that calls others cannot answer alone, so one that fails is tried with them too."""
    models = [model for model in repository.with_steps(repository.models) if not model.is_clutter]
    with workshop(installed, "check") as shop:
        path = repository.path.absolute()
        if instead or any(model.hidden for model in models):
            path = publish_view(repository, shop.scratch / "views", instead)
        with _Loader(shop, path, environment, seconds, flags) as loader:
            for model in (model for model in models if only is None or model.name in only):
                members = repository.with_steps([model.name])
                if any(one.blockers or one.stub_hang for one in members):
                    yield Trial(model.name, SKIPPED, "because of what is reported above")
                    continue
                trial, others = loader.try_model(model), names_in(path)
                if trial.state == FAILED and (callees := _callees(members, trial.detail, others)):
                    trial = loader.try_model(model, callees)
                yield trial
