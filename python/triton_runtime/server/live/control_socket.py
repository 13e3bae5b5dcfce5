"""The socket on which a supervisor says what only it knows.

It has an abstract address, so it needs no disk, ends with its process, and can be reached from
outside a unit's private /tmp. Any user can connect to such an address, so a client first sends the
secret from the server's launch mark, which only the server's owner and root can read.
"""

import hashlib
import hmac
import json
import secrets
import socket
import socketserver
import threading
from collections.abc import Callable

from triton_runtime.base.text import Json

TIMEOUT_SECONDS = 1
SECRET_BYTES = 16


def _address(secret: str) -> str:
    return f"\0triton-supervisor-{hashlib.sha256(secret.encode()).hexdigest()[:24]}"


def quiet_request_id(secret: str) -> str:
    """Return the id with which a supervisor's own requests stay out of its gateway's log."""
    return hashlib.sha256(f"quiet {secret}".encode()).hexdigest()[:24]


def listen(answer: Callable[[], Json]) -> str:
    """Answer clients in the background until this process ends. Return the secret."""
    secret = secrets.token_hex(SECRET_BYTES)

    class Handler(socketserver.StreamRequestHandler):
        timeout = TIMEOUT_SECONDS

        def handle(self) -> None:
            if hmac.compare_digest(self.rfile.read(len(secret)), secret.encode()):
                self.wfile.write(json.dumps(answer()).encode())

    class Server(socketserver.ThreadingUnixStreamServer):
        daemon_threads, request_queue_size = True, 128

        def handle_error(self, request: object, client_address: object) -> None:
            """Ignore a client that has left or stalled."""

    server = Server(_address(secret), Handler)
    threading.Thread(target=server.serve_forever, args=(None,), daemon=True).start()
    return secret


def ask(secret: str) -> Json:
    """Return the supervisor's answer. Raises OSError or ValueError if there is none."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(TIMEOUT_SECONDS)
        connection.connect(_address(secret))
        connection.sendall(secret.encode())
        with connection.makefile("rb") as answer:
            return dict(json.load(answer))
