"""Passing Triton's output on, and learning from it why a start fails."""

import os
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

from triton_runtime.serving.live.health import first_line

CHUNK_BYTES = 2**16
# Triton 2.51 writes each message as a JSON string, after a header.
LOG_LINE = re.compile(r'[IWE]\d{4} \S+ \d+ \S+\] "?(.*?)"?|\S+Z [IWE] \d+ \S+\] "?(.*?)"?')
LOADING = re.compile(r"loading: (.+):\d+")
SETTLED = re.compile(r"(?:successfully loaded|failed to load) '(.+)'")
MODEL_FAULT = re.compile(
    r"(?:failed to load|Poll failed for model directory) '(.+?)'(?: version \d+)?: (.*)", re.S
)
OTHER_FAULT = re.compile(
    r"(?:error: )?(creating server.*|failed to start.*|.*unrecognized option.*)"
)
ESCAPES = {"n": "\n", "t": " "}


def write_all(chunk: bytes, descriptor: int) -> None:
    with suppress(OSError):  # The server must outlive whatever reads its log.
        while chunk:
            chunk = chunk[os.write(descriptor, chunk) :]


class Transcript:
    def __init__(self, log_file: Path | None, pass_on: Callable[[bytes, int], None]) -> None:
        """With `log_file`, Triton appends its log there and prints little."""
        self._log_file, self._pass_on = log_file, pass_on
        self._log_position = log_file.stat().st_size if log_file and log_file.is_file() else 0
        self.loading: dict[str, None] = {}
        self.is_reading = True
        """Turned off after the start, so that a busy log costs only a copy."""
        self.model_fault = self._other_fault = self._last = ""
        self._relays: list[threading.Thread] = []

    @property
    def cause(self) -> str:
        return self.model_fault or self._other_fault or self._last

    def _read(self, line: str) -> None:
        logged = LOG_LINE.fullmatch(line)
        quoted = logged and (logged[1] or logged[2] or "")
        message = re.sub(r"\\(.)", lambda m: ESCAPES.get(m[1], m[1]), quoted) if quoted else line
        if found := MODEL_FAULT.match(message):
            fault = f"{found[1]} failed to load: {first_line(found[2])}"
            self.model_fault = self.model_fault or fault
        elif found := LOADING.fullmatch(message):
            self.loading[found[1]] = None
        elif found := SETTLED.fullmatch(message):
            self.loading.pop(found[1], None)
        elif found := OTHER_FAULT.match(message):
            self._other_fault = self._other_fault or first_line(found[1])
        elif message.strip() and not logged:
            self._last = first_line(message)

    def _relay(self, source: IO[bytes], destination: int) -> None:
        unfinished = b""
        with source:
            while chunk := os.read(source.fileno(), CHUNK_BYTES):
                if self.is_reading:
                    *lines, unfinished = (unfinished[:CHUNK_BYTES] + chunk).split(b"\n")
                    for line in lines:
                        self._read(line.decode(errors="replace"))
                self._pass_on(chunk, destination)

    def follow(self, source: IO[bytes] | None, destination: int) -> None:
        relay = threading.Thread(target=self._relay, args=(source, destination), daemon=True)
        relay.start()
        self._relays.append(relay)

    def read_log_file(self) -> None:
        if self._log_file and self._log_file.is_file():
            with suppress(OSError), self._log_file.open("rb") as file:
                file.seek(self._log_position)
                for line in file:
                    self._read(line.decode(errors="replace").rstrip("\n"))

    def finish(self) -> None:
        for relay in self._relays:
            relay.join(1)
