"""Passing Triton's output on, and learning from it what is loading and why a load fails."""

import logging
import os
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

from triton_runtime.base.outlet import Outlet
from triton_runtime.server.live.health import first_line

CHUNK_BYTES = 2**16
# Triton 2.51 writes each message as a JSON string, after a header in one of two forms.
LOG_LINE = re.compile(r'(?:([IWE])\d{4} \S+|\S+Z ([IWE])) \d+ \S+\] "?(.*?)"?')
LEVELS = {"I": logging.INFO, "W": logging.WARNING, "E": logging.ERROR}
LOADING = re.compile(r"loading: (.+):\d+")
LOADED = re.compile(r"successfully loaded '(.+)'")
MODEL_FAULT = re.compile(
    r"(?:failed to load|Poll failed for model directory) '(.+?)'(?: version \d+)?: (.*)", re.S
)
OTHER_FAULT = re.compile(
    r"(?:error: )?(creating server.*|failed to start.*|.*unrecognized option.*)"
)
# Each copy that has begun to load ends with one of these.
COPY_GONE = re.compile(r"(?:failed to load|successfully unloaded) '.+?' version \d+")
STILL_WAITING = re.compile(r"Timeout \d+: Found [1-9]\d* live models and 0 in-flight")
TOLD_TO_STOP = re.compile(r"Signal \((2|15)\) received\.")
UNLOADING_ALL = "All models are stopped, unloading models"
ESCAPES = {"n": "\n", "t": " "}


class Line(NamedTuple):
    text: str
    descriptor: int
    level: int
    message: str
    """Without Triton's header. It is the whole text of what a model or a library prints."""

    @classmethod
    def of(cls, raw: bytes, descriptor: int) -> "Line":
        text = raw.decode(errors="replace").rstrip("\r\n")
        if logged := LOG_LINE.fullmatch(text):
            message = re.sub(r"\\(.)", lambda m: ESCAPES.get(m[1], m[1]), logged[3])
            return cls(text, descriptor, LEVELS[logged[1] or logged[2]], message)
        is_warning = text.startswith(("[warn]", "Signal ("))
        level = logging.ERROR if text.startswith("error: ") else logging.INFO
        return cls(text, descriptor, logging.WARNING if is_warning else level, text)

    @property
    def is_routine(self) -> bool:
        return self.level == logging.INFO and self.message != self.text

    def pass_to(self, outlet: Outlet) -> None:
        """What a verbose log was asked for is not folded, and nor are the rules of a table."""
        may_fold = not self.is_routine and re.search(r"\w", self.message)
        if not (may_fold and outlet.is_repeated(self.level, self.message.partition("\n")[0])):
            text = self.message if outlet.style.is_json else self.text
            outlet.put(self.level, text, {"source": "triton"}, self.descriptor)


class Transcript:
    def __init__(self, log_file: Path | None, pass_on: Callable[[Line], None]) -> None:
        """With `log_file`, Triton appends its log there and prints little."""
        self._log_file, self._pass_on = log_file, pass_on
        self._log_position = log_file.stat().st_size if log_file and log_file.is_file() else 0
        self.loading: dict[str, float] = {}
        self.loads: dict[str, float] = {}
        """When each model's last good load began."""
        self.failures: dict[str, str] = {}
        self.is_stopping = self.is_unloading_all = False
        self.waits_for_nothing = False
        """Whether its stop waits for a failed update, which it counts as a live model for ever."""
        self._copies = 0
        self.model_fault = self._other_fault = self._last = ""
        self._relays: list[threading.Thread] = []

    @property
    def cause(self) -> str:
        return self.model_fault or self._other_fault or self._last

    def _read(self, line: Line) -> None:
        message = line.message
        if COPY_GONE.match(message):
            self._copies -= 1
        if found := MODEL_FAULT.match(message):
            self.failures[found[1]] = cause = first_line(found[2])
            self.model_fault = self.model_fault or f"{found[1]} failed to load: {cause}"
            self.loading.pop(found[1], None)
        elif found := LOADING.fullmatch(message):
            self.loading[found[1]] = time.time()
            self._copies += 1
        elif found := LOADED.fullmatch(message):
            if began_at := self.loading.pop(found[1], None):
                self.loads[found[1]] = began_at
            self.failures.pop(found[1], None)
        elif TOLD_TO_STOP.fullmatch(message):
            self.is_stopping = True
        elif message == UNLOADING_ALL:
            self.is_unloading_all = True
        elif STILL_WAITING.match(message):
            self.waits_for_nothing = self._copies == 0
        elif found := OTHER_FAULT.match(message):
            self._other_fault = self._other_fault or first_line(found[1])
        elif message.strip() and message == line.text:
            self._last = first_line(message)

    def _relay(self, source: IO[bytes], destination: int) -> None:
        def take(raw: bytes) -> None:
            self._read(line := Line.of(raw, destination))
            self._pass_on(line)

        unfinished = b""
        with source:
            while chunk := os.read(source.fileno(), CHUNK_BYTES):
                *lines, last = (unfinished + chunk).splitlines(keepends=True)
                is_whole = last.endswith((b"\n", b"\r")) or len(last) > CHUNK_BYTES
                unfinished = b"" if is_whole else last
                for raw in [*lines, last] if is_whole else lines:
                    take(raw)
        if unfinished:
            take(unfinished)

    def follow(self, source: IO[bytes] | None, destination: int) -> None:
        relay = threading.Thread(target=self._relay, args=(source, destination), daemon=True)
        relay.start()
        self._relays.append(relay)

    def read_log_file(self) -> None:
        """What it has gained since the last call."""
        if self._log_file and self._log_file.is_file():
            with suppress(OSError), self._log_file.open("rb") as file:
                is_rotated = os.fstat(file.fileno()).st_size < self._log_position
                file.seek(0 if is_rotated else self._log_position)
                for raw in file:
                    self._read(Line.of(raw, 0))
                self._log_position = file.tell()

    def finish(self) -> None:
        for relay in self._relays:
            relay.join(1)
