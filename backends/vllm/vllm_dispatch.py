"""Keeping each request and the engine together until one of them ends.

Every path ends a request with FINAL. Without that, Triton can never unload the model.
"""

import itertools
import os
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import triton_python_backend_utils as triton
from vllm_child import Child, EngineError, EngineSpec, Json
from vllm_metrics import Metrics, Timing
from vllm_tensors import BadRequest, Exchange

FINAL = triton.TRITONSERVER_RESPONSE_COMPLETE_FINAL

# A gRPC stream drops an error's code, so the gateway goes by these words.
WORDING = {"INVALID_ARG": "bad request: {}", "UNAVAILABLE": "{} Try again."}

# Each look at a request is a call to the server, and costs as much as sending a token.
POLL_SECONDS = 0.5
UNLOAD_GRACE_SECONDS = 10
# An engine that dies again this soon is not worth another start.
SETTLED_SECONDS = 60


@dataclass
class Job:
    sender: Any
    exchange: Exchange
    timing: Timing = field(default_factory=Timing)


def _refuse(sender: Any, cause: str, code: str) -> None:
    """The code is by name, because the stub adds TritonError only after importing us."""
    text = WORDING.get(code, "{}").format(cause)
    error = triton.TritonError(text, getattr(triton.TritonError, code))
    with suppress(triton.TritonModelException):
        sender.send(triton.InferenceResponse(error=error), FINAL)


class Dispatcher:
    def __init__(
        self,
        spec: EngineSpec,
        name: str,
        version: str,
        metrics: Metrics | None,
        unloads_when_dead: bool,
    ) -> None:
        self._spec, self._name, self._version = spec, name, version
        self._metrics, self._unloads_when_dead = metrics, unloads_when_dead
        self._jobs: dict[int, Job] = {}
        self._numbers = itertools.count()
        # Held to answer or end a job, so that nothing follows its FINAL.
        self._lock = threading.RLock()
        self._is_closing = threading.Event()
        self._child: Child | None = Child(spec)
        self._threads = [threading.Thread(target=work) for work in (self._listen, self._patrol)]
        for thread in self._threads:
            thread.start()

    def submit(self, request: Any) -> None:
        sender = request.get_response_sender()
        try:
            job, number = Job(sender, Exchange.read(request)), next(self._numbers)
        except BadRequest as error:
            _refuse(sender, str(error), "INVALID_ARG")
            return
        with self._lock:
            if child := self._child:
                self._jobs[number] = job
        if child:
            child.send({"id": number, **job.exchange.message})
        else:
            _refuse(sender, "vLLM has died, and is not back yet.", "UNAVAILABLE")

    def _end(self, number: int, cause: str, code: str) -> None:
        with self._lock:
            if job := self._jobs.pop(number, None):
                _refuse(job.sender, cause, code)
        if job and (child := self._child):
            child.send({"cancel": number})

    def _end_all(self, cause: str) -> None:
        for number in list(self._jobs):
            self._end(number, cause, "UNAVAILABLE")

    def _deliver(self, output: Json) -> None:
        number = output["id"]
        with self._lock, suppress(triton.TritonModelException):
            if (job := self._jobs.get(number)) is None:
                return
            if "error" in output:
                code = "INVALID_ARG" if output["is_bad_request"] else "INTERNAL"
                _refuse(self._jobs.pop(number).sender, output["error"], code)
                return
            job.exchange.add(output)
            if self._metrics:
                self._metrics.observe(job.timing, output)
            if output["is_last"]:
                self._jobs.pop(number).sender.send(job.exchange.take_response(), FINAL)
            elif job.exchange.is_stream:
                job.sender.send(job.exchange.take_response())

    def _restart(self, is_settled: bool) -> bool:
        if self._unloads_when_dead:
            with suppress(triton.TritonModelException):  # It works only in explicit mode.
                triton.unload_model(self._name)
                return False
        cause = "vLLM keeps dying"
        try:
            if is_settled:
                triton.Logger.log_error(f"{self._name}: vLLM died. Starting it again.")
                self._child = Child(self._spec)
                return True
        except EngineError as error:
            cause = str(error).rstrip(".")
        # Triton's logger takes a lock in another thread, and Triton aborts if we die holding it.
        print(f"{self._name}: {cause}, so its stub exits.", file=sys.stderr, flush=True)
        # A dead stub is what `triton-runtime status` and the supervisor can see.
        os._exit(1)

    def _listen(self) -> None:
        died_at = -float(SETTLED_SECONDS)
        while child := self._child:
            if not self._is_closing.is_set():
                for output in child.messages:
                    self._deliver(output)
            with self._lock:
                self._child = None
            self._end_all("vLLM died during this request. Triton's log says why.")
            child.close()
            if self._is_closing.is_set():
                return
            if self._restart(is_settled=time.monotonic() - died_at > SETTLED_SECONDS):
                died_at = time.monotonic()

    def _is_being_unloaded(self) -> bool:
        with suppress(triton.TritonModelException):  # The server is stopping, and drains.
            return not triton.is_model_ready(self._name, self._version)
        return False

    def _patrol(self) -> None:
        """On a timer, so that a request which is still queued can be cancelled too."""
        wanted_at = time.monotonic()
        while not self._is_closing.wait(POLL_SECONDS):
            # Its workers keep the socket open after it has died.
            if (child := self._child) and child.has_ended():
                child.hang_up()
            for number in list(self._jobs):
                with self._lock:
                    is_cancelled = number in self._jobs and self._jobs[number].sender.is_cancelled()
                if is_cancelled:
                    self._end(number, "the client cancelled the request.", "CANCELLED")
            if not (self._jobs and self._is_being_unloaded()):
                wanted_at = time.monotonic()
            elif time.monotonic() - wanted_at > UNLOAD_GRACE_SECONDS:
                self._end_all("the model was unloaded during this request.")

    def close(self) -> None:
        self._is_closing.set()
        self._end_all("the model was unloaded during this request.")
        if child := self._child:
            child.hang_up()
        for thread in self._threads:
            thread.join()
