"""Receiving what a child would tell systemd: that it is ready, and which sockets to keep open."""

import array
import os
import socket
import struct

MAX_BYTES, MAX_DESCRIPTORS = 4096, 16
CREDENTIALS = struct.Struct("iII")


class Notifications:
    """The other end of NOTIFY_SOCKET, so that a child behaves alike under us and under systemd."""

    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self._socket.bind("")  # The kernel picks an abstract address.
        self.address = "@" + self._socket.getsockname()[1:].decode()
        self.is_ready = False
        self.descriptors: list[int] = []
        """Those that the child has left with us, for its successor to inherit."""

    def _receive(self) -> tuple[int, list[bytes], list[int]]:
        """Return the next message: its sender, its lines, and the descriptors that came with it."""
        room = socket.CMSG_SPACE(CREDENTIALS.size) + socket.CMSG_SPACE(4 * MAX_DESCRIPTORS)
        text, extras, _, _ = self._socket.recvmsg(MAX_BYTES, room, socket.MSG_CMSG_CLOEXEC)
        sender, descriptors = 0, array.array("i")
        for _, kind, data in extras:
            if kind == socket.SCM_CREDENTIALS:
                sender = CREDENTIALS.unpack(data)[0]
            elif kind == socket.SCM_RIGHTS:
                descriptors.frombytes(data)
        return sender, text.splitlines(), list(descriptors)

    def read(self, pid: int) -> None:
        """Take in the messages that are waiting. Anyone can send one, and only `pid` is heeded."""
        while True:
            try:
                sender, lines, descriptors = self._receive()
            except BlockingIOError:
                return
            if sender == pid and b"FDSTORE=1" in lines:
                self.descriptors += descriptors
                continue
            for descriptor in descriptors:
                os.close(descriptor)
            if sender == pid and b"FDSTOREREMOVE=1" in lines:
                self.close_descriptors()
            if sender == pid and b"READY=1" in lines:
                self.is_ready = True

    def close_descriptors(self) -> None:
        while self.descriptors:
            os.close(self.descriptors.pop())
