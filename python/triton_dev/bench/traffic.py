"""Keeping a server busy, from a client that takes little of the CPU that the two share."""

import array
import itertools
import json
import math
import re
import selectors
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.process import Child, Command
from triton_runtime.base.waiting import wait_until
from triton_runtime.client.http import answers

START_SECONDS = 180
# The gateway is measured as it should be run: with a key, and its metrics and log.
KEY = "a-key-for-the-bench"
KEYED, BEARER = {"TRITON_OPENAI_API_KEY": KEY}, {"Authorization": f"Bearer {KEY}"}
TOLERANCE = 1e-3
LENGTH = re.compile(rb"(?i)\r\ncontent-length: *(\d+)")


@dataclass(frozen=True)
class Post:
    route: str
    body: bytes
    right: Sequence[float]
    """The first output's elements."""
    raw_input: bytes = b""
    """Tensors that follow the JSON, as Triton's binary extension has them."""

    @cached_property
    def wire(self) -> bytes:
        headers = "Host: localhost\r\nContent-Type: application/json\r\n"
        headers += f"Authorization: Bearer {KEY}\r\n"
        if self.raw_input:
            headers += f"Inference-Header-Content-Length: {len(self.body)}\r\n"
        headers += f"Content-Length: {len(self.body) + len(self.raw_input)}"
        head = f"POST {self.route} HTTP/1.1\r\n{headers}\r\n\r\n".encode()
        return head + self.body + self.raw_input

    def in_binary(self) -> "Post":
        """The same request, if its tensors are FP32."""
        inputs, raw = json.loads(self.body)["inputs"], b""
        for tensor in inputs:
            raw += (data := array.array("f", tensor.pop("data")).tobytes())
            tensor["parameters"] = {"binary_data_size": len(data)}
        body = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}})
        return Post(self.route, body.encode(), self.right, raw)

    def _elements(self, answer: bytes) -> Sequence[float]:
        if self.raw_input:
            return array.array("f", answer[-4 * len(self.right) :])
        return list(json.loads(answer).get("outputs", [{"data": []}])[0]["data"])

    def require_right(self, answer: bytes | list[float]) -> None:
        found = self._elements(answer) if isinstance(answer, bytes) else answer
        limit = TOLERANCE * math.hypot(*self.right)
        if len(found) != len(self.right) or not math.dist(found, self.right) <= limit:
            raise Error(f"{self.route} gave a wrong answer: {answer[:300]!r}")


def wait_for(
    is_ready: Callable[[], object], server: Child, log: Path, seconds: float = START_SECONDS
) -> None:
    if not wait_until(is_ready, seconds, 0.1, server.has_ended):
        raise Error(f"a server did not start:\n{log.read_text()[-3000:]}")


def start_serving(command: Command, port: int, model: str, logs: Path, held: ExitStack) -> Child:
    log = logs / f"{port}.log"
    child = held.enter_context(command.running(held.enter_context(log.open("wb"))))
    wait_for(lambda: answers(f"http://127.0.0.1:{port}/v2/models/{model}/ready"), child, log)
    return child


def _body(received: bytes) -> bytes | None:
    """None until all of it has come."""
    head, gap, body = received.partition(b"\r\n\r\n")
    length = LENGTH.search(head)
    return body if gap and length and len(body) >= int(length[1]) else None


def exchanges(
    port: int, turns: Iterator[Post], concurrency: int, seconds: float = math.inf
) -> tuple[float, list[tuple[Post, bytes]]]:
    """Until the posts or the time run out. Gives the time taken, and each answer."""
    answers: list[tuple[Post, bytes]] = []
    with ExitStack() as held:
        selector = held.enter_context(selectors.DefaultSelector())
        pending: dict[socket.socket, tuple[Post, bytes]] = {}

        def send(connection: socket.socket) -> None:
            if post := next(turns, None):
                pending[connection] = post, b""
                connection.sendall(post.wire)

        start = time.perf_counter()
        for _ in range(concurrency):
            connection = held.enter_context(socket.create_connection(("127.0.0.1", port)))
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            selector.register(connection, selectors.EVENT_READ, connection)
            send(connection)
        while pending:
            if not (ready := selector.select(START_SECONDS)):
                raise Error(f"port {port} stopped answering.")
            for connection in (key.data for key, _ in ready):
                if not (piece := connection.recv(2**18)):
                    raise Error(f"port {port} hung up.")
                post, received = pending.pop(connection)
                if (body := _body(received := received + piece)) is None:
                    pending[connection] = post, received
                else:
                    answers.append((post, body))
                    if time.perf_counter() < start + seconds:
                        send(connection)
        return time.perf_counter() - start, answers


def right_answers(
    port: int, posts: Sequence[Post], concurrency: int, seconds: float
) -> tuple[int, float]:
    """How many, and in how long. Every one is checked, once the clock has stopped."""
    taken, answers = exchanges(port, itertools.cycle(posts), concurrency, seconds)
    for post, body in answers:
        post.require_right(body)
    return len(answers), taken


def requests_a_second(port: int, posts: Sequence[Post], concurrency: int, seconds: float) -> float:
    count, taken = right_answers(port, posts, concurrency, seconds)
    return count / taken
